"""The block-scaled MFMA of gfx950 and WMMA of gfx1250. Each row of A and B has a power of two for every 32 terms.

Here it matters which k a register stands for. The groups of lanes take turns along K, each taking 16 bytes: 16 terms of
fp8, or 32 of fp4 with the low nibble first. So in fp8 a lane's terms are not those that it gives the scale for.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.instructions.fp4 import FP4_VALUES
from tilekernel.runtime.sim.instructions.fp8 import fp8_values
from tilekernel.runtime.sim.instructions.matrix import require_plain, to_registers
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.rules import Compute, Decode, effect
from tilekernel.runtime.sim.values import spread, to_bytes

_FORMATS = {0: "fp8", 1: "bf8", 4: "fp4"}
_FP4_PAIRS = FP4_VALUES.astype(np.float64)[np.stack([np.arange(256) & 15, np.arange(256) >> 4], axis=1)]
_POWERS = np.append(2.0 ** np.arange(-127, 128), np.nan)
_BLOCK, _TURN_BYTES = 32, 16


@dataclass(frozen=True)
class _Factor:
    """`values` and `scales` say where those stand in the call."""

    format: int
    values: int
    scales: int | None
    # From scale registers by wave, group, row and byte, to codes by wave, row and block.
    pick: Callable[[Array], Array]


def _multiply(op: Instruction, chip: Chip, side: int, run: int, accumulator: int, *factors: _Factor) -> Compute:
    if any(factor.format not in _FORMATS for factor in factors):
        raise Unsupported("the simulator has no fp6")
    groups, depth = chip.wave // side, 2048 // side

    def matrix(batch: Batch, factor: _Factor, operands: tuple[Array, ...]) -> Array:
        """Has the axes wave, row and k. In f64, no scale overflows."""

        def lanes(position: int) -> Array:
            held = to_bytes(spread(operands[position], batch.size), op.operands[position].type)
            return held.reshape(-1, groups, side, held.shape[-1])

        kind = _FORMATS[factor.format]
        table = _FP4_PAIRS if kind == "fp4" else fp8_values(kind, chip).astype(np.float64)[:, None]
        used = lanes(factor.values)[..., : depth // groups // table.shape[1]]
        turns = used.reshape(len(used), groups, side, -1, _TURN_BYTES).transpose(0, 2, 3, 1, 4)
        values: Array = table[turns].reshape(len(used), side, depth)
        if factor.scales is not None:
            values *= _POWERS[factor.pick(lanes(factor.scales))].repeat(_BLOCK, axis=2)
        return values

    def multiply(batch: Batch, *operands: Array) -> Array:
        batch.require_whole_waves(op)
        a, b = (matrix(batch, factor, operands) for factor in factors)
        total: Array = to_registers(a @ b.transpose(0, 2, 1), groups, run) + operands[accumulator]
        return total.astype(np.float32)

    return multiply


def _mfma(side: int) -> Decode:
    """Group g gives the scale of block g, in the byte that the call names."""

    def decode(op: Instruction, chip: Chip) -> Compute:
        # LLVM takes two constant zeros to mean the form with no scales.
        is_plain = all(op.operands[n].constant is not None and op.immediate(n) == 0 for n in (6, 8))

        def factor(which: int) -> _Factor:
            byte, scales = op.immediate(5 + 2 * which), None if is_plain else 6 + 2 * which
            return _Factor(op.immediate(3 + which), which, scales, lambda held: held[..., byte].transpose(0, 2, 1))

        return _multiply(op, chip, side, 4, 2, factor(0), factor(1))

    return decode


def _wmma(op: Instruction, chip: Chip) -> Compute:
    """The half of the wave that the call names gives all four scales of a row, one in each byte."""
    require_plain(op, (4,))
    if op.immediate(7) or op.immediate(10):
        raise Unsupported("the simulator has only E8M0 scales")

    def factor(which: int) -> _Factor:
        half = op.immediate(6 + 3 * which)
        return _Factor(op.immediate(2 * which), 1 + 2 * which, 8 + 3 * which, lambda held: held[:, half])

    return _multiply(op, chip, 16, 8, 5, factor(0), factor(1))


effect("llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4", needs=Has.CDNA4)(_mfma(16))
effect("llvm.amdgcn.mfma.scale.f32.32x32x64.f8f6f4", needs=Has.CDNA4)(_mfma(32))
effect("llvm.amdgcn.wmma.scale.f32.16x16x128.f8f6f4", needs=Has.GFX1250)(_wmma)
