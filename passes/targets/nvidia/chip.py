"""The basic instructions of NVIDIA chips."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm

from tilekernel.core.records import Argument, TensorMapArgument
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.attributes import encode
from tilekernel.passes.ir.dialect import Operation, Type, Value
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.targets.nvidia import cache_policy
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place


class NvidiaChip(Chip):
    register_address_space = 0

    def load(self, place: Place, kind: Type) -> Value:
        return (cache_policy.load if cache_policy.operator(place, loads=True) else super().load)(place, kind)

    def store(self, place: Place, value: Value) -> None:
        (cache_policy.store if cache_policy.operator(place, loads=False) else super().store)(place, value)

    def read_word(self, word: Value, lane: Value) -> Value:
        last = emit.i32(self.target.wave - 1)
        return emit.intrinsic("nvvm.shfl.sync.idx.i32", word.type, emit.i32(-1), word, lane, last)

    def pair_words(self, word: Value, distance: int, alike: int) -> tuple[Value, Value]:
        every, last = emit.i32(-1), emit.i32(self.target.wave - 1)
        return word, emit.intrinsic("nvvm.shfl.sync.bfly.i32", word.type, every, word, emit.i32(distance), last)

    def thread_id(self) -> Value:
        return nvvm.ThreadIdXOp(emit.integer(32)).result

    def group_id(self) -> Value:
        return nvvm.BlockIdXOp(emit.integer(32)).result

    def uniform(self, value: Value) -> Value:
        """A shuffle shows the assembler that the warp shares it, and all that is worked out from it."""
        return emit.intrinsic("nvvm.shfl.sync.idx.i32", value.type, emit.i32(-1), value, emit.i32(0), emit.i32(31))

    def barrier(self, global_memory: bool) -> None:
        nvvm.Barrier0Op()

    def syncscope(self, scope: str) -> str | None:
        return {"workgroup": "block", "agent": "device", "system": None}[scope]

    def permute_bytes(self, low: Value, high: Value, picks: Sequence[int], skew: Value | None = None) -> Value:
        selector = emit.i32(sum(pick << 4 * byte for byte, pick in enumerate(picks)))
        if skew is not None:
            selector = emit.binary("add", selector, emit.binary("mul", skew, 0x1111))
        return emit.intrinsic("nvvm.prmt", low.type, low, high, selector)

    def mask_and_flip(self, word: Value, mask: int, flips: int) -> Value:
        """Given two constants, the assembler would take two instructions."""
        text, operands = f"lop3.b32 $0, $1, {mask:#x}, {flips:#x}, {0xF0 & 0xCC ^ 0xAA:#x};", [word]
        return llvm.InlineAsmOp(word.type, operands, text, "=r,r").result

    def declare_lds(self, name: str, nbytes: int, alignment: int) -> None:
        # Only dynamic shared memory may pass 48 KiB, so the launch gives the size.
        kind, linkage = ir.Type.parse("!llvm.array<0 x i8>"), ir.Attribute.parse("#llvm.linkage<external>")
        llvm.GlobalOp(kind, name, linkage, alignment=alignment, addr_space=emit.ADDRESS_SPACES["lds"])

    def mark_kernel(self, function: Operation, grid: Operation, arguments: Sequence[Argument]) -> None:
        producers = ops.Grid.of(grid).producers
        function.attributes["nvvm.kernel"] = ir.UnitAttr.get()
        function.attributes["nvvm.reqntid"] = ir.DenseI32ArrayAttr.get([block_size(grid) + producers, 1, 1])
        # `setmaxnreg` needs to know the count at entry. And unless told that one workgroup on an SM will do, the
        # assembler saves registers by keeping few loads in flight, which the short launch after a split cannot afford.
        if producers or ops.Grid.of(grid).early:
            function.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(emit.integer(32), 1)
        by_value = {
            "llvm.byval": ir.TypeAttr.get(ir.Type.parse("!llvm.array<128 x i8>")),
            "llvm.align": encode(64),
            "nvvm.grid_constant": ir.UnitAttr.get(),
        }
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(
            [ir.DictAttr.get(by_value if isinstance(argument, TensorMapArgument) else {}) for argument in arguments]
        )
