"""Spares a loop of products its masks, in the iterations in which they hide nothing.

    s[r, c] = where(j + c <= i + r, t[r, c], -inf)   ->   if j + 63 <= i { s[r, c] = t[r, c] }
                                                          else { s[r, c] = where(j + c <= i + r, t[r, c], -inf) }

The workgroup takes one side together, so the loop and its pipeline stay whole, wherever the mask's edges lie.
"""

import itertools
from collections.abc import Iterator

from tilekernel.core import statements as st
from tilekernel.core.index import Atom, Index, at_least, call, product, total
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, children, move_into
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.threads.copies.transfers import whole_box

_MOST_COMPARISONS = 4  # in one mask


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for loop in filter(ops.Dot.within, ops.For.within(grid)):
            for operation in filter(ops.Map.matches, children(loop)):
                _branch(unit, operation)


def _branch(unit: Unit, operation: Operation) -> None:
    statement, truths = read_map(operation), []
    if statement.reductions() or statement.gathers or unit.space(statement.target.buffer) not in ("local", "reg"):
        return
    if all(unit.space(read.buffer) == "global" for read in statement.reads()):
        return  # it may yet become a part of a factor's load, which a branch would keep from running ahead

    def unmasked(node: st.Expr) -> st.Expr:
        match node:
            case st.Apply(op="where", operands=(st.Convert(operand=st.IndexValue(index=mask)), then, otherwise)):
                shown = _rank_as_filler(otherwise) > _rank_as_filler(then)
                if (
                    _rank_as_filler(otherwise) != _rank_as_filler(then)
                    and (truth := _everywhere(mask, shown, statement)) != 0
                ):
                    truths.append(truth)
                    return then if shown else otherwise
        return node

    plain = statement.transform(unmasked)
    if truths:
        with before(operation), ops.If(product(truths), likely=True).build() as branch:
            build_map(plain)
        move_into([operation], branch, 1)
        unit.note("a mask is applied only in the iterations in which it can hide something")


def _rank_as_filler(node: st.Expr) -> float:
    """How much it looks like what a mask leaves: a constant, and of two the larger, as in `where(mask, 0, -inf)`."""
    return 1 + abs(node.value) if isinstance(node, st.Constant) else 0


def _everywhere(mask: Index, shown: bool, statement: st.Statement) -> Index:
    """Non-zero only where the mask has that truth value at every point of the statement."""
    names = {axis.name for axis in statement.axes}
    sure: dict[Atom, tuple[Index, Index]] = {}  # for a comparison, where it fails everywhere and where it holds
    for atom in mask.atoms():
        if atom.op == "nonneg":
            fails, holds = (whole_box(limit, statement.axes) for limit in (-1 - atom.args[0], atom.args[0]))
            if fails is not None and holds is not None:
                sure[atom] = at_least(fails, 0), at_least(holds, 0)
    if len(sure) > _MOST_COMPARISONS or names.isdisjoint(mask.symbols):
        return Index.of(0)
    return total(product(sure[atom][value] for atom, value in each.items()) for each in _deciding(mask, shown, [*sure]))


def _deciding(mask: Index, shown: bool, atoms: list[Atom]) -> Iterator[dict[Atom, int]]:
    """The least sets of outcomes of comparisons that give the mask a truth value."""
    found: list[dict[Atom, int]] = []
    for count in range(1, len(atoms) + 1):
        for chosen, values in itertools.product(
            itertools.combinations(atoms, count), itertools.product((0, 1), repeat=count)
        ):
            outcomes = dict(zip(chosen, values))
            value = _given(mask, outcomes).constant
            if (
                value is not None
                and bool(value) == shown
                and not any(each.items() <= outcomes.items() for each in found)
            ):
                found.append(outcomes)
                yield outcomes


def _given(index: Index, outcomes: dict[Atom, int]) -> Index:
    def rule(atom: Atom) -> Index | int | None:
        if atom in outcomes or not atom.op:
            return outcomes.get(atom)
        return call(atom.op, *(_given(arg, outcomes) for arg in atom.args))

    return index.rewrite(rule)
