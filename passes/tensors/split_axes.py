"""Splits an axis of a whole-tensor move where it is divided by a constant, which makes the positions linear.

reorder dst[x] = src[x % 2, x // 2]   ->   reorder dst[2 * high + low] = src[low, high]
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map):
        original = statement = read_map(operation)
        while "tile" not in statement.schedule and (found := _divided_axis(unit, statement)):
            statement = _split(unit, statement, *found)
        if statement is not original:
            replace_map(operation, statement)


def _divided_axis(unit: Unit, statement: st.Statement) -> tuple[st.Axis, int] | None:
    axes = {symbol(axis.name): axis for axis in statement.axes}
    for access in [statement.target, *statement.reads()]:
        for atom in (atom for position in access.at for atom in position.atoms() if atom.op == "mod"):
            axis, divisor = axes.get(atom.args[0]), atom.args[1].constant
            if axis and divisor and Scope(unit).divides(divisor, axis.extent):
                return axis, divisor
    return None


def _split(unit: Unit, statement: st.Statement, axis: st.Axis, divisor: int) -> st.Statement:
    high, low = (
        st.Axis(unit.fresh(axis.name), axis.extent // divisor),
        st.Axis(unit.fresh(axis.name), Index.of(divisor)),
    )
    axes = tuple(part for each in statement.axes for part in ((high, low) if each == axis else (each,)))
    split = statement.substitute({axis.name: symbol(high.name) * divisor + symbol(low.name)})
    return replace(split, axes=axes).map_indices(Scope(unit).within(axes).simplify)
