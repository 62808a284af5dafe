"""Plans `matmul` and `einsum`. An equation is cut into contractions of one or two operands, and each is one statement.

| The contraction | Statement |
|---|---|
| sums nothing | `copy` or `reorder` |
| has rows or columns, and a type that `dot` takes | `gemm` |
| any other | `compute`, with a `sum` |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_letters
from typing import Any

import numpy as np

from tilekernel.core.elements import Element
from tilekernel.ops.arguments import einsum_type, matmul_type, promoted, result_layout, result_type
from tilekernel.ops.axes import Tensor, fit, is_small, labelled_axes, real_type, shared_rank, simplified
from tilekernel.ops.equations import Equation, Term
from tilekernel.ops.moves import plan_move
from tilekernel.ops.operation import Operation, Procedure
from tilekernel.ops.patterns import singles
from tilekernel.ops.steps import Step, Where
from tilekernel.runtime.arrays.library import Layout

_SHARED_RANKS = 1, 3  # the least and most axes of each kind that a small contraction has
_FEW_OPERANDS = 5  # for up to this many, every order is tried
_FEW_LABELS = 9  # so many fit a tensor even if none merge
_KINDS_OF = {"a": "pmk", "b": "pkn", "out": "pmn"}


def _plan_matmul(arrays: Sequence[Layout], out: Layout | None, dtype: Any) -> Step | Procedure:
    a, b = arrays
    usual = matmul_type(a.element, b.element)
    return _plan_contraction(arrays, out, Equation.of_matmul(a.shape, b.shape), usual, result_type(dtype, out, usual))


def _plan_einsum(operands: Sequence[Layout], out: Layout | None, text: str, dtype: Any) -> Step | Procedure:
    equation = Equation.parse(text, [len(operand.shape) for operand in operands])
    usual = einsum_type(equation, operands)
    element = result_type(dtype, out, usual)
    return _plan_contraction(operands, out, equation, promoted([usual, element]), element)


def _plan_contraction(
    operands: Sequence[Layout], out: Layout | None, equation: Equation, arithmetic: Element, element: Element
) -> Step | Procedure:
    """Products and sums are as exact as in `arithmetic`, and the result is converted to `element`."""
    lengths = equation.lengths([operand.shape for operand in operands])
    if equation.only_moves:
        return plan_move(operands[0], out, element, (singles(equation.inputs[0]), singles(equation.output)), lengths)
    result = result_layout(element, tuple(lengths[label] for label in equation.output), out)
    # The labels along which each operand varies. In a small call a broadcast is not worth another kernel.
    small = is_small(*operands, result) and len(lengths) <= _FEW_LABELS
    varying = [
        tuple(label for label, length in zip(term, operand.shape) if small or length != 1)
        for term, operand in zip(equation.inputs, operands)
    ]
    if len(operands) > 2:
        return _in_turns(equation, arithmetic, element, _best_order(varying, equation.output, lengths))
    contraction = _Contraction(operands, result, equation, lengths, varying, arithmetic)
    if turns := contraction.lone_sums():
        return _in_turns(equation, arithmetic, element, [*turns, (0, 1)])
    return contraction.plan()


def _best_order(terms: Sequence[Term], output: Term, lengths: Mapping[int, int]) -> list[tuple[int, ...]]:
    """Pairs of positions in a list of operands, which each turn takes out, and to whose end it adds their result."""
    letters = dict(zip({label: None for term in terms for label in term}, ascii_letters))
    if not all(label in letters for term in terms for label in term):
        return [(0, 1)] * (len(terms) - 1)
    inputs = ",".join("".join(letters[label] for label in term) for term in terms)
    text = f"{inputs}->{''.join(letters.get(label, '') for label in output)}"
    dummies = [np.broadcast_to(False, [lengths[label] or 1 for label in term]) for term in terms]
    search = "optimal" if len(terms) <= _FEW_OPERANDS else "greedy"
    order: list[tuple[int, ...]] = []
    left = len(terms)
    for taken in np.einsum_path(text, *dummies, optimize=(search, 1 << 62))[0][1:]:
        # NumPy may leave several operands to one turn. Each of the later ones then meets the result so far.
        first, second, *others = sorted(taken, reverse=True)
        order += [(second, first), *((other, left - 2 - done) for done, other in enumerate(others))]
        left -= len(taken) - 1
    return order


def _in_turns(equation: Equation, arithmetic: Element, element: Element, order: Sequence[tuple[int, ...]]) -> Procedure:
    """Each turn keeps the labels that the output or a waiting operand has."""
    terms, turns = list(equation.inputs), []
    for taken in order:
        inputs = _take(terms, taken)
        wanted = {label for term in (*terms, equation.output) for label in term}
        kept = tuple({label: None for term in inputs for label in term if label in wanted})
        terms.append(kept if terms else equation.output)
        turns.append(Equation(tuple(inputs), terms[-1]))

    # A narrow temporary could overflow, or lose what a later sum cancels. Only matrix cores are worth that.
    wide = Element.F32 if arithmetic.is_float and arithmetic.bits < 32 else arithmetic
    factors = {term for turn in turns if turn.multiplies_matrices for term in turn.inputs}
    kept_as = [arithmetic if turn.output in factors else wide for turn in turns]

    def run(arrays: Sequence[Any], out: Any, device: Where) -> Any:
        waiting = list(arrays)
        for taken, turn, temporary in zip(order[:-1], turns, kept_as):
            waiting.append(_contract(_take(waiting, taken), None, device, turn, wide, temporary))
        return _contract(_take(waiting, order[-1]), out, device, turns[-1], wide, element)

    return run


def _take(items: list[Any], positions: Sequence[int]) -> list[Any]:
    taken = [items[position] for position in positions]
    for position in sorted(positions, reverse=True):
        del items[position]
    return taken


@dataclass(frozen=True)
class _Contraction:
    """One or two operands, `a` and `b`. Each label is of a kind: batch (p), rows (m), columns (n) or depth (k)."""

    operands: Sequence[Layout]
    result: Layout
    equation: Equation
    lengths: Mapping[int, int]
    varying: Sequence[Term]
    arithmetic: Element

    def lone_sums(self) -> list[tuple[int, ...]]:
        """The turns, as in `_best_order`, that first sum the labels which only one of two operands has."""
        if len(self.operands) == 1:
            return []
        first, second = (
            any(label not in other + self.equation.output and self.lengths[label] != 1 for label in own)
            for own, other in zip(self.equation.inputs, reversed(self.equation.inputs))
        )
        return [(0,), (0,)] if first and second else [(0,)] if first else [(1,)] if second else []

    def plan(self) -> Step | Procedure:
        kinds = self._kinds()
        if not kinds["k"]:
            step = self._elementwise(kinds)
        elif factors := self._factor_types():
            step = self._gemm(kinds, factors)
        else:
            step = self._sum(kinds)
        return step if fit(*step.inputs, step.output) else self._on_dense_copies

    def _kinds(self) -> dict[str, list[int]]:
        kinds: dict[str, list[int]] = {kind: [] for kind in "pmnk"}
        in_a, in_b = self.varying[0], self.varying[-1]
        for label in self.equation.output:
            kinds["p" if (label in in_a) == (label in in_b) else "m" if label in in_a else "n"].append(label)
        summed = dict.fromkeys(label for label in in_a + in_b if label not in self.equation.output)
        kinds["k"] = sorted(summed, key=lambda label: (label in in_a, label in in_b))
        return kinds

    def _tensors(self, kinds: Mapping[str, Sequence[int]], needed: str) -> list[Tensor]:
        """The operands and the result. The `needed` kinds get an axis even if they have no label."""
        layouts = dict(zip("ab", zip(self.operands, map(singles, self.equation.inputs))))
        layouts["out"] = self.result, singles(self.equation.output)
        axes, small = labelled_axes(layouts, self.lengths), is_small(*self.operands, self.result)
        groups = {}
        for kind, labels in kinds.items():
            least = shared_rank(len(labels), *_SHARED_RANKS) if small else int(kind in needed)
            groups[kind] = simplified(kind, [axes[label] for label in labels], "a" if kind == "k" else "out", least)
        return [
            Tensor.along(name, layout.element, [axis for kind in _KINDS_OF[name] for axis in groups.get(kind, ())])
            for name, (layout, _) in layouts.items()
        ]

    def _elementwise(self, kinds: Mapping[str, Sequence[int]]) -> Step:
        *inputs, out = self._tensors({kind: kinds[kind] for kind in "pmn"}, "p")
        value = " * ".join(_converted(tensor, self.arithmetic) for tensor in inputs)
        return Step("product", f"reorder {out} = {value}", inputs, out, self.result)

    def _factor_types(self) -> Sequence[Element] | None:
        """What `dot` would multiply the operands in. `None` where it has no type for them, or no rows or columns."""
        if all(operand.element.is_complex for operand in self.operands) and self.equation.has_rows_or_columns:
            return [self.arithmetic] * 2
        wide = real_type(self.arithmetic)
        own = [real_type(operand.element) for operand in self.operands]
        if not self.equation.has_rows_or_columns:
            return None
        if not wide.is_float:
            # The low 8 bits of a product do not depend on whether its factors are signed.
            if wide.bits == 8:
                return [Element.I8] * 2
            exact = wide.bits <= 32 and set(own) <= {Element.I8, Element.U8, Element.BOOL}
            return [Element.I8 if each is Element.BOOL else each for each in own] if exact else None
        if wide is Element.F64 or not promoted(own).is_float:
            return [wide] * 2
        return own if all(element.is_fp8 for element in own) else [promoted(own)] * 2

    def _gemm(self, kinds: Mapping[str, Sequence[int]], types: Sequence[Element]) -> Step:
        *inputs, out = tensors = self._tensors(kinds, "mnk")
        factors = list(map(_converted, inputs, types))
        if not types[0].is_complex:
            inputs, out, factors = _real_factors(tensors, types)
        return Step("matmul", f"gemm {out} = dot({', '.join(factors)})", inputs, out, self.result)

    def _sum(self, kinds: Mapping[str, Sequence[int]]) -> Step:
        """The language widens narrow terms by itself. A sum of `bool` is an "or"."""
        *inputs, out = self._tensors(kinds, "pk")
        reduction, times = ("max", " & ") if self.arithmetic is Element.BOOL else ("sum", " * ")
        term = times.join(_converted(tensor, self.arithmetic) for tensor in inputs)
        return Step("sum_of", f"compute {out} = {reduction}({term})", inputs, out, self.result)

    def _on_dense_copies(self, arrays: Sequence[Any], out: Any, device: Where) -> Any:
        """For too many axes. In arrays that are ordered by kind, the axes of each kind merge."""
        order = {label: None for labels in (*self._kinds().values(), self.lengths) for label in labels}

        def by_kind(term: Term) -> Term:
            return tuple(label for label in order if label in term)

        def moved(array: Any, out: Any, source: Term, target: Term, element: Element) -> Any:
            return _contract([array], out, device, Equation((source,), target), element, element)

        terms, output, element = self.equation.inputs, self.equation.output, self.result.element
        dense = [moved(a, None, t, by_kind(t), own.element) for a, t, own in zip(arrays, terms, self.operands)]
        equation = Equation(tuple(map(by_kind, terms)), by_kind(output))
        result = _contract(dense, None, device, equation, self.arithmetic, element)
        return moved(result, out, equation.output, output, element)


def _real_factors(tensors: Sequence[Tensor], types: Sequence[Element]) -> tuple[list[Tensor], Tensor, list[str]]:
    """The operands, the result and the factors of each term, in real `types`.

    The parts of a complex result are one more axis, z. Where both operands are complex the sum also runs over those
    of `a`, x, and `b` acts as the matrix [[re, im], [-im, re]].
    """
    *inputs, out = tensors
    count = sum(tensor.view.element.is_complex for tensor in inputs)
    parts = ("x", "(x + z) % 2") if count == 2 else ("z", "z")
    inputs = [each.in_parts(part) if each.view.element.is_complex else each for each, part in zip(inputs, parts)]
    factors = [_converted(tensor, element) for tensor, element in zip(inputs, types)]
    if count == 2:
        factors[1] = f"{types[1]}({factors[1]} * (1 - 2 * x * (1 - z)))"
    return inputs, out.in_parts("z") if count else out, factors


def _converted(tensor: Tensor, element: Element) -> str:
    return str(tensor) if tensor.view.element is element else f"{element}({tensor})"


matmul = Operation(_plan_matmul, "a", "b", "out")
einsum = Operation(_plan_einsum, "operand {}", "out")
_contract = Operation(_plan_contraction, "operand {}", "out")
