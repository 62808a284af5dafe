"""Turns the maps that TMA carries out into ops that name a tensor map and a place in it.

    tk.map {engine = "tdm"} { t[r, c] = a[i + r, j + c] }   ->   tk.tensor_load {copies = [{tile = "t", view =
                                                                   {buffer = "a", start = ["j", "i"], ...}}]}

Loads that follow each other share one op, and so one mbarrier and one wait.
"""

from dataclasses import replace

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, replacing
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.nvidia import swizzles
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad, TensorStore
from tilekernel.passes.targets.nvidia.tensor_maps import describe_copy
from tilekernel.passes.targets.nvidia.tma import copied_shape, declare_barriers
from tilekernel.passes.threads.copies.transfers import transfer_of


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        maps = [operation for operation in ops.Map.within(grid) if ops.Map.of(operation).engine == "tdm"]
        scope = Scope.of_grid(unit, grid) if maps else Scope(unit)
        for operation in maps:
            transfer = transfer_of(scope, operation)
            copy = describe_copy(scope, transfer.statement)
            assert copy is not None
            tile = unit.tile(copy.tile)
            layout = tile.lds_layout or swizzles.preferred_layout(copied_shape(unit, copy), tile.element)
            unit.update_buffer(tile.name, lds_layout=layout, alignment=max(tile.alignment, swizzles.alignment(layout)))
            earlier = _load_to_join(operation, copy) if transfer.loads else None
            with replacing(operation):
                if earlier is not None:
                    load = TensorLoad.of(earlier)
                    replace(load, copies=(*load.copies, copy)).create()
                    earlier.erase()
                elif transfer.loads:
                    TensorLoad((copy,), declare_barriers(unit)).create()
                else:
                    TensorStore(copy).create()


def _load_to_join(operation: Operation, copy: Copy) -> Operation | None:
    """The load before a map, if nothing but declarations lie between and it fills other tiles."""
    parent = operation.parent
    siblings = next(found for n in range(len(parent.regions)) if operation in (found := children(parent, n)))
    for earlier in reversed(siblings[: siblings.index(operation)]):
        if TensorLoad.matches(earlier):
            return earlier if all(each.tile != copy.tile for each in TensorLoad.of(earlier).copies) else None
        if not (ops.Define.matches(earlier) or ops.Tile.matches(earlier)):
            break
    return None
