"""The floating-point instructions of NVIDIA chips."""

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.float_unit import Approximation, FloatUnit

_INTRINSICS = {
    "exp2": "nvvm.ex2.approx.ftz",
    "log2": "nvvm.lg2.approx.ftz.f",
    "reciprocal": "nvvm.rcp.approx.ftz.f",
    "sqrt": "nvvm.sqrt.approx.ftz.f",
    "rsqrt": "nvvm.rsqrt.approx.ftz.f",
    "sin": "nvvm.sin.approx.ftz.f",
    "cos": "nvvm.cos.approx.ftz.f",
}
_FP8_PAIRS = {Element.F8E4M3FN: "e4m3x2", Element.F8E5M2: "e5m2x2"}


class NvidiaFloatUnit(FloatUnit):
    accurate_log2 = False

    def approximate(self, function: Approximation, x: Value) -> Value:
        return emit.intrinsic_of_each(_INTRINSICS[function], x)

    def rounded_reciprocal(self, x: Value) -> Value:
        """What `rcp.rn` does for such numbers, without its branch."""
        estimate = self.approximate("reciprocal", x)
        return emit.fma(emit.unary("fneg", emit.fma(x, estimate, -1.0)), estimate, estimate)

    def saturate(self, x: Value) -> Value:
        return emit.intrinsic_of_each("nvvm.saturate.f", x)

    def truncate(self, x: Value, low: int, high: int) -> Value:
        whole = emit.from_elements([emit.intrinsic("nvvm.f2i.rz", emit.integer(32), each) for each in emit.elements(x)])
        return emit.binary("intr.smin", emit.binary("intr.smax", whole, low), high)

    def pack_fp8(self, x: Value, element: Element, in_range: bool = False) -> Value:
        name, parts = f"nvvm.ff.to.{_FP8_PAIRS[element]}.rn", emit.elements(x)
        halves = [emit.intrinsic(name, emit.integer(16), parts[low + 1], parts[low]) for low in (0, 2)]
        return emit.bitcast(emit.from_elements(halves), emit.integer(32))

    def unpack_fp8(self, word: Value, element: Element) -> list[Value]:
        name, kind = f"nvvm.{_FP8_PAIRS[element]}.to.f16x2.rn", emit.vector(2, emit.storage(Element.F16))
        halves = emit.elements(emit.bitcast(word, emit.vector(2, emit.integer(16))))
        pairs = (emit.intrinsic(name, kind, half) for half in halves)
        return [each for pair in pairs for each in emit.elements(emit.cast("fpext", pair, emit.storage(Element.F32)))]
