"""Hopper's asynchronous instructions, as inline PTX.

Those that only some threads run take a predicate. A branch in its place would let LLVM copy the code that follows
into both arms, and a warp must reach `wgmma` and `stmatrix` together.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from tilekernel.core.index import IndexLike
from tilekernel.passes.ir.dialect import Operation, Type, Value, find
from tilekernel.passes.threads.code import emit

WARP = 32
WARPGROUP = 128
BARRIER_BYTES = 8

_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "f32": "f", "i64": "l", "f64": "d", "!llvm.ptr": "l"}


def _constraint(kind: Type) -> str:
    return _CONSTRAINTS[str(kind)]


def run(text: str, *operands: Value, when: Value | None = None) -> None:
    """An instruction with no result, which no memory access is moved across. `$n` is the nth operand."""
    if when is not None:
        text, operands = f"@${len(operands)} {text}", (*operands, when)
    constraints = [*(_constraint(operand.type) for operand in operands), "~{memory}"]
    llvm.InlineAsmOp(None, list(operands), text, ",".join(constraints), has_side_effects=True)


def compute(text: str, kind: Type, *operands: Value) -> Value:
    """An instruction whose result is `$0`."""
    constraints = ",".join([f"={_constraint(kind)}", *(_constraint(operand.type) for operand in operands)])
    return llvm.InlineAsmOp(kind, list(operands), text, constraints, has_side_effects=True).result


def update(text: str, registers: Sequence[Value], *operands: Value) -> list[Value]:
    """An instruction that changes two or more `registers` in place. The operands are numbered after twice as many."""
    kinds = [register.type for register in registers]
    constraints = [
        *(f"={_constraint(kind)}" for kind in kinds),
        *map(str, range(len(kinds))),
        *(_constraint(operand.type) for operand in operands),
        "~{memory}",
    ]
    struct = llvm.StructType.get_literal(kinds)
    result = llvm.InlineAsmOp(struct, [*registers, *operands], text, ",".join(constraints), has_side_effects=True)
    return [
        emit.op("extractvalue", kind, result.result, position=ir.DenseI64ArrayAttr.get([n]))
        for n, kind in enumerate(kinds)
    ]


def occurs(instruction: str, root: Operation) -> bool:
    return any(each.attributes["asm_string"].value.startswith(instruction) for each in find(root, "llvm.inline_asm"))


def numbered(first: int, count: int) -> str:
    return ", ".join(f"${n}" for n in range(first, first + count))


def lds_address(tile: str, offset: IndexLike) -> Value:
    return emit.op("ptrtoint", emit.integer(32), emit.address("lds", tile, offset))


def elect() -> Value:
    """True in one lane of a whole warp, always the same one."""
    return compute("elect.sync _|$0, -1;", emit.integer(1))


def hidden_false() -> Value:
    """A predicate whose value the assembler does not know."""
    text = "{\n\t.reg .u32 groups;\n\tmov.u32 groups, %nctaid.x;\n\tsetp.eq.u32 $0, groups, 0;\n\t}"
    return compute(text, emit.integer(1))


def sync_warp() -> None:
    emit.intrinsic("nvvm.bar.warp.sync", None, emit.i32(-1))


def fence_proxy(global_memory: bool = False) -> None:
    """Orders this thread's ordinary accesses with those of TMA and `wgmma`."""
    run("fence.proxy.async;" if global_memory else "fence.proxy.async.shared::cta;")


def init_barriers(first: Value, arrivals: Sequence[int], when: Value | None = None) -> None:
    """Sets up neighbouring mbarriers, for TMA and the cluster too.

    They share one branch, as the assembler puts a fence ahead of each that has a predicate of its own.
    """
    lines = [f"mbarrier.init.shared::cta.b64 [$0+{n * BARRIER_BYTES}], {count};" for n, count in enumerate(arrivals)]
    lines += ["fence.mbarrier_init.release.cluster;", "fence.proxy.async.shared::cta;"]
    if when is not None:
        lines = ["{", "@!$1 bra ready;", *lines, "ready:", "}"]
    run("\n\t".join(lines), first, *(() if when is None else (when,)))


def expect_bytes(barrier: Value, nbytes: Value) -> None:
    """Arrives, and keeps the phase open until copies have brought `nbytes`."""
    run("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", barrier, nbytes)


def arrive(barrier: Value, when: Value, rank: Value | None = None) -> None:
    """With `rank`, at the same barrier of that workgroup of the cluster."""
    if rank is None:
        run("mbarrier.arrive.shared::cta.b64 _, [$0];", barrier, when=when)
    else:
        remote = compute("mapa.shared::cluster.u32 $0, $1, $2;", barrier.type, barrier, rank)
        run("mbarrier.arrive.shared::cluster.b64 _, [$0];", remote, when=when)


def wait_for_phase(barrier: Value, parity: Value) -> None:
    """Until the barrier's current phase has another parity than this."""
    run(
        "{\n\t.reg .pred done;\n\twaiting:\n\tmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n"
        "\t@!done bra waiting;\n\t}",
        barrier,
        parity,
    )


def commit_stores() -> None:
    run("cp.async.bulk.commit_group;")


def wait_for_stores(pending: int = 0, landed: bool = False) -> None:
    """Until all but the latest `pending` groups of this thread's TMA stores have read their source, or `landed`."""
    run(f"cp.async.bulk.wait_group{'' if landed else '.read'} {pending};")


class Variable:
    """An i32 that a thread keeps across loops. Create it in the function's first block, so it stays in a register."""

    def __init__(self, initial: int) -> None:
        self._slot = llvm.AllocaOp(emit.pointer(0), emit.i32(1), emit.integer(32)).result
        self.set(emit.i32(initial))

    def get(self) -> Value:
        return llvm.LoadOp(emit.integer(32), self._slot).result

    def set(self, value: Value) -> None:
        llvm.StoreOp(value, self._slot)
