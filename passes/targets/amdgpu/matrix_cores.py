"""A `tk.mma` on MFMA and WMMA, each of which is one of LLVM's intrinsics."""

from collections.abc import Callable
from functools import cache

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.layout.registers import REGISTER
from tilekernel.passes.targets.instructions import MatrixInstruction
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.matrix.register_unit import RegisterUnit, Scales

_UNIT_SCALES = 0x7F7F7F7F  # 1 as an E8M0, in every byte
_BIAS, _ONES = 128, 0x01010101


class MatrixCores(RegisterUnit):
    name = "amdgcn"
    run_of_results = 8  # 16 bytes of a 16-bit result

    def builder(self, instruction: MatrixInstruction) -> Callable[..., Value]:
        numbers = {argument: argument.split(":") for argument in instruction.call if ":" in argument}
        values = {key: emit.constant(emit.integer(int(bits)), int(n)) for key, (bits, n) in numbers.items()}
        packed: dict[Value, Value] = {}

        def pack(fragment: Value, side: int) -> Value:
            if fragment not in packed:
                layout, entry = (instruction.a, instruction.b)[side], emit.storage(instruction.entry)
                assert layout is not None
                bits = max(instruction.elements[side].bits, 8) * layout.sizes[REGISTER]
                entries = bits // instruction.entry.bits
                packed[fragment] = emit.bitcast(fragment, emit.vector(entries, entry) if entries > 1 else entry)
            return packed[fragment]

        @cache
        def word(scales: Value | None) -> Value:
            assert instruction.scales is not None
            if scales is None:
                return emit.constant(emit.integer(32), _UNIT_SCALES)
            return emit.resize(emit.bitcast(scales, emit.integer(8 * instruction.scales.sizes[REGISTER])), 32)

        def build(a: Value, b: Value, c: Value, *scales: Scales) -> Value:
            for side, (held, half) in zip("ab", scales):
                values.update({f"scale {side}": word(held), f"half {side}": emit.i32(half)})
            values.update(a=pack(a, 0), b=pack(b, 1), c=c)
            return emit.intrinsic(f"amdgcn.{instruction.name}", c.type, *(values[each] for each in instruction.call))

        return _on_signed_bytes(instruction, build) if instruction.is_signed else build


def _on_signed_bytes(instruction: MatrixInstruction, multiply: Callable[..., Value]) -> Callable[..., Value]:
    """With `a = s + 128`, `sum(a * b)` is `sum(s * b) + 128 * sum(b)`, and likewise for `b`.

    The last sum is a product with ones, which serves all the instructions that take that fragment.
    """
    assert instruction.a is not None
    unsigned = [element is Element.U8 for element in instruction.elements]
    words = emit.vector(instruction.a.sizes[REGISTER] // 4, emit.integer(32))
    sums = emit.vector(instruction.c.sizes[REGISTER], emit.integer(32))

    @cache
    def signed(fragment: Value, side: int) -> Value:
        return emit.binary("xor", emit.bitcast(fragment, words), _BIAS * _ONES) if unsigned[side] else fragment

    @cache
    def correction(fragment: Value, side: int) -> Value:
        """For the other side's bias. That of A also makes up for this side's."""
        pair = (signed(fragment, side), emit.constant(words, _ONES))[:: -1 if side else 1]
        start = emit.constant(sums, _BIAS * instruction.k if all(unsigned) and not side else 0)
        total = multiply(*pair, start)
        if side:  # a lane's sums all have the same row of B, so one register holds it
            total = emit.shuffle(total, total, [0] * instruction.c.sizes[REGISTER])
        return emit.binary("mul", total, _BIAS)

    def build(a: Value, b: Value, c: Value) -> Value:
        for side, fragment in enumerate((a, b)):
            c = emit.binary("add", c, correction(fragment, side)) if unsigned[1 - side] else c
        return multiply(signed(a, 0), signed(b, 1), c)

    return build
