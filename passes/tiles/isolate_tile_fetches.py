"""In a grid, keeps each `atomic` with `into` from being fused, and has it store its old values in memory.

    atomic n[e[t]] += 1 into r[t]   ->   lds old = r;  atomic n[e[t]] += 1 into old[t];  copy r = old

Several threads may hold one element of a register tile, but only one may make its update.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import after, before
from tilekernel.passes.ir.held_values import held_in_registers, is_compound
from tilekernel.passes.ir.maps import build_map, read_map, replace_map
from tilekernel.passes.ir.tiles import whole
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    for operation in [fetch.parent for fetch in ops.OldValue.within(unit.kernel)]:
        statement = read_map(operation)
        if is_compound(unit, statement):
            with before(operation):
                statement = held_in_registers(unit, statement)
        if (into := statement.into) and unit.space(into.buffer) == "reg":
            tile = unit.tile(into.buffer)
            stand_in = ops.Tile(unit.fresh(tile.name), "lds", tile.element, tile.shape)
            with before(operation):
                stand_in.create()
                build_map(st.Statement(*whole(stand_in), whole(tile)[1], span=statement.span))
            with after(operation):
                build_map(st.Statement(*whole(tile), whole(stand_in)[1], span=statement.span))
            statement = replace(statement, into=replace(into, buffer=stand_in.name))
        replace_map(operation, statement)
