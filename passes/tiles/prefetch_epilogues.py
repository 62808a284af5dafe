"""Loads the vectors that an epilogue reads, such as a bias or the scales of rows, ahead of the loop of products.

    tk.pipeline { tk.mma }                     reg waiting = s[i + m]
    c[i + m, j + n] = acc * s[i + m]     ->    tk.pipeline { tk.mma }
                                               scale = tk.convert_layout waiting;  c[i + m, j + n] = acc * scale[m]

A workgroup that has a compute unit to itself would leave it idle while it waited for them. Lanes that need the same
elements each hold a part of them during the loop.
"""

from dataclasses import dataclass, replace

from tilekernel.core import statements as st
from tilekernel.core.index import symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, later_siblings, uses_within, written_within
from tilekernel.passes.ir.maps import build_map, read_map, replace_map
from tilekernel.passes.ir.names import name_declared
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.conversions import registers_read
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.layout.vectors import along, shared_out
from tilekernel.passes.tiles.residency import SPARE_REGISTERS, residents, sum_registers, tile_registers

_MOST_REGISTERS = 6  # that the vectors take during the loop
_WORD_BITS = 32  # narrower elements take a shuffle each, which costs more than their loads


@dataclass(frozen=True)
class _Vector:
    access: st.Access
    axis: st.Axis
    wanted: ThreadLayout
    waiting: ThreadLayout


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        pipelines = ops.Pipeline.within(grid)
        if len(pipelines) == 1 and (epilogue := _epilogue(unit, pipelines[0])):
            vectors = _vectors(unit, grid, pipelines[0], epilogue)
            if vectors and _pays(unit, grid, sum(vector.waiting.registers for vector in vectors)):
                _prefetch(unit, pipelines[0], epilogue, vectors)


def _epilogue(unit: Unit, pipeline: Operation) -> Operation | None:
    """The first map after the loop that takes a matrix in registers to a tensor."""
    for operation in filter(ops.Map.matches, later_siblings(pipeline)) if ops.Mma.within(pipeline) else ():
        *reads, target = (unit.space(name) for name, _ in uses_within(operation))
        if len(ops.Map.of(operation).axes) == 2 and "reg" in reads and target == "global":
            return operation
    return None


def _vectors(unit: Unit, grid: Operation, pipeline: Operation, epilogue: Operation) -> list[_Vector]:
    """What it reads along one of its axes alone, and would read the same before the loop."""
    statement, layout = read_map(epilogue), ops.Map.of(epilogue).layout
    if layout is None or any(isinstance(node, st.Pad) for node in statement.nodes()):
        return []
    written = written_within(grid)
    late = {*map(name_declared, later_siblings(pipeline)), *(gather.name for gather in statement.gathers)}
    found = []
    for access in dict.fromkeys(node for node in st.walk(statement.value) if isinstance(node, st.Access)):
        tensor, names = unit.buffer(access.buffer), st.symbols_of(access)
        numbers = [number for number, axis in enumerate(statement.axes) if axis.name in names]
        if not isinstance(tensor, ops.Tensor) or tensor.volatile or tensor.name in written or late & names:
            continue
        if len(numbers) == 1 and access.type.bits == _WORD_BITS and (wanted := along(layout, *numbers)):
            axis = statement.axes[numbers[0]]
            shape, at = (axis.extent.offset,), (symbol(axis.name),)
            if registers_read(wanted, shape, at, statement.axes, layout, leaders=True) is not None:
                waiting = shared_out(wanted, shape, access.type.bits, unit.target.wave)
                found.append(_Vector(access, axis, wanted, waiting))
    return found


def _pays(unit: Unit, grid: Operation, registers: int) -> bool:
    """Whether no other workgroup hides the wait, and the loop can spare the registers."""
    products, block = ops.Mma.within(grid), block_size(grid)
    operands = {name for op in products for name, how in uses_within(op) if how == "read" and unit.space(name) == "reg"}
    sums = sum_registers(unit, products)
    return (
        registers <= _MOST_REGISTERS
        and sums + tile_registers(unit, operands) + registers + SPARE_REGISTERS <= unit.target.register_limit(block)
        and residents(unit, grid, block, sums) == 1
        and not unit.may_alias()
    )


def _prefetch(unit: Unit, pipeline: Operation, epilogue: Operation, vectors: list[_Vector]) -> None:
    statement, held = read_map(epilogue), dict[st.Expr, st.Expr]()
    policy = {key: value for key, value in statement.schedule.items() if key in ("load_cache", "scope")}
    for vector in vectors:
        element, shape = vector.access.type, (vector.axis.extent.offset,)
        waiting = ops.Tile(unit.fresh("waiting"), "reg", element, shape, thread_layout=vector.waiting)
        wanted = replace(waiting, name=unit.fresh("vector"), thread_layout=vector.wanted)
        target = st.Access(waiting.name, (symbol(vector.axis.name),), (), element)
        with before(pipeline), epilogue.location:
            waiting.create()
            load = st.Statement((vector.axis,), target, vector.access, schedule=policy, span=statement.span)
            build_map(load, layout=vector.waiting, ahead=True)
        with before(epilogue):
            wanted.create()
            ops.ConvertLayout(waiting.name, wanted.name).create()
        held[vector.access] = replace(target, buffer=wanted.name)
    replace_map(epilogue, replace(statement, value=st.transform(statement.value, lambda node: held.get(node, node))))
