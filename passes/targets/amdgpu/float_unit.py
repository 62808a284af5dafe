"""The floating-point instructions of AMD chips."""

import ml_dtypes

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.float_unit import Approximation, FloatUnit

_INTRINSICS = {
    "exp2": "amdgcn.exp2",
    "log2": "amdgcn.log",
    "reciprocal": "amdgcn.rcp",
    "sqrt": "amdgcn.sqrt",
    "rsqrt": "amdgcn.rsq",
    # LLVM turns the angle into the revolutions that these instructions take.
    "sin": "sin",
    "cos": "cos",
}


class AmdFloatUnit(FloatUnit):
    accurate_log2 = True

    def approximate(self, function: Approximation, x: Value) -> Value:
        return emit.intrinsic_of_each(_INTRINSICS[function], x)

    def saturate(self, x: Value) -> Value:
        return emit.binary("intr.minnum", emit.binary("intr.maxnum", x, 0.0), 1.0)

    def truncate(self, x: Value, low: int, high: int) -> Value:
        return emit.select(emit.compare("uno", x, x), 0, emit.cast("fptosi", _median(x, low, high), emit.integer(32)))

    def pack_fp8(self, x: Value, element: Element, in_range: bool = False) -> Value:
        # The instruction turns what is too large into NaN or infinity.
        parts = emit.elements(x if in_range else self._clamped(x, float(ml_dtypes.finfo(element.dtype).max)))
        name, word = f"amdgcn.cvt.pk.{_fp8_name(element)}.f32", emit.op("mlir.poison", emit.integer(32))
        for half in (0, 1):
            word = emit.intrinsic(name, word.type, *parts[2 * half : 2 * half + 2], word, _flag(half))
        return word

    def _clamped(self, x: Value, largest: float) -> Value:
        """Passes NaN on."""
        if self.target.extremes_keep_nan:
            return emit.binary("intr.minimum", emit.binary("intr.maximum", x, -largest), largest)
        return emit.select(emit.compare("uno", x, x), x, _median(x, -largest, largest))

    def unpack_fp8(self, word: Value, element: Element) -> list[Value]:
        name, pair = f"amdgcn.cvt.pk.f32.{_fp8_name(element)}", emit.vector(2, emit.storage(Element.F32))
        return [each for half in (0, 1) for each in emit.elements(emit.intrinsic(name, pair, word, _flag(half)))]

    def pack_fp4(self, x: Value) -> Value:
        count, word, one = x.type.shape[0], emit.i32(0), emit.constant(x.type.element_type, 1.0)
        eight = emit.shuffle(x, x, [min(n, count - 1) for n in range(8)])
        if self.target.generation >= 12:
            return emit.intrinsic("amdgcn.cvt.scalef32.pk8.fp4.f32", word.type, eight, one)
        for first in range(0, count, 2):
            pair = (emit.extract(eight, first + n) for n in (0, 1))
            word = emit.intrinsic("amdgcn.cvt.scalef32.pk.fp4.f32", word.type, word, *pair, one, emit.i32(first // 2))
        return word

    def unpack_fp4(self, word: Value) -> list[Value]:
        name, single = "amdgcn.cvt.scalef32.pk.f32.fp4", emit.storage(Element.F32)
        pair, one = emit.vector(2, single), emit.constant(single, 1.0)
        return [each for n in range(4) for each in emit.elements(emit.intrinsic(name, pair, word, one, emit.i32(n)))]


def _median(x: Value, low: float, high: float) -> Value:
    return emit.intrinsic_of_each("amdgcn.fmed3", x, *(emit.constant(x.type, float(bound)) for bound in (low, high)))


def _fp8_name(element: Element) -> str:
    return "fp8" if ml_dtypes.finfo(element.dtype).nmant == 3 else "bf8"


def _flag(value: int) -> Value:
    return emit.constant(emit.integer(1), value)
