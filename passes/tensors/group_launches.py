"""Gives one launch to neighbouring moves that use the same memory, but never an element that another of them writes.

copy u[0, 1:-1] = u[-2, 1:-1]         tk.map {launch = "parts.v0"} ...
copy u[-1, 1:-1] = u[1, 1:-1]   ->    tk.map {launch = "parts.v0"} ...

Moves that use different memory need no mark: `fuse-launches` sees that from their grids.
"""

from dataclasses import dataclass, field

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import Operation, children
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.disjointness import Part, Parts

_MAX_STATEMENTS = 128  # each is compared with all the others


@dataclass
class _Group:
    operations: list[Operation] = field(default_factory=list)
    written: list[Part] = field(default_factory=list)
    read: list[Part] = field(default_factory=list)
    needs_mark: bool = False


def run(unit: Unit) -> None:
    parts, groups = Parts(unit), [_Group()]
    for operation in children(unit.kernel):
        if not ops.Map.matches(operation) or not _may_join(unit, statement := read_map(operation)):
            groups.append(_Group())
            continue
        target, *reads = (parts.of(access, statement.axes) for access in (statement.target, *statement.reads()))
        group = groups[-1]
        pairs = [(target, other) for other in group.written + group.read]
        pairs += [(written, read) for written in group.written for read in reads]
        if len(group.operations) == _MAX_STATEMENTS or not all(parts.are_disjoint(*pair) for pair in pairs):
            groups.append(group := _Group())
        elif pairs:
            group.needs_mark |= unit.may_alias() or any(a.tensor == b.tensor for a, b in pairs)
        group.operations.append(operation)
        group.written.append(target)
        group.read += reads
    for group in groups:
        if group.needs_mark:
            launch = unit.fresh("parts")
            for operation in group.operations:
                ops.Map.update(operation, launch=launch)


def _may_join(unit: Unit, statement: st.Statement) -> bool:
    """A snapshot may be the tensor itself under another name. Atomics that collide have launches of their own."""
    collides = statement.into or (statement.combine and not writes_each_place_once(statement))
    return not collides and not any(unit.tensor(read.buffer).volatile for read in statement.reads())
