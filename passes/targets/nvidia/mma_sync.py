"""A `tk.mma` on `mma.sync`, for what `wgmma` cannot do: f64, and blocks that are not whole warpgroups."""

from collections.abc import Callable
from functools import cache

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.targets.instructions import MatrixInstruction
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.matrix.register_unit import RegisterUnit


class MmaSync(RegisterUnit):
    name = "mma.sync"

    def builder(self, instruction: MatrixInstruction) -> Callable[[Value, Value, Value], Value]:
        registers = cache(emit.elements)

        def build(a: Value, b: Value, c: Value) -> Value:
            left, right, sums = registers(a), registers(b), registers(c)
            first = 2 * len(sums)
            parts = (0, len(sums)), (first, len(left)), (first + len(left), len(right)), (0, len(sums))
            groups = ", ".join(f"{{{ptx.numbered(*part)}}}" for part in parts)
            return emit.from_elements(ptx.update(f"{instruction.name} {groups};", sums, *left, *right))

        return build
