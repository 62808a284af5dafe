"""A statement as data: one typed assignment, made at every point of a box of index variables.

The checker produces these, and passes read them from `tk.map` ops and write them back. Views, windows and
broadcasts are already resolved into positions, and every conversion is explicit.

An expression is a graph. A node that several others have as an operand is a shared value, which is worked out once.
Everything here takes time in proportion to the graph, however large the tree that it would expand to.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index, IndexLike, symbol
from tilekernel.core.schedule import Schedule

_LONGEST_PATH = 64  # between landmarks


@dataclass(frozen=True)
class Axis:
    """An index variable. It runs from 0 to below `extent`, which is never negative."""

    name: str
    extent: Index


@dataclass(frozen=True, eq=False)
class Constant:
    """`value` is exactly representable in `type`. Unlike numbers, 0.0 and -0.0 differ, and NaN equals itself."""

    value: int | float
    type: Element

    def _key(self) -> tuple[Element, int | float | str]:
        return self.type, float(self.value).hex() if self.type.is_float or self.type.is_complex else self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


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


class _Compound:
    """A node with operands. Two are equal if their trees are, which is found without expanding either."""

    def _label(self) -> tuple[Any, ...]:
        """All that the node holds besides its operands."""
        own = (value for name, value in vars(self).items() if name not in _NOT_IN_LABELS)
        return type(self), len(children(cast(Expr, self))), *own

    def __hash__(self) -> int:
        if "_hash" not in vars(self):
            for node in post_order(cast(Expr, self), skip=lambda node: "_hash" in vars(node)):
                if isinstance(node, _Compound):
                    vars(node)["_hash"] = hash((node._label(), children(node)))
        return int(vars(self)["_hash"])

    def __eq__(self, other: object) -> bool:
        pending: list[tuple[Any, Any]] = [(self, other)]
        seen = set()
        while pending:
            a, b = pending.pop()
            if a is b or (id(a), id(b)) in seen:
                continue
            seen.add((id(a), id(b)))
            if not (type(a) is type(b) and (a._label() == b._label() if isinstance(a, _Compound) else a == b)):
                return False
            pending += zip(children(a), children(b))
        return True

    def __getstate__(self) -> dict[str, Any]:
        """Another process hashes strings differently."""
        return {name: value for name, value in vars(self).items() if name != "_hash"}


_NOT_IN_LABELS = {"operand", "operands", "fill", "pieces", "lhs", "rhs", "terms", "_hash"}


@dataclass(frozen=True, eq=False)
class Convert(_Compound):
    operand: Expr
    type: Element


@dataclass(frozen=True, eq=False)
class Apply(_Compound):
    """One of `operators.OPERATORS`, on operands of one arithmetic type: i32, u32, i64, u64, f32, f64, c64 or c128.

    Or `where`, which takes a bool and two operands of any one type, and keeps their bits. Or `bitcast`, which gives
    the bits of its operand another type of the same width. Or, in the passes, one of `operators.CODINGS`.
    """

    op: str
    operands: tuple[Expr, ...]
    type: Element
    fast: bool = False  # from `math = fast`. It is the operator's own, as fusion moves it into other statements


@dataclass(frozen=True, eq=False)
class Pad(_Compound):
    """`fill` wherever one of `limits` is negative or an access in `operand` is outside.

    Accesses under an inner `Pad`'s operand, in a `Join` piece or `where` arm not chosen, or under a `Dot` or a
    `Reduce` do not count.
    """

    operand: Expr
    fill: Expr
    limits: tuple[Index, ...]
    type: Element


@dataclass(frozen=True, eq=False)
class Join(_Compound):
    """The first piece whose entry in `ends` is above `position`, else the last, which has no entry.

    Only the chosen piece is read. Its positions already have the piece's start taken off.
    """

    position: Index
    ends: tuple[Index, ...]
    pieces: tuple[Expr, ...]
    type: Element


@dataclass(frozen=True, eq=False)
class Dot(_Compound):
    """The sum over `axes` of `lhs * rhs`. The operands keep their own types; `type` is the sum's."""

    lhs: Expr
    rhs: Expr
    axes: tuple[Axis, ...]
    type: Element


@dataclass(frozen=True)
class Partial:
    """In a `Combiner`, one part of the first (`side` 0) or the second (1) of the two states that it joins."""

    side: int
    part: int
    type: Element


@dataclass(frozen=True)
class Combiner:
    """Joins two states of a reduction, each a tuple of values. See `combiners.py`.

    `combined` has an expression for each part, over constants and `Partial`s alone. It must be associative and
    commutative but for rounding, and must leave any state as it is when the other is `identity`.
    """

    identity: tuple[Constant, ...]
    combined: tuple[Expr, ...]

    def combine(self, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
        def bound(node: Expr) -> Expr:
            return (first, second)[node.side][node.part] if isinstance(node, Partial) else node

        return transform_all(self.combined, bound)


@dataclass(frozen=True, eq=False)
class Reduce(_Compound):
    """One part of the state that `combiner` makes of the states `terms`, one for each point of `axes`.

    Nodes that differ only in `part` are one reduction, which is worked out once.
    """

    terms: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    combiner: Combiner
    part: int = 0

    @property
    def type(self) -> Element:
        return self.combiner.identity[self.part].type


# A product is a reduction too. Within a statement, an axis of one has no name of the statement's own axes, axes of
# one name have one extent, and no extent depends on an axis. The innermost reduction with that axis binds a name.
Reduction = Dot | Reduce
Expr = Constant | Scalar | IndexValue | Access | Partial | Convert | Apply | Pad | Join | Dot | Reduce


@dataclass(frozen=True)
class Gather:
    """A position that comes from data: the symbol `name` is the integer `value` at the same point, as an i64.

    `value` may name earlier gathers, and the axes of a reduction that uses it.
    """

    name: str
    value: Expr


@dataclass(frozen=True)
class Statement:
    """`target = value` at every point of `axes`, reading everything before writing anything.

    `value` has the target's type. With `combine`, an atomic's operator, the write is atomic. `into` then
    may take what the target held just before each update that is made. It has the target's type, and another buffer.
    """

    axes: tuple[Axis, ...]
    target: Access
    value: Expr
    gathers: tuple[Gather, ...] = ()
    combine: str | None = None
    schedule: Schedule = field(default_factory=dict)
    span: Span | None = None
    into: Access | None = field(default=None, kw_only=True)

    def writes(self) -> list[Access]:
        return [self.target, self.into] if self.into else [self.target]

    def with_writes(self, rule: Callable[[Access], Expr]) -> Statement:
        target, *into = (cast(Access, rule(access)) for access in self.writes())
        return replace(self, target=target, into=into[0] if into else None)

    def roots(self) -> list[Expr]:
        """The values of the gathers, and then the statement's own."""
        return [*(gather.value for gather in self.gathers), self.value]

    def with_roots(self, roots: Sequence[Expr]) -> Statement:
        gathers = tuple(Gather(gather.name, root) for gather, root in zip(self.gathers, roots))
        return replace(self, value=roots[-1], gathers=gathers)

    def nodes(self) -> Iterator[Expr]:
        """Every expression that is read, those of the gathers first."""
        return walk(*self.roots())

    def reductions(self) -> list[Reduction]:
        return [node for node in self.nodes() if isinstance(node, Reduction)]

    def without_unused_gathers(self) -> Statement:
        return replace(self, gathers=gathers_for(self.gathers, self.value, *self.writes()))

    def reads(self) -> list[Access]:
        return list(dict.fromkeys(node for node in self.nodes() if isinstance(node, Access)))

    def covers(self, shape: Sequence[Index]) -> bool:
        """Whether it writes all of a target of this shape, as a variable of its own walks each whole axis."""
        walked = Counter((symbol(axis.name), axis.extent) for axis in self.axes)
        return not self.target.limits and walked == Counter(zip(self.target.at, shape))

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
        return self.with_roots(transform_all(self.roots(), rule))

    def reading(self, values: Mapping[str, Expr]) -> Statement:
        """The statement with a value in the place of each read of some buffers."""
        return self.transform(lambda node: values.get(node.buffer, node) if isinstance(node, Access) else node)

    def map_indices(self, rule: Callable[[Index], Index]) -> Statement:
        mapped = partial(map_own_indices, rule=rule)
        return replace(
            self.transform(mapped).with_writes(mapped), axes=tuple(Axis(a.name, rule(a.extent)) for a in self.axes)
        )

    def substitute(self, values: Mapping[str, IndexLike]) -> Statement:
        return self.map_indices(lambda index: index.substitute(values))


def is_reduction(node: Expr) -> bool:
    return isinstance(node, Reduction)


def first_part(node: Reduction) -> Reduction:
    """The same node for all the parts of one reduction."""
    return replace(node, part=0) if isinstance(node, Reduce) and node.part else node


def walked_shape(access: Access, axes: Sequence[Axis]) -> tuple[Index, ...] | None:
    """The shape of the box that an access covers, if each of its positions is an axis of its own, or 0."""
    extents = {symbol(axis.name): axis.extent for axis in axes}
    shape = [Index.of(1) if position == 0 else extents.pop(position, None) for position in access.at]
    return None if access.limits or None in shape else cast(tuple[Index, ...], tuple(shape))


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
        case Reduce():
            return node.terms
    return ()


def with_children(node: Expr, parts: tuple[Expr, ...]) -> Expr:
    if all(new is old for new, old in zip(parts, children(node))):
        return node
    match node:
        case Convert():
            return Convert(parts[0], node.type)
        case Apply():
            return Apply(node.op, parts, node.type, node.fast)
        case Pad():
            return Pad(parts[0], parts[1], node.limits, node.type)
        case Join():
            return Join(node.position, node.ends, parts, node.type)
        case Dot():
            return Dot(parts[0], parts[1], node.axes, node.type)
    assert isinstance(node, Reduce)
    return Reduce(parts, node.axes, node.combiner, node.part)


def walk(*roots: Expr, skip: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each node once, from left to right and before its operands. It leaves out what only `skip`ped nodes lead to."""
    pending, seen = list(reversed(roots)), set()
    while pending:
        if id(node := pending.pop()) not in seen and not (skip and skip(node)):
            seen.add(id(node))
            yield node
            pending.extend(reversed(children(node)))


def post_order(*roots: Expr, skip: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Like `walk`, but each node comes after its operands."""
    pending, seen = [(root, False) for root in reversed(roots)], set()
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif id(node) not in seen and not (skip and skip(node)):
            seen.add(id(node))
            pending.append((node, True))
            pending.extend((child, False) for child in reversed(children(node)))


def landmarks(*roots: Expr) -> list[Expr]:
    """The shared values, and nodes that cut long paths, each after those below it. None is a leaf.

    A recursive evaluator that takes these first, and keeps their values, visits each node once and never goes deep.
    """
    nodes = [node for node in post_order(*roots) if isinstance(node, _Compound)]
    uses = Counter(map(id, [*roots, *(child for node in nodes for child in children(node))]))
    found: list[Expr] = []
    heights: dict[int, int] = {}
    for node in nodes:
        height = 1 + max(heights.get(id(child), 0) for child in children(node))
        if uses[id(node)] > 1 or height > _LONGEST_PATH:
            found.append(node)
        else:
            heights[id(node)] = height
    return found


def transform(node: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Rebuilds `node` from the leaves up, passing each part through `rule`. What was shared stays shared."""
    return transform_all([node], rule)[0] if isinstance(node, _Compound) else rule(node)


def transform_all(roots: Sequence[Expr], rule: Callable[[Expr], Expr]) -> list[Expr]:
    rebuilt: dict[int, Expr] = {}
    for node in post_order(*roots):
        rebuilt[id(node)] = rule(with_children(node, tuple(rebuilt[id(child)] for child in children(node))))
    return [rebuilt[id(root)] for root in roots]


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
        case Dot() | Reduce():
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
        case Dot() | Reduce():
            return replace(node, axes=tuple(Axis(axis.name, rule(axis.extent)) for axis in node.axes))
    return node


def substitute(node: Expr, values: Mapping[str, IndexLike]) -> Expr:
    return transform(node, lambda part: map_own_indices(part, lambda index: index.substitute(values)))


def symbols_of(*nodes: Expr) -> frozenset[str]:
    """The symbols in all of their indices."""
    return frozenset().union(*(index.symbols for part in walk(*nodes) for index in own_indices(part)))


def symbols_through(gathers: Sequence[Gather], *nodes: Expr) -> frozenset[str]:
    """The symbols of `nodes`, and of the gathers that they need."""
    names = symbols_of(*nodes)
    for gather in reversed(gathers):
        if gather.name in names:
            names |= symbols_of(gather.value)
    return names


def gathers_for(gathers: Sequence[Gather], *nodes: Expr) -> tuple[Gather, ...]:
    """Those of `gathers` that `nodes` need, directly or through others."""
    names = symbols_through(gathers, *nodes) if gathers else ()
    return tuple(gather for gather in gathers if gather.name in names)


def as_type(value: Expr, element: Element) -> Expr:
    """With a conversion, unless it has that type."""
    return value if value.type is element else Convert(value, element)


def where(condition: Expr, then: Expr, otherwise: Expr) -> Apply:
    return Apply("where", (condition, then, otherwise), then.type)
