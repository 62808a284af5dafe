"""Finds from a tile's position alone that a mask has one truth value at all of its points."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Atom, Index, at_least, call, maximum, minimum, product, symbol, total
from tilekernel.core.intervals import UNBOUNDED, interval
from tilekernel.passes.threads.copies.transfers import whole_box

_MOST_COMPARISONS = 4  # in one mask
_MOST_NODES = 64
_MODEST = 1 << 40  # sums of scalars below it do not wrap

_ON_INTEGERS: dict[str, Callable[[Index, Index], Index]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "min": minimum,
    "max": maximum,
    "lt": lambda a, b: at_least(b, a + 1),
    "le": lambda a, b: at_least(b, a),
    "gt": lambda a, b: at_least(a, b + 1),
    "ge": at_least,
}


def everywhere(condition: st.Expr, value: bool, axes: Sequence[st.Axis]) -> Index:
    """A formula that is non-zero only where the condition has that value at every point of the axes."""
    nodes = list(st.walk(condition))
    mask = _as_formula(condition) if len(nodes) <= _MOST_NODES else None
    if mask is None or mask.symbols.isdisjoint(axis.name for axis in axes):
        return Index.of(0)
    sure: dict[Atom, tuple[Index, Index]] = {}  # for a comparison, where it fails everywhere and where it holds
    for atom in (atom for atom in mask.atoms() if atom.op == "nonneg"):
        fails, holds = (whole_box(limit, axes) for limit in (-1 - atom.args[0], atom.args[0]))
        if fails is not None and holds is not None:
            sure[atom] = at_least(fails, 0), at_least(holds, 0)
    if len(sure) > _MOST_COMPARISONS:
        return Index.of(0)
    wide = {symbol(node.name) for node in nodes if isinstance(node, st.Scalar) and node.type is Element.I64}
    modest = product(at_least(_MODEST, each) * at_least(each, -_MODEST) for each in wide)
    ways = _deciding(mask, value, list(sure))
    return modest * total(product(sure[atom][outcome] for atom, outcome in way.items()) for way in ways)


def _as_formula(root: st.Expr) -> Index | None:
    """The checker has made a formula of a condition already, unless it has scalars from data."""
    formulas: dict[int, Index] = {}
    for node in st.post_order(root):
        if (formula := _from_operands(node, [formulas[id(child)] for child in st.children(node)])) is None:
            return None
        formulas[id(node)] = formula
    return formulas[id(root)]


def _from_operands(node: st.Expr, operands: list[Index]) -> Index | None:
    match node:
        case st.IndexValue():
            return node.index
        case st.Scalar(type=Element.I32 | Element.I64):
            return symbol(node.name)
        case st.Constant(type=Element.I32 | Element.I64) if abs(node.value) <= _MODEST:
            return Index.of(int(node.value))
        case st.Convert(type=Element.I64):
            return operands[0]
        case st.Convert(type=Element.BOOL | Element.I32) if _is_truth(operands[0]):
            return operands[0]
        case st.Apply(op="and" | "or") if all(map(_is_truth, operands)):
            return (minimum if node.op == "and" else maximum)(*operands)
        case st.Apply() if node.op in _ON_INTEGERS and node.type in (Element.I64, Element.BOOL):
            return _ON_INTEGERS[node.op](*operands)
    return None


def _is_truth(index: Index) -> bool:
    low, high = interval(index, lambda _: UNBOUNDED)
    return low >= 0 and high <= 1


def _deciding(mask: Index, value: bool, atoms: list[Atom]) -> Iterator[dict[Atom, int]]:
    """The least sets of outcomes of comparisons that give the mask a truth value."""
    found: list[dict[Atom, int]] = []
    for count in range(1, len(atoms) + 1):
        for chosen in itertools.combinations(atoms, count):
            for outcomes in (dict(zip(chosen, each)) for each in itertools.product((0, 1), repeat=count)):
                is_new = not any(each.items() <= outcomes.items() for each in found)
                if is_new and interval(_given(mask, outcomes), lambda _: UNBOUNDED) == (value, value):
                    found.append(outcomes)
                    yield outcomes


def _given(index: Index, outcomes: dict[Atom, int]) -> Index:
    def rule(atom: Atom) -> Index | int | None:
        if atom in outcomes or not atom.op:
            return outcomes.get(atom)
        return call(atom.op, *(_given(arg, outcomes) for arg in atom.args))

    return index.rewrite(rule)
