"""Lowers each `tk.staged_store`. A warp works alone, on 16 rows and up to 128 bytes of each at a time.

tk.staged_store { tk.map ... }   ->   for each such chunk:  wait until a slot of the staging row is free
                                        the map's arithmetic;  stmatrix;  fence.proxy.async;  TMA store
"""

from dataclasses import dataclass

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, Value, children, replacing, written_within
from tilekernel.passes.ir.maps import read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import THREAD, WAVE
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.targets.nvidia import ptx, swizzles
from tilekernel.passes.targets.nvidia.ops import StagedStore
from tilekernel.passes.targets.nvidia.staging import SLOT_BYTES, cut_columns
from tilekernel.passes.targets.nvidia.tensor_maps import tensor_map
from tilekernel.passes.targets.nvidia.tma import issue_box
from tilekernel.passes.targets.nvidia.warpgroups import ROWS, WARP_ROWS
from tilekernel.passes.threads.code.chip import Place
from tilekernel.passes.threads.code.map_code import MapCode, Step


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for operation in StagedStore.within(grid):
            written = written_within(grid)
            with replacing(operation):
                _Lowering(Scope.of_grid(unit, grid), written, operation).run()


@dataclass(frozen=True)
class _Chunk:
    band: int
    start: int  # in bytes, as is `width`
    width: int


def _layout(row_bytes: int, element: Element) -> LdsLayout:
    return swizzles.swizzled(row_bytes, element) if row_bytes in swizzles.WIDTHS else LdsLayout()


class _Lowering:
    def __init__(self, scope: Scope, written: set[str], operation: Operation) -> None:
        self.head, (body,) = StagedStore.of(operation), children(operation)
        self.scope, self.warp = scope, symbol(WAVE)
        self.code = MapCode(scope, written, read_map(body), ops.Map.of(body))
        self.element, self.slots = self.code.statement.target.type, scope.unit.tile(self.head.staging).shape[1]
        self.block_bytes = self.element.nbytes(8)  # of a row of one 8 x 8 block

    def run(self) -> None:
        groups, value = self.head.groups, self.code.statement.value
        columns = cut_columns(self.element.nbytes(groups.columns))
        chunks = [_Chunk(band, *each) for band in range(groups.bands) for each in columns]
        following, leader = self._issue_reads(chunks[0]), ptx.elect()
        for number, chunk in enumerate(chunks):
            # The next chunk's reads of a bias or the like are in flight during this one's arithmetic.
            steps, following = following, self._issue_reads(chunks[number + 1]) if chunks[number + 1 :] else []
            pairs = [step.evaluate(value).raw(self.code.chip) for step in steps]
            if number == 0 or number >= self.slots:
                ptx.wait_for_stores(self.slots - 1 if number else 0)
                ptx.sync_warp()
            slot = (self.warp * self.slots + number % self.slots) * SLOT_BYTES
            self._fill(slot, chunk, pairs)
            ptx.fence_proxy()
            ptx.sync_warp()
            self._send(slot, chunk, leader)

    def _issue_reads(self, chunk: _Chunk) -> list[Step]:
        first = 2 * (chunk.band * self.head.groups.columns // 8 + chunk.start // self.block_bytes)
        steps = [Step(self.code, Index.of(first + n)) for n in range(2 * chunk.width // self.block_bytes)]
        for step in steps:
            step.issue(self.code.statement.value)
        return steps

    def _box(self, chunk: _Chunk) -> tuple[int, ...]:
        return (WARP_ROWS, self.element.count_in(chunk.width))[:: -1 if self.head.transposed else 1]

    def _fill(self, slot: Index, chunk: _Chunk, pairs: list[Value]) -> None:
        """`pairs` holds the lane's part of the upper and then the lower half of each block."""
        lane, size, box = symbol(THREAD) % ptx.WARP, self.element.whole_bytes, self._box(chunk)

        def offset(row: Index, column: Index) -> Index:
            within = _layout(box[1] * size, self.element).offset([row, column], box)
            return self.scope.simplify(slot + within * size)

        if size != 2:
            for n, pair in enumerate(pairs):
                at = offset(lane // 4 + n % 2 * 8, n // 2 * 8 + lane % 4 * 2)
                self.code.chip.store(Place("lds", self.head.staging, at, 2 * size), pair)
            return
        for n in range(0, len(pairs), 4):
            # Each eight lanes give the addresses of the rows of one 8 x 8 matrix.
            group = pairs[n : n + 4]
            matrix = n + lane // 8 % len(group)
            row, column = (matrix % 2 * 8, matrix // 2 * 8)[:: -1 if self.head.transposed else 1]
            name = f"stmatrix.sync.aligned.m8n8.x{len(group)}{'.trans' * self.head.transposed}.shared.b16"
            address = ptx.lds_address(self.head.staging, offset(row + lane % 8, column))
            ptx.run(f"{name} [$0], {{{ptx.numbered(1, len(group))}}};", address, *group)

    def _send(self, slot: Index, chunk: _Chunk, leader: Value) -> None:
        view, size, box = self.head.view, self.element.whole_bytes, self._box(chunk)
        row, column = self.head.groups.warp_corner(self.warp)
        steps = (column + chunk.start // size, row + chunk.band * ROWS)[:: -1 if self.head.transposed else 1]
        position = [self.scope.simplify(first + step) for first, step in zip(view.start, steps)]
        described = tensor_map(view, self.element, box, _layout(box[1] * size, self.element))
        lds = ptx.lds_address(self.head.staging, slot)
        issue_box(described, [*position, *view.start[2:]], lds, view.cache, when=leader)
        ptx.commit_stores()
