"""Random statements with reductions, products, named values, functions and tables, for both heights.

Every value is a whole number with a known bound, so that each sum is exact in any order.
"""

import math
from dataclasses import dataclass

from fuzz.expressions import formula

DECLARATIONS = """const W = [2, -1, 0, 3, 1]
fn lower(a, b) = min(a, b - 1)
fn mixed(a, b) = lower(a, b) - lower(a, b) + max(a, lower(b, a))
"""
_TYPES = ["f32", "f32", "bf16", "bf16", "f16", "f64", "i8", "i32", "i64"]
_SMALL, _LARGE = 30, 1 << 24  # what a term of a sum may reach, and what the sum may


@dataclass
class Term:
    text: str
    bound: int


@dataclass
class Named:
    """A tensor, tile or `let` whose elements stay within `_SMALL`."""

    text: str
    shape: list[str]
    writable: bool = False


def small(term):
    return term if term.bound <= _SMALL else Term(f"({term.text} % 7 - 3)", 3)


class Reductions:
    """Mixed into a kernel's writer. `extents` maps index variables to their lengths."""

    def start_reductions(self, lengths):
        self.lengths, self.named, self.serial = lengths, [], 0
        self.shared_type = self.chance(0.3) and self.rng.choice(_TYPES)  # of tensors that may share memory
        self.taken = ()  # the variables around the current reduction

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}_{self.serial}"

    def new_named(self, shape, writable=False):
        type, role = (self.shared_type, "shared") if self.shared_type else (self.rng.choice(_TYPES), "small")
        if not shape or (self.chance(0.7) and not self.shape):
            text = self.tensor(shape, type, writable, role).text
        else:
            text = self.new_view(shape, type=type, writable=writable, role=role)[0]
        self.named.append(Named(text, shape, writable))
        return self.named[-1]

    def element(self, named, names):
        return named.text + f"[{', '.join(names)}]" * bool(names)

    def whole_read(self, extents):
        """It has each of the variables alone on an axis."""
        fitting = [each for each in self.named if sorted(each.shape) == sorted(extents.values())]
        named = self.rng.choice(fitting + fitting[-1:]) if fitting and self.chance(0.8) else None
        lengths = list(extents.values())
        named = named or self.new_named(self.shuffled(lengths) if self.chance(0.3) else lengths)
        left = self.shuffled(list(extents))
        names = [left.pop([extents[name] for name in left].index(length)) for length in named.shape]
        is_input = named.text[0] == "x" and not (named.writable or self.shared_type)
        return Term(self.element(named, names), 3 if is_input else _SMALL)

    def along_row(self, extents):
        """Reads a value's row at other columns."""
        (row, rows), (column, _) = next(iter(extents.items())), list(extents.items())[-1]
        fitting = [each for each in self.named if len(each.shape) == 2 and each.shape[0] == rows]
        if not fitting:
            return self.whole_read(extents)
        named = self.rng.choice(fitting + fitting[-1:] * 2)
        at = self.rng.choice([f"{column} // 4", f"{column} // 16", f"{named.shape[1]} - 1 - {column}", f"{column} + 1"])
        forms = f"pad({named.text}[{row}, {at}], 3)", f"{named.text}[{row}, ({at}) % {named.shape[1]}]"
        return Term(self.rng.choice(forms), _SMALL)

    def halves(self):
        """Lets later statements work on the two halves of each row."""
        for named in [each for each in self.named if len(each.shape) == 2 and "/" not in each.shape[1]][-2:]:
            half = formula(f"{named.shape[1]} // 2")
            for columns in (f":{half}", f"{named.shape[1]} - {half}:") * (half != "0"):
                self.named.append(Named(f"{named.text}[:, {columns}]", [named.shape[0], half], named.writable))

    def blocks(self, rows, columns):
        """A reduction of each run of a row, and a statement that spreads it over the run again."""
        fitting = [each for each in self.named if each.shape == [rows, columns]]
        source = self.rng.choice(fitting) if fitting else self.new_named([rows, columns])
        size = self.rng.choice([4, 16, 32, 128])
        groups = f"ceildiv({columns}, {size})"
        name, value = self.fresh("t"), f"{self.rng.choice(['max', 'sum'])}({source.text}[i0, i1 * {size}:+{size}][j])"
        spread = f"max(min({source.text}[i0, i1] - {name}[i0, i1 // {size}], {_SMALL}), -{_SMALL})"
        return f"let {name}[i0, i1 in 0:{groups}] = {value}  {self.update({'i0': rows, 'i1': columns}, spread)}"

    def leaf(self, extents):
        choice = self.rng.random()
        if choice < 0.1 and extents and self.named:
            named, padded = self.rng.choice(self.named), self.chance(0.5)
            text = self.element(named, [self.position(extents, length, padded) for length in named.shape])
            return Term(f"pad({text}, 3)" if padded else text, _SMALL)
        if choice > 0.85 and len(extents) > 1:
            return self.along_row(extents)
        if choice < 0.15 and extents:
            return Term(f"(i8({self.by_variable(extents, 1)[0]}) % 4)", 3)
        if choice < 0.2 and extents:
            return Term(f"W[{self.rng.choice([f'{self.rng.choice(list(extents))} % 5', self.gathered(extents)])}]", 3)
        return self.whole_read({name: extent for name, extent in extents.items() if self.chance(0.8)})

    def term(self, extents, depth):
        if depth <= 0 or self.chance(0.15):
            return self.leaf(extents)
        if self.chance(0.45):
            return self.reduction(extents, depth - 1)
        return self.joined_terms(self.term(extents, depth - 1), self.term(extents, depth - 1))

    def joined_terms(self, a, b):
        a, b = (small(each) if a.bound + b.bound > _LARGE else each for each in (a, b))
        forms = [("({} + {})", a.bound + b.bound), ("({} - {})", a.bound + b.bound)]
        choices = "max({}, {})", "mixed({}, {})", "where(k > 1, {}, {})"
        forms += [(form, max(a.bound, b.bound) + 2) for form in choices]
        form, bound = self.rng.choice(forms + [("({} * {})", a.bound * b.bound)] * (a.bound * b.bound < _LARGE))
        return Term(form.format(a.text, b.text), bound)

    def over(self, extents, depth):
        """A term that gives each of the variables its length."""
        read = self.whole_read(extents)
        return small(self.joined_terms(read, self.term(extents, depth)) if self.chance(0.45) else read)

    def inner(self, extents, count):
        """New variables, and some of the outer ones. No length comes twice, which keeps the work small."""
        names = [name for name in ("j", "l", "u", "v", "w", "z") if name not in extents and name not in self.taken]
        own = dict(zip(names, self.rng.sample(self.lengths, min(count, len(self.lengths)))))
        outer = {}
        for name, extent in extents.items():
            lengths = [*own.values(), *outer.values()]
            points = math.prod(int(each) if each.isdecimal() else 8 for each in (*lengths, extent))
            if extent not in lengths and points <= 4096 and self.chance(0.9):
                outer[name] = extent
        return own, outer

    def reduction(self, extents, depth):
        kind = self.rng.choice(["sum", "sum", "sum", "max", "max", "min", "argmax", "argmin", "dot", "dot", "peaks"])
        own, outer = self.inner(extents, 2 if kind in ("sum", "max") and self.chance(0.2) else 1)
        around, self.taken = self.taken, (*self.taken, *extents, *own)
        term = self.reduced(kind, own, outer, depth)
        self.taken = around
        return term

    def reduced(self, kind, own, outer, depth):
        if kind == "dot":
            type, left = self.rng.choice(["f16", "bf16", "f32", "i8"]), self.rng.randint(0, len(outer))
            sides = (dict(part) for part in (list(outer.items())[:left], list(outer.items())[left:]))
            a, b = (self.over(side | own, depth - 1).text for side in sides)
            return Term(f"dot({type}({a}), {type}(max(min({b}, 1), -1)))", _LARGE)
        if kind == "peaks":  # a softmax's sum, whose every term is 0 or 1
            (name,), value = own, f"f32({self.whole_read(outer | own).text}) * 200"
            other = value.replace(f"[{name}", "[y").replace(f" {name}", " y")
            return Term(f"sum(exp({value} - max({other})))", _LARGE)
        term = self.over(outer | own, depth)
        if kind in ("max", "min"):  # over nothing, the result would have no bound
            return Term(f"{kind}({kind}({term.text}), {-_SMALL if kind == 'max' else _SMALL})", _SMALL)
        return Term(f"{kind}({term.text})", _LARGE)

    def fused(self):
        """One statement, which tends to read what the last ones wrote."""
        lengths = [length for length in self.lengths if length.isdecimal() or not self.shape]
        shape = lengths[: self.rng.choice([0, 1, 1, 2, 2, 2])]
        shape = self.rng.sample(lengths, len(shape)) if self.chance(0.25) else shape
        if len(shape) == 2 and self.chance(0.15):
            return self.blocks(*shape)
        if self.chance(0.2):
            self.halves()
        if len(shape) == 2 and self.named and ":, " in self.named[-1].text:
            shape = self.named[-1].shape
        extents, choice = {f"i{axis}": extent for axis, extent in enumerate(shape)}, self.rng.random()
        if choice < 0.06 and shape:
            return self.fetch(extents)
        value = self.term(extents, self.rng.choice([1, 1, 2, 2, 3]))
        value = self.joined_terms(self.whole_read(extents), value) if self.chance(0.3) else value
        keys = {"math": ["fast"]} if "%" not in value.text and value.bound <= _SMALL else {}
        keys |= {"reduce": ["invariant"]} if any(word in value.text for word in ("sum(", "dot(")) else {}
        clause = self.schedule(keys | ({} if self.shape or not shape else {"block": [2, 8, 32, 64]}), 0.15)
        if choice < 0.45:
            head = ", ".join(f"{name} in 0:{extent}" for name, extent in extents.items())
            self.named.append(Named(self.fresh("t"), shape))
            return f"let {self.named[-1].text}{f'[{head}]' * bool(shape)} = {small(value).text}{clause}"
        if choice < 0.55 and shape:
            target = self.tensor(["5", *shape[1:]], self.rng.choice(["i32", "f32"]), writable=True, role="small")
            at = ", ".join([self.gathered({"i0": shape[0]}), *list(extents)[1:]])
            return f"atomic {target.text}[{at}] += {small(Term(value.text, _LARGE)).text}"
        if choice < 0.75:
            return self.update(extents, small(value).text + clause)
        target = self.indexed(extents, writable=True)[0] if shape else f"{self.view(['1'], writable=True)[0]}[0]"
        return f"compute {target} = {value.text}{clause}"

    def update(self, extents, value):
        """Of something that later statements may read."""
        shape, declaration = list(extents.values()), ""
        fitting = [each for each in self.named if each.writable and each.shape == shape]
        if fitting and self.chance(0.6):
            target = self.rng.choice(fitting)
        elif self.shape:
            space = self.rng.choice(["reg", "lds"])
            self.named.append(target := Named(self.fresh("t"), shape, writable=True))
            declaration = f"{space} {target.text}: {self.rng.choice(_TYPES)}[{', '.join(shape)}] = 1  "
        else:
            target = self.new_named(shape, writable=True)
        return f"{declaration}compute {self.element(target, list(extents))} = {value}"

    def fetch(self, extents):
        """No two updates meet, so each has one old value."""
        shape, value = list(extents.values()), small(self.term(extents, 1)).text
        at = [self.gathered({"i0": shape[0]}, role="distinct"), *list(extents)[1:]]
        type = self.rng.choice(["i32", "u64", "f32"])
        if self.shape:
            name = self.fresh("t")
            head = f"lds {name}: {type}[{', '.join(shape)}] = 2  atomic {name}"
        else:
            head = f"atomic {self.tensor(shape, type, writable=True, role='small').text}"
        return f"{head}[{', '.join(at)}] += {value} into {self.old_values(extents)}"

    def old_values(self, extents):
        return self.indexed(extents, writable=True)[0]

    def shown(self, named):
        """Writes a value out, so that a wrong one shows."""
        extents = {f"i{axis}": extent for axis, extent in enumerate(named.shape)}
        target = self.fresh_view(named.shape or ["1"], True, "f32")[0]
        return f"compute {target}[{', '.join(extents) or '0'}] = {self.element(named, list(extents))}"
