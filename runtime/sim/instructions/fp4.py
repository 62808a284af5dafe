"""The chips' fp4 conversions. Elements lie low nibble first, and what is too large saturates."""

import ml_dtypes
import numpy as np

from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.instructions.fp8 import power_of_two
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.rules import Compute, pure

FP4_VALUES = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def _encode(values: Array, scale: Array) -> Array:
    """Packs along the first axis."""
    codes = (values / power_of_two(scale)).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    word: Array = np.bitwise_or.reduce([code.astype(np.uint32) << 4 * n for n, code in enumerate(codes)])
    return word


@pure("llvm.amdgcn.cvt.scalef32.pk.f32.fp4", needs=Has.CDNA4)
def _widen_two(op: Instruction, chip: Chip) -> Compute:
    shift = 8 * op.immediate(2)
    return lambda word, scale, _: (
        FP4_VALUES[np.stack([word >> shift & 15, word >> shift + 4 & 15])] * power_of_two(scale)
    )


@pure("llvm.amdgcn.cvt.scalef32.pk.fp4.f32", needs=Has.CDNA4)
def _narrow_two(op: Instruction, chip: Chip) -> Compute:
    shift = 8 * op.immediate(4)
    kept = 0xFFFFFFFF ^ 0xFF << shift
    return lambda old, a, b, scale, _: old & kept | _encode(np.stack(np.broadcast_arrays(a, b)), scale) << shift


@pure("llvm.amdgcn.cvt.scalef32.pk8.fp4.f32", needs=Has.GFX1250)
def _narrow_eight(op: Instruction, chip: Chip) -> Compute:
    return _encode
