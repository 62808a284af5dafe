"""`cp.async`: each thread copies a piece to shared memory, and waits by groups of copies."""

from tilekernel.core.index import Index, symbol
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.copies.lane_engine import LaneEngine, Piece
from tilekernel.passes.threads.copies.transfers import Transfer


class CpAsync(LaneEngine):
    name = "async"
    generation = 9
    masks = True

    def move(self, piece: Piece, limits: tuple[Index, ...]) -> None:
        transfer = piece.transfer
        source = emit.address("global", transfer.tensor.name, piece.offset)
        operands = [
            ptx.lds_address(transfer.tile.name, self.scope.simplify(piece.lds_offset(symbol(THREAD)))),
            emit.op("ptrtoint", emit.integer(64), source),
            emit.select(emit.test(limits), emit.i32(piece.nbytes), 0),  # the bytes to read; zeros make up the rest
        ]
        # Only whole 16 bytes can go past L1.
        level = "cg" if piece.nbytes == 16 else "ca"
        # No `L2::cache_hint`: CUDA 13's assembler can turn one into an illegal instruction.
        ptx.run(f"cp.async.{level}.shared.global [$0], [$1], {piece.nbytes}, $2;", *operands)

    def count(self, transfer: Transfer) -> int:
        """The counter counts groups, and each transfer is one."""
        return 1

    def lower(self, transfer: Transfer) -> None:
        super().lower(transfer)
        ptx.run("cp.async.commit_group;")

    def wait(self, left: int) -> None:
        ptx.run(f"cp.async.wait_group {left};")
