"""Random statements with shared values, products and reductions against the reference. `--seeds N` runs more."""

import random

import numpy as np

from statements.kit import (
    F32,
    I64,
    SPAN,
    apply,
    assign,
    at,
    counted,
    define,
    dot,
    grid,
    kernel,
    largest,
    numbers,
    position_of,
    run,
    total,
)
from tilekernel.compiler import program
from tilekernel.core import statements as st
from tilekernel.core.index import Index

TENSORS = ("x", "y", "z")


class Writer:
    """All axes have one length. Values are small whole numbers, so that every order of a sum gives the same."""

    def __init__(self, rng, length):
        self.rng, self.length = rng, length
        self.ranks = dict.fromkeys(TENSORS, 2)

    def statement(self, number, may_define):
        rng, self.made, self.gathers = self.rng, [], []
        self.number, named = number, may_define and rng.random() < 0.6
        names = rng.sample(["m", "n"], rng.choice([0, 1, 2, 2] if named else [1, 2, 2, 2]))
        value, box = self.small(self.value(names, 3)), dict.fromkeys(names, self.length)
        gathers = st.gathers_for(self.gathers, value)
        if not named:
            return assign(at(rng.choice(TENSORS), ";".join([*names, "0"][:2])), value, gathers, **box)
        self.ranks[f"t{number}"] = len(names)
        return define(f"t{number}", value, gathers, **box)

    @staticmethod
    def small(value):
        return apply("sub", apply("mod", value, 7), 3)

    def value(self, names, depth):
        earlier = [value for needs, value in self.made if set(needs) <= set(names)]
        if earlier and self.rng.random() < 0.3:
            return self.rng.choice(earlier)
        value = self.operation(names, depth - 1) if depth else self.read(names)
        self.made.append((names, value))
        return value

    def operation(self, names, depth):
        rng, kind = self.rng, self.rng.choice(["apply"] * 4 + ["read", "reduce", "reduce", "dot", "pad", "join"])
        if kind in ("reduce", "dot"):
            name = rng.choice("jk")
            extent, outer = {name: self.length}, [each for each in names if each != name]
            first, second = (self.value([*rng.sample(outer, min(len(outer), 1)), name], depth) for _ in range(2))
            if kind == "dot":
                return self.small(dot(first, second, **extent))
            where = st.Convert(position_of("min", first, **extent), F32)
            return self.small(rng.choice([total(first, **extent), largest(first, **extent), where]))
        if kind == "read":
            return self.read(names)
        first, second = self.value(names, depth), self.value(names, depth)
        if kind == "pad":
            return st.Pad(first, second, (), F32)
        if kind == "join" and names:
            return st.Join(Index.parse(names[0]), (Index.of(2),), (first, second), F32)
        return apply(rng.choice(["add", "sub", "max"]), first, second)

    def read(self, names):
        buffer = self.rng.choice([*self.ranks, *list(self.ranks)[-1:]])
        variables = [*self.rng.sample(names, len(names)), "0", "0"][: self.ranks[buffer]]
        positions, limits = zip(*map(self.position, variables)) if variables else (["0"], [])
        return at(buffer, ";".join(positions), limits=";".join(limits))

    def position(self, name):
        """A position along an axis, and its limits."""
        kind = self.rng.random()
        if kind < 0.08:
            gather = f"row{self.number}.{len(self.gathers)}"
            self.gathers.append(st.Gather(gather, at("rows", name, I64)))
            return gather, f"{gather};{self.length} - 1 - {gather}"
        if kind < 0.16:
            return f"{name} + 1", f"{self.length} - 2 - {name}"
        return f"{self.length} - 1 - {name}" if kind < 0.3 else name, ""


def test_random_graph(one_device, seed):
    rng = random.Random(seed)
    in_grid, length = seed % 2, rng.choice([3, 8, 17, 33])
    writer, count = Writer(rng, length if in_grid or rng.random() < 0.3 else "N"), rng.randint(1, 3)
    body = [writer.statement(number, may_define=number < count - 1) for number in range(count)]
    if in_grid:
        first = rng.randint(0, count)
        body = [grid(*body[:first], program.For(counted("t", 2), tuple(body[first:]), {}, SPAN))]
    arguments = {name: numbers(length, length, seed=n) for n, name in enumerate(TENSORS)}
    if rng.random() < 0.25:
        arguments["y"] = arguments["x"]
    rows = np.random.default_rng(seed).integers(-1, length + 1, length)
    checked = kernel(", ".join(["rows: i64[N]", *(f"inout {name}: f32[N, N]" for name in TENSORS)]), *body)
    run(checked, one_device, general=rng.random() < 0.15, rows=rows, **arguments)
