"""The range of a `grid` or `for`: its bounds, and how many values it has, as Python's `range` counts them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.compiler.check import formulas
from tilekernel.compiler.check.arithmetic import Value, Widths, apply, as_formula, converted, where
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.views import require_step
from tilekernel.compiler.program import Let, Range
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, maximum, symbol
from tilekernel.core.statements import Expr, Gather, IndexValue, gathers_for
from tilekernel.grammar import syntax


@dataclass(frozen=True)
class _Bound:
    index: Index
    is_unsigned: bool  # whether `index` is the i64 with the bits of a u64

    @property
    def exact(self) -> Index:
        """The number that it stands for, in a form that only the host can evaluate."""
        return self.index % 2**64 if self.is_unsigned else self.index


class Ranges:
    """Checks the ranges of one `grid` or `for`. What a `for` must work out first is added to `lets`."""

    def __init__(self, scalars: Scalars, of_grid: bool) -> None:
        self.lets: list[Let] = []
        self._scalars, self._names, self._facts, self._of_grid = scalars, scalars.names, scalars.facts, of_grid

    def check(self, node: syntax.Range) -> Range:
        """Checks one range, and declares its variable."""
        with self._names.declaring(node.name, node.span, "loop variable") as declared:
            declared.values = node
            start, stop, step = bounds = self._bounds(node)
            require_step(self._facts, step.index, node.step or node)
            name, count = self._names.unique(node.name), self._count(bounds, node.span)
            is_signed = not any(bound.is_unsigned for bound in bounds)
            self._facts.add_range(name, start.index, stop.index if is_signed else None, step.index, count)
            declared.meaning = IndexValue(symbol(name))
        return Range(name, start.index, step.index, count)

    def _bounds(self, node: syntax.Range) -> list[_Bound]:
        """A bound such as `n - 1` is signed, so that it can be -1. To match it, any u64 beside it is too."""
        written = [node.start, node.stop, node.step or syntax.Number(node.span, 1)]
        has_u64 = [self._scalars.reads_u64(bound) for bound in written]
        is_signed = any(self._scalars.may_be_negative(bound) for bound, flag in zip(written, has_u64) if flag)
        return [_Bound(self._index(bound), flag and not is_signed) for bound, flag in zip(written, has_u64)]

    def _index(self, node: syntax.Expr) -> Index:
        if self._of_grid:
            index = self._scalars.at_launch(node, "a `grid`'s range")
            if not self._facts.known_at_launch(index):
                raise CompileError("a `grid`'s ranges cannot depend on one another; use `for`", node.span)
            return index
        index, gathers = self._scalars.index(node)
        if self._facts.overflows_inside(index) or any(gather.value.type is Element.U64 for gather in gathers):
            value, gathers = self._scalars.value(node, wide=True)
            if (formula := as_formula(value)) is not None:
                return formula
            return self._let(converted(value, Element.I64, node.span), gathers, node.span)
        # With a `let` for each read, and not one for the whole bound, passes know how small the bound is.
        reads = [gather for gather in gathers if gather.name in index.symbols]
        return index.substitute({read.name: self._let(read.value, gathers, node.span) for read in reads})

    def _let(self, value: Expr, gathers: Sequence[Gather], span: Span) -> Index:
        name = self._names.generated("bound")
        self.lets.append(self._scalars.shared(name, value, gathers_for(gathers, value), span))
        return symbol(name)

    def _count(self, bounds: Sequence[_Bound], span: Span) -> Index:
        indices = [bound.index for bound in bounds]
        count = self._facts.count(*indices)
        if not formulas.within_limits(count):
            raise CompileError(formulas.TOO_LARGE, span)
        if any(bound.is_unsigned for bound in bounds):
            if self._facts.known_at_launch(*indices):
                return self._facts.count(*(bound.exact for bound in bounds))
        elif self._facts.known_at_launch(count) or not (self._facts.may_wrap(count) or any(map(_is_huge, indices))):
            return count
        return maximum(self._let(_count_in_u64(bounds, span), (), span), 0)


def _is_huge(bound: Index) -> bool:
    """Whether its constant alone could make a sum with a size overflow."""
    return abs(bound.offset) >= 1 << 48


def _count_in_u64(bounds: Sequence[_Bound], span: Span) -> Expr:
    """The count where the distance between the ends may overflow an i64. It needs them to be under 2^64 apart."""

    def op(name: str, *operands: Value) -> Value:
        return apply(name, operands, span, Widths())

    def choose(condition: Value, then: Value, otherwise: Value) -> Value:
        return where(condition, [then, otherwise], None, span, Widths())

    a, b, stride = bits = [converted(IndexValue(bound.index), Element.U64, span) for bound in bounds]
    a_negative, b_negative, backwards = (
        0 if bound.is_unsigned else op("shr", value, 63) for bound, value in zip(bounds, bits)
    )
    rising = choose(op("eq", a_negative, b_negative), op("lt", a, b), converted(a_negative, Element.BOOL, span))
    distance = choose(rising, op("sub", b, a), op("sub", a, b))
    count = op("ceildiv", distance, choose(backwards, op("neg", stride), stride))
    return converted(choose(op("ne", rising, backwards), count, 0), Element.I64, span)
