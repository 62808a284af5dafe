"""The floating-point instructions of AMD chips."""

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
