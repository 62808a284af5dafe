"""The basic instructions of AMD chips."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, rocdl

from tilekernel.core.index import Index, symbol
from tilekernel.core.records import Argument
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, Type, Value
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.targets.amdgpu import lane_moves
from tilekernel.passes.targets.amdgpu.buffers import BufferRange
from tilekernel.passes.targets.amdgpu.cache_policy import policy_bits
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.lanes import raw_type

_MOST_WORDS = 4  # of one access
_NONTEMPORAL = ("stream", "bypass")
_WORKGROUP_BARRIER, _CLUSTER_BARRIER = -1, -3
_CLUSTER_ID = 28 | 6 << 6 | 3 << 11  # four bits from bit 6 of the register IB_STS2; 0 outside a cluster


def wait_on_gfx9(vmcnt: int = 63, lgkmcnt: int = 15) -> None:
    """One instruction waits on all counters, and a counter's greatest value means no wait."""
    exports = 7
    rocdl.SWaitcntOp(vmcnt & 15 | exports << 4 | lgkmcnt << 8 | vmcnt >> 4 << 14)


def bare_barrier() -> None:
    """It waits for nothing. Its fences only keep LLVM from moving an access across it."""
    llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="wavefront")
    rocdl.SBarrierOp()
    llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="wavefront")


def _buffer_load(kind: Type, descriptor: Value, lane: Value, *others: Value) -> Value:
    """LLVM cuts a plain load of five to seven words in two, but fails on such a buffer load."""
    if not isinstance(kind, ir.VectorType) or (count := int(kind.shape[0])) <= _MOST_WORDS:
        return rocdl.RawPtrBufferLoadOp(kind, descriptor, lane, *others).result
    words: list[Value] = []
    for first in range(0, count, _MOST_WORDS):
        length = min(count - first, _MOST_WORDS)
        part = _buffer_load(raw_type(4 * length), descriptor, emit.binary("add", lane, 4 * first), *others)
        words += emit.elements(part) if length > 1 else [part]
    return emit.from_elements(words)


def _dwords_of(argument: Type) -> int:
    """The size of a kernel argument, which is its alignment too. A complex number is a vector of two."""
    if isinstance(argument, ir.VectorType):
        return int(argument.shape[0]) * _dwords_of(argument.element_type)
    return 2 if isinstance(argument, llvm.PointerType) else -(-int(argument.width) // 32)


class AmdChip(Chip):
    lds_immediate_bytes = 1 << 16
    register_address_space = 5

    def load(self, place: Place, kind: Type) -> Value:
        if operands := self._policy_operands(place, loads=True):
            return _buffer_load(kind, *operands)
        value = super().load(place, kind)
        if place.cache in _NONTEMPORAL:
            value.owner.attributes["nontemporal"] = ir.UnitAttr.get()
        return value

    def store(self, place: Place, value: Value) -> None:
        streaming, scopes = place.cache in _NONTEMPORAL, place.alias_scopes()
        if operands := self._policy_operands(place, loads=False):
            rocdl.RawPtrBufferStoreOp(value, *operands, alias_scopes=scopes)
        else:
            llvm.StoreOp(value, place.address(), alignment=place.alignment, nontemporal=streaming, alias_scopes=scopes)

    def _policy_operands(self, place: Place, loads: bool) -> tuple[Value, ...]:
        """LLVM can mark a plain access only as streaming. Other policies need a descriptor that covers the tensor."""
        bits = policy_bits(self.target, loads, place.cache, place.scope)
        if bits in (0, policy_bits(self.target, loads, "stream", None)):
            return ()
        tensor = self.unit.tensor(place.buffer)
        low, high = tensor.span()
        covered = BufferRange.over(Scope(self.unit), tensor, low, [(high - low + 1, Index.of(1))])
        return (*covered.operands(place.offset, ()), emit.i32(bits)) if covered else ()

    def finish_stores(self) -> None:
        # Within a gfx9 workgroup a release waits for no store, as its waves share one cache. Later chips do wait.
        if self.target.generation == 9:
            wait_on_gfx9(vmcnt=0)

    def anchor(self, value: Value) -> None:
        emit.intrinsic("fake.use", None, value)

    def disguise(self, word: Value) -> Value:
        return lane_moves.unmoved(word)

    def pin_order(self) -> None:
        rocdl.SchedBarrier(0)

    def idle(self, slots: int) -> None:
        if self.target.generation == 9:
            emit.intrinsic("amdgcn.s.nop", None, emit.constant(emit.integer(16), slots - 1))

    def set_priority(self, level: int) -> None:
        rocdl.SetPrioOp(level)

    def uniform(self, value: Value) -> Value:
        return emit.intrinsic("amdgcn.readfirstlane", value.type, value)

    def read_word(self, word: Value, lane: Value) -> Value:
        address = emit.binary("shl", emit.binary("and", lane, self.target.wave - 1), 2)
        return emit.intrinsic("amdgcn.ds.bpermute", word.type, address, word)

    def swap_words(self, words: Sequence[Value], distance: int) -> tuple[Value, Value]:
        return lane_moves.swapped(words, distance)

    def pair_words(self, word: Value, distance: int, alike: int) -> tuple[Value, Value]:
        if distance in self.target.lane_swaps:
            return self.swap_words((word, word), distance)
        if (partner := lane_moves.partner(self.target, word, distance, alike)) is None:
            partner = self.read_word(word, emit.binary("xor", emit.index(symbol(THREAD)), distance))
        return word, partner

    def thread_id(self) -> Value:
        return rocdl.ThreadIdXOp(emit.integer(32)).result

    def group_id(self) -> Value:
        return rocdl.BlockIdXOp(emit.integer(32)).result

    def barrier(self, global_memory: bool) -> None:
        self._fence(llvm.AtomicOrdering.release, global_memory)
        rocdl.SBarrierOp()
        self._fence(llvm.AtomicOrdering.acquire, global_memory)

    def signal_barrier(self, global_memory: bool) -> None:
        self._fence(llvm.AtomicOrdering.release, global_memory)
        rocdl.BarrierSignalOp(_WORKGROUP_BARRIER)

    def wait_at_barrier(self, global_memory: bool) -> None:
        rocdl.BarrierWaitOp(_WORKGROUP_BARRIER)
        self._fence(llvm.AtomicOrdering.acquire, global_memory)

    def hand_over(self) -> None:
        bare_barrier()

    def place_in_clusters(self, group_id: Value) -> tuple[Value, Value]:
        """A HIP that knows no clusters ignores the size in the metadata. Each workgroup then counts as a cluster."""
        word = emit.integer(32)
        clustered = emit.compare("ne", emit.intrinsic("amdgcn.s.getreg", word, emit.i32(_CLUSTER_ID)), 0)
        alone = emit.intrinsic("amdgcn.cluster.id.x", word)
        return emit.select(clustered, group_id, alone), emit.select(clustered, emit.i32(1), emit.i32(0))

    def signal_cluster(self, wave: Value) -> None:
        with emit.when(emit.compare("eq", wave, 0)):
            rocdl.BarrierSignalOp(_CLUSTER_BARRIER)

    def wait_for_cluster(self) -> None:
        rocdl.BarrierWaitOp(_CLUSTER_BARRIER)

    def _fence(self, ordering: int, global_memory: bool) -> None:
        fence = llvm.FenceOp(ordering, syncscope="workgroup")
        if not global_memory:
            # Without this, the fence would wait for every global load in flight too.
            fence.attributes["llvm.mmra"] = ir.Attribute.parse('#llvm.mmra_tag<"amdgpu-synchronize-as":"local">')

    def syncscope(self, scope: str) -> str | None:
        return None if scope == "system" else scope

    def permute_bytes(self, low: Value, high: Value, picks: Sequence[int], skew: Value | None = None) -> Value:
        selector = emit.i32(sum(pick << 8 * byte for byte, pick in enumerate(picks)))
        if skew is not None:
            selector = emit.binary("add", selector, emit.binary("mul", skew, 0x01010101))
        return emit.intrinsic("amdgcn.perm", low.type, high, low, selector)

    def declare_lds(self, name: str, nbytes: int, alignment: int) -> None:
        kind, linkage = ir.Type.parse(f"!llvm.array<{nbytes} x i8>"), ir.Attribute.parse("#llvm.linkage<internal>")
        llvm.GlobalOp(kind, name, linkage, alignment=alignment, addr_space=emit.ADDRESS_SPACES["lds"])

    def mark_kernel(self, function: Operation, grid: Operation, arguments: Sequence[Argument]) -> None:
        block, attributes = block_size(grid), function.attributes
        attributes["rocdl.kernel"] = ir.UnitAttr.get()
        attributes["rocdl.flat_work_group_size"] = ir.StringAttr.get(f"{block},{block}")
        attributes["rocdl.reqd_work_group_size"] = ir.DenseI32ArrayAttr.get([block, 1, 1])
        attributes["target_cpu"] = ir.StringAttr.get(self.target.name)
        if (cluster := ops.Grid.of(grid).cluster) > 1:  # HIP finds it in the code object, so a launch is like any other
            attributes["passthrough"] = ir.Attribute.parse(f'[["amdgpu-cluster-dims", "{cluster},1,1"]]')
        dwords, marks = 0, []
        for parameter in function.regions[0].blocks[0].arguments:
            size = _dwords_of(parameter.type)
            dwords += -dwords % size + size
            preloaded = self.unit.preload and dwords <= self.target.preloaded_dwords
            marks.append(ir.DictAttr.get({"llvm.inreg": ir.UnitAttr.get()} if preloaded else {}))
        attributes["arg_attrs"] = ir.ArrayAttr.get(marks)
