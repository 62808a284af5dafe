"""Works out what a statement needs beforehand, so that the statement itself only moves it."""

from collections.abc import Callable
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.unit import Unit


def held_in_registers(unit: Unit, statement: st.Statement) -> st.Statement:
    def declare(element: Element, shape: list[Index]) -> str:
        ops.Tile(name := unit.fresh("held"), "reg", element, tuple(extent.offset for extent in shape)).create()
        return name

    return _held(statement, declare)


def held_in_scratch(unit: Unit, statement: st.Statement) -> st.Statement:
    return _held(statement, lambda element, shape: unit.add_scratch("held", element, shape))


def _held(statement: st.Statement, declare: Callable[[Element, list[Index]], str]) -> st.Statement:
    """Builds a buffer and a map for the value, and for each gather of what is written. Gives what is left."""
    statement = with_explicit_limits(statement)
    at = tuple(symbol(axis.name) for axis in statement.axes) or (Index.of(0),)
    shape = [axis.extent for axis in statement.axes] or [Index.of(1)]

    def hold(value: st.Expr) -> st.Access:
        held = st.Access(declare(value.type, shape), at, (), value.type)
        build_map(replace(statement, target=held, value=value, combine=None, into=None).without_unused_gathers())
        return held

    used, value = st.symbols_of(*statement.writes()), hold(statement.value)
    gathers = tuple(st.Gather(each.name, hold(each.value)) for each in statement.gathers if each.name in used)
    return replace(statement, value=value, gathers=gathers)


def is_compound(unit: Unit, statement: st.Statement) -> bool:
    """Whether later passes may take it apart, or fuse it with the statements whose values it reads."""
    reads_local = any(unit.space(read.buffer) == "local" for read in statement.reads())
    return reads_local or any(isinstance(node, st.Reduction | st.Join) for node in statement.nodes())
