"""Sees a matrix that is read from a tensor, in whatever order that is stored, as a plain box of its memory.

    w[n // 16, k // 32, n % 16, k % 32] of u4, over 64 x 128   ->   4 rows of 1024 bytes, which an engine can fetch

The box's `order` says where each of the matrix's elements lies in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol, total
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import after
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.tiles import whole
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.algebra import Digit, Layout, count
from tilekernel.passes.layout.codings import INNER, OUTER


@dataclass(frozen=True)
class StoredBox:
    """`order` counts elements. `access` is over a tile that holds the box, and counts bytes if they are packed."""

    order: Layout
    shape: tuple[int, int]  # of such a tile
    view: ops.Tensor  # the tensor, with the axes that make up the box's rows as one
    access: st.Access

    @staticmethod
    def of(scope: Scope, access: st.Access, axes: Sequence[st.Axis]) -> "StoredBox | None":
        """For two axes of constant lengths, which `scope` has. May add guards."""
        tensor, origin = scope.unit.tensor(access.buffer), {axis.name: 0 for axis in axes}
        offset, packing = scope.simplify(tensor.offset(access.at)), 2 if tensor.packed else 1
        if (found := _order(scope, offset, axes)) is None:
            return None
        order, pitch = found
        rows, columns = order.extents
        start = [scope.simplify(position.substitute(origin)) for position in access.at]
        moving = [k for k, position in enumerate(access.at) if not position.symbols.isdisjoint(origin)]
        # The box's rows run along one of the tensor's axes, and the others that it moves along merge.
        outer = [k for k in moving if rows > 1 and tensor.strides[k] == pitch][:1]
        row = order(*map(symbol, origin))[OUTER]
        if rows > 1 and not (
            outer and _vanishes(scope, scope.simplify(access.at[outer[0]] - start[outer[0]] - row), axes)
        ):
            return None
        merged = [k for k in moving if k not in outer]
        column = scope.simplify(total(start[k] * tensor.strides[k] for k in merged))
        width = total((tensor.shape[k] - 1) * tensor.strides[k] for k in merged) + 1
        shape = rows, columns // packing
        _, place = whole(ops.Tile("box", "lds", tensor.element, shape))
        limits = [_limit(scope, limit, axes, order, place.at, packing) for limit in scope.needed(access.limits)]
        if None in limits or columns % packing or not scope.divides(packing, column):
            return None
        plain, kept = tensor.as_bytes(), [k for k in range(len(start)) if k not in merged]
        extents = (*(plain.shape[k] for k in kept), width // packing)
        strides = (*(plain.strides[k] for k in kept), Index.of(1))
        at = (*(start[k] + place.at[OUTER] * (k in outer) for k in kept), column // packing + place.at[INNER])
        view = replace(plain, shape=extents, strides=strides, view_of=tensor.name)
        moved = st.Access(tensor.name, at, tuple(limit for limit in limits if limit is not None), view.element)
        return StoredBox(order, shape, view, moved)

    def is_aligned(self, scope: Scope) -> bool:
        """Whether its rows are whole runs of 16 bytes, at multiples of that. May add guards."""
        view = self.view
        start = view.misalignment + view.offset(self.access.at).substitute({_axes(self)[INNER]: 0})
        return scope.divides(view.element.count_in(MAX_ACCESS_BYTES), Index.of(self.shape[INNER]), start)

    def ends_within_rows(self, scope: Scope) -> bool:
        """Whether its first axis runs along the tensor's rows, and a limit keeps it in them. May add guards."""
        room = self.view.shape[-1] - 1 - self.access.at[-1]
        spare = (scope.simplify(room - limit) for limit in self.access.limits)
        along = all(digit.axis == INNER for digit in self.order.inputs[0])
        return along and any(scope.unit.on_host(each) and scope.unit.at_most(0, each) for each in spare)

    def element_in(self, box: st.Access, element: Element, axes: Sequence[st.Axis]) -> st.Expr:
        """The matrix's element at the point of `axes`, given an access to the box."""
        row, column = map(Index.of, self.order(*(symbol(axis.name) for axis in axes)))
        packing = self.order.extents[INNER] // self.shape[INNER]
        found = st.substitute(box, dict(zip(_axes(self), (row, column // packing))))
        if packing == 1:
            return found
        word = Element.I32 if element.is_signed else Element.U32
        top = st.Apply("shl", (st.Convert(found, word), st.Convert(st.IndexValue(28 - column % 2 * 4), word)), word)
        return st.Convert(st.Apply("shr", (top, st.Constant(28, word)), word), element)

    def declared(self, unit: Unit) -> st.Access:
        """The access, to a view that this declares if it is the first to need it."""
        if replace(self.view, view_of=None) == unit.tensor(self.view.name):
            return self.access
        views = (each for each in map(ops.Tensor.of, unit.steps(ops.Tensor)) if each.view_of == self.view.view_of)
        name = next((each.name for each in views if replace(each, name=self.view.name) == self.view), None)
        if name is None:
            with after(unit.declaration(self.view.name)):
                replace(self.view, name=(name := unit.fresh(self.view.name))).create()
        return replace(self.access, buffer=name)


def _axes(box: StoredBox) -> list[str]:
    return [axis.name for axis in whole(ops.Tile("box", "lds", box.view.element, box.shape))[0]]


def _order(scope: Scope, offset: Index, axes: Sequence[st.Axis]) -> tuple[Layout, Index] | None:
    """Where each point lies in the box, and the distance between the box's rows."""
    moves = scope.simplify(offset - offset.substitute({axis.name: 0 for axis in axes}))
    if not all(scope.unit.on_host(name) for name in moves.symbols - {axis.name for axis in axes}):
        return None
    # Each axis in its smallest digits: their axis, their weight and size there, and their step in memory.
    left = [
        (number, weight, size, moves.substitute({each.name: weight * (each is axis) for each in axes}))
        for number, axis in enumerate(axes)
        for weight, size in _smallest_digits(axis.extent.offset)
    ]
    placed: list[dict[int, Digit]] = [{}, {}]

    def take(axis: int, unit_step: Index) -> None:
        """Follows memory. A row ends where one of the matrix's axes does."""
        stride = 1
        while found := next((each for each in left if each[3] == unit_step * stride), None):
            left.remove(found)
            number, weight, size, _ = found
            placed[number][weight], stride = Digit(size, axis, stride), stride * size
            if all(each[0] != number for each in left):
                break

    take(INNER, Index.of(1))
    if not any(placed) or len({each[0] for each in left}) > 1:
        return None
    pitch = left[0][3] if left else Index.of(0)
    take(OUTER, pitch)
    order = Layout(2, tuple(tuple(digit for _, digit in sorted(digits.items())) for digits in placed))
    ends = [digits[-1] for digits in order.inputs if digits]
    is_box = len({digit.axis for digit in ends}) == len(ends) and all(
        digit.size * digit.stride == order.extents[digit.axis] for digit in ends
    )
    if left or not is_box:
        return None
    row, column = order(*(symbol(axis.name) for axis in axes))
    return (order, pitch) if _vanishes(scope, moves - row * pitch - column, axes) else None


def _smallest_digits(extent: int) -> list[tuple[int, int]]:
    """Weights and sizes: twos, and last what is odd."""
    twos = extent & -extent
    return [*((1 << bit, 2) for bit in range(twos.bit_length() - 1)), *[(twos, extent // twos)] * (extent > twos)]


def _vanishes(scope: Scope, index: Index, axes: Sequence[st.Axis]) -> bool:
    """Whether it is 0 at every point, whatever the host's values are."""
    points: dict[str, Any] = dict(zip([axis.name for axis in axes], np.ix_(*(range(a.extent.offset) for a in axes))))
    by_host: dict[object, Any] = {}
    for device, coefficient in scope.split_host(index).items():
        if not (part := Index({device: 1})).symbols <= points.keys():
            return False
        for host, factor in coefficient.terms.items():
            by_host[host] = by_host.get(host, 0) + factor * part.evaluate(points)
    return not any(np.any(values) for values in by_host.values())


def _limit(
    scope: Scope, limit: Index, axes: Sequence[st.Axis], order: Layout, place: Sequence[Index], packing: int
) -> Index | None:
    """The same edge over the box's axes, if it is one of the box's too."""
    moved = [(axis, digits) for axis, digits in zip(axes, order.inputs) if axis.name in limit.symbols]
    if len(moved) != 1:
        return None if moved else limit
    ((axis, digits),) = moved
    slope, first = limit.coefficient(axis.name), limit.substitute({axis.name: 0})
    if not digits:
        return first
    last, granule = digits[-1], count(digits[:-1])
    stride, per_place = last.stride, packing if last.axis == INNER else 1
    if stride < per_place:
        granule, stride = granule * per_place, per_place
    if slope is None or slope.constant is None or (slope.offset >= 0 and slope != 1):
        return None
    # The first position that is on the other side of the edge than the one before it.
    edge = -first if slope == 1 else first // -slope.offset + 1
    if not scope.divides(granule, edge):
        return None
    edge = scope.simplify(edge // granule) * (stride // per_place)
    return place[last.axis] - edge if slope == 1 else edge - 1 - place[last.axis]
