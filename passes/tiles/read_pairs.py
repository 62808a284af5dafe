"""Reads whole pairs of a 4-bit tensor through a view of its bytes, which copy engines can fetch.

tile[m, j] = a[m, 2 * j] | a[m, 2 * j + 1] << 4   ->   tile[m, j] = a.bytes[m, j]
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import after, written_within
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.gemm.scaling import paired


def run(unit: Unit) -> None:
    if not (packed := {tensor.name for tensor in map(ops.Tensor.of, ops.Tensor.within(unit.kernel)) if tensor.packed}):
        return
    views: dict[str, str] = {}
    for grid in filter(ops.Mma.within, unit.steps(ops.Grid)):
        scope = Scope.of_grid(unit, grid)
        # Later passes would not order a write against reads under another name.
        unwritten = packed - written_within(grid)
        for operation in ops.Map.within(grid):
            statement = read_map(operation)
            if byte := _byte(scope.within(statement.axes), statement.value, unwritten):
                if (name := byte.buffer) not in views:
                    views[name] = unit.fresh(name)
                    with after(unit.declaration(name)):
                        replace(unit.tensor(name).as_bytes(), name=views[name], view_of=name).create()
                replace_map(operation, replace(statement, value=replace(byte, buffer=views[name])))


def _byte(scope: Scope, value: st.Expr, packed: set[str]) -> st.Access | None:
    """The access to the tensor's bytes, if `value` is two nibbles that share one and are inside together."""
    reads = [node for node in st.walk(value) if isinstance(node, st.Access)]
    if len(reads) != 2 or reads[0].buffer not in packed or value != paired(*reads):
        return None
    low, high = reads
    *outer, last = low.at
    if replace(low, at=(*outer, last + 1), limits=high.limits) != high or len(low.limits) != len(high.limits):
        return None
    # A limit that tells the two apart must change its sign between pairs.
    even = [min(a, b, key=lambda limit: limit.offset) for a, b in zip(low.limits, high.limits) if a != b]
    if any(a - b not in (0, 1, -1) for a, b in zip(low.limits, high.limits)) or not scope.divides(2, last, *even):
        return None
    limits = (*(limit for limit in low.limits if limit in high.limits), *(limit // 2 for limit in even))
    return replace(low, at=(*outer, last // 2), limits=limits)
