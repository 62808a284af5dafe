"""Thread numbers, and the instructions that move values between the lanes of a wave."""

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.instructions.waits import counted
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.memory.wait_counters import Queue
from tilekernel.runtime.sim.rules import Compute, effect, pure
from tilekernel.runtime.sim.values import spread

_CLUSTER_IDS = ("id", "workgroup.id", "workgroup.max.id")
_IB_STS2 = 28


def _lane_ids(batch: Batch) -> Array:
    return batch.thread_ids & (batch.chip.wave - 1)


def _gather(batch: Batch, value: Array, sources: Array) -> Array:
    """For each lane, the value of lane `sources` of its wave."""
    if value.shape[-1] == 1:
        return value
    wave = batch.chip.wave
    return value.take((np.arange(batch.size) & -wave) + (sources & (wave - 1)), axis=-1)


def _gather_active(batch: Batch, value: Array, sources: Array, otherwise: Array | None = None) -> Array:
    """The same, with zero or `otherwise` from a lane that is not active."""
    found = _gather(batch, value, sources)
    if batch.is_full:
        return found
    otherwise = np.zeros(1, value.dtype) if otherwise is None else otherwise
    return np.where(_gather(batch, batch.mask, sources), found, otherwise)


@effect("llvm.amdgcn.workitem.id.x")
def _thread(op: Instruction, chip: Chip) -> Compute:
    return lambda batch: batch.thread_ids


@effect("llvm.amdgcn.workgroup.id.x")
def _group(op: Instruction, chip: Chip) -> Compute:
    return lambda batch: batch.group_ids


@effect("llvm.amdgcn.cluster.id.x", needs=Has.GFX1250)
def _cluster(op: Instruction, chip: Chip) -> Compute:
    return lambda batch: batch.group_ids // batch.roster.cluster


@effect("llvm.amdgcn.cluster.workgroup.id.x", "llvm.amdgcn.cluster.workgroup.flat.id", needs=Has.GFX1250)
def _rank_in_cluster(op: Instruction, chip: Chip) -> Compute:
    return lambda batch: batch.group_ids % batch.roster.cluster


@effect("llvm.amdgcn.cluster.workgroup.max.id.x", "llvm.amdgcn.cluster.workgroup.max.flat.id", needs=Has.GFX1250)
def _last_rank_in_cluster(op: Instruction, chip: Chip) -> Compute:
    return lambda batch: np.array([batch.roster.cluster - 1], np.uint32)


@effect("llvm.amdgcn.s.getreg", needs=Has.GFX1250)
def _hardware_register(op: Instruction, chip: Chip) -> Compute:
    """A cluster's physical number may be any from 1 to 15."""
    field = op.immediate(0)
    if (field & 63, field >> 6 & 31, (field >> 11) + 1) != (_IB_STS2, 6, 4):
        raise Unsupported("the simulator can read no hardware register but the cluster's number in IB_STS2")
    return lambda batch, _: (batch.group_ids // batch.roster.cluster % 15 + 1) * (batch.roster.cluster > 1)


@effect("llvm.amdgcn.wave.id", needs=Has.GFX12)
def _wave(op: Instruction, chip: Chip) -> Compute:
    return lambda batch: batch.thread_ids // chip.wave


@pure(*(f"llvm.amdgcn.{unit}.id.{axis}" for unit in ("workitem", "workgroup") for axis in "yz"))
@pure(*(f"llvm.amdgcn.cluster.{name}.{axis}" for name in _CLUSTER_IDS for axis in "yz"), needs=Has.GFX1250)
def _unused_axis(op: Instruction, chip: Chip) -> Compute:
    return lambda: np.zeros(1, np.uint32)


@pure("llvm.amdgcn.wavefrontsize")
def _wave_size(op: Instruction, chip: Chip) -> Compute:
    return lambda: np.array([chip.wave], np.uint32)


@effect("llvm.amdgcn.mbcnt.lo", "llvm.amdgcn.mbcnt.hi")
def _count_lower_lanes(op: Instruction, chip: Chip) -> Compute:
    half = 32 * op.opcode.endswith("hi")
    below = np.array([(1 << lane) - 1 >> half & 0xFFFFFFFF for lane in range(chip.wave)], np.uint32)
    return lambda batch, mask, start: start + np.bitwise_count(mask & below[_lane_ids(batch)])


@effect("llvm.amdgcn.ballot")
def _ballot(op: Instruction, chip: Chip) -> Compute:
    def ballot(batch: Batch, vote: Array) -> Array:
        votes = np.packbits(vote & batch.mask, bitorder="little").view(f"u{chip.wave // 8}")
        return votes.astype(op.type.dtype).repeat(chip.wave)

    return ballot


@effect("llvm.amdgcn.inverse.ballot")
def _inverse_ballot(op: Instruction, chip: Chip) -> Compute:
    return lambda batch, votes: (votes >> _lane_ids(batch) & 1).astype(np.bool_)


@effect("llvm.amdgcn.readfirstlane")
def _read_first_lane(op: Instruction, chip: Chip) -> Compute:
    return lambda batch, a: a if a.shape[-1] == 1 else a.take(batch.leaders, axis=-1).repeat(chip.wave, axis=-1)


@effect("llvm.amdgcn.readlane")
def _read_lane(op: Instruction, chip: Chip) -> Compute:
    def read(batch: Batch, value: Array, lane: Array) -> Array:
        batch.require_uniform(op, lane, "the lane to read")
        return _gather(batch, value, lane)

    return read


@effect("llvm.amdgcn.writelane")
def _write_lane(op: Instruction, chip: Chip) -> Compute:
    return lambda batch, value, lane, old: np.where(_lane_ids(batch) == lane % chip.wave, value, old)


@effect("llvm.amdgcn.ds.bpermute")
def _pull(op: Instruction, chip: Chip) -> Compute:
    return counted(Queue.LDS, lambda batch, address, value: _gather_active(batch, value, address >> 2))


@effect("llvm.amdgcn.ds.permute")
def _push(op: Instruction, chip: Chip) -> Compute:
    def push(batch: Batch, address: Array, value: Array) -> Array:
        result = np.zeros(batch.size, value.dtype)
        result[(batch.lanes & -chip.wave) + (batch.active(address) >> 2) % chip.wave] = batch.active(value)
        return result

    return counted(Queue.LDS, push)


@effect("llvm.amdgcn.ds.swizzle")
def _swizzle(op: Instruction, chip: Chip) -> Compute:
    pattern, lane = op.immediate(1), np.arange(chip.wave)
    if pattern >= 0xC000:
        raise Unsupported("the rotate and FFT modes of ds_swizzle")
    if pattern & 0x8000:
        sources = lane & ~3 | pattern >> 2 * (lane & 3) & 3
    else:
        sources = lane & 32 | ((lane & pattern | pattern >> 5) ^ pattern >> 10) & 31
    return counted(Queue.LDS, lambda batch, value, _: _gather_active(batch, value, sources[_lane_ids(batch)]))


def _dpp_sources(control: int, chip: Chip) -> Array:
    """The lane that each lane reads, or -1 for none. A row is 16 lanes."""
    lane = np.arange(chip.wave)
    row, within, kind, n = lane & ~15, lane & 15, control >> 4, control & 15
    if control < 0x100:
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    patterns = {0x140: lane ^ 15, 0x141: lane ^ 7}
    by_kind = {
        0x10: np.where(within + n < 16, lane + n, -1),
        0x11: np.where(within >= n, lane - n, -1),
        0x12: row | within - n & 15,
        0x15: row | n,
    }
    if Has.GFX9 in chip.features:
        patterns |= {0x130: np.where(lane < 63, lane + 1, -1), 0x134: (lane + 1) % 64}
        patterns |= {0x138: lane - 1, 0x13C: (lane - 1) % 64, 0x142: row - 1, 0x143: np.where(lane >= 32, 31, -1)}
    else:
        by_kind[0x16] = lane ^ n
    sources = patterns.get(control, by_kind.get(kind))
    if sources is None:
        raise Unsupported(f"the chip has no DPP control {control:#x}")
    return sources


@effect("llvm.amdgcn.update.dpp")
def _dpp(op: Instruction, chip: Chip) -> Compute:
    control, rows, banks, zero_if_absent = (op.immediate(n) for n in range(2, 6))
    pattern, lane = _dpp_sources(control, chip), np.arange(chip.wave)
    written = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1).astype(np.bool_)

    def move(batch: Batch, old: Array, value: Array, *_: Array) -> Array:
        ids = _lane_ids(batch)
        sources, absent = pattern[ids], np.zeros(1, old.dtype) if zero_if_absent else old
        found = np.where(sources >= 0, _gather_active(batch, value, sources, absent), absent)
        return np.where(written[ids], found, old)

    return move


@effect("llvm.amdgcn.permlane16", "llvm.amdgcn.permlanex16", needs=Has.WAVE32)
def _permute_rows(op: Instruction, chip: Chip) -> Compute:
    cross, fetch_inactive, zero_if_absent = 16 * ("permlanex16" in op.opcode), op.immediate(4), op.immediate(5)

    def permute(batch: Batch, old: Array, value: Array, low: Array, high: Array, *_: Array) -> Array:
        ids = _lane_ids(batch)
        sources = (ids & 16 ^ cross) | np.where(ids & 8, high, low) >> 4 * (ids & 7) & 15
        if fetch_inactive:
            return _gather(batch, value, sources)
        return _gather_active(batch, value, sources, None if zero_if_absent else old)

    return permute


@effect("llvm.amdgcn.permlane16.swap", needs=Has.PERMLANE16_SWAP)
@effect("llvm.amdgcn.permlane32.swap", needs=Has.CDNA4)
def _swap_rows(op: Instruction, chip: Chip) -> Compute:
    """Swaps the odd rows of the first operand with the even rows of the second."""
    row = 16 if "permlane16" in op.opcode else 32

    def swap(batch: Batch, first: Array, second: Array, *_: Array) -> tuple[Array, Array]:
        batch.require_whole_waves(op)
        ids = _lane_ids(batch)
        first, second, odd = spread(first, batch.size), spread(second, batch.size), ids & row != 0
        across = [_gather(batch, value, ids ^ row) for value in (first, second)]
        return np.where(odd, across[1], first), np.where(odd, second, across[0])

    return swap
