"""Barriers and fences, and the hints that change nothing but speed."""

import re
from enum import IntEnum
from functools import partial

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Kind, Unsupported
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import GLOBAL, Array
from tilekernel.runtime.sim.memory.access import Access
from tilekernel.runtime.sim.rules import Compute, effect, pure

_WORKGROUP_BARRIER, _CLUSTER_BARRIER = -1, -3
_SCHEDULING_MODE = 26  # the hardware register


class Scope(IntEnum):
    SINGLETHREAD, WAVEFRONT, WORKGROUP, CLUSTER, AGENT, SYSTEM = range(6)


class Fences:
    """What the scope and ordering of a fence or an atomic make it do."""

    def __init__(self, op: Instruction) -> None:
        named = next((word[len('syncscope("') : -2] for word in op.words if word.startswith("syncscope")), "")
        name = named.removesuffix("one-as").removesuffix("-").upper() or "SYSTEM"
        if name not in Scope.__members__:
            raise Unsupported(f"the scope {named}")
        self.scope = Scope[name]
        self._releases = not {"release", "acq_rel", "seq_cst"}.isdisjoint(op.words)
        self._acquires = not {"acquire", "acq_rel", "seq_cst"}.isdisjoint(op.words)
        spaces = re.findall(r'"amdgpu-synchronize-as", !"(\w+)"', op.metadata.get("mmra", "")) or ["local", "global"]
        self._orders_lds = "local" in spaces and self.scope >= Scope.WORKGROUP
        self._orders_global = "global" in spaces and self.scope >= Scope.WORKGROUP
        self._crosses_groups = self._orders_global and self.scope >= Scope.AGENT

    def release(self, batch: Batch) -> None:
        if self._releases:
            waves = batch.issuers
            if self._orders_lds:
                batch.ordering.complete_lds(waves * batch.roster.now)
            if self._orders_global:
                batch.ordering.complete_global(waves * batch.roster.now)
            if self._crosses_groups:
                batch.ordering.release(waves)

    def exchange(self, batch: Batch, space: int, access: Access, reads: bool, writes: bool) -> None:
        if space == GLOBAL and self.scope >= Scope.AGENT:
            batch.ordering.exchange(access, batch.globals.arguments.published, reads, writes)

    def acquire(self, batch: Batch) -> None:
        if self._acquires and self._crosses_groups:
            batch.ordering.acquire(batch.issuers)


@effect("fence")
def _fence(op: Instruction, chip: Chip) -> Compute:
    fences = Fences(op)

    def fence(batch: Batch) -> None:
        fences.acquire(batch)
        fences.release(batch)

    return fence


def _signal_workgroup(op: Instruction, batch: Batch, *_: Array) -> None:
    batch.barrier.signal(op, batch.issuers)
    batch.ordering.signal(batch.issuers)


def _wait_for_workgroup(op: Instruction, batch: Batch, *_: Array) -> None:
    batch.barrier.wait(op, batch.issuers)
    batch.ordering.pass_barrier(batch.issuers)
    batch.lds.after_barrier()


def _signal_cluster(op: Instruction, batch: Batch, *_: Array) -> None:
    if batch.roster.cluster > 1:
        batch.cluster_barrier.signal(op, batch.issuers)


def _signal_cluster_once(op: Instruction, batch: Batch) -> None:
    """The first wave of each workgroup signals for it."""
    if batch.roster.cluster > 1:
        batch.cluster_barrier.signal(op, batch.waves_with(batch.mask & (batch.thread_ids < batch.chip.wave)))


def _wait_for_cluster(op: Instruction, batch: Batch, *_: Array) -> None:
    """It orders no memory: workgroups share no LDS, and global memory needs a release and an acquire."""
    if batch.roster.cluster > 1:
        batch.cluster_barrier.wait(op, batch.issuers)


@effect("llvm.amdgcn.s.barrier")
def _barrier(op: Instruction, chip: Chip) -> list[Compute]:
    return [partial(_signal_workgroup, op), partial(_wait_for_workgroup, op)]


@effect("llvm.amdgcn.s.cluster.barrier", needs=Has.GFX1250)
def _cluster_barrier(op: Instruction, chip: Chip) -> list[Compute]:
    parts: list[Compute] = [_signal_workgroup, _wait_for_workgroup, _signal_cluster_once, _wait_for_cluster]
    return [partial(part, op) for part in parts]


@effect("llvm.amdgcn.s.barrier.signal", "llvm.amdgcn.s.barrier.wait", needs=Has.GFX12)
def _half_barrier(op: Instruction, chip: Chip) -> Compute:
    type = op.operands[0].type
    number, signals = op.immediate(0) | ~type.mask, op.opcode.endswith("signal")
    if number == _WORKGROUP_BARRIER:
        return partial(_signal_workgroup if signals else _wait_for_workgroup, op)
    if number == _CLUSTER_BARRIER and chip.max_cluster > 1:
        return partial(_signal_cluster if signals else _wait_for_cluster, op)
    raise Unsupported("the simulator has only the workgroup's barrier, -1, and on gfx1250 the cluster's, -3")


@effect("llvm.assume")
def _assume(op: Instruction, chip: Chip) -> Compute:
    def assume(batch: Batch, holds: Array) -> None:
        if (broken := batch.mask & ~holds).any():
            raise batch.fault(Kind.UNDEFINED, "an assumption given to LLVM is false", op, broken.argmax())

    return assume


@effect("llvm.trap")
def _trap(op: Instruction, chip: Chip) -> Compute:
    def trap(batch: Batch) -> None:
        raise batch.fault(Kind.UNDEFINED, "the kernel trapped", op, batch.lanes[0])

    return trap


@pure("llvm.lifetime.start", "llvm.lifetime.end", "llvm.experimental.noalias.scope.decl", "llvm.sideeffect")
@pure("llvm.fake.use")
@pure("llvm.donothing", "llvm.amdgcn.sched.barrier", "llvm.amdgcn.sched.group.barrier", "llvm.amdgcn.iglp.opt")
@pure("llvm.amdgcn.wave.barrier", "llvm.amdgcn.s.setprio", "llvm.amdgcn.s.sleep", "llvm.amdgcn.s.nop")
@pure(*(f"llvm.amdgcn.s.wait.{name}cnt" for name in ("load", "km", "exp", "sample", "bvh")), needs=Has.GFX12)
@pure("llvm.amdgcn.s.sleep.var", "llvm.amdgcn.s.prefetch.data", needs=Has.GFX12)
@pure("llvm.amdgcn.global.prefetch", "llvm.amdgcn.s.setprio.inc.wg", needs=Has.GFX1250)
def _hint(op: Instruction, chip: Chip) -> Compute:
    return lambda *_: None


@pure("llvm.amdgcn.s.setreg", needs=Has.GFX1250)
def _set_register(op: Instruction, chip: Chip) -> Compute:
    if op.immediate(0) & 63 != _SCHEDULING_MODE:
        raise Unsupported("the simulator can set no hardware register but the scheduling mode")
    return lambda *_: None
