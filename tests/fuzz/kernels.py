"""Seeded random kernels at both heights, with random schedules. They have one right answer, and no race."""

import math
import random
from dataclasses import dataclass

from fuzz.expressions import Buffer, Expressions, formula
from fuzz.narrow import Narrow
from fuzz.reductions import DECLARATIONS, Reductions

_SUMS = {"f16": "f32", "bf16": "f32", "f32": "f32", "f64": "f64", "i8": "i32", "f8e4m3fn": "f32", "f8e5m2fnuz": "f32"}
_LAUNCH_KEYS = {
    "block": [32, 64, 96, 128, 192, 512],
    "groups": [1, 3, 50],
    "order": ["interleaved", "random", "grouped"],
    "cache": ["stream", "keep", "last_use", "bypass"],
}


@dataclass
class RandomKernel:
    source: str
    roles: dict[str, str]  # see `Expressions`
    may_alias: bool  # sharing memory between its tensors makes no race
    most_elements: int
    tile: list[int]  # what a workgroup owns, if there is a grid


def random_kernel(seed, engines, height):
    """`height` is one of `HEIGHTS`."""
    writer = HEIGHTS[height](random.Random(seed), engines)
    body = "\n".join(f"  {line}" for line in writer.body())
    parameters = [
        f"{'inout ' * b.writable}{b.text}: {b.type}[{', '.join(b.shape)}]{b.layout}" for b in writer.parameters
    ]
    declarations = "".join([DECLARATIONS, *writer.layouts])
    source = f"{declarations}kernel fuzzed({', '.join(parameters)}, k: i32, s: f32) {{\n{body}\n}}\n"
    return RandomKernel(source, writer.roles, writer.may_alias, writer.most_elements, writer.shape)


class _Statements(Expressions):
    """The statements that both heights have."""

    may_alias, most_elements = True, 90_000

    def __init__(self, rng, engines):
        super().__init__(rng)
        self.engines, self.shape = engines, []

    def schedule(self, choices, probability=0.1):
        keys = [f"{key} = {self.rng.choice(values)}" for key, values in choices.items() if self.chance(probability)]
        return f" with {', '.join(keys)}" if keys else ""

    def depth(self):
        return self.rng.choice([0, 0, 1, 1, 2, 3])

    def copy(self, shape):
        value = self.by_position(shape, self.depth())[0] if self.chance(0.85) else self.joined(shape, 1)[0]
        return f"copy {self.view(shape, writable=True)[0]} = {value}"

    def reorder(self, shape):
        extents = {f"i{axis}": extent for axis, extent in enumerate(shape)}
        value, names = self.by_variable(extents, self.depth())[0], list(extents)
        if self.chance(0.75):
            return f"reorder {self.indexed(extents, writable=True)[0]} = {value}"
        value = self.rng.choice(["{}", "({} + {})"]).format(self.indexed(extents)[0], value)
        if len(shape) > 1 and self.chance(0.4):
            at, lengths = [f"i0 * {shape[1]} + i1", *names[2:]], [formula(f"{shape[0]} * {shape[1]}"), *shape[2:]]
        else:
            axis, at, lengths = self.rng.randrange(len(shape)), names, shape
            at[axis] = self.gathered({names[axis]: shape[axis]}, role="distinct")
        return f"reorder {self.view(lengths, writable=True)[0]}[{', '.join(at)}] = {value}"

    def atomic(self, shape):
        extents = {f"i{axis}": extent for axis, extent in enumerate(shape)}
        operator = self.rng.choice(["+=", "+=", "-=", "min=", "max=", "&=", "|=", "^="])
        kept = {name: extent for name, extent in extents.items() if self.chance(0.5)}
        at, lengths = list(kept), list(kept.values())
        if not at or self.chance(0.5):
            at, lengths = [self.gathered(extents), *at], [self.rng.choice(["1", "7", "16"]), *lengths]
        value = self.rng.choice(["{}", "({} + {})"]).format(self.indexed(extents)[0], self.by_variable(extents, 1)[0])
        if operator in ("+=", "-=") and self.chance(0.4):  # sums of small integers are exact in any order
            type = self.rng.choice(["f32", "f64"])
            target, value = self.new_view(lengths, type=type, writable=True, role="small")[0], f"i8({value}) % 4"
        else:
            types = ["i32", "u32", "i64", "u64"] + ["f16", "bf16", "f32", "f64"] * operator.startswith("m")
            target = self.atomic_target(lengths, types)
        return f"atomic {target}[{', '.join(at)}] {operator} {value}"

    def atomic_target(self, shape, types):
        return self.view(shape, writable=True, types=types)[0]

    def operand(self, extents, type):
        if self.chance(0.8):
            return self.indexed(extents, type=type, role="small")[0]
        return f"{type}(i8({self.indexed(extents)[0]} + {self.by_variable(extents, 0)[0]}) % 4)"

    def gemm(self, rows, columns, depth, batch=()):
        type, outer = self.rng.choice(list(_SUMS) + ["f16"] * 3), {f"b{n}": extent for n, extent in enumerate(batch)}
        lhs, rhs = (self.operand(outer | {name: e, "r": depth}, type) for name, e in (("p", rows), ("q", columns)))
        extents, product = outer | {"p": rows, "q": columns}, f"dot({lhs}, {rhs})"
        if self.chance(0.4):
            product = f"{self.rng.choice(['max({}, {})', '{} + {}'])}".format(product, self.small(extents))
        if not self.shape and self.chance(0.25):
            return f"gemm {self.indexed(extents, type=_SUMS[type], writable=True, role='small')[0]} += {product}"
        return f"gemm {self.indexed(extents, writable=True)[0]} = {product}"

    def small(self, extents):
        return f"i8({self.by_variable(extents, 1)[0]})"


class _TensorKernel(_Statements):
    def body(self):
        self.sizes = ["A", "B", "C", "D"][: self.rng.choice([1, 2, 2, 2, 3, 3, 4])]
        self.tensor(self.sizes, writable=self.chance(0.4))
        return [self.statement() for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3]))]

    def statement(self):
        shape = self.shuffled(self.sizes) if self.chance(0.3) else list(self.sizes)
        if self.chance(0.15):
            shape[self.rng.randrange(len(shape))] = self.rng.choice(["1", "2", "3", "4"])
        keys, choice = _LAUNCH_KEYS | {"via": self.engines, "stages": [2, 3]}, self.rng.random()
        if choice < 0.12 and len(shape) > 1:
            self.most_elements = 30_000
            rows, columns, depth, *batch = self.shuffled(
                shape + [self.rng.choice(["8", "19", "64"])] * (len(shape) < 3)
            )
            keys = {"via": self.engines, "stages": [2, 3], "split": [2, 3, "streamk"], "groups": [3]}
            return self.gemm(rows, columns, depth, batch) + self.schedule(keys, 0.2)
        if choice < 0.26:
            return self.atomic(shape) + self.schedule(_LAUNCH_KEYS | {"space": ["lds", "global"]}, 0.15)
        keys["tile"] = [[self.rng.choice([3, 8, 16, 32]) for _ in shape[:2]]]
        return (self.copy if choice < 0.62 else self.reorder)(shape) + self.schedule(keys)


class _TileKernel(_Statements):
    """A workgroup writes only its tiles and its own window of each written tensor."""

    def body(self):
        self.count, self.block = 0, self.rng.choice([32, 64, 96, 128, 256, 256])
        self.may_alias = self.chance(0.25)
        self.shape = [self.rng.choice([1, 3, 4, 7, 8, 16, 16, 24, 32, 33, 64]) for _ in range(2)]
        self.block = max(self.block, 128 * (math.prod(self.shape) > 512))  # or the unrolled code takes long to compile
        self.integers += ["(g % 5)", "h"]
        self.tensor(["A", "B"])
        self.owned_window()
        ranges = "g in 0:1, h in 0:1" if self.may_alias else f"g in 0:A:{self.shape[0]}, h in 0:B:{self.shape[1]}"
        keys = self.schedule({key: _LAUNCH_KEYS[key] for key in ("groups", "order", "cache")} | {"via": self.engines})
        head = f"grid {ranges} {keys.strip() + ',' if keys else 'with'} block = {self.block}"
        lines = self.nested(head, 2, self.rng.randint(1, 4))
        if self.chance(0.2):  # a launch before and one after, which must see and be seen
            lines = [
                "copy x1 = x0[::-1, :]",
                *lines,
                f"copy {self.tensor(['A', 'B'], writable=True).text} = x1[:, ::-1]",
            ]
        return lines

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def owned_window(self, type=None):
        tensor = self.tensor(["A", "B"], type, writable=True)
        window = f"{tensor.text}[g:+{self.shape[0]}, h:+{self.shape[1]}]"
        self.buffers[-1] = Buffer(window, tensor.type, list(map(str, self.shape)), writable=True)
        return self.buffers[-1]

    def fresh_view(self, shape, writable, type):
        if not writable and self.chance(0.5) and len(shape) == 2:
            tensor = self.tensor(["A", "B"], type)
            return f"{tensor.text}[g:+{shape[0]}, h + {self.start()}:+{shape[1]}]", tensor.type
        if not writable:
            return self.new_view(shape, type=type)
        if len(shape) <= 2:
            window = self.owned_window(type)
            return self.view_of(window, shape), window.type
        lengths = [extent if extent.isdecimal() else "5" for extent in shape]
        counts = [f"ceildiv({size}, {length})" for size, length in zip("AB", self.shape)]
        tensor = self.tensor([*counts, *lengths], type, writable=True)
        self.buffers[-1] = Buffer(
            f"{tensor.text}[g // {self.shape[0]}, h // {self.shape[1]}]", tensor.type, lengths, True
        )
        return self.view_of(self.buffers[-1], shape), tensor.type

    def atomic_target(self, shape, types):
        readable = self.buffers
        self.buffers = [buffer for buffer in readable if not buffer.text.startswith("reg")]
        target = super().atomic_target(shape, types)
        self.buffers = readable
        return target

    def nested(self, head, depth, count):
        """Every tile that the block declares is written out at its end, so that a wrong one shows."""
        readable, integers = list(self.buffers), list(self.integers)
        lines = [line for _ in range(count) for line in self.lines(depth)]
        for tile in [b for b in self.buffers if b.text[0] != "x" and b not in readable]:
            lines.append(f"copy {self.fresh_view(tile.shape, True, tile.type)[0]} = {tile.text}")
        self.buffers, self.integers = readable, integers
        return [f"{head} {{", *(f"  {line}" for line in lines), "}"]

    def tile_shape(self):
        tiles = [buffer.shape for buffer in self.buffers if buffer.text[0] != "x"]
        if tiles and self.chance(0.6):
            shape = self.rng.choice(tiles)
            return self.shuffled(shape) if self.chance(0.3) else list(shape)
        if self.chance(0.6):
            return list(map(str, self.shape))
        return [str(self.rng.choice([1, 2, 3, 4, 5, 8, 12, 16])) for _ in range(self.rng.choice([1, 2, 2, 3]))]

    def declare(self, shape, value, space=None, type=None):
        space = space or self.rng.choice(["lds", "reg"])
        self.buffers.append(tile := Buffer(self.name(space), type or self.rng.choice(self.types), shape, True))
        return f"{space} {tile.text}: {tile.type}[{', '.join(shape)}] = {value}"

    def scalar(self):
        buffer = self.rng.choice(self.buffers)
        return f"i8({buffer.text}[{', '.join(self.start().lstrip('-') for _ in buffer.shape)}])"

    def lines(self, depth):
        shape, choice = self.tile_shape(), self.rng.random()
        if choice < 0.25:
            return [self.declare(shape, self.by_position(shape, self.rng.choice([0, 0, 1]))[0])]
        if choice < 0.33:
            line, name = f"{self.scalar()} % 9 - 2", self.name("n")
            self.integers.append(name)
            return [f"let {name} = {line}"]
        if choice < 0.43 and depth:
            return self.loop(depth)
        if choice < 0.49 and depth:
            test = self.rng.choice([f"{self.scalar()} > 1", f"{self.rng.choice(self.integers)} % 2 == 0", "s < 0.5"])
            lines = self.nested(f"if {test}", depth - 1, 1)
            return lines + self.nested("else", depth - 1, 1) if self.chance(0.5) else lines
        if choice < 0.56:
            return self.tile_gemm()
        if choice < 0.62:
            return self.blockwise()
        if choice < 0.66:
            return self.shared_atomic(shape)
        if choice < 0.72:
            return self.stream(shape)
        if self.chance(0.15):
            lets = [name for name in self.integers if name[0] == "n"]
            shape[self.rng.randrange(len(shape))] = self.rng.choice(["B", *(f"max({name}, 0)" for name in lets * 2)])
        statement = self.atomic if choice < 0.78 else self.copy if choice < 0.89 else self.reorder
        return [statement(shape) + self.schedule({"via": self.engines})]

    def loop(self, depth):
        name, bound = self.name("n"), self.rng.choice(self.integers)
        steps = self.rng.choice(["0:3", f"0:{bound} % 4", "5:-1:-2", f"{bound} % 7:0:-3", f"1:4:{bound} % 3 + 1"])
        self.integers.append(name)
        lines = self.nested(f"for {name} in {steps}" + self.schedule({"stages": [2, 3]}, 0.4), depth - 1, 2)
        self.integers.remove(name)
        return lines

    def tile_gemm(self):
        rows, columns, depth = (str(self.rng.choice([16, 16, 32, 32, 64, 8, 5, 24])) for _ in range(3))
        if self.chance(0.5):
            return [self.gemm(rows, columns, depth)]
        type, step = self.rng.choice(list(_SUMS) + ["f16"] * 3), self.name("n")
        a, b = (self.tensor(shape, type, role="small").text for shape in (["A", "B"], ["B", "A"]))
        lhs, rhs, space = self.name("lds"), self.name("lds"), self.rng.choice(["reg", "reg", "lds"])
        declaration = self.declare([rows, columns], "0", space, _SUMS[type])
        return [
            f"lds {lhs}: {type}[{rows}, {depth}]  lds {rhs}: {type}[{depth}, {columns}]  {declaration}",
            f"for {step} in 0:min(B, 100):{depth}{self.schedule({'stages': [1, 2, 3]}, 0.6)} {{",
            f"  copy {lhs} = {a}[g:+{rows}, {step}:+{depth}]  copy {rhs} = {b}[{step}:+{depth}, h:+{columns}]",
            f"  gemm {self.buffers[-1].text} += {lhs} @ {rhs}",
            "}",
        ]

    def shared_atomic(self, shape):
        """All the workgroups update one tensor."""
        extents = {f"i{axis}": extent for axis, extent in enumerate(shape)}
        target = self.tensor(["9", shape[-1]], self.rng.choice(["i32", "u64", "f32"]), writable=True, role="small")
        at, operator = f"{self.gathered(extents)}, i{len(shape) - 1}", self.rng.choice(["+=", "max="])
        value = f"i8({self.indexed(extents)[0]}) % 4"
        return [f"atomic {target.text}[{at}] {operator} {value}" + self.schedule({"space": ["lds", "global"]}, 0.4)]

    def stream(self, shape):
        """A loop that an engine can feed, around anything at all."""
        step, tile = self.name("n"), Buffer(self.name("lds"), self.rng.choice(self.types), shape, writable=True)
        source = self.tensor([formula(f"{extent} * 3") for extent in shape], tile.type).text
        starts = [self.rng.choice(["0", f"{step} * {extent}", f"{step} * 8", self.start()]) for extent in shape]
        window = ", ".join(f"{start}:+{extent}" for start, extent in zip(starts, shape))
        head = f"for {step} in 0:{self.rng.choice(['4', 'k', 'h % 5'])} with stages = {self.rng.randint(1, 4)}"
        total = self.declare(shape, "0", type="i32")
        use = f"copy {self.buffers[-1].text} = {self.buffers[-1].text} * 3 + i8({self.view_of(tile, shape)})"
        self.buffers.append(tile)
        lines = self.nested(head, 0, self.rng.randrange(2))
        lines[1:1] = [f"  copy {tile.text} = {source}[{window}]{self.schedule({'via': self.engines}, 0.7)}", f"  {use}"]
        return [total, f"lds {tile.text}: {tile.type}[{', '.join(shape)}] = 2", *lines]

    def blockwise(self):
        sub = [self.rng.choice([1, 2, 4]) for _ in range(2)]
        threads = [self.rng.choice([1, 2, 3, 4, 8]) for _ in range(2)]
        threads[0] = threads[0] if math.prod(threads) <= self.block else 2
        shape = [str(size * count * self.rng.choice([1, 2, 3])) for size, count in zip(sub, threads)]
        (source, _), turned = self.view(shape), self.chance(0.6)
        lines = [self.declare(shape[::-1] if turned else shape, "1")] if self.chance(0.7) else []
        target = self.view(shape[::-1] if turned else shape, writable=True)[0]
        keys = f"sub = {sub}, threads = {threads}, thread_order = {self.shuffled([0, 1])}"
        keys += f", read = {min(sub[1], 2)}, write = {min(sub[not turned], 2)}" * self.chance(0.5)
        return [*lines, f"reorder {target}[{'i1, i0' if turned else 'i0, i1'}] = {source}[i0, i1] with {keys}"]


class _FusedTensorKernel(Reductions, _TensorKernel):
    most_elements = 8000

    def body(self):
        self.sizes = ["A", "B", "C"][: self.rng.choice([1, 2, 2, 2, 3, 3])]
        self.tensor(self.sizes, writable=self.chance(0.4))
        self.start_reductions(self.sizes + [self.rng.choice(["1", "3", "16"])] * self.chance(0.2))
        lines = [self.fused() if self.chance(0.92) else self.statement() for _ in range(self.rng.randint(1, 4))]
        return lines + [self.shown(named) for named in self.named if named.text[0] == "t"][-1:]


class _FusedTileKernel(Reductions, _TileKernel):
    def nested(self, head, depth, count):
        if head.startswith("grid"):
            self.start_reductions([*map(str, self.shape), self.rng.choice(["5", "16", "32", "B"])])
        outer = list(self.named)
        lines = super().nested(head, depth, count)
        own = [each for each in self.named if each.text[0] == "t" and each not in outer]
        lines[-1:-1] = [f"  {self.shown(each)}" for each in own[-2:]]
        self.named = outer
        return lines

    def lines(self, depth):
        if self.chance(0.2) and depth:
            return self.loop(depth)
        return [self.fused()] if self.chance(0.85) else super().lines(depth)


HEIGHTS = {
    "tensors": _TensorKernel,
    "tiles": _TileKernel,
    "fused tensors": _FusedTensorKernel,
    "fused tiles": _FusedTileKernel,
}
HEIGHTS |= {f"narrow {name}": type("Narrow", (Narrow, writer), {}) for name, writer in HEIGHTS.items()}
