"""An expression's value at every point of a box at once.

Each index variable has an array axis of its own, and a value is only as large as the variables that it uses.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.compiler.reference.buffers import load, shape_of
from tilekernel.compiler.reference.operators import apply_operator
from tilekernel.core.conversion import convert
from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.statements import (
    Access,
    Apply,
    Axis,
    Combiner,
    Constant,
    Convert,
    Dot,
    Expr,
    Gather,
    IndexValue,
    Join,
    Pad,
    Reduce,
    Scalar,
    first_part,
    landmarks,
    post_order,
    walk,
)

Array = NDArray[Any]
_EVERYWHERE = np.array(True)


@dataclass
class State:
    symbols: dict[str, Any]
    scalars: dict[str, Array] = field(default_factory=dict)
    buffers: dict[str, Array] = field(default_factory=dict)
    at_launch: dict[str, int] = field(default_factory=dict)  # the sizes and integer scalars again, as Python integers

    def set_scalar(self, name: str, value: Array, element: Element) -> None:
        self.scalars[name] = convert(value, element)
        if element.is_integer:
            self.symbols[name] = self.scalars[name].astype(np.int64)[()]


def ranges_of(axes: Iterable[Axis], state: State) -> dict[str, range]:
    return {axis.name: range(axis.extent.evaluate(state.symbols)) for axis in axes}


class Points:
    """An expression and its gathers at the points of `box`, which gives the positions of each index variable.

    The axes of its reductions follow those of the box, and each has length 1 in a value that does not depend on it.
    """

    def __init__(self, state: State, box: Mapping[str, range], gathers: Sequence[Gather], value: Expr) -> None:
        roots = [*(gather.value for gather in gathers), value]
        reduced = (axis for node in walk(*roots) if isinstance(node, Dot | Reduce) for axis in node.axes)
        self._state, self._box = state, {**box, **ranges_of(reduced, state)}
        self.shape = [len(positions) if name in box else 1 for name, positions in self._box.items()]
        self._symbols = dict(state.symbols)
        for number, (name, positions) in enumerate(self._box.items()):
            shape = [len(positions) if other == number else 1 for other in range(len(self._box))]
            self._symbols[name] = np.arange(positions.start, positions.stop, dtype=np.int64).reshape(shape)
        self._atoms: dict[str, Any] = {}
        self._gathered: dict[str, Array] = {}  # where each gather was read inside
        self._landmarks = set(landmarks(*roots))
        self._known: dict[Expr, tuple[Array, Array]] = {}
        self._states: dict[Expr, list[Array]] = {}
        for gather in gathers:
            values, self._gathered[gather.name] = self._evaluate_root(gather.value)
            self._symbols[gather.name] = values.astype(np.int64)
        self.values = self._evaluate_root(value)[0]

    def _evaluate_root(self, root: Expr) -> tuple[Array, Array]:
        for node in post_order(root, skip=self._known.__contains__):
            if node in self._landmarks:
                self._known[node] = self._evaluate(node)
        return self._evaluate(root)

    def index(self, index: Index) -> Array:
        return np.asarray(index.evaluate(self._symbols, self._atoms), np.int64)

    def inside(self, access: Access) -> Array:
        inside = self._within(access.limits)
        for name, read_inside in self._gathered.items():
            if any(name in index.symbols for index in access.at + access.limits):
                inside = inside & read_inside
        return inside

    def value(self, node: Expr) -> Array:
        """The values of a part of the expression."""
        return self._evaluate(node)[0]

    def kept(self, node: Pad) -> Array:
        """Where a pad gives its operand and not its fill."""
        return np.asarray(self._evaluate(node.operand)[1] & self._within(node.limits))

    def choices(self, node: Join) -> list[Array]:
        """Where each piece of a join is the chosen one."""
        position, left, choices = self.index(node.position), _EVERYWHERE, []
        for end in node.ends:
            choices.append(left & (position < self.index(end)))
            left = left & ~choices[-1]
        return [*choices, left]

    def greatest(self, values: Array, axes: Iterable[Axis]) -> Array:
        """The greatest of 0 and `values` along the axes of a reduction."""
        reduced = tuple(list(self._box).index(axis.name) for axis in axes)
        return np.asarray(self._over_all(values, reduced).max(axis=reduced, keepdims=True, initial=0))

    def _within(self, limits: Iterable[Index]) -> Array:
        inside = _EVERYWHERE
        for limit in limits:
            inside = inside & (self.index(limit) >= 0)
        return inside

    def _evaluate(self, node: Expr) -> tuple[Array, Array]:
        """Its values, and where all the accesses that a `Pad` around it would count are inside."""
        if node in self._known:
            return self._known[node]
        match node:
            case Constant():
                return np.array(node.value).astype(node.type.dtype), _EVERYWHERE
            case Scalar():
                return self._state.scalars[node.name], _EVERYWHERE
            case IndexValue():
                return self.index(node.index), _EVERYWHERE
            case Access():
                return self._read(node)
            case Convert():
                values, inside = self._evaluate(node.operand)
                return convert(values, node.type), inside
            case Apply(op="where"):
                (chosen, inside), (then, then_inside), (other, other_inside) = map(self._evaluate, node.operands)
                return np.where(chosen, then, other), inside & np.where(chosen, then_inside, other_inside)
            case Apply():
                operands, inside = [], _EVERYWHERE
                for operand in node.operands:
                    values, operand_inside = self._evaluate(operand)
                    operands.append(values)
                    inside = inside & operand_inside
                return apply_operator(node.op, operands, node.type), inside
            case Pad():
                (values, kept), (fill, fill_inside) = self._evaluate(node.operand), self._evaluate(node.fill)
                kept = kept & self._within(node.limits)
                return np.where(kept, values, fill), kept | fill_inside
            case Join():
                return self._join(node)
            case Dot():
                return self._dot(node), _EVERYWHERE
        assert isinstance(node, Reduce)
        if (whole := first_part(node)) not in self._states:
            self._states[whole] = self._reduce(node)
        return self._states[whole][node.part], _EVERYWHERE

    def _read(self, access: Access) -> tuple[Array, Array]:
        buffer, inside = self._state.buffers[access.buffer], self.inside(access)
        zero = np.zeros((), access.type.dtype)
        if not buffer.size:
            return zero, inside
        # A piece of a join is evaluated where it is not chosen too, and there its positions mean nothing.
        lengths = zip(access.at, shape_of(buffer, access.type))
        at = tuple(np.minimum(np.maximum(self.index(p), 0), length - 1)[None] for p, length in lengths)
        values = load(buffer, at, access.type)[0, ...]  # an array even if it has no axes
        return values if inside.all() else np.where(inside, values, zero), inside

    def _join(self, node: Join) -> tuple[Array, Array]:
        values, inside = np.zeros((), node.type.dtype), _EVERYWHERE
        for piece, chosen in zip(node.pieces, self.choices(node)):
            if chosen.any():
                piece_values, piece_inside = self._evaluate(piece)
                values, inside = np.where(chosen, piece_values, values), np.where(chosen, piece_inside, inside)
        return values, inside

    def _reduce(self, node: Reduce) -> list[Array]:
        """Combines halves until one state is left, which keeps a long sum's rounding error small."""
        names = list(self._box)
        reduced = [names.index(axis.name) for axis in node.axes]
        lengths = [len(positions) if axis in reduced else 1 for axis, positions in enumerate(self._box.values())]
        terms = [self._evaluate(term)[0] for term in node.terms]
        shape = np.broadcast_shapes(lengths, *(term.shape for term in terms))
        kept = [1 if axis in reduced else length for axis, length in enumerate(shape)]
        moved = (np.moveaxis(np.broadcast_to(term, shape), reduced, range(len(reduced))) for term in terms)
        states = [part.reshape(math.prod(lengths), *kept) for part in moved]
        if not len(states[0]):
            return [np.full(kept, start.value, start.type.dtype) for start in node.combiner.identity]
        while half := len(states[0]) // 2:
            joined = _combine(node.combiner, *([part[n * half : (n + 1) * half] for part in states] for n in (0, 1)))
            states = [np.concatenate([new, old[2 * half :]]) for new, old in zip(joined, states)]
        return [part[0] for part in states]

    def _dot(self, node: Dot) -> Array:
        """One batched matrix product in f64 or c128, which is exact for i8."""
        names, rank = list(self._box), len(self._box)
        summed = [names.index(axis.name) for axis in node.axes]
        double = Element.C128 if node.type.is_complex else Element.F64
        lhs, rhs = (self._over_all(convert(self.value(side), double), summed) for side in (node.lhs, node.rhs))
        kept = [axis for axis in range(rank) if axis not in summed]
        rows = [axis for axis in kept if rhs.shape[axis] == 1]
        columns = [axis for axis in kept if lhs.shape[axis] == 1 and axis not in rows]
        batch = [axis for axis in kept if axis not in rows + columns]

        def grouped(values: Array, unused: list[int], *groups: list[int]) -> Array:
            lengths = [math.prod(values.shape[axis] for axis in group) for group in groups]
            return values.transpose([axis for group in (*groups, unused) for axis in group]).reshape(lengths)

        sums = grouped(lhs, columns, batch, rows, summed) @ grouped(rhs, rows, batch, summed, columns)
        lengths = [lhs.shape[axis] for axis in batch + rows] + [rhs.shape[axis] for axis in columns]
        sums = sums.reshape(lengths + [1] * len(summed)).transpose(np.argsort(batch + rows + columns + summed))
        return convert(sums.astype(np.int64) if node.type.is_integer else sums, node.type)

    def _over_all(self, values: Array, summed: Sequence[int]) -> Array:
        """An operand with every axis of the box, and the summed ones at full length."""
        lengths = [len(positions) if axis in summed else 1 for axis, positions in enumerate(self._box.values())]
        return np.broadcast_to(values, np.broadcast_shapes(values.shape, lengths))


def _combine(combiner: Combiner, first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    state, sides = State({}), []
    for side, parts in enumerate((first, second)):
        sides.append([Scalar(f"{side}.{number}", start.type) for number, start in enumerate(combiner.identity)])
        state.scalars |= {scalar.name: part for scalar, part in zip(sides[-1], parts)}
    return [np.broadcast_to(Points(state, {}, (), part).values, first[0].shape) for part in combiner.combine(*sides)]
