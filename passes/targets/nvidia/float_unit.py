"""The floating-point instructions of NVIDIA chips."""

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


class NvidiaFloatUnit(FloatUnit):
    accurate_log2 = False

    def approximate(self, function: Approximation, x: Value) -> Value:
        return emit.intrinsic_of_each(_INTRINSICS[function], x)

    def saturate(self, x: Value) -> Value:
        return emit.intrinsic_of_each("nvvm.saturate.f", x)
