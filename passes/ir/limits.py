"""Rewrites of a statement's limits, the formulas that say where each of its accesses is inside."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Generic, TypeVar

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, product, symbol

_INSIDE = ".inside"
_Truth = TypeVar("_Truth")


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
            gathers[flag], inherited[gather.name] = st.Gather(flag, _inside_as_i32().of(value)), (symbol(flag) - 1,)
        else:
            reads = (node for node in st.walk(value) if isinstance(node, st.Access))
            inherited[gather.name] = tuple(limit for read in reads for limit in read.limits)
    value = st.transform(statement.value, inherit)
    return replace(statement.with_writes(inherit), value=value, gathers=(*gathers.values(),))


def stored_where_updated(statement: st.Statement) -> st.Access:
    """The `into` of a statement with explicit limits, with those of the update too."""
    assert statement.into is not None
    return replace(statement.into, limits=tuple(dict.fromkeys(statement.into.limits + statement.target.limits)))


def holds(limits: Iterable[Index], element: Element = Element.BOOL) -> st.Expr:
    """1 where all of `limits` are >= 0, else 0."""
    return st.Convert(st.IndexValue(product(at_least(limit, 0) for limit in limits)), element)


def restrict(node: st.Expr, limits: Iterable[Index]) -> st.Expr:
    """Gives every access in `node` further limits."""
    more = tuple(limits)
    return st.transform(
        node, lambda n: replace(n, limits=tuple(dict.fromkeys(n.limits + more))) if isinstance(n, st.Access) else n
    )


def zeroing_limits(node: st.Expr) -> tuple[Index, ...]:
    """Those outside which it is 0 by itself, as a read is, converted or not."""
    while isinstance(node, st.Convert):
        node = node.operand
    return node.limits if isinstance(node, st.Access) else ()


def zero_past(node: st.Expr, limits: Sequence[Index]) -> st.Expr:
    """0 where one of `limits` is negative."""
    if set(limits) <= set(zeroing_limits(node)):
        return node
    return st.where(holds(limits), node, st.Constant(0, node.type))


def restrict_reads(statement: st.Statement, limits: Sequence[Index]) -> st.Statement:
    return statement.transform(lambda node: restrict(node, limits) if isinstance(node, st.Access) else node)


def _choose_piece(join: st.Join, first: int, stop: int) -> st.Expr:
    if stop - first == 1:
        limits = [join.position - end for end in join.ends[first - 1 : first] if first]
        return restrict(join.pieces[first], limits + [end - 1 - join.position for end in join.ends[first:stop]])
    middle = (first + stop) // 2
    later = holds([join.position - join.ends[middle - 1]])
    return st.Apply("where", (later, _choose_piece(join, middle, stop), _choose_piece(join, first, middle)), join.type)


def _chooses(node: st.Expr) -> bool:
    return isinstance(node, st.Pad) or (isinstance(node, st.Apply) and node.op == "where")


@dataclass
class Inside(Generic[_Truth]):
    """Finds where no read that counts for a `pad` round a node falls outside, in the caller's kind of truth value.

    `holds` gives where some limits are all >= 0, `combine` applies `and` or `or`, and `choose` is a `where`.
    """

    holds: Callable[[tuple[Index, ...]], _Truth]
    combine: Callable[[str, _Truth, _Truth], _Truth]
    choose: Callable[[st.Expr, _Truth, _Truth], _Truth]
    _known: dict[st.Expr, _Truth] = field(default_factory=dict)

    def of(self, node: st.Expr) -> _Truth:
        for part in st.post_order(node, skip=self._known.__contains__):
            self._known[part] = self._from_operands(part, [self._known[child] for child in st.children(part)])
        return self._known[node]

    def kept(self, pad: st.Pad) -> _Truth:
        """Where a pad gives its operand and not its fill."""
        return self.combine("and", self.holds(pad.limits), self.of(pad.operand))

    def _from_operands(self, node: st.Expr, operands: list[_Truth]) -> _Truth:
        match node:
            case st.Access():
                return self.holds(node.limits)
            case st.Pad():
                return self.combine("or", self.kept(node), operands[1])
            case st.Apply(op="where"):
                return self.combine("and", operands[0], self.choose(node.operands[0], operands[1], operands[2]))
            case st.Dot() | st.Reduce():
                return self.holds(())
        return reduce(partial(self.combine, "and"), operands, self.holds(()))


def _inside_as_i32() -> Inside[st.Expr]:
    return Inside(partial(holds, element=Element.I32), lambda op, a, b: st.Apply(op, (a, b), Element.I32), st.where)


def limited(
    statement: st.Statement, axes: tuple[st.Axis, ...], limits: list[Index], keep_broadcasts: bool = False
) -> st.Statement:
    """`statement` over `axes`, touching nothing where one of `limits` is negative.

    With `keep_broadcasts` or a reduction, a read gets only the limits of its own axes. A factor that named the other
    factor's axes would make them a batch.
    """
    only_own, names = keep_broadcasts or statement.reductions(), {axis.name for axis in axes}

    def limit(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access):
            return node
        own = names & st.symbols_of(node)
        return restrict(node, [each for each in limits if not only_own or own & each.symbols])

    return replace(statement.transform(limit).with_writes(partial(restrict, limits=limits)), axes=axes)
