"""A statement as data: one typed assignment, made at every point of a box of index variables.

The checker produces these, and passes read them from `tk.map` ops and write them back. Views, windows and
broadcasts are already resolved into positions, and every conversion is explicit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index, IndexLike
from tilekernel.core.schedule import Schedule

_INTEGER, _FLOATING = ("signed", "unsigned"), ("float", "complex")
_REAL, _ANY = (*_INTEGER, "float"), _INTEGER + _FLOATING
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
ATOMIC_OPERATORS = ("add", "sub", "min", "max", "and", "or", "xor")
# For each operator of `Apply`, the number of its operands and the kinds of element that they may be.
OPERATORS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("add", "sub", "mul", "eq", "ne"), (2, _ANY)),
    **dict.fromkeys(("floordiv", "mod", "ceildiv", "min", "max", "lt", "le", "gt", "ge"), (2, _REAL)),
    **dict.fromkeys(("and", "or", "xor", "shl", "shr"), (2, _INTEGER)),
    **dict.fromkeys(("neg", "abs", "conj"), (1, _ANY)),
    **dict.fromkeys(("sqrt", "exp", "log", "tanh"), (1, _FLOATING)),
    **dict.fromkeys(("gelu", "silu"), (1, ("float",))),
    "div": (2, _FLOATING),
    "invert": (1, _INTEGER),
    "relu": (1, _REAL),
}


def operator_type(op: str, operands: Sequence[Element]) -> Element:
    """The type of an `Apply`. Raises `ValueError` if the operator does not take such operands."""
    if op != "where" and op not in OPERATORS:
        raise ValueError(f"there is no operator {op}")
    last = operands[-1]
    if op == "where":
        fits = list(operands) == [Element.BOOL, last, last]
    else:
        count, kinds = OPERATORS[op]
        fits = list(operands) == [last] * count and last.kind in kinds and last.bits >= 32
    if not fits:
        raise ValueError(f"{op} does not take ({', '.join(map(str, operands))})")
    if op == "abs" and last.is_complex:
        return Element(f"f{last.bits // 2}")
    return Element.BOOL if op in COMPARISONS else last


@dataclass(frozen=True)
class Axis:
    """An index variable. It runs from 0 to below `extent`, which is never negative."""

    name: str
    extent: Index


@dataclass(frozen=True)
class Constant:
    """`value` is exactly representable in `type`."""

    value: int | float
    type: Element


@dataclass(frozen=True)
class Scalar:
    """A scalar parameter or a `let`. An integer one is also a symbol of that name in any `Index`."""

    name: str
    type: Element


@dataclass(frozen=True)
class IndexValue:
    """An index used as a number."""

    index: Index
    type: Element = Element.I64


@dataclass(frozen=True)
class Access:
    """One element of a tensor or tile, with a position in `at` for each of its axes.

    It is *inside* where every one of `limits` is >= 0 and every gather that it names was itself read inside.
    Outside, it reads as zero and is not written. Inside, `at` is within the buffer: a limit is left out only
    where the axes' extents or a check before launch make it true.
    """

    buffer: str
    at: tuple[Index, ...]
    limits: tuple[Index, ...]
    type: Element


@dataclass(frozen=True)
class Convert:
    operand: Expr
    type: Element


@dataclass(frozen=True)
class Apply:
    """One of `OPERATORS`, on operands of one arithmetic type: i32, u32, i64, u64, f32, f64, c64 or c128.

    Or `where`, which takes a bool and two operands of any one type, and keeps their bits.
    """

    op: str
    operands: tuple[Expr, ...]
    type: Element


@dataclass(frozen=True)
class Pad:
    """`fill` wherever one of `limits` is negative or an access in `operand` is outside.

    Accesses under an inner `Pad`'s operand, in a `Join` piece or `where` arm not chosen, or under a `Dot` do not count.
    """

    operand: Expr
    fill: Expr
    limits: tuple[Index, ...]
    type: Element


@dataclass(frozen=True)
class Join:
    """The first piece whose entry in `ends` is above `position`, else the last, which has no entry.

    Only the chosen piece is read. Its positions already have the piece's start taken off.
    """

    position: Index
    ends: tuple[Index, ...]
    pieces: tuple[Expr, ...]
    type: Element


@dataclass(frozen=True)
class Dot:
    """The sum over `axes` of `lhs * rhs`. The operands keep their own types; `type` is the sum's."""

    lhs: Expr
    rhs: Expr
    axes: tuple[Axis, ...]
    type: Element


Expr = Constant | Scalar | IndexValue | Access | Convert | Apply | Pad | Join | Dot


@dataclass(frozen=True)
class Gather:
    """A position that comes from data: the symbol `name` is the integer `value` at the same point, as an i64.

    `value` may name earlier gathers, and the axes of a `Dot` that uses it.
    """

    name: str
    value: Expr


@dataclass(frozen=True)
class Statement:
    """`target = value` at every point of `axes`, reading everything before writing anything.

    `value` has the target's type. With `combine`, one of `ATOMIC_OPERATORS`, the write is atomic.
    """

    axes: tuple[Axis, ...]
    target: Access
    value: Expr
    gathers: tuple[Gather, ...] = ()
    combine: str | None = None
    schedule: Schedule = field(default_factory=dict)
    span: Span | None = None

    def nodes(self) -> Iterator[Expr]:
        """Every expression that is read, those of the gathers first."""
        for gather in self.gathers:
            yield from walk(gather.value)
        yield from walk(self.value)

    def reads(self) -> list[Access]:
        return list(dict.fromkeys(node for node in self.nodes() if isinstance(node, Access)))

    def source_axes(self) -> tuple[Axis, ...]:
        """The axes in the order of the read that has most of them, which is how `sub` and `threads` count."""
        orders = [
            dict.fromkeys(axis for position in node.at for axis in self.axes if axis.name in position.symbols)
            for node in walk(self.value)
            if isinstance(node, Access)
        ]
        return tuple(max(orders, key=len, default={}) | dict.fromkeys(self.axes))

    def transform(self, rule: Callable[[Expr], Expr]) -> Statement:
        """Applies `rule` to every expression that is read, from the leaves up."""
        gathers = tuple(Gather(gather.name, transform(gather.value, rule)) for gather in self.gathers)
        return replace(self, value=transform(self.value, rule), gathers=gathers)

    def map_indices(self, rule: Callable[[Index], Index]) -> Statement:
        mapped = self.transform(lambda node: map_own_indices(node, rule))
        target = map_own_indices(self.target, rule)
        assert isinstance(target, Access)
        return replace(mapped, target=target, axes=tuple(Axis(a.name, rule(a.extent)) for a in self.axes))

    def substitute(self, values: Mapping[str, IndexLike]) -> Statement:
        return self.map_indices(lambda index: index.substitute(values))


def children(node: Expr) -> tuple[Expr, ...]:
    match node:
        case Convert():
            return (node.operand,)
        case Apply():
            return node.operands
        case Pad():
            return node.operand, node.fill
        case Join():
            return node.pieces
        case Dot():
            return node.lhs, node.rhs
    return ()


def walk(node: Expr) -> Iterator[Expr]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(children(node)))


def transform(node: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Rebuilds `node` from the leaves up, passing each part through `rule`."""
    parts = tuple(map(transform, children(node), repeat(rule)))  # no frame but this one for each level
    match node:
        case Convert():
            node = Convert(parts[0], node.type)
        case Apply():
            node = Apply(node.op, parts, node.type)
        case Pad():
            node = Pad(parts[0], parts[1], node.limits, node.type)
        case Join():
            node = Join(node.position, node.ends, parts, node.type)
        case Dot():
            node = Dot(parts[0], parts[1], node.axes, node.type)
    return rule(node)


def own_indices(node: Expr) -> tuple[Index, ...]:
    """The indices that `node` holds itself, not those of its children."""
    match node:
        case IndexValue():
            return (node.index,)
        case Access():
            return node.at + node.limits
        case Pad():
            return node.limits
        case Join():
            return node.position, *node.ends
        case Dot():
            return tuple(axis.extent for axis in node.axes)
    return ()


def map_own_indices(node: Expr, rule: Callable[[Index], Index]) -> Expr:
    match node:
        case IndexValue():
            return IndexValue(rule(node.index))
        case Access():
            return Access(node.buffer, tuple(map(rule, node.at)), tuple(map(rule, node.limits)), node.type)
        case Pad():
            return replace(node, limits=tuple(map(rule, node.limits)))
        case Join():
            return replace(node, position=rule(node.position), ends=tuple(map(rule, node.ends)))
        case Dot():
            return replace(node, axes=tuple(Axis(axis.name, rule(axis.extent)) for axis in node.axes))
    return node


def substitute(node: Expr, values: Mapping[str, IndexLike]) -> Expr:
    return transform(node, lambda part: map_own_indices(part, lambda index: index.substitute(values)))


def symbols_of(node: Expr) -> frozenset[str]:
    """The symbols in all of its indices."""
    return frozenset().union(*(index.symbols for part in walk(node) for index in own_indices(part)))
