"""MFMA and WMMA: one wave computes D = A B + C on square tiles of side 16 or 32.

Lane l holds part of row `l % side` of A and of column `l % side` of B, C and D. The lanes with one `l // side` form a
group. Groups split K, and an element of A meets the element of B in the same group and register, so which k that
stands for does not matter. Which rows of D a group holds differs between the families.
"""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Kind, Unsupported
from tilekernel.runtime.sim.instructions.fp8 import fp8_values
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import Array, Type
from tilekernel.runtime.sim.rules import Compute, Decode, effect
from tilekernel.runtime.sim.values import spread, to_bytes

_ELEMENTS = {"bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64, "i8": np.int8, "u8": np.uint8}
_F16_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
_FP8_PAIRS = [(a, b) for a in ("fp8", "bf8") for b in ("fp8", "bf8")]


@dataclass(frozen=True)
class Form:
    side: int
    run: int  # the groups take turns down the rows of D, each taking this many
    kinds: tuple[str, str]
    operands: tuple[int, int, int] = (0, 1, 2)  # where A, B and C stand in the call
    is_replicated: bool = False  # both groups hold all of K


def _reader(kind: str, type: Type, chip: Chip) -> Callable[[Array], Array]:
    """From a register to a row of numbers for each lane."""
    if kind in ("fp8", "bf8"):
        table = fp8_values(kind, chip)
        return lambda value: table.take(to_bytes(value, type))
    if kind == "f16":
        return lambda value: _F16_VALUES.take(to_bytes(value, type).view(np.uint16))
    exact = np.float64 if kind == "f64" else np.float32  # one instruction's sum of 8-bit products fits in f32
    return lambda value: to_bytes(value, type).view(_ELEMENTS[kind]).astype(exact)


def to_registers(tiles: Array, groups: int, run: int) -> Array:
    """From each wave's D to its registers, by lane."""
    waves, side, _ = tiles.shape
    return tiles.reshape(waves, -1, groups, run, side).transpose(1, 3, 0, 2, 4).reshape(-1, waves * groups * side)


def _sums_of_products(a: Array, b: Array) -> Array:
    """BLAS rounds a sum according to its place in the tile, which no chip does. So it gets spare digits, or no say."""
    sums: Array
    if a.dtype == np.float64:
        sums = (a[:, :, None] * b[:, None]).sum(axis=3)
    else:
        sums = a.astype(np.float64) @ b.astype(np.float64).transpose(0, 2, 1)
    return sums.astype(a.dtype)


def _multiply(op: Instruction, chip: Chip, form: Form) -> Compute:
    side, groups, at = form.side, chip.wave // form.side, form.operands
    readers = [_reader(kind, op.operands[position].type, chip) for kind, position in zip(form.kinds, at)]
    if op.type.count * chip.wave != side * side:
        raise Unsupported(f"its result does not fit a wave of {chip.wave}")

    def fragment(batch: Batch, value: Array, which: int) -> Array:
        """Has the axes wave, row or column, and k."""
        rows = readers[which](spread(value, batch.size))
        parts = rows.reshape(-1, groups, side, rows.shape[1])
        if not form.is_replicated:
            return parts.transpose(0, 2, 1, 3).reshape(len(parts), side, -1)
        differs = (parts[:, 0].view(np.uint32) != parts[:, 1].view(np.uint32)).any(axis=(1, 2)) & batch.waves
        if differs.any():
            detail = f"lanes 16 to 31 must repeat the {'AB'[which]} operand of lanes 0 to 15"
            raise batch.fault(Kind.UNDEFINED, detail, op, differs.argmax() * chip.wave)
        return parts[:, 0]

    def multiply(batch: Batch, *operands: Array) -> Array:
        batch.require_whole_waves(op)
        a, b, c = fragment(batch, operands[at[0]], 0), fragment(batch, operands[at[1]], 1), operands[at[2]]
        product = to_registers(_sums_of_products(a, b), groups, form.run)
        total: Array = product.astype(np.int32).view(np.uint32) + c if op.type.kind == "int" else product + c
        return total

    return multiply


def require_plain(op: Instruction, positions: range | tuple[int, ...]) -> None:
    if any(op.immediate(position) for position in positions if position < len(op.operands)):
        raise Unsupported("the simulator has no broadcast, negation or clamping on matrix instructions")


def _mfma(side: int, a: str, b: str) -> Decode:
    def decode(op: Instruction, chip: Chip) -> Compute:
        require_plain(op, range(3, 6))
        return _multiply(op, chip, Form(side, 1 if a == "f64" else 4, (a, b)))

    return decode


def _wmma(a: str, b: str, has_modifiers: bool = False) -> Decode:
    """With modifiers, a flag or code stands before each of A, B and C."""

    def decode(op: Instruction, chip: Chip) -> Compute:
        kinds = (a, b)
        if a == "iu8":
            kinds = ("i8" if op.immediate(0) else "u8", "i8" if op.immediate(2) else "u8")
            operands = (1, 3, 4)
            require_plain(op, (7,) if Has.GFX1250 in chip.features else (5,))
        elif has_modifiers:
            operands = (1, 3, 5)
            require_plain(op, (0, 2, 4))
        elif Has.GFX1250 in chip.features:
            operands = (0, 1, 3)
            require_plain(op, (2,))
        else:
            operands = (0, 1, 2)
        is_rdna3 = Has.WMMA_RDNA3 in chip.features
        return _multiply(op, chip, Form(16, 1 if is_rdna3 else 8, kinds, operands, is_rdna3))

    return decode


def _register_mfma(needs: Has, result: str, suffix: str, a: str, b: str, k16: int, k32: int = 0) -> None:
    for side, k in ((16, k16), (32, k32)):
        if k:
            effect(f"llvm.amdgcn.mfma.{result}.{side}x{side}x{k}{suffix}", needs=needs)(_mfma(side, a, b))


def _register_wmma(needs: Has, name: str, decode: Decode) -> None:
    effect(f"llvm.amdgcn.wmma.{name}", needs=needs)(decode)


_register_mfma(Has.GFX9, "f32", "f16", "f16", "f16", 16, 8)
_register_mfma(Has.GFX9, "f32", "bf16.1k", "bf16", "bf16", 16, 8)
_register_mfma(Has.GFX9, "f32", "f32", "f32", "f32", 4, 2)
_register_mfma(Has.GFX9, "f64", "f64", "f64", "f64", 4)
_register_mfma(Has.CDNA2_ONLY, "f32", "bf16", "bf16", "bf16", 8, 4)
_register_mfma(Has.CDNA2_ONLY, "i32", "i8", "i8", "i8", 16, 8)
_register_mfma(Has.CDNA3, "i32", ".i8", "i8", "i8", 32, 16)
_register_mfma(Has.CDNA4, "f32", ".f16", "f16", "f16", 32, 16)
_register_mfma(Has.CDNA4, "f32", ".bf16", "bf16", "bf16", 32, 16)
_register_mfma(Has.CDNA4, "i32", ".i8", "i8", "i8", 64, 32)

for _family in (Has.WMMA_RDNA3, Has.WMMA_RDNA4):
    _register_wmma(_family, "f32.16x16x16.f16", _wmma("f16", "f16"))
    _register_wmma(_family, "f32.16x16x16.bf16", _wmma("bf16", "bf16"))
    _register_wmma(_family, "i32.16x16x16.iu8", _wmma("iu8", "iu8"))
_register_wmma(Has.GFX1250, "f32.16x16x32.f16", _wmma("f16", "f16", has_modifiers=True))
_register_wmma(Has.GFX1250, "f32.16x16x32.bf16", _wmma("bf16", "bf16", has_modifiers=True))
_register_wmma(Has.GFX1250, "f32.16x16x4.f32", _wmma("f32", "f32", has_modifiers=True))
_register_wmma(Has.GFX1250, "i32.16x16x64.iu8", _wmma("iu8", "iu8"))

for _a, _b in _FP8_PAIRS:
    _register_mfma(Has.CDNA3, "f32", f".{_a}.{_b}", _a, _b, 32, 16)
    _register_wmma(Has.WMMA_RDNA4, f"f32.16x16x16.{_a}.{_b}", _wmma(_a, _b))
    _register_wmma(Has.GFX1250, f"f32.16x16x64.{_a}.{_b}", _wmma(_a, _b))
    _register_wmma(Has.GFX1250, f"f32.16x16x128.{_a}.{_b}", _wmma(_a, _b))
