"""Adds sums that matrix instructions formed from zero to a `tk.mma`'s accumulator, with one instruction for each."""

from functools import reduce

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.fragments import Fragments


class Promoter:
    """It works on scalars, as AMD's packed multiply-adds do not run beside a matrix instruction."""

    def __init__(self, mma: ops.Mma, fragments: Fragments) -> None:
        self.mma, self.fragments, self.layout = mma, fragments, fragments.unit.tile(mma.acc).layout
        self._products: dict[tuple[int, ...], Value] = {}

    def scale(self, register: int) -> Value:
        """Of the sum in one of the accumulator's registers. All threads find it in the same registers of theirs."""
        scales, position = self.mma.sum_scales, self.layout.position(0, register)
        layouts = (self.fragments.unit.tile(each.tile).layout for each in scales)
        key = tuple(layout.locate([position[each.axis] // each.run], 0)[1] for each, layout in zip(scales, layouts))
        if key not in self._products:
            values = (self.fragments.pick(each.tile, [held]).scalar(0) for each, held in zip(scales, key))
            self._products[key] = reduce(lambda a, b: emit.binary("fmul", a, b), values)
        return self._products[key]

    def add(self, register: int, total: Value, part: Value) -> Value:
        part = emit.cast("sitofp", part, total.type)
        return emit.fma(part, self.scale(register), total) if self.mma.sum_scales else emit.binary("fadd", total, part)
