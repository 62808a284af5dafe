"""Exchanges between lanes whose numbers differ in one bit, by instructions that are faster than `ds_bpermute`."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.targets.target import Target
from tilekernel.passes.threads.code import emit

# DPP controls. A row is 16 lanes, and a bank 4.
_QUAD_PERMS = {0: 0b11_10_01_00, 1: 0b10_11_00_01, 2: 0b01_00_11_10}
_ROW_SHL, _ROW_SHR, _ROW_ROR, _ROW_HALF_MIRROR, _ROW_XMASK = 0x100, 0x110, 0x120, 0x141, 0x160
_ALL, _EVEN_BANKS, _ODD_BANKS = 0b1111, 0b0101, 0b1010
_SWIZZLE_XOR_16 = 16 << 10 | 31
_SAME_LANES = 0x76543210, 0xFEDCBA98


def swapped(words: Sequence[Value], distance: int) -> tuple[Value, Value]:
    """See `Chip.swap_words`."""
    word = words[0]
    kind = llvm.StructType.get_literal([word.type, word.type])
    both = emit.intrinsic(f"amdgcn.permlane{distance}.swap", kind, *words, _flag(False), _flag(False))
    first, second = (emit.op("extractvalue", word.type, both, position=ir.DenseI64ArrayAttr.get([n])) for n in (0, 1))
    return first, second


def partner(target: Target, word: Value, distance: int, alike: int) -> Value | None:
    """The other lane's word. See `Chip.pair`."""
    is_gfx9 = target.generation == 9
    if distance == 16 and is_gfx9:
        return emit.intrinsic("amdgcn.ds.swizzle", word.type, word, emit.i32(_SWIZZLE_XOR_16))
    if distance == 16:
        lanes = map(emit.i32, _SAME_LANES)
        return emit.intrinsic("amdgcn.permlanex16", word.type, word, word, *lanes, _flag(False), _flag(False))
    if distance > 16:
        return None
    if not is_gfx9:
        return _dpp(word, _ROW_XMASK + distance)
    if distance != 4:
        return _dpp(word, _QUAD_PERMS.get(distance, _ROW_ROR + 8))
    if alike & 3 == 3:
        return _dpp(word, _ROW_HALF_MIRROR)
    return _dpp(word, _ROW_SHR + 4, _ODD_BANKS, _dpp(word, _ROW_SHL + 4, _EVEN_BANKS))


def unmoved(word: Value) -> Value:
    """Each lane's own word, by an exchange."""
    return _dpp(word, _QUAD_PERMS[0])


def _dpp(word: Value, control: int, banks: int = _ALL, old: Value = None) -> Value:
    """With all lanes written and zero for a missing one, LLVM can fold the move into the instruction that uses it."""
    operands = emit.i32(0) if old is None else old, word, emit.i32(control), emit.i32(_ALL), emit.i32(banks)
    return emit.intrinsic("amdgcn.update.dpp", word.type, *operands, _flag(True))


def _flag(value: bool) -> Value:
    return emit.constant(emit.integer(1), value)
