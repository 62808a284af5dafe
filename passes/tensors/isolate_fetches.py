"""Leaves each *fetch*, an `atomic` with `into`, nothing to read that it writes and nothing to be fused with.

    atomic n[e[t]] += sum(x[t, j]) into start[t]   ->   compute held[t] = sum(x[t, j])
                                                        atomic n[e[t]] += held[t] into start[t]

So the passes that plan overlaps, products and reductions see only statements with one target.
"""

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import before
from tilekernel.passes.ir.held_values import held_in_scratch, is_compound
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    for operation in filter(ops.OldValue.within, unit.steps(ops.Map)):
        statement = read_map(operation)
        sources = {read.buffer for read in statement.reads()}
        overlaps = any(access.buffer in sources for access in statement.writes()) or (sources and unit.may_alias())
        if overlaps or is_compound(unit, statement):
            with before(operation):
                isolated = held_in_scratch(unit, statement)
            replace_map(operation, isolated)
            unit.note(f"the updates of {statement.target.buffer} are worked out first, into scratch memory")
