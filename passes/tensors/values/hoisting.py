"""Takes a statement apart, so that each reduction and each value that the parts share has a statement of its own."""

from collections import defaultdict
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, minimum, product, symbol
from tilekernel.core.schedule import Schedule
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, find, replacing, span_of
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.maps import build_let, build_map, read_let, read_map, replace_map
from tilekernel.passes.ir.unit import Unit

ONCE = "once.id"  # an axis of length 1, or 0 where a hoisted value is not needed
_PRODUCT_KEYS = ("tile", "stages", "split", "reduce", "cluster")  # on a statement with products, they mean only those
_INHERITED_KEYS = ("block", "load_cache", "scope", "math")


def hoist(unit: Unit, operation: Operation) -> None:
    """Hoists from a map or a `tk.let`, if it holds a reduction and has not been taken apart already."""
    if "origin" in operation.attributes or not find(operation, ops.Dot.OP_NAME, ops.Reduce.OP_NAME):
        return
    if ops.Map.matches(operation):
        statement = read_map(operation)
        named = statement.target.buffer if unit.space(statement.target.buffer) == "local" else None
        with before(operation):
            hoister = _Hoister(unit, statement, not ops.Kernel.matches(operation.parent), named)
            rest = hoister.run()
        ops.Map.update(replace_map(operation, rest), origin=hoister.origin)
        return
    name, value, gathers = read_let(operation)
    statement = st.Statement((), st.Access(name, (), (), value.type), value, gathers, span=span_of(operation))
    with replacing(operation):
        rest = _Hoister(unit, statement, in_grid=True).run()
        build_let(name, rest.value, rest.gathers)


def repeats_reductions(statement: st.Statement) -> bool:
    """Whether a loop over the parts of a statement in a grid would work out the same reductions for each."""
    cut = {axis.name for axis in statement.axes if axis.extent.constant is None}
    return bool(cut) and cut.isdisjoint(st.symbols_through(statement.gathers, *statement.reductions()))


class _Hoister:
    def __init__(self, unit: Unit, statement: st.Statement, in_grid: bool, name: str | None = None) -> None:
        """`name` is that of the `let`, if it is one. What is said of its value should use it."""
        pieces = [piece for node in statement.nodes() if isinstance(node, st.Join) for piece in node.pieces]
        if any(isinstance(node, st.Reduction) for node in st.walk(*pieces)):
            statement = with_explicit_limits(statement)  # once hoisted, it is also read where its piece is not chosen
        self.unit, self.statement, self.in_grid, self.origin = unit, statement, in_grid, unit.fresh("statement")
        self.reductions, self.name = statement.reductions(), name
        self.axes = dict.fromkeys([*statement.axes, *(axis for node in self.reductions for axis in node.axes)])
        self.gathers: list[st.Gather] = []  # those that are done

    def run(self) -> st.Statement:
        """Builds the hoisted statements, and gives what is left."""
        statement, shared = self.statement, _shared_by_parts(self.statement)
        parts: dict[st.Expr, dict[st.Expr, None]] = defaultdict(dict)
        for reduction in self.reductions:
            parts[st.first_part(reduction)][reduction] = None
        results: dict[st.Expr, st.Expr] = {}
        rebuilt: dict[int, st.Expr] = {}
        for gather, root in zip([*statement.gathers, None], statement.roots()):
            for node in st.post_order(root, skip=lambda node: id(node) in rebuilt):
                operands = tuple(rebuilt[id(child)] for child in st.children(node))
                if isinstance(node, st.Reduction):
                    for part in () if node in results else parts[st.first_part(node)]:
                        results[part] = self._define(st.with_children(part, operands), part is statement.value)
                    rebuilt[id(node)] = results[node]
                else:
                    value = st.with_children(node, operands)
                    rebuilt[id(node)] = self._define(value) if id(node) in shared and self._fits(value) else value
            self.gathers += [st.Gather(gather.name, rebuilt[id(root)])] if gather else []
        rest = statement.with_roots([rebuilt[id(root)] for root in statement.roots()]).without_unused_gathers()
        if any(isinstance(node, st.Dot) for node in self.reductions):
            kept = {key: each for key, each in rest.schedule.items() if key not in _PRODUCT_KEYS or each == "invariant"}
            rest = replace(rest, schedule=kept)
        return rest

    def _fits(self, value: st.Expr) -> bool:
        """A grid has no room for a shared value of any length, so each user works it out."""
        named = st.symbols_through(self.gathers, value)
        return not self.in_grid or all(axis.extent.constant is not None for axis in self.axes if axis.name in named)

    def _define(self, value: st.Expr, is_whole: bool = False) -> st.Access:
        """Builds a local tensor and the statement that fills it, and gives its element at the point."""
        reduced = value.axes if isinstance(value, st.Reduction) else ()
        named = st.symbols_through(self.gathers, value)
        axes = tuple(axis for axis in self.axes if axis.name in named and axis not in reduced)
        shape = tuple(axis.extent for axis in axes) or (Index.of(1),)
        if self.in_grid and any(extent.constant is None for extent in shape):
            raise CompileError(
                "in a grid, a value that a reduction takes from another must have a constant size; "
                "loop over windows of a constant size, or move the statement out of the grid",
                self.statement.span,
            )
        stem = {st.Dot: "product", st.Reduce: "reduction"}.get(type(value), "value")
        name = self.unit.fresh(self.name if is_whole and self.name else stem)
        ops.Tensor.dense(name, value.type, shape, local=True).create()
        target = st.Access(name, tuple(symbol(axis.name) for axis in axes) or (Index.of(0),), (), value.type)
        axes += self._only_if_needed(axes + reduced)
        gathers, schedule = st.gathers_for(self.gathers, value), self._schedule(value)
        build_map(st.Statement(axes, target, value, gathers, None, schedule, self.statement.span), origin=self.origin)
        return target

    def _only_if_needed(self, own: tuple[st.Axis, ...]) -> tuple[st.Axis, ...]:
        """An axis that is empty if the whole statement is. Nothing has checked the positions of an empty statement."""
        others = {axis.extent for axis in self.statement.axes} - {axis.extent for axis in own}
        extent = minimum(product(extent for extent in others if not extent.constant), 1)
        return () if extent == 1 else (st.Axis(ONCE, extent),)

    def _schedule(self, value: st.Expr) -> Schedule:
        given = self.statement.schedule
        if isinstance(value, st.Dot):
            return given
        return {key: each for key, each in given.items() if key in _INHERITED_KEYS or each == "invariant"}


def _shared_by_parts(statement: st.Statement) -> set[int]:
    """The `id`s of the values that several of the statements-to-be need.

    One that only a single statement uses stays in it, however often. So does one under a pad, a join or a gather,
    where it matters which reads fall outside.
    """
    nodes = list(st.post_order(*statement.roots()))
    guarded = [child for node in nodes if isinstance(node, st.Pad | st.Join) for child in st.children(node)]
    staying = set(map(id, st.walk(*guarded, *statement.roots()[:-1], skip=st.is_reduction)))
    users: dict[int, set[object]] = defaultdict(set, {id(root): {"rest"} for root in statement.roots()})
    shared = set()
    for node in reversed(nodes):
        owners = users[id(node)]
        if isinstance(node, st.Reduction):
            owners = {st.first_part(node)}
        elif len(owners) > 1 and st.children(node) and id(node) not in staying:
            shared.add(id(node))
            owners = {id(node)}
        for child in st.children(node):
            users[id(child)] |= owners
    return shared
