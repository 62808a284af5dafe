"""Which copies TMA can carry out, and the tensor map and boxes that it needs for one."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, equal, maximum, minimum, product, select, symbol, total
from tilekernel.core.records import EdgeMapArgument, TensorMapArgument, WindowMapArgument
from tilekernel.core.schedule import ScheduleValue
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.targets.nvidia import swizzles
from tilekernel.passes.targets.nvidia.ops import Copy, TensorView
from tilekernel.passes.targets.nvidia.windows import describe_pixels

_MAX_RANK = 5
MAX_BOX = 256
_MAX_BOXES = 128
_MAX_STRIDE_BYTES = 2**40 - 1
_MAX_TILE = 2**20
_MAX_EXTENT = 2**31 - 1 - _MAX_TILE  # a coordinate is an i32, and must be able to lie a tile past the end
_UNIT_BYTES = 16  # addresses and strides are multiples of it


@dataclass(frozen=True)
class _Dimension:
    start: Index
    extent: Index
    stride: Index

    def clamped(self) -> "_Dimension":
        """With a start that fits an i32. One that it moves is wholly outside, before and after."""
        return replace(self, start=minimum(maximum(self.start, -_MAX_TILE), self.extent))


def describe_copy(scope: Scope, statement: st.Statement) -> Copy | None:
    """The copy that a map is, if it moves whole planes of an LDS tile and TMA can reach the tensor. May add guards."""
    unit, source, target = scope.unit, statement.value, statement.target
    if not isinstance(source, st.Access) or statement.gathers or statement.combine:
        return None
    store = unit.space(target.buffer) == "global"
    near, far = (source, target) if store else (target, source)
    if (unit.space(near.buffer), unit.space(far.buffer)) != ("lds", "global"):
        return None
    scope, tile = scope.within(statement.axes), unit.tile(near.buffer)
    axes = _tile_axes(tile, near, statement.axes)
    # A store may skip what it reads outside only because it does not write there either.
    if axes is None or set(scope.needed(near.limits)) - set(scope.needed(far.limits) if store else ()):
        return None
    shape = tile.shape[-len(axes) :]
    if cut_boxes(shape, tile.element, tile.lds_layout or swizzles.preferred_layout(shape, tile.element)) is None:
        return None
    cache = statement.schedule.get("store_cache" if store else "load_cache")
    view = describe_view(scope, far, axes, store, cache)
    if view is None and not store and len(axes) == 2:
        view = describe_window(scope, far, axes, cache)
    return None if view is None else Copy(view, tile.name, near.at[: -len(axes)])


def _tile_axes(tile: ops.Tile, access: st.Access, axes: Sequence[st.Axis]) -> list[st.Axis] | None:
    """The map's axis along each of the tile's trailing ones, if it covers those and has no other."""
    left = {symbol(axis.name): axis for axis in axes if axis.extent != 1}
    found: list[st.Axis] = []
    for position, size in zip(reversed(access.at), reversed(tile.shape)):
        if position in left and left[position].extent == size:
            found.insert(0, left.pop(position))
        else:
            break
    leading = frozenset().union(*(position.symbols for position in access.at[: len(access.at) - len(found)]))
    return found if found and not left and leading.isdisjoint(axis.name for axis in found) else None


def describe_view(
    scope: Scope, access: st.Access, axes: Sequence[st.Axis], store: bool, cache: ScheduleValue | None = None
) -> TensorView | None:
    """`axes` are those that the copy runs along, the one that must be contiguous last. May add guards."""
    unit, tensor = scope.unit, scope.unit.tensor(access.buffer)
    names, size = {axis.name for axis in axes}, tensor.element.whole_bytes
    offset, limits = scope.simplify(tensor.offset(access.at)), scope.needed(access.limits)
    if size > 8 or tensor.packed or any(len(limit.symbols & names) > 1 for limit in limits):
        return None
    dimensions = []
    for axis in reversed(axes):
        if (dimension := _along(scope, access, axis.name, offset, limits)) is None:
            return None
        dimensions.append(dimension)
    for position, extent, stride in zip(map(scope.simplify, access.at), tensor.shape, tensor.strides):
        if names.isdisjoint(position.symbols) and not unit.on_host(position) and stride != 0:
            dimensions.append(_Dimension(position, extent, stride))
    base = offset.substitute(dict.fromkeys(names, 0)) - total(each.start * each.stride for each in dimensions)
    base, inner, outer = scope.simplify(base), dimensions[0], dimensions[1:]
    if len(dimensions) > _MAX_RANK or not unit.on_host(base) or not unit.holds(equal(inner.stride, 1)):
        return None
    # A store is clipped in whole units, and may not start before the tensor.
    if not (
        _is_encodable(scope, tensor, base, dimensions, [inner.extent] * store)
        and all(scope.is_nonnegative(each.start) for each in dimensions[: len(axes) * store])
    ):
        return None
    dimensions[1:] = (each if scope.fits_i32(each.start) else each.clamped() for each in outer)
    # Where a limit that the whole copy shares fails, the copy is moved past the end.
    inside = product(at_least(limit, 0) for limit in limits if names.isdisjoint(limit.symbols))
    last = dimensions[-1]
    beyond = last.extent + (0 if outer else -last.extent % _UNIT_BYTES)
    middle = (each.start * (inside if number >= len(axes) else 1) for number, each in enumerate(dimensions[:-1]))
    start = (*middle, select(inside, last.start, beyond))
    extents, strides = tuple(each.extent for each in dimensions), tuple(each.stride for each in outer)
    return TensorView(tensor.name, base, extents, strides, start, str(cache) if cache else None)


def describe_window(
    scope: Scope, access: st.Access, axes: Sequence[st.Axis], cache: ScheduleValue | None = None
) -> TensorView | None:
    """For a load whose two `axes` are pixels and channels. May add guards."""
    unit, tensor, (row, column) = scope.unit, scope.unit.tensor(access.buffer), (axis.name for axis in axes)
    limits, at = scope.needed(access.limits), [scope.simplify(position) for position in access.at]
    if tensor.element.whole_bytes > 8 or tensor.packed or any({row, column} <= x.symbols for x in (*at, *limits)):
        return None
    offset = scope.simplify(total(p * stride for p, stride in zip(at, tensor.strides) if row not in p.symbols))
    channels = _along(scope, access, column, offset, limits)
    pixels = describe_pixels(scope, access, row, [limit for limit in limits if column not in limit.symbols])
    if channels is None or pixels is None:
        return None
    base = scope.simplify(offset.substitute({column: 0}) - channels.start + pixels.origin)
    outer = [_Dimension(Index.of(0), *each) for each in zip(pixels.extents, pixels.strides)]
    if not (
        unit.on_host(base)
        and unit.holds(equal(channels.stride, 1))
        and _is_encodable(scope, tensor, base, [channels, *outer], ())
    ):
        return None
    extents, start = (channels.extent, *pixels.extents), (channels.start, pixels.first, *pixels.offsets)
    return TensorView(tensor.name, base, extents, pixels.strides, start, str(cache) if cache else None, pixels.walk)


def _is_encodable(
    scope: Scope, tensor: ops.Tensor, base: Index, dimensions: Sequence[_Dimension], aligned: Sequence[Index]
) -> bool:
    """Whether a tensor map's fields take the dimensions, with whole units wherever they must be and in `aligned`."""
    size, (inner, *outer) = tensor.element.whole_bytes, dimensions
    steps = [each.stride for each in outer if each.extent != 1]
    in_range = [
        *(at_least(each.extent, 1) * at_least(_MAX_EXTENT, each.extent) for each in dimensions),
        *(at_least(step, 1) * at_least(_MAX_STRIDE_BYTES // size, step) for step in steps),
    ]
    return (
        scope.divides(_UNIT_BYTES // size, tensor.misalignment + base, inner.start, *steps, *aligned)
        and scope.unit.holds(*in_range)
        and scope.fits_i32(inner.start)
    )


def _along(scope: Scope, access: st.Access, axis: str, offset: Index, limits: Sequence[Index]) -> _Dimension | None:
    """The dimension that `axis` runs along, if its limits are a start and an end that the host knows."""
    unit, stride = scope.unit, offset.coefficient(axis)
    own = [limit for limit in limits if axis in limit.symbols]
    lower, upper = ([limit for limit in own if limit.coefficient(axis) == sign] for sign in (1, -1))
    if stride is None or not unit.on_host(stride) or len(lower) > 1 or len(lower) + len(upper) < len(own):
        return None
    positions = [position for position in map(scope.simplify, access.at) if position.coefficient(axis) == 1]
    # Where several of the tensor's axes are merged into one, only a limit shows the position along it.
    positions += [scope.split_host(limit).get((), Index.of(0)) - limit for limit in upper]
    position = next(iter(lower or filter(scope.is_nonnegative, positions)), None)
    if position is None:
        return None
    ends = [limit + position + 1 for limit in upper] or [minimum(scope.magnitude(position) + 1, _MAX_EXTENT)]
    if not upper and position in access.at:
        ends = [maximum(unit.tensor(access.buffer).shape[access.at.index(position)], 1)]
    elif not upper and not scope.fits_i32(position):
        return None
    if not all(map(unit.on_host, ends)):
        return None
    extent = ends[0]
    for end in ends[1:]:
        extent = minimum(extent, end)
    return _Dimension(position - symbol(axis), extent, stride)


@dataclass(frozen=True)
class Boxes:
    """One instruction moves a box of `shape`. Each of `places` is where one starts, and its offset in LDS."""

    shape: tuple[int, ...]
    places: tuple[tuple[tuple[int, ...], int], ...]


def cut_boxes(shape: Sequence[int], element: Element, layout: LdsLayout, shares: int = 1) -> Boxes | None:
    """Boxes that cover a tile's trailing axes `shape`, or the first of `shares` equal parts of its rows."""
    swizzle, size = swizzles.swizzle_bytes(layout), element.whole_bytes
    if layout != (swizzles.swizzled(swizzle, element) if swizzle in swizzles.WIDTHS else LdsLayout()):
        return None
    if (swizzle or shares > 1) and (len(shape) == 1 or shape[-2] % (shares * swizzles.PATTERN_ROWS)):
        return None
    part = [*shape[:-2], shape[-2] // shares, shape[-1]] if shares > 1 else list(shape)
    box, contiguous = [1] * len(shape), True
    for axis in reversed(range(len(shape))):
        if contiguous:
            step = swizzles.PATTERN_ROWS if swizzle and axis == len(shape) - 2 else 1
            box[axis] = max(n for n in range(step, MAX_BOX + 1, step) if part[axis] % n == 0)
            if axis == len(shape) - 1 and layout.panel:
                box[axis] = layout.panel
            else:
                contiguous = box[axis] == shape[axis] and box[-1] == shape[-1]
    starts = [range(0, extent, step) for extent, step in zip(part, box)]
    if box[-1] * size % _UNIT_BYTES or math.prod(map(len, starts)) > _MAX_BOXES:
        return None
    places = tuple((at, layout.offset(list(map(Index.of, at)), shape).offset) for at in itertools.product(*starts))
    offsets = [math.prod(shape) // shares, *(offset for _, offset in places)]
    return None if any(offset * size % swizzles.BOX_ALIGNMENT for offset in offsets) else Boxes(tuple(box), places)


def tensor_map(
    view: TensorView, element: Element, box: Sequence[int], layout: LdsLayout, rows: Index | None = None
) -> TensorMapArgument:
    """`box` runs outermost first, as a tile's axes do. It may be cut to fewer `rows`."""
    whole = (*reversed(box), *[1] * (len(view.extents) - len(box)))
    swizzle = swizzles.swizzle_bytes(layout)
    fields = view.buffer, element.whole_bytes, view.offset, view.extents, view.strides
    if walk := view.walk:
        return WindowMapArgument(*fields, whole[:2], swizzle, walk.lower, walk.upper, walk.steps)
    if rows is None:
        return TensorMapArgument(*fields, whole, swizzle)
    if rows.constant is None:
        return EdgeMapArgument(*fields, whole, swizzle, rows)
    return TensorMapArgument(*fields, (whole[0], rows.constant, *whole[2:]), swizzle)
