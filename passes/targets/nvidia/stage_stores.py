"""Sends a consumer's epilogue through LDS and TMA, so that it writes whole lines and does not wait for them.

    tk.map { c[i + m, j + n] = relu(acc[m, n]) }   ->   tk.staged_store {view = {buffer = "c", ...}} { tk.map ... }

It takes only the LDS that is left over. Where there is none, or TMA cannot reach the target, the map stays as it is.
TMA clips only at ends that the host knows, so a tile that an end from data cuts takes a branch with the plain map.
"""

import itertools
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, product, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, inside, move_into
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.nvidia import swizzles
from tilekernel.passes.targets.nvidia.ops import StagedStore
from tilekernel.passes.targets.nvidia.ptx import WARP
from tilekernel.passes.targets.nvidia.residency import residents_with_producer
from tilekernel.passes.targets.nvidia.staging import SLOT_BYTES, cut_columns
from tilekernel.passes.targets.nvidia.tensor_maps import describe_view
from tilekernel.passes.targets.nvidia.warpgroups import Warpgroups
from tilekernel.passes.targets.nvidia.wgmma import Wgmma
from tilekernel.passes.threads.copies.transfers import whole_box
from tilekernel.passes.threads.matrix.matrix_unit import MatrixUnit
from tilekernel.passes.tiles.residency import spare_lds

_MOST_RESIDENTS = 4  # that are worth a shallower staging buffer


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for roles in ops.Roles.within(grid):
            _stage(unit, grid, roles)


def _stage(unit: Unit, grid: Operation, roles: Operation) -> None:
    warps, scope = block_size(grid) // WARP, Scope.of_grid(unit, grid)
    wanted = ops.Grid.of(grid).schedule.get("occupancy")
    together = min(residents_with_producer(unit, grid), wanted if isinstance(wanted, int) else _MOST_RESIDENTS)
    room = spare_lds(unit, grid, together) // (warps * SLOT_BYTES)
    by_layout: dict[ThreadLayout | None, Warpgroups] = {}
    for mma in map(ops.Mma.of, ops.Mma.within(roles)):
        if isinstance(matrix_unit := MatrixUnit.of(unit, mma), Wgmma):
            by_layout[unit.tile(mma.acc).layout] = matrix_unit.warpgroups(mma)
    staging, slots = unit.fresh("staging"), 0
    for operation in ops.Map.within(roles) if room else ():
        groups = by_layout.get(ops.Map.of(operation).layout)
        if groups is None:
            continue
        uncut = _Uncut(scope, read_map(operation))
        if store := _staged(uncut.scope, roles, operation, uncut.statement, staging, groups):
            operation = uncut.branch_from(operation)
            size = unit.tensor(store.view.buffer).element.whole_bytes
            slots = max(slots, min(room, groups.bands * len(cut_columns(groups.columns * size))))
            with before(operation):
                move_into([operation], store.create())
            unit.note(f"the sums reach {store.view.buffer.partition('.')[0]} through LDS and TMA")
    if slots:
        alignment = swizzles.WIDTHS[0] * swizzles.PATTERN_ROWS
        with before(roles):
            ops.Tile(staging, "lds", Element.U8, (warps, slots, SLOT_BYTES), LdsLayout(), alignment=alignment).create()
        ops.Roles.update(roles, owned=(staging, *ops.Roles.of(roles).owned))


class _Uncut:
    """A store where `wholes` are >= 0: no end from data cuts it, and it starts at `corners`, within its target."""

    def __init__(self, scope: Scope, statement: st.Statement) -> None:
        unit, axes, target = scope.unit, statement.axes, statement.target
        self.scope, self.statement = scope.within(()), statement
        self.wholes: list[Index] = []
        self.corners: list[ops.Define] = []
        if statement.gathers or unit.space(target.buffer) != "global":
            return
        at, limits = list(target.at), scope.within(axes).needed(target.limits)
        for (number, extent), axis in itertools.product(enumerate(unit.tensor(target.buffer).shape), axes):
            start, own = at[number] - symbol(axis.name), [limit for limit in limits if axis.name in limit.symbols]
            wholes = [whole for limit in own if (whole := whole_box(limit, axes)) is not None]
            is_box = len(wholes) == len(own) and start.symbols.isdisjoint(each.name for each in axes)
            if is_box and not all(
                unit.on_host(limit + at[number]) or unit.on_host(limit - at[number]) for limit in own
            ):
                self.wholes += wholes
                self.corners.append(corner := ops.Define(unit.fresh("corner"), start, extent))
                self.scope.bounds[corner.name], at[number] = extent, symbol(corner.name) + symbol(axis.name)
                limits = (*(limit for limit in limits if limit not in own), extent - 1 - at[number])
        if self.corners:
            self.statement = replace(statement, target=replace(target, at=tuple(at), limits=limits))

    def branch_from(self, operation: Operation) -> Operation:
        """Gives the map for such tiles, and leaves `operation` the others."""
        if not self.corners:
            return operation
        with before(operation):
            branch = ops.If(product(at_least(whole, 0) for whole in self.wholes)).create()
            with inside(branch):
                for corner in self.corners:
                    corner.create()
                uncut = replace_map(operation.clone().operation, self.statement)
        move_into([operation], branch, 1)
        return uncut


def _staged(
    scope: Scope, roles: Operation, operation: Operation, statement: st.Statement, staging: str, groups: Warpgroups
) -> StagedStore | None:
    head = ops.Map.of(operation)
    target, own_reads = statement.target, ops.Read.within(operation)
    if (
        scope.unit.space(target.buffer) != "global"
        or statement.combine
        or statement.gathers
        or head.unordered
        or statement.schedule.get("via", "auto") not in ("auto", "tdm")
        or tuple(axis.extent.constant for axis in statement.axes) != groups.shape
        or target.type.nbytes(groups.columns) % swizzles.GRANULE
        # The store is still under way when the map ends.
        or any(ops.Read.of(read).buffer == target.buffer for read in ops.Read.within(roles) if read not in own_reads)
    ):
        return None
    cache = statement.schedule.get("store_cache")
    for transposed in (False, True) if target.type.bits == 16 else (False,):  # `stmatrix` moves 16-bit elements
        axes = statement.axes[:: -1 if transposed else 1]
        if view := describe_view(scope.within(axes), target, axes, store=True, cache=cache):
            return StagedStore(view, staging, groups, transposed)
    return None
