"""Rewrites of a statement's limits, the formulas that say where each of its accesses is inside."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, product, symbol

_INSIDE = ".inside"


def with_explicit_limits(statement: st.Statement) -> st.Statement:
    """Turns joins into `where`s, and gives each access the limits that it has through its gathers."""
    statement = statement.transform(
        lambda node: _choose_piece(node, 0, len(node.pieces)) if isinstance(node, st.Join) else node
    )
    inherited: dict[str, tuple[Index, ...]] = {}

    def inherit(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access):
            return node
        names = st.symbols_of(node)
        return restrict(node, [limit for name, limits in inherited.items() if name in names for limit in limits])

    gathers: dict[str, st.Gather] = {}
    for gather in statement.gathers:
        value = st.transform(gather.value, inherit)
        gathers[gather.name], inherited[gather.name] = st.Gather(gather.name, value), ()
        if gather.name.endswith(_INSIDE):
            continue
        if any(_chooses(node) for node in st.walk(value)):
            # Which reads count depends on data, so a further gather says whether they were inside.
            flag = gather.name + _INSIDE
            gathers[flag], inherited[gather.name] = st.Gather(flag, _inside(value)), (symbol(flag) - 1,)
        else:
            reads = (node for node in st.walk(value) if isinstance(node, st.Access))
            inherited[gather.name] = tuple(limit for read in reads for limit in read.limits)
    target = inherit(statement.target)
    assert isinstance(target, st.Access)
    return replace(statement, target=target, value=st.transform(statement.value, inherit), gathers=(*gathers.values(),))


def restrict(node: st.Expr, limits: Iterable[Index]) -> st.Expr:
    """Gives every access in `node` further limits."""
    more = tuple(limits)
    return st.transform(
        node, lambda n: replace(n, limits=tuple(dict.fromkeys(n.limits + more))) if isinstance(n, st.Access) else n
    )


def _choose_piece(join: st.Join, first: int, stop: int) -> st.Expr:
    if stop - first == 1:
        limits = [join.position - end for end in join.ends[first - 1 : first] if first]
        return restrict(join.pieces[first], limits + [end - 1 - join.position for end in join.ends[first:stop]])
    middle = (first + stop) // 2
    later = st.Convert(st.IndexValue(at_least(join.position, join.ends[middle - 1])), Element.BOOL)
    return st.Apply("where", (later, _choose_piece(join, middle, stop), _choose_piece(join, first, middle)), join.type)


def _chooses(node: st.Expr) -> bool:
    return isinstance(node, st.Pad) or (isinstance(node, st.Apply) and node.op == "where")


def _inside(node: st.Expr) -> st.Expr:
    """An i32: 1 where no read that counts for a `pad` round `node` falls outside, else 0."""

    def holds(limits: Iterable[Index]) -> st.Expr:
        return st.Convert(st.IndexValue(product(at_least(limit, 0) for limit in limits)), Element.I32)

    def both(a: st.Expr, b: st.Expr) -> st.Expr:
        return st.Apply("and", (a, b), Element.I32)

    match node:
        case st.Access():
            return holds(node.limits)
        case st.Pad():
            return st.Apply("or", (both(holds(node.limits), _inside(node.operand)), _inside(node.fill)), Element.I32)
        case st.Apply(op="where", operands=(condition, then, otherwise)):
            return both(
                _inside(condition), st.Apply("where", (condition, _inside(then), _inside(otherwise)), Element.I32)
            )
    return reduce(both, map(_inside, st.children(node)), holds(()))


def limited(statement: st.Statement, axes: tuple[st.Axis, ...], limits: list[Index]) -> st.Statement:
    """`statement` over `axes`, touching nothing where one of `limits` is negative."""
    target = restrict(statement.target, limits)
    assert isinstance(target, st.Access)
    is_product, names = any(isinstance(node, st.Dot) for node in statement.nodes()), {axis.name for axis in axes}

    def limit(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access):
            return node
        # A factor that named the other factor's axes would make them a batch.
        own = names & st.symbols_of(node)
        return restrict(node, [each for each in limits if not is_product or own & each.symbols])

    return replace(statement.transform(limit), axes=axes, target=target)
