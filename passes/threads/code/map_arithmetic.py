"""Chooses the code for each operator of a map, by what stands around it and by what a thread's points share."""

import math
from collections.abc import Callable, Container

from tilekernel.core import statements as st
from tilekernel.core.caching import cached_property
from tilekernel.core.elements import Element
from tilekernel.core.operators import CODINGS
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.code import shared_operands
from tilekernel.passes.threads.code.arithmetic import Arithmetic
from tilekernel.passes.threads.code.codings import recode
from tilekernel.passes.threads.code.groups import Groups, first_members
from tilekernel.passes.threads.code.lanes import Lanes


class MapArithmetic:
    def __init__(self, unit: Unit, statement: st.Statement, all_steps: Groups) -> None:
        self._statement, self._all_steps = statement, all_steps
        self._invariant = statement.schedule.get("reduce") == "invariant"  # so no bit may depend on the layout
        self._arithmetic = Arithmetic(unit, fuses=not self._invariant)
        self.floats = self._arithmetic.floats

    @cached_property
    def _rounded_coarsely(self) -> set[st.Expr]:
        return shared_operands.rounded_coarsely(self._statement)

    def apply(self, node: st.Apply, lanes: Callable[[st.Expr], Lanes], step: Groups, kept: Container[st.Expr]) -> Lanes:
        """At a step that gives any node's `lanes` and has `kept` some. Points that share a value share the work."""
        element, groups = node.operands[0].type, step.of(node)
        firsts = first_members(groups)
        if node.op in CODINGS:
            return recode(node.op, lanes(node.operands[0]).pick(firsts), self.floats).pick(groups)

        def vector(operand: st.Expr) -> Value:
            return lanes(operand).pick(firsts).vector()

        def is_shared(operand: st.Expr) -> bool:
            return step.is_shared(operand, node) or self._all_steps.is_shared(operand, node)

        match node.op, node.operands, node.fast:
            case "exp", (exponent,), True if element is Element.F32 and not self._invariant:
                scaled = shared_operands.in_base_two(exponent, vector, is_shared)
                value = self._arithmetic.apply("exp2", [scaled], element, fast=True)
            case "div", (a, b), False if element is Element.F32 and not _is_power_of_two(b) and is_shared(b):
                signed = not (isinstance(a, st.Apply) and a.op in ("exp", "exp2", "abs"))
                divisors, keeps_tiny = [step.of(b)[first] for first in firsts], node not in self._rounded_coarsely
                value = shared_operands.divide(self.floats, vector(a), vector(b), divisors, keeps_tiny, signed)
            case _:
                is_extreme = node.op in ("min", "max") and element.is_float
                operands = _contenders(node, kept) if is_extreme else node.operands
                value = self._arithmetic.apply(node.op, list(map(vector, operands)), element, node.fast)
        return Lanes.of(value, node.type, len(firsts)).pick(groups)


def _is_power_of_two(node: st.Expr) -> bool:
    return isinstance(node, st.Constant) and abs(math.frexp(node.value)[0]) == 0.5


def _contenders(extreme: st.Apply, kept: Container[st.Expr]) -> list[st.Expr]:
    """The operands of a nest of `min`s or of `max`s."""
    found: list[st.Expr] = []
    for each in extreme.operands:
        if isinstance(each, st.Apply) and each.op == extreme.op and each not in kept:
            found += _contenders(each, kept)
        else:
            found.append(each)
    return found
