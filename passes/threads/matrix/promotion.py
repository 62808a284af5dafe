"""Adds sums that matrix instructions formed from zero to a `tk.mma`'s accumulator, with one instruction for each."""

from collections import deque
from functools import reduce

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.fragments import Fragments

# A sum is read after so many further instructions, or matrix instructions if that is sooner. Nothing then waits for it.
_LATENCY, _MATRIX_LATENCY = 12, 4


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


class LaggingPromoter(Promoter):
    """Deals the multiply-adds out among the matrix instructions that follow. `depth` of those make a fragment."""

    def __init__(self, mma: ops.Mma, fragments: Fragments, depth: int) -> None:
        super().__init__(mma, fragments)
        self._steps = fragments.steps_of_sums(mma)
        self._totals = [emit.elements(fragment) for fragment in fragments.read_sums(mma)]
        self._share = -(-self.layout.per_step // depth)
        if fragments.unit.target.wave == 32:  # such waves issue two at a time
            self._share += self._share % 2
        self._lag = min(-(-_LATENCY // (1 + self._share)), _MATRIX_LATENCY)
        self._issued = 0
        self._waiting: deque[tuple[int, int, int, Value]] = deque()  # when it is due, its fragment and place, the sum

    def step(self) -> None:
        """Builds what goes before each matrix instruction."""
        chip = self.fragments.chip
        if self._issued:
            chip.pin_order()
            if self._waiting and self._waiting[0][0] <= self._issued:
                self._promote(self._share)
            elif self._waiting:
                chip.idle(self._share)
            chip.pin_order()
        self._issued += 1

    def take(self, fragment: int, sums: Value) -> None:
        self._waiting += [(self._issued + self._lag, fragment, *each) for each in enumerate(emit.elements(sums))]

    def finish(self) -> None:
        """Builds the multiply-adds that are left."""
        self.fragments.chip.pin_order()
        self._promote(len(self._waiting))
        for fragment in self._totals:  # or LLVM would move them all past a branch that follows, and spill
            for total in fragment:
                self.fragments.chip.anchor(total)
        self.fragments.write_sums(self.mma, map(emit.from_elements, self._totals))

    def _promote(self, most: int) -> None:
        for _ in range(min(most, len(self._waiting))):
            _, fragment, place, part = self._waiting.popleft()
            register = self._steps[fragment] * self.layout.per_step + place
            self._totals[fragment][place] = self.add(register, self._totals[fragment][place], part)
