"""A `tk.mma` on `mma.sync`, for what `wgmma` cannot do: f64, and blocks that are not whole warpgroups."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.targets.instructions import MatrixInstruction
from tilekernel.passes.targets.nvidia import ptx, swizzles
from tilekernel.passes.targets.nvidia.wgmma import from_codes
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement, Product
from tilekernel.passes.threads.matrix.register_unit import RegisterUnit

_LARGE_SUMS = 128 * 96  # smaller tiles use their rows up faster than TMA brings them
_STRIP_BYTES = {True: 64, False: 128}  # by whether the summed axis is last. With these the reads have no bank conflicts


class MmaSync(RegisterUnit):
    name = "mma.sync"
    unpacks_both = True

    def arrange(self, product: Product) -> Arrangement:
        """Codes and large tiles of f64 get layouts that TMA can fill. Its producer spares the loop its barriers."""
        plain, (lhs, rhs) = super().arrange(product), product.factors
        if lhs.coding and rhs.coding:
            return replace(plain, feeds=tuple(map(from_codes, plain.feeds, (lhs.coding, rhs.coding))))
        strips = [_STRIP_BYTES[factor.k_last] for factor in product.factors]
        whole = all(f.element.nbytes(f.shape(product.k)[1]) % strip == 0 for f, strip in zip(product.factors, strips))
        if lhs.element is not Element.F64 or lhs.rows * rhs.rows < _LARGE_SUMS or lhs.in_registers or not whole:
            return plain
        feeds = []
        for feed, strip in zip(plain.feeds, strips):
            layout = swizzles.swizzled(strip, Element.F64)
            feeds.append(replace(feed, lds_layout=layout, alignment=swizzles.alignment(layout)))
        return replace(plain, feeds=tuple(feeds))

    def builder(self, instruction: MatrixInstruction) -> Callable[[Value, Value, Value], Value]:
        registers = cache(_copied if instruction.elements[0] is Element.F64 else emit.elements)

        def build(a: Value, b: Value, c: Value) -> Value:
            left, right, sums = registers(a), registers(b), emit.elements(c)
            first = 2 * len(sums)
            parts = (0, len(sums)), (first, len(left)), (first + len(left), len(right)), (0, len(sums))
            groups = ", ".join(f"{{{ptx.numbered(*part)}}}" for part in parts)
            return emit.from_elements(ptx.update(f"{instruction.name} {groups};", sums, *left, *right))

        return build


def _copied(fragment: Value) -> list[Value]:
    """An operand of f64 must be in neighbouring registers, and a wide read leaves its parts elsewhere.

    The assembler would move them again for every instruction. A copy that it cannot see through is made only once.
    """
    unchanged = " ".join(f"prmt.b32 {half}, {half}, 0, 0x3210;" for half in ("low", "high"))
    text = f"{{ .reg .b32 low, high; mov.b64 {{low, high}}, $1; {unchanged} mov.b64 $0, {{low, high}}; }}"
    return [ptx.compute(text, value.type, value) for value in emit.elements(fragment)]
