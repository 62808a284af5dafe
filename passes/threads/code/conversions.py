"""Conversions between element types, with the language's rounding, on vectors of `emit.storage` types."""

import math
from collections.abc import Callable

import ml_dtypes

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.targets.target import FNUZ_FP8, OCP_FP8
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.emit import binary, cast, compare, select
from tilekernel.passes.threads.code.float_unit import FloatUnit

F32, F64 = Element.F32, Element.F64


def convert(value: Value, source: Element, target: Element, floats: FloatUnit | None = None) -> Value:
    """With `floats`, narrow types take the chip's instructions where it has any."""
    if source is target:
        return value
    if target.is_complex:
        if source.is_complex:
            return convert(value, source.part, target.part)
        real = convert(value, source, target.part, floats)
        return interleave(real, emit.constant(real.type, 0))
    if source is Element.BOOL:
        return convert(cast("zext", compare("ne", value, 0), emit.integer(8)), Element.U8, target, floats)
    if source.is_float and source.bits < 32:
        exact = _from_fp8(value, source, floats) if source.is_fp8 else cast("fpext", value, emit.storage(F32))
        return convert(exact, F32, target, floats)
    if target is Element.BOOL:
        return cast("zext", compare("une" if source.is_float else "ne", value, 0), emit.integer(8))
    if target.is_integer and source.is_integer:
        return emit.resize(value, target.bits, source.is_signed)
    if target.is_integer and target.bits < 32 and source is F32 and floats:
        return emit.resize(floats.truncate(value, target.integers[0], target.integers[-1]), target.bits)
    if target.is_integer:
        name = f"fpto{'s' if target.is_signed else 'u'}i.sat"
        return emit.intrinsic(name, emit.like(value, emit.storage(target)), value)
    if target.bits >= 32 and source.is_integer:
        return cast("sitofp" if source.is_signed else "uitofp", value, emit.storage(target))
    if target.bits >= 32:
        return cast("fpext" if target is F64 else "fptrunc", value, emit.storage(target))
    single = to_f32_sticky(value, source)
    if target is Element.BF16 and floats and not floats.target.rounds_to_bf16:
        return to_bf16(single, floats.chip)
    return _to_fp8(single, target, floats) if target.is_fp8 else cast("fptrunc", single, emit.storage(target))


def interleave(real: Value, imaginary: Value) -> Value:
    count = real.type.shape[0]
    return emit.shuffle(real, imaginary, [part * count + n for n in range(count) for part in (0, 1)])


def parts_of(numbers: Value) -> tuple[Value, Value]:
    """The inverse of `interleave`."""
    real, imaginary = (emit.shuffle(numbers, numbers, range(part, numbers.type.shape[0], 2)) for part in (0, 1))
    return real, imaginary


def to_f32_sticky(value: Value, source: Element) -> Value:
    """Rounds to odd, so that rounding once more to a narrower type is the same as having rounded once."""
    if source is F32 or source.bits < 32:
        return convert(value, source, F32)
    if source.is_integer and source.bits == 64:
        magnitude = emit.binary("intr.smax", value, binary("sub", 0, value)) if source.is_signed else value
        sticky = binary("and", binary("or", value, binary("add", binary("and", value, 0x7FF), 0x7FF)), ~0x7FF)
        value = select(compare("ult", magnitude, 2**53), value, sticky)
    double = convert(value, source, F64)
    single = cast("fptrunc", double, emit.storage(F32))
    back, bits = cast("fpext", single, emit.storage(F64)), cast("bitcast", single, emit.integer(32))
    overshot = compare("ogt", emit.unary("intr.fabs", back), emit.unary("intr.fabs", double))
    odd = binary("or", binary("sub", bits, cast("zext", overshot, emit.integer(32))), 1)
    return cast("bitcast", select(compare("one", back, double), odd, bits), emit.storage(F32))


def to_bf16(value: Value, chip: Chip, has_payloads: bool = True) -> Value:
    """LLVM's own expansion takes an instruction more, to keep a NaN's payload. A NaN with none needs no test."""
    bits, count = cast("bitcast", value, emit.integer(32)), value.type.shape[0]
    rounded = binary("add", binary("add", bits, binary("and", binary("lshr", bits, 16), 1)), 0x7FFF)
    words = emit.elements(select(compare("uno", value, value), 0x7FC00000, rounded) if has_payloads else rounded)
    pairs = [chip.permute_bytes(words[n], words[min(n + 1, count - 1)], [2, 3, 6, 7]) for n in range(0, count, 2)]
    halves = emit.bitcast(emit.from_elements(pairs), emit.vector(2 * len(pairs), emit.storage(Element.BF16)))
    return emit.shuffle(halves, halves, range(count))


def _fp8_format(element: Element) -> tuple[int, int, float, bool]:
    """Mantissa bits, exponent bias, the largest number, and whether 0x80 is NaN rather than minus zero."""
    facts = ml_dtypes.finfo(element.dtype)
    return int(facts.nmant), 1 - int(facts.minexp), float(facts.max), str(element).endswith("uz")


def _from_fp8(value: Value, source: Element, floats: FloatUnit | None) -> Value:
    if floats and source is Element.F8E4M3FN and Element.F8E4M3FNUZ in floats.target.fp8_types:
        return _in_fours(value, lambda four: _from_twin(emit.bitcast(four, emit.integer(32)), floats))
    if floats is None or source not in floats.target.fp8_types:
        return _decode_fp8(value, source)
    return _in_fours(value, lambda four: floats.unpack_fp8(emit.bitcast(four, emit.integer(32)), source))


def _to_fp8(value: Value, target: Element, floats: FloatUnit | None) -> Value:
    codes, twin = emit.vector(4, emit.integer(8)), dict(zip(OCP_FP8, FNUZ_FP8)).get(target)
    if floats and target in floats.target.fp8_types:
        return _in_fours(value, lambda four: emit.elements(emit.bitcast(floats.pack_fp8(four, target), codes)))
    if floats and twin and twin in floats.target.fp8_types:
        return _in_fours(value, lambda four: emit.elements(emit.bitcast(_as_twin(four, target, twin, floats), codes)))
    return _encode_fp8(value, target)


def _as_twin(four: Value, target: Element, twin: Element, floats: FloatUnit) -> Value:
    """A magnitude has the code that half of it has in the `fnuz` type, whose largest number has the code of NaN."""
    largest, nan = (_fp8_format(element)[2] for element in (target, twin))
    half = binary("fmul", emit.unary("intr.fabs", four), 0.5)
    half = select(compare("uno", four, four), nan, binary("intr.minnum", half, largest / 2))
    words = emit.elements(cast("bitcast", four, emit.integer(32)))
    low, high = (floats.chip.permute_bytes(words[n], words[n + 1], [3, 7, 3, 7]) for n in (0, 2))
    signs = binary("and", floats.chip.permute_bytes(low, high, [0, 1, 4, 5]), 0x80808080)
    return binary("or", floats.pack_fp8(half, twin, in_range=True), signs)


def _from_twin(word: Value, floats: FloatUnit) -> list[Value]:
    """Four of e4m3fn. A magnitude is twice what its code is in the `fnuz` type, whose NaN has the next code up."""
    magnitudes = binary("and", word, 0x7F7F7F7F)
    nans = binary("and", binary("lshr", binary("add", magnitudes, 0x01010101), 7), 0x01010101)
    halves = emit.from_elements(floats.unpack_fp8(binary("add", magnitudes, nans), Element.F8E4M3FNUZ))
    signs = emit.from_elements([binary("shl", word, 24 - 8 * byte) for byte in range(4)])
    return emit.elements(binary("intr.copysign", binary("fmul", halves, 2.0), emit.bitcast(signs, halves.type)))


def _in_fours(value: Value, rule: Callable[[Value], list[Value]]) -> Value:
    count = value.type.shape[0]
    fours = (emit.shuffle(value, value, [min(first + n, count - 1) for n in range(4)]) for first in range(0, count, 4))
    return emit.from_elements([each for four in fours for each in rule(four)][:count])


def _decode_fp8(value: Value, source: Element) -> Value:
    mantissa, bias, _, unsigned_zero = _fp8_format(source)
    if source is Element.F8E5M2:
        half = cast("bitcast", binary("shl", emit.resize(value, 16), 8), emit.storage(Element.F16))
        return cast("fpext", half, emit.storage(F32))
    code = emit.resize(value, 32)
    bits = binary(
        "or", binary("shl", binary("and", code, 0x80), 24), binary("shl", binary("and", code, 0x7F), 23 - mantissa)
    )
    # As an f32 those bits are the number scaled down, denormals included; our kernels never flush them.
    number = binary("fmul", cast("bitcast", bits, emit.storage(F32)), 2.0 ** (127 - bias))
    is_nan = compare("eq", code, 0x80) if unsigned_zero else compare("eq", binary("and", code, 0x7F), 0x7F)
    return select(is_nan, math.nan, number)


def _encode_fp8(value: Value, target: Element) -> Value:
    mantissa, bias, largest, unsigned_zero = _fp8_format(target)
    word, dropped = emit.integer(32), 23 - mantissa
    magnitude = binary("intr.minnum", emit.unary("intr.fabs", value), largest)
    bits = cast("bitcast", magnitude, word)
    tie_break = binary("and", binary("lshr", bits, dropped), 1)
    rebiased = binary("add", bits, ((bias - 127) << 23) + (1 << dropped - 1) - 1)
    normal = binary("lshr", binary("add", rebiased, tie_break), dropped)
    # Adding a number whose last place is the least denormal leaves the rounded code in the low bits.
    denormal = binary("and", cast("bitcast", binary("fadd", magnitude, 2.0 ** (1 - bias + dropped)), word), 0xFF)
    code = select(compare("olt", magnitude, 2.0 ** (1 - bias)), denormal, normal)
    signed = binary("or", code, binary("and", binary("lshr", cast("bitcast", value, word), 24), 0x80))
    if unsigned_zero:
        signed = select(compare("eq", code, 0), 0, signed)
    return emit.resize(select(compare("uno", value, value), 0x80 if unsigned_zero else 0x7F, signed), 8)
