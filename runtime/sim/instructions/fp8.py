"""The chips' fp8 conversions. `fp8` is e4m3 and `bf8` is e5m2, in the OCP or the `fnuz` kind as the chip has it."""

from functools import cache

import ml_dtypes
import numpy as np

from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.rules import Compute, pure
from tilekernel.runtime.sim.values import from_bytes, to_bytes

_KINDS: dict[tuple[str, bool], type[np.generic]] = {
    ("fp8", False): ml_dtypes.float8_e4m3fn,
    ("bf8", False): ml_dtypes.float8_e5m2,
    ("fp8", True): ml_dtypes.float8_e4m3fnuz,
    ("bf8", True): ml_dtypes.float8_e5m2fnuz,
}


@cache
def fp8_values(name: str, chip: Chip) -> Array:
    """The f32 value of each of the 256 codes."""
    return np.arange(256, dtype=np.uint8).view(_KINDS[name, chip.fnuz]).astype(np.float32)


def _both(*patterns: str) -> list[str]:
    return [f"llvm.amdgcn.cvt.{pattern.format(name)}" for pattern in patterns for name in ("fp8", "bf8")]


def _name(op: Instruction) -> str:
    return "bf8" if ".bf8" in op.opcode else "fp8"


def power_of_two(scale: Array) -> Array:
    """Only the exponent of a scale counts."""
    return (scale.view(np.uint32) & 0x7F800000).view(np.float32)


def _pair(word: Array, half: int) -> Array:
    return np.stack([word >> 16 * half & 0xFF, word >> 16 * half + 8 & 0xFF])


def _encode(pair: Array, op: Instruction, chip: Chip) -> Array:
    """Two codes in the low half of a dword. What is too large becomes NaN or infinity: it does not saturate."""
    codes = pair.astype(np.float32).astype(_KINDS[_name(op), chip.fnuz]).view(np.uint8).astype(np.uint32)
    packed: Array = codes[0] | codes[1] << 8
    return packed


def _into_half(old: Array, new: Array, half: int) -> Array:
    merged: Array = old & (0xFFFF0000 >> 16 * half) | new << 16 * half
    return merged


@pure(*_both("f32.{}"), needs=Has.FP8)
@pure(*_both("f16.{}"), needs=Has.GFX1250)
def _widen_one(op: Instruction, chip: Chip) -> Compute:
    table, byte = fp8_values(_name(op), chip).astype(op.type.dtype), op.immediate(1)
    return lambda word, _: table[word >> 8 * byte & 0xFF]


@pure(*_both("pk.f32.{}"), needs=Has.FP8)
@pure(*_both("pk.f16.{}"), needs=Has.GFX1250)
def _widen_two(op: Instruction, chip: Chip) -> Compute:
    table, half = fp8_values(_name(op), chip).astype(op.type.dtype), op.immediate(1) if op.operands[1:] else 0
    return lambda word, *_: table[_pair(word, half)]


@pure(*_both("scalef32.pk.f32.{}", "scalef32.pk.f16.{}", "scalef32.pk.bf16.{}"), needs=Has.CDNA4)
def _widen_two_scaled(op: Instruction, chip: Chip) -> Compute:
    table, half = fp8_values(_name(op), chip), op.immediate(2)
    return lambda word, scale, _: (table[_pair(word, half)] * power_of_two(scale)).astype(op.type.dtype)


@pure(*_both("pk.{}.f32"), needs=Has.FP8)
def _narrow_two(op: Instruction, chip: Chip) -> Compute:
    half = op.immediate(3)
    return lambda a, b, old, _: _into_half(old, _encode(np.stack(np.broadcast_arrays(a, b)), op, chip), half)


@pure(*_both("pk.{}.f16"), needs=Has.GFX1250)
def _narrow_two_halves(op: Instruction, chip: Chip) -> Compute:
    return lambda pair: _encode(pair, op, chip).astype(np.uint16)


@pure(*_both("scalef32.pk.{}.f32", "scalef32.pk.{}.f16", "scalef32.pk.{}.bf16"), needs=Has.CDNA4)
def _narrow_two_scaled(op: Instruction, chip: Chip) -> Compute:
    half = op.immediate(-1)

    def narrow(old: Array, *rest: Array) -> Array:
        *sources, scale, _ = rest
        pair = sources[0] if len(sources) == 1 else np.stack(np.broadcast_arrays(*sources))
        codes = _encode(pair.astype(np.float32) / power_of_two(scale), op, chip)
        word = _into_half(to_bytes(old, op.type).view(np.uint32)[:, 0], codes, half)
        return from_bytes(word[:, None].view(np.uint8), op.type)

    return narrow
