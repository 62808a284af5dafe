"""A `tk.mma` on MFMA and WMMA, each of which is one of LLVM's intrinsics."""

from collections.abc import Callable

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.layout.registers import REGISTER
from tilekernel.passes.targets.instructions import MatrixInstruction
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.matrix.register_unit import RegisterUnit


class MatrixCores(RegisterUnit):
    name = "amdgcn"
    run_of_results = 8  # 16 bytes of a 16-bit result

    def builder(self, instruction: MatrixInstruction) -> Callable[[Value, Value, Value], Value]:
        numbers = {argument: argument.split(":") for argument in instruction.call if ":" in argument}
        values = {key: emit.constant(emit.integer(int(bits)), int(n)) for key, (bits, n) in numbers.items()}
        packed: dict[Value, Value] = {}

        def pack(fragment: Value, side: int) -> Value:
            if fragment not in packed:
                layout, entry = (instruction.a, instruction.b)[side], emit.storage(instruction.entry)
                assert layout is not None
                entries = instruction.entry.count_in(instruction.elements[side].nbytes(layout.sizes[REGISTER]))
                packed[fragment] = emit.bitcast(fragment, emit.vector(entries, entry) if entries > 1 else entry)
            return packed[fragment]

        def build(a: Value, b: Value, c: Value) -> Value:
            values.update(a=pack(a, 0), b=pack(b, 1), c=c)
            return emit.intrinsic(f"amdgcn.{instruction.name}", c.type, *(values[each] for each in instruction.call))

        return build
