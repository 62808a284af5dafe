"""Counts of bytes, memory transactions and LDS bank conflicts, for each source line."""

from collections import defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from tilekernel.core.errors import Span
from tilekernel.runtime.sim.chips import Chip
from tilekernel.runtime.sim.ir.types import LDS, PRIVATE, Array
from tilekernel.runtime.sim.memory.access import Access

LINE_BYTES = 128
_BANK_BYTES = 4


@dataclass
class Traffic:
    global_read: int = 0  # bytes
    global_written: int = 0
    transactions: int = 0  # 128-byte lines, counted once for each instruction of a wave that touches them
    lds_read: int = 0
    lds_written: int = 0
    bank_conflicts: int = 0  # cycles beyond the one that each group of lanes needs


class Counters:
    def __init__(self) -> None:
        self.lines: dict[Span | None, Traffic] = defaultdict(Traffic)

    @property
    def total(self) -> Traffic:
        return Traffic(*map(sum, zip(*map(astuple, self.lines.values()))))

    def add(self, space: int, access: Access, is_write: bool, chip: Chip) -> None:
        if space == PRIVATE:
            return
        traffic, nbytes = self.lines[access.op.span], len(access.lanes) * access.width
        read, written = (0, nbytes) if is_write else (nbytes, 0)
        if space == LDS:
            traffic.lds_read += read
            traffic.lds_written += written
            traffic.bank_conflicts += _bank_conflicts(access, is_write, chip)
        else:
            traffic.global_read += read
            traffic.global_written += written
            traffic.transactions += len(_distinct(access.lanes // chip.wave, access, LINE_BYTES)[0])


def _bank_conflicts(access: Access, is_write: bool, chip: Chip) -> int:
    """As many lanes are served together as fill the banks once. A bank gives one dword in a cycle."""
    if access.is_bulk:
        return 0
    dwords = min(1 << ((access.width - 1) // _BANK_BYTES).bit_length(), 4)
    groups = access.lanes // min(chip.lds_banks // dwords, chip.wave)
    if dwords == 4 and not is_write and (table := chip.wide_read_cycles):
        groups = access.lanes // 32 * 4 + np.array(list(map(int, table)))[access.lanes % 32]
    conflicts = 0
    for start in range(0, access.width, 16):  # a wider access is several instructions
        piece = Access(access.op, access.lanes, access.stamps, access.addresses + start, min(access.width - start, 16))
        cycles, words = _distinct(groups, piece, _BANK_BYTES)
        bins = (cycles.max() + 1) * chip.lds_banks
        load = np.bincount(cycles * chip.lds_banks + words % chip.lds_banks, minlength=bins)
        conflicts += int(np.maximum(load.reshape(-1, chip.lds_banks).max(axis=1) - 1, 0).sum())
    return conflicts


def _distinct(owners: Array, access: Access, unit: int) -> tuple[Array, Array]:
    """Each pair of an owner and a `unit` of memory that one of its lanes touches."""
    reach = np.array([*range(0, access.width - 1, unit), access.width - 1])
    units = (access.addresses[:, None] + reach) // unit
    lowest, span = units.min(), np.ptp(units) + 1
    found, offsets = np.divmod(np.unique(owners[:, None] * span + (units - lowest)), span)
    return found, offsets + lowest
