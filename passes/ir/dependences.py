"""What may be moved or dropped: whether a tile's contents are still needed, and whether iterations depend on others."""

from collections.abc import Mapping, Sequence

from tilekernel.core import statements as st
from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find, later_siblings, read, uses_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.tiles import whole_axes
from tilekernel.passes.ir.unit import Unit


def overwrites(scope: Scope, operation: Operation, name: str) -> bool:
    """Whether the op is a map that gives every element of the tile a value, without reading the tile."""
    if not ops.Map.matches(operation) or [how for used, how in uses_within(operation) if used == name] != ["write"]:
        return False
    statement = read_map(operation)
    limits = scope.within(statement.axes).needed(statement.target.limits)
    whole = whole_axes(statement.target, scope.unit.tile(name).shape, statement.axes) is not None
    return whole and (not limits or ops.Map.of(operation).loose)


def is_read_after(scope: Scope, operation: Operation, name: str, known: Mapping[Operation, bool]) -> bool:
    """Whether anything may read what the tile holds when `operation` ends.

    `known` has the answers for some ops that do not read the tile themselves, which spares looking past them.
    """
    parent, later = operation.parent, later_siblings(operation)[:-1]
    for sibling in later:
        if (verdict := known[sibling] if sibling in known else _first_use_reads(scope, [sibling], name)) is not None:
            return verdict
    if ops.Grid.matches(parent) or scope.unit.declaration(name).block == operation.block:
        return False
    again = ops.For.matches(parent) and _first_use_reads(scope, children(parent), name)
    return again or is_read_after(scope, parent, name, known)


def _first_use_reads(scope: Scope, operations: Sequence[Operation], name: str) -> bool | None:
    """True if the tile may be read before it is overwritten, False if it surely is overwritten first."""
    for operation in operations:
        if overwrites(scope, operation, name):
            return False
        if ops.For.matches(operation) or ops.If.matches(operation):
            if any(_first_use_reads(scope, children(operation, k), name) for k in range(len(operation.regions))):
                return True
        elif any(used == name and how != "write" for used, how in uses_within(operation)):
            return True
    return None


def iterations_are_apart(scope: Scope, loop: Operation) -> bool:
    """Whether each iteration of a `tk.for` keeps to a slab of its own in every tensor that the loop writes."""
    unit, counter = scope.unit, ops.For.of(loop).name
    uses = [(unit.tensor(name), how) for name, how in uses_within(loop) if unit.space(name) == "global"]
    written = {tensor.name for tensor, how in uses if how != "read"}
    if written and (any(tensor.volatile for tensor, _ in uses) or unit.may_alias()):
        return False
    inner = map(read, find(loop, ops.For.OP_NAME, ops.Define.OP_NAME, ops.Bind.OP_NAME, ops.Pipeline.OP_NAME))
    local = {op.name for op in inner if isinstance(op, ops.For | ops.Define | ops.Bind | ops.Pipeline)} - {counter}
    # By tensor, access and axis: the part of the position that a whole iteration shares, and the range of the rest.
    found: dict[str, list[list[tuple[Index, float, float]]]] = {name: [] for name in written}
    for operation in find(loop, ops.Read.OP_NAME, ops.Write.OP_NAME):
        access = read(operation)
        assert isinstance(access, ops.Read | ops.Write)
        if access.buffer in written:
            axes = ops.Map.of(operation.parent).axes if ops.Map.matches(operation.parent) else ()
            varying, within = local | {axis.name for axis in axes}, scope.within(axes)
            shared = [_terms_without(position, varying) for position in access.at]
            found[access.buffer].append([(s, *within.interval(p - s)) for p, s in zip(access.at, shared)])
    return all(any(_in_slabs(axis, counter) for axis in zip(*accesses)) for accesses in found.values())


def _terms_without(index: Index, names: set[str]) -> Index:
    return Index({m: f for m, f in index.terms.items() if m and all(names.isdisjoint(atom.symbols) for atom in m)})


def _in_slabs(positions: Sequence[tuple[Index, float, float]], counter: str) -> bool:
    shared, lows, highs = zip(*positions)
    slope = shared[0].coefficient(counter)
    return len(set(shared)) == 1 and slope is not None and max(highs) - min(lows) < abs(slope.constant or 0)


def writes_each_place_once(statement: st.Statement) -> bool:
    """True only where that is plain to see: each axis moves a position of the target that no other moves."""
    names = {axis.name for axis in statement.axes if axis.extent != 1}
    varying = names | {gather.name for gather in statement.gathers}
    for position in statement.target.at:
        if len(used := position.symbols & varying) == 1:
            (name,) = used
            if (slope := position.coefficient(name)) is not None and slope.constant:
                names.discard(name)
    return not names


def is_only_write(unit: Unit, operation: Operation, grid: Operation) -> bool:
    """Whether the map runs at most once in a workgroup, and nothing else there writes global memory."""
    writes = [write for write in map(ops.Write.of, ops.Write.within(grid)) if unit.space(write.buffer) == "global"]
    return len(writes) == 1 and not any(operation in ops.Map.within(loop) for loop in ops.For.within(grid))


def is_read_across_parts(statement: st.Statement, read: st.Access) -> bool:
    """Whether one part may read what another writes, once a loop cuts up the axes whose extents are not constant."""
    target, cut = statement.target, {axis.name for axis in statement.axes if axis.extent.constant is None}
    agreed = frozenset().union(*(a.symbols for a, b in zip(read.at, target.at) if a == b))
    return read.buffer == target.buffer and not (cut <= agreed and writes_each_place_once(statement))


def independent(unit: Unit, earlier: Sequence[Operation], later: Operation) -> bool:
    """Whether `later` may run at the same time as all of `earlier`."""
    theirs = [use for operation in earlier for use in uses_within(operation) if unit.space(use[0]) == "global"]
    mine = [use for use in uses_within(later) if unit.space(use[0]) == "global"]
    clash = any(a == b and (how, other) != ("read", "read") for a, how in theirs for b, other in mine)
    return not clash and not unit.may_alias()
