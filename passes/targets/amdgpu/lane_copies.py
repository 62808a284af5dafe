"""AMD's copies in which each lane moves a piece: gfx1250's async loads and stores, and gfx9's loads straight to LDS."""

from mlir.dialects import rocdl

from tilekernel.core.index import Index, IndexLike, symbol
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.layout.blocks import THREAD, WAVE
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.targets.amdgpu.buffers import BufferRange
from tilekernel.passes.targets.amdgpu.cache_policy import policy_bits
from tilekernel.passes.targets.amdgpu.chip import wait_on_gfx9
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.copies.lane_engine import LaneEngine, Piece
from tilekernel.passes.threads.copies.transfers import Transfer


class AsyncCopies(LaneEngine):
    name = "async"
    generation = 12
    stores = True

    def move(self, piece: Piece, limits: tuple[Index, ...]) -> None:
        transfer = piece.transfer
        emit.intrinsic(
            f"amdgcn.global.{'load.async.to' if transfer.loads else 'store.async.from'}.lds.b{8 * piece.nbytes}",
            None,
            emit.address("global", transfer.tensor.name, piece.offset),
            emit.address("lds", transfer.tile.name, self.scope.simplify(piece.lds_offset(symbol(THREAD)))),
            emit.i32(0),
            emit.i32(policy_bits(self.target, transfer.loads, *transfer.policy)),
        )

    def wait(self, left: int) -> None:
        emit.intrinsic("amdgcn.s.wait.asynccnt", None, emit.constant(emit.integer(16), left))


class DirectLoads(LaneEngine):
    """`global_load_lds`. A wave gives one LDS address, and its lanes fill the slots from there on."""

    name = "async"
    generation = 9

    def fills(self, transfer: Transfer, layout: LdsLayout) -> bool:
        interval, span = layout.pad_interval or transfer.shape[-1], self.target.wave * self.width(transfer)
        unbroken = not layout.pad or (interval % span == 0 and self.block % self.target.wave == 0)
        return unbroken and super().fills(transfer, layout)

    def _slots(self, piece: Piece) -> Value:
        offset = self.scope.simplify(piece.lds_offset(symbol(WAVE) * self.target.wave))
        return emit.address("lds", piece.transfer.tile.name, offset)

    def move(self, piece: Piece, limits: tuple[Index, ...]) -> None:
        source = emit.address("global", piece.transfer.tensor.name, piece.offset)
        policy = policy_bits(self.target, True, *piece.transfer.policy)
        rocdl.GlobalLoadLDSOp(source, self._slots(piece), piece.nbytes, 0, policy)

    def wait(self, left: int) -> None:
        wait_on_gfx9(vmcnt=left)


class BufferLoads(DirectLoads):
    """`buffer_load ... lds`."""

    name = "buffer"
    masks = True

    def _range(self, transfer: Transfer) -> BufferRange | None:
        if transfer.rows and (
            covered := BufferRange.around(self.scope, transfer.tensor, transfer.access, transfer.statement)
        ):
            return covered
        lengths: list[IndexLike] = [transfer.rows.count if transfer.rows else transfer.shape[0], *transfer.shape[1:]]
        return BufferRange.over(self.scope, transfer.tensor, transfer.offset, zip(lengths, transfer.strides))

    def refusal(self, transfer: Transfer) -> str | None:
        reason = super().refusal(transfer)
        return reason or (None if self._range(transfer) else "it runs backwards, or spans 2 GiB or more")

    def move(self, piece: Piece, limits: tuple[Index, ...]) -> None:
        covered = self._range(piece.transfer)
        assert covered is not None
        descriptor, lane, scalar = covered.operands(piece.offset, limits)
        policy = emit.i32(policy_bits(self.target, True, *piece.transfer.policy))
        rocdl.RawPtrBufferLoadLdsOp(
            descriptor, self._slots(piece), emit.i32(piece.nbytes), lane, scalar, emit.i32(0), policy
        )
