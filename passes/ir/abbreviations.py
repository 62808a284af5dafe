"""Shortens long host formulas, whose text would otherwise hold each part as many times as it is used."""

from collections import Counter
from collections.abc import Sequence

from tilekernel.core.index import Atom, Index, call
from tilekernel.passes.ir.unit import Unit

_SHORT = 24  # characters of a part that a name would not shorten by much


def abbreviated(unit: Unit, formulas: Sequence[Index]) -> list[Index]:
    """Gives a symbol for each of the formulas. Their definitions name the parts that occur more than once."""
    occurrences: Counter[Atom] = Counter()
    pending = list(formulas)
    while pending:
        for atom in (atom for monomial in pending.pop().terms for atom in monomial if len(atom) > _SHORT):
            occurrences[atom] += 1
            pending += atom.args if occurrences[atom] == 1 else ()

    # Parts come before what holds them, and in an order that is the same in every process.
    short: dict[Atom, Index] = {}
    for atom in sorted((atom for atom in occurrences if atom.op), key=lambda atom: (len(atom), atom)):
        value = call(atom.op, *(arg.rewrite(short.get) for arg in atom.args))
        short[atom] = unit.abbreviate(value) if occurrences[atom] > 1 else value
    return [unit.abbreviate(formula.rewrite(short.get)) for formula in formulas]
