"""Loads the scales of a pipeline's partial sums or weights, and weights that skip LDS, one iteration ahead.

    tk.pipeline {                          reg waiting = s[0]
      reg scale = s[k]             ->      tk.pipeline {
      tk.mma {sum_scales = scale}            scale = tk.convert_layout waiting;  reg next = s[k + 1]
    }                                        tk.mma {sum_scales = scale};  waiting = next
                                           }

They take no LDS, which the operands may fill, and can lie in any order, which no copy engine would allow. Lanes that
need the same scales each load a part of them, which saves loads and registers, and then pass them round.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, children, inside, replacing, uses_within, written_within
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.names import name_declared, rename, scalars_for
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.vectors import shared_out
from tilekernel.passes.tiles.ping_pong import fetched_to_registers


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for pipeline in ops.Pipeline.within(grid):
            body = children(pipeline, 1)
            scales = fetched_to_registers(body)
            for load in [op for op in filter(ops.Map.matches, body) if uses_within(op)[-1][0] in scales]:
                if _can_run_ahead(unit, pipeline, load):
                    _prefetch(unit, pipeline, load)


def _can_run_ahead(unit: Unit, pipeline: Operation, load: Operation) -> bool:
    """Whether it reads only tensors, and the loop writes none."""
    needed = [load, *scalars_for([load], children(pipeline, 1))]
    sources = {unit.space(name) for op in needed for name, how in uses_within(op) if how == "read"}
    written = {unit.space(name) for name in written_within(pipeline)}
    return sources <= {"global"} and "global" not in written


def _prefetch(unit: Unit, pipeline: Operation, load: Operation) -> None:
    head, scalars = ops.Pipeline.of(pipeline), scalars_for([load], children(pipeline, 1))
    scale = unit.tile(read_map(load).target.buffer)
    layout = shared_out(scale.layout, scale.shape, scale.element.bits, unit.target.wave)
    waiting, following = (replace(scale, name=unit.fresh(stem), thread_layout=layout) for stem in ("waiting", "next"))

    def build_load(tile: ops.Tile, iteration: Index) -> None:
        names = {name: unit.fresh(name) for name in (head.name, *map(str, map(name_declared, scalars)))}
        ops.Define(names[head.name], iteration, head.count).create()
        statement = read_map(load)
        statement = replace(statement, target=replace(statement.target, buffer=tile.name))
        for clone in [operation.clone().operation for operation in scalars]:
            rename(clone, names)
        rename(build_map(statement, layout=layout, ahead=tile is following), names)

    with before(pipeline):
        waiting.create()
        with ops.If(at_least(head.count, 1), likely=True).build():
            build_load(waiting, Index.of(0))
    with inside(pipeline, 1), load.location:
        axes, target = read_map(load).axes, read_map(load).target
        into, source = (replace(target, buffer=tile.name) for tile in (waiting, following))
        build_map(st.Statement(axes, into, source), layout=layout)
    _lead_products(unit, pipeline, load, scale.name)
    with replacing(load):
        ops.ConvertLayout(waiting.name, scale.name).create()
        following.create()
        build_load(following, minimum(symbol(head.name) + 1, head.count - 1))


def _lead_products(unit: Unit, pipeline: Operation, load: Operation, tile: str) -> None:
    """Moves the load of a scale of sums ahead of the first product, so that nothing comes between the products."""
    body = children(pipeline, 1)
    products = list(filter(ops.Mma.matches, body))
    scales = {each.tile for operation in products for each in ops.Mma.of(operation).sum_scales}
    if tile in scales and body.index(products[0]) < body.index(load):
        for operation in (unit.declaration(tile), load):
            operation.move_before(products[0])
