"""Random views and expressions of a wanted shape, as `.tk` text.

Every operator here is exact or correctly rounded, and no product can fuse with a sum to a different result, so a
device must match the reference exactly. A shape is a list of extents, each the text of a formula.
"""

from dataclasses import dataclass

INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
FLOATS = ["f16", "bf16", "f32", "f64", "f8e4m3fn", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz"]
REALS = ["bool", *INTEGERS, *FLOATS]
_READ_AS_FLOATS = [*FLOATS, "f4e2m1fn", "f8e8m0fnu"]
_COMMON = ["u8", "f16", "f32", "i32", "bf16", "i64"]


@dataclass
class Buffer:
    """A tensor, a tile, or the part of a tensor that one workgroup owns."""

    text: str
    type: str
    shape: list[str]
    writable: bool = False
    layout: str = ""  # such as ` as NAME`


def formula(text):
    """In brackets, or folded if it is a constant."""
    try:
        return str(eval(text, {"__builtins__": {"min": min, "max": max}}))
    except NameError:
        return text if text.isidentifier() else f"({text})"


class Expressions:
    def __init__(self, rng):
        self.rng = rng
        self.types = [rng.choice(rng.choice([_COMMON, REALS])) for _ in range(rng.choice([1, 1, 2, 3]))]
        self.parameters = []  # the tensors
        self.layouts = []  # their declarations
        self.roles = {}  # of those that hold positions, or that must keep their small values
        self.buffers = []  # what a statement may read here
        self.integers = ["k"]  # small numbers that are known here

    def chance(self, probability):
        return self.rng.random() < probability

    def shuffled(self, items):
        return self.rng.sample(items, len(items))

    def tensor(self, shape, type=None, writable=False, role=None):
        buffer = Buffer(f"x{len(self.parameters)}", type or self.rng.choice(self.types), list(shape), writable)
        self.parameters.append(buffer)
        if role:
            self.roles[buffer.text] = role
        else:
            self.buffers.append(buffer)
        return buffer

    def start(self):
        name = self.rng.choice(self.integers)
        return self.rng.choice(["0", "0", "1", "-1", "3", "-4", "8", name, name, f"{name} * 4", f"2 - {name}"])

    def new_view(self, shape, **options):
        """Of a new tensor, which is made to fit."""
        lengths, subscripts, plain = [], [], self.chance(0.5)
        for extent in shape:
            if not plain and self.chance(0.1):
                lengths.append("3")
                subscripts.append(self.rng.choice(["0", "2", "-1", "k % 3"]))
            length, subscript = self.rng.choice(
                [(extent, ":")] * 3
                + [
                    (extent, "::-1"),
                    (f"{extent} + 3", f"1:{extent} + 1"),
                    (f"{extent} + 8", f"8:+{extent}"),
                    (f"{extent} * 2", "::2"),
                    (extent, f"{self.start()}:+{extent}"),
                    (f"{extent} // 2 + 1", f"{self.start()}:+{extent}"),
                ]
                * (not plain)
            )
            if not self.known_at_launch(extent):
                length, subscript = "37", f"{self.start()}:+{extent}"
            lengths.append(formula(length))
            subscripts.append(subscript)
        buffer = self.tensor(lengths, **options)
        return buffer.text + f"[{', '.join(subscripts)}]" * (set(subscripts) != {":"}), buffer.type

    def known_at_launch(self, extent):
        return "n" not in extent.replace("min", "")  # a `let` is named n0, n1, ...

    def view_of(self, buffer, shape):
        """Windows give any shape from any buffer of at least its rank."""
        if buffer.shape == shape and self.chance(0.6):
            return buffer.text
        kept = sorted(self.rng.sample(range(len(buffer.shape)), len(shape)))
        wanted, first, second = dict(zip(kept, shape)), [], []
        for axis, length in enumerate(buffer.shape):
            extent = wanted.get(axis, "1")
            if extent == length and self.chance(0.6):
                first.append(self.rng.choice([":", ":", "::-1", f"0:{extent}"]))
            else:
                first.append(f"{self.rng.choice([self.start(), '0', f'{length} - {extent}'])}:+{extent}")
            second.append("0" if axis not in wanted else self.rng.choice([":"] * 6 + ["::-1", f"1:+{extent}"]))
        return f"{buffer.text}[{', '.join(first)}]" + f"[{', '.join(second)}]" * (set(second) != {":"})

    def view(self, shape, writable=False, types=REALS):
        fitting = [b for b in self.buffers if len(b.shape) >= len(shape) and b.writable >= writable and b.type in types]
        fitting += [b for b in fitting if sorted(b.shape) == sorted(shape)] * 3
        if not fitting or self.chance(0.35):
            return self.fresh_view(shape, writable, None if types is REALS else self.rng.choice(types))
        buffer = self.rng.choice(fitting)
        return self.view_of(buffer, shape), buffer.type

    def fresh_view(self, shape, writable, type):
        return self.new_view(shape, writable=writable, type=type)

    def combined(self, leaf, depth):
        """An expression over `leaf(depth)`s, and whether it is floating."""
        if depth <= 0 or self.chance(0.3):
            return leaf(depth - 1)
        (a, a_floats), choice = self.combined(leaf, depth - 1), self.rng.randrange(8)
        if choice == 0:
            type = self.rng.choice(REALS[1:])
            return f"{type}({a})", type in FLOATS
        if choice == 1:
            form = self.rng.choice(["(-{})", "abs({})", "relu({})", "({} * 2)", "({} + k)", "({} * 0.5)", "({} - s)"])
            return form.format(a), a_floats or form[-2] in "5s"
        b, b_floats = self.combined(leaf, depth - 1)
        if choice <= 3:
            test = f"{leaf(0)[0]} {self.rng.choice(['<', '>=', '==', '!='])} {self.rng.randrange(4)}"
            return f"where({test}, {a}, {b})", a_floats or b_floats
        forms = ["({} + {})", "({} - {})", "min({}, {})", "max({}, {})"]
        if not (a_floats or b_floats):
            forms += ["({} * {})", "({} // {})", "({} % {})", "({} ^ {})", "({} >> {})"]
        return self.rng.choice(forms).format(a, b), a_floats or b_floats

    def by_position(self, shape, depth, exact=False):
        """With `exact` it has this very shape, else one that broadcasts to it."""
        leaves = []

        def leaf(depth):
            leaves.append(whole := exact and not leaves)
            if depth >= 0 and self.chance(0.2):
                return self.joined(shape, depth)
            if depth >= 0 and not exact and self.chance(0.12):
                inner = [self.rng.choice([e, formula(f"{e} // 2"), formula(f"{e} + 1")]) for e in shape]
                text, floats = self.by_position(inner, depth, exact=True)
                return f"pad({text}, {self.rng.choice(['0', '1', '7'])})", floats
            wanted = shape
            if not whole and self.chance(0.2):
                wanted = [self.rng.choice([e, e, "1"]) for e in shape[self.rng.randrange(len(shape)) :]]
            text, type = self.view(wanted)
            return text, type in _READ_AS_FLOATS

        return self.combined(leaf, depth)

    def joined(self, shape, depth):
        axis, extents = self.rng.randrange(len(shape)), []
        left = shape[axis]
        if not self.known_at_launch(left):  # the checker could not add up its pieces
            return self.by_position(shape, 0, exact=True)
        for _ in range(self.rng.choice([1, 1, 2, 3])):
            extents.append(formula(self.rng.choice([f"{left} // 2", f"{left} // 3", f"min({left}, 1)", "0"])))
            left = formula(f"{left} - {extents[-1]}")
        pieces = [
            self.by_position([*shape[:axis], extent, *shape[axis + 1 :]], depth - 1, exact=True)
            for extent in self.shuffled([*extents, left])
        ]
        return f"join({', '.join(text for text, _ in pieces)}, axis = {axis})", any(floats for _, floats in pieces)

    def indexed(self, extents, **options):
        """An element for each point of `extents`, which maps index variables to their lengths."""
        names = self.shuffled(list(extents)) if self.chance(0.6) else list(extents)
        text, type = (self.new_view if "role" in options else self.view)([extents[n] for n in names], **options)
        return f"{text}[{', '.join(names)}]", type

    def gathered(self, extents, role="positions"):
        some = dict(self.rng.sample(list(extents.items()), self.rng.randint(1, min(len(extents), 2))))
        type = self.rng.choice(["i32", "i32", "i64", "u32", "u64"] + ["u8", "i16"] * (role != "distinct"))
        return self.indexed(some, type=type, role=role)[0]

    def position(self, extents, length, padded):
        """A computed one, which stays on an axis of `length` unless it is `padded` or comes from data."""
        i, j = self.rng.choice(list(extents)), self.rng.choice(list(extents))
        if self.chance(0.3):
            read = self.gathered(extents)
            if self.chance(0.2):
                read = f"{self.tensor([length], 'i32', role='positions').text}[{read}]"
            return self.rng.choice([read, read, f"{read} + {i}", f"{read} // 2", f"where({i} % 2 == 0, {read}, 1)"])
        free = self.rng.choice(
            [
                f"{i} - 1",
                f"{i} + {j}",
                f"{i} // 2",
                f"{i} % 4",
                f"{i} * 2 + k",
                f"{i} ^ 1",
                f"{extents[i]} - 1 - {i}",
                f"{i} // k",
                f"({i} - 3) // 4 + {j} % 3",
                f"{i} * 3 - {j}",
                f"{i} >> 1 << 1",
            ]
        )
        if padded:
            return free
        return self.rng.choice([f"({free}) % {length}", f"max(min({free}, {length} - 1), 0)"])

    def by_variable(self, extents, depth):
        def leaf(depth):
            choice = self.rng.random()
            if choice < 0.08:
                return f"({self.rng.choice(list(extents))} % 5)", False
            if choice < 0.4:
                buffer, padded = self.rng.choice(self.buffers), self.chance(0.4)
                at = [self.position(extents, length, padded) for length in buffer.shape]
                for axis, (name, extent) in zip(range(len(at)), extents.items()):
                    at[axis] = name if extent == buffer.shape[axis] and self.chance(0.6) else at[axis]
                text = f"{buffer.text}[{', '.join(at)}]"
                return f"pad({text}, 3)" if padded else text, buffer.type in _READ_AS_FLOATS
            some = {name: extent for name, extent in extents.items() if self.chance(0.85)}
            text, type = self.indexed(some or extents)
            return text, type in _READ_AS_FLOATS

        return self.combined(leaf, depth)
