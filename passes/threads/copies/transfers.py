"""Recognises the maps that a copy engine could carry out: pure moves of a box between a tensor and an LDS tile."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, minimum, total
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.tiles import whole_axes


@dataclass(frozen=True)
class Edge:
    """One of an access's limits, which every thread can tell the effect of from the box's start alone."""

    limit: Index
    whole: Index  # >= 0 where the limit holds at every point of the box
    axis: int | None = None  # of the box; with none, the limit holds for all of the box or for none of it
    end: Index | None = None  # positions from here on are outside; with none, the limit cuts the axis's low end


@dataclass(frozen=True)
class Rows:
    """The rows of a load that are not evenly spaced, as in a gather. Each starts `position * stride` on."""

    tensor_axes: tuple[int, ...]  # those that the row decides
    position: Index  # from 0 to below `count`, where `limits` hold
    count: Index
    stride: Index
    limits: tuple[Index, ...]


@dataclass(frozen=True)
class Transfer:
    """The *box* is the tile's last axes, whole. Its element at `p` is the tensor's at `offset + sum(p * strides)`.

    With `rows`, position 0 of its axes stands in `start` and `offset`, and `strides[0]` is its stride.
    """

    statement: st.Statement
    loads: bool  # from the tensor into the tile
    loose: bool  # see `ops.Map`
    tensor: ops.Tensor
    tile: ops.Tile
    at: tuple[Index, ...]  # on the tile's axes before the box, such as a pipeline's stage
    shape: tuple[int, ...]
    names: tuple[str | None, ...]  # the map's axis for each of the box's; none where the length is 1
    start: tuple[Index, ...]  # the position in the tensor of the box's first element, which may be outside
    offset: Index
    strides: tuple[Index, ...]  # the last is 1
    edges: tuple[Edge, ...]
    rows: Rows | None = None
    known: frozenset[Index] = frozenset()  # limits that hold where it runs
    receivers: tuple[int, ...] = ()  # see `ops.Map`

    @property
    def access(self) -> st.Access:
        """The tensor's side of the statement."""
        access = self.statement.value if self.loads else self.statement.target
        assert isinstance(access, st.Access)
        return access

    @property
    def has_padded_rows(self) -> bool:
        """Whether rows that are outside lie among the others as a rule, as they do in a convolution's window."""
        if self.rows is None or self.statement.gathers:
            return False
        return any(whole_box(limit, self.statement.axes) is None for limit in self.rows.limits)

    @property
    def policy(self) -> tuple[str, str | None]:
        """The `cache` of its side, and the `scope`."""
        schedule = self.statement.schedule
        cache, reach = schedule.get("load_cache" if self.loads else "store_cache", "default"), schedule.get("scope")
        return str(cache), str(reach) if reach else None

    def given(self, wholes: Collection[Index]) -> "Transfer":
        """The same transfer where `wholes` are >= 0, and so without the edges that then cut nothing off."""
        edges = tuple(edge for edge in self.edges if edge.whole not in wholes)
        statement = without_limits(self.statement, wholes)
        return replace(self, statement=statement, edges=edges, known=self.known.union(wholes))

    def extent(self, axis: int) -> Index | None:
        """How many positions of an axis come before its high edge. It may be negative, or more than the box has."""
        ends = [edge.end for edge in self.edges if edge.axis == axis and edge.end is not None]
        return reduce(minimum, ends) if ends else None


def whole_box(limit: Index, axes: Iterable[st.Axis]) -> Index | None:
    """The least value of `limit` over the axes; `None` unless it moves by a constant along each."""
    for axis in axes:
        slope = limit.coefficient(axis.name)
        if slope is None or slope.constant is None:
            return None
        limit = limit.substitute({axis.name: axis.extent - 1 if slope.offset < 0 else 0})
    return limit


def without_limits(statement: st.Statement, wholes: Collection[Index]) -> st.Statement:
    """Drops each access's limits that hold at every point, where `wholes` are >= 0."""

    def rule(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access):
            return node
        return replace(node, limits=tuple(x for x in node.limits if whole_box(x, statement.axes) not in wholes))

    target = rule(statement.target)
    assert isinstance(target, st.Access)
    return replace(statement.transform(rule), target=target)


def cuts_runs(scope: Scope, limit: Index, axis: str, width: int) -> bool:
    """Whether the limit may hold for only a part of some `width` positions of the axis that start at a multiple."""
    slope = limit.coefficient(axis)
    if slope == 0 or width == 1:
        return False
    return slope not in (1, -1) or not scope.divides(width, limit.substitute({axis: 0}) + (slope == -1))


def as_transfer(scope: Scope, operation: Operation) -> Transfer | str:
    """The transfer that a map in a grid is, or in a few words why it is none. `scope` is the grid's."""
    unit, statement = scope.unit, with_explicit_limits(read_map(operation))
    if not isinstance(statement.value, st.Access) or statement.combine:
        return "it computes as it moves"
    loads = unit.space(statement.target.buffer) == "lds"
    scope = scope.within(statement.axes)
    statement = statement.map_indices(scope.simplify)
    assert isinstance(statement.value, st.Access)
    far, near = (statement.value, statement.target) if loads else (statement.target, statement.value)
    if (unit.space(far.buffer), unit.space(near.buffer)) != ("global", "lds"):
        return "it does not move between a tensor and LDS"
    head, tensor, tile = ops.Map.of(operation), unit.tensor(far.buffer), unit.tile(near.buffer)
    if tensor.packed:
        return "the tensor is packed two to a byte, and a tile is not"
    varying = {axis.name for axis in statement.axes} | {gather.name for gather in statement.gathers}
    fixed = next((k for k, position in enumerate(near.at[:-2]) if varying & position.symbols), len(near.at[:-2]))
    shape, limits = tile.shape[fixed:], scope.needed(far.limits)
    names = whole_axes(near, shape, statement.axes)
    if names is None or not set(scope.needed(near.limits)) <= set(limits if head.loose or not loads else ()):
        return "it covers only part of the tile"
    if head.unordered:
        return "it may write one place twice"
    rows, at = None, far.at
    is_box = is_affine(scope.simplify(tensor.offset(at)), names) and all(
        _edge(x, statement.axes, names) for x in limits
    )
    if statement.gathers or not is_box:
        statement = _with_gathers_by_row(statement, names[-1])
        if not loads or (rows := _rows(scope, statement, limits, names)) is None:
            return "it is neither a box of the tensor nor a load of whole rows"
        at = tuple(Index.of(0) if k in rows.tensor_axes else position for k, position in enumerate(at))
        limits = tuple(limit for limit in limits if limit not in rows.limits)
    offset = scope.simplify(tensor.offset(at))
    slopes = [offset.coefficient(name) if name else Index.of(0) for name in names]
    strides = [slope for slope in slopes if slope is not None and varying.isdisjoint(slope.symbols)]
    edges = [edge for limit in limits if (edge := _edge(limit, statement.axes, names))]
    if len(strides) < len(shape) or len(edges) < len(limits):
        return "it is not a box of the tensor"
    if strides[-1] != 1:
        return "its rows are not dense in the tensor"
    if rows:
        strides[0] = rows.stride
    first = dict.fromkeys(varying, 0)
    start = tuple(position.substitute(first) for position in at)
    return Transfer(
        statement,
        loads,
        head.loose,
        tensor,
        tile,
        near.at[:fixed],
        shape,
        names,
        start,
        offset.substitute(first),
        tuple(strides),
        tuple(edges),
        rows,
        receivers=head.receivers,
    )


def transfer_of(scope: Scope, operation: Operation) -> Transfer:
    """The transfer that a map with an engine is."""
    transfer, given = as_transfer(scope, operation), ops.Map.of(operation).given
    assert isinstance(transfer, Transfer), transfer
    return transfer.given(given) if given else transfer


def _edge(limit: Index, axes: tuple[st.Axis, ...], names: tuple[str | None, ...]) -> Edge | None:
    moved = [(k, name) for k, name in enumerate(names) if name and name in limit.symbols]
    if len(moved) > 1 or (whole := whole_box(limit, axes)) is None:
        return None
    if not moved:
        return Edge(limit, whole)
    ((axis, name),) = moved
    first = limit.substitute({name: 0})
    fall = (first - limit.substitute({name: 1})).offset
    return Edge(limit, whole, axis, first // fall + 1 if fall > 0 else None)


def is_affine(offset: Index, names: Sequence[str | None]) -> bool:
    """Whether a step along any one of the named axes moves the offset by the same amount everywhere."""
    slopes = [offset.coefficient(name) for name in names if name]
    return all(slope is not None and slope.symbols.isdisjoint(names) for slope in slopes)


def _with_gathers_by_row(statement: st.Statement, column: str | None) -> st.Statement:
    """Reads each position wherever the row's first column would, if the columns have only a high edge."""

    def loosen(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access) or column is None:
            return node
        falling = [limit for limit in node.limits if limit.coefficient(column) == -1 and limit in shared]
        return replace(node, limits=tuple(x.substitute({column: 0}) if x in falling else x for x in node.limits))

    shared = statement.value.limits if isinstance(statement.value, st.Access) else ()
    return replace(
        statement, gathers=tuple(st.Gather(g.name, st.transform(g.value, loosen)) for g in statement.gathers)
    )


def _rows(
    scope: Scope, statement: st.Statement, limits: tuple[Index, ...], names: tuple[str | None, ...]
) -> Rows | None:
    far = statement.value
    assert isinstance(far, st.Access)
    if len(names) != 2 or any(names[1] in st.symbols_of(gather.value) for gather in statement.gathers):
        return None
    tensor, by_row = scope.unit.tensor(far.buffer), {names[0], *(gather.name for gather in statement.gathers)}
    picked = tuple(k for k, position in enumerate(far.at) if by_row & position.symbols)
    own = tuple(limit for limit in limits if by_row & limit.symbols)
    if any(names[1] in index.symbols for index in (*(far.at[k] for k in picked), *own)):
        return None
    if len(picked) == 1:
        return Rows(picked, far.at[picked[0]], tensor.shape[picked[0]], tensor.strides[picked[0]], own)
    if not scope.unit.holds(*(at_least(tensor.strides[k], 0) for k in picked)):
        return None
    offset = scope.simplify(total(far.at[k] * tensor.strides[k] for k in picked))
    return Rows(picked, offset, total((tensor.shape[k] - 1) * tensor.strides[k] for k in picked) + 1, Index.of(1), own)
