"""A kernel's body: statements, grids, and the loops, tiles, `let`s and choices in them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal, NoReturn

from tilekernel.compiler.check import formulas, schedules
from tilekernel.compiler.check.arithmetic import as_formula, converted
from tilekernel.compiler.check.assignments import check_assignment
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.schedule_fit import fit_schedule
from tilekernel.compiler.check.views import require_step
from tilekernel.compiler.program import For, Grid, If, Let, Range, Tile, TileNode
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import KEYS, Place, Schedule
from tilekernel.core.statements import Constant, Expr, Gather, IndexValue, Scalar, Statement
from tilekernel.grammar import limits, syntax


class Blocks:
    def __init__(self, names: Namespace, facts: Facts, overrides: Schedule, report: Report) -> None:
        self.names, self.facts, self.overrides, self.report = names, facts, overrides, report
        self.scalars = Scalars(names, facts)
        self._inherited: Schedule = {}
        self._block_size: int | None = None

    def kernel_body(self, block: syntax.Block) -> tuple[Statement | Grid, ...]:
        body: list[Statement | Grid] = []
        for node in block:
            with self.report.recovering():
                match node:
                    case syntax.Assignment():
                        body.append(self._assignment(node, in_grid=False))
                    case syntax.Grid():
                        body.append(self._grid(node))
                    case syntax.Require():
                        condition = self.scalars.at_launch(node.condition, "the condition of a `require`")
                        self.facts.require(condition, f"`require {node.condition}` does not hold", node.span)
                    case syntax.Let():
                        if self._let(node):
                            self.names.define(node.name.text, None)
                            message = "outside a `grid`, a `let` must be an integer formula that is not too large"
                            raise CompileError(message, node.span)
                    case syntax.Tile():
                        self.names.declare(node.name.text, node.name.span, "tile")
                        raise CompileError("a tile belongs inside a `grid`", node.span)
                    case syntax.Broken():
                        self._broken(node)
                    case _:
                        self._misplaced(node, "belongs inside a `grid`")
        return tuple(body)

    def _tile_body(self, block: syntax.Block, region: Span) -> tuple[TileNode, ...]:
        body: list[TileNode] = []
        with self.names.nested(region):
            for node in block:
                with self.report.recovering():
                    body += self._tile_statement(node)
        return tuple(body)

    def _tile_statement(self, node: syntax.Statement) -> list[TileNode]:
        match node:
            case syntax.Assignment():
                return [self._assignment(node, in_grid=True)]
            case syntax.Tile():
                return self._tile(node)
            case syntax.Let():
                return self._let(node)
            case syntax.For():
                return self._for(node)
            case syntax.If():
                return self._if(node)
            case syntax.Require():
                raise CompileError("`require` is checked before launch, so it belongs outside the `grid`", node.span)
            case syntax.Broken():
                self._broken(node)
        self._misplaced(node, "cannot stand inside another; `for` loops inside a workgroup")

    def _misplaced(self, node: syntax.Grid | syntax.For | syntax.If, problem: str) -> NoReturn:
        """Refuses a block. It is still read for the names in it, but its errors may only follow from this one."""
        quiet = Blocks(self.names, self.facts, {}, Report(self.report.most))
        with suppress(CompileError):
            if isinstance(node, syntax.Grid):
                quiet._grid(node)
            else:
                quiet._tile_statement(node)
        keyword = type(node).__name__.lower()
        article = "a " if isinstance(node, syntax.Grid) else ""
        raise CompileError(f"{article}`{keyword}` {problem}", node.span.first(len(keyword)))

    def _broken(self, node: syntax.Broken) -> NoReturn:
        """Checks the blocks of a statement whose syntax error the parser has reported."""
        is_loop = node.keyword in ("grid", "for") or bool(node.blocks)
        if not is_loop:
            self.names.declare_guesses(node.declared, "let" if node.keyword == "let" else "tile")
        with self.names.nested(node.span):
            self.names.declare_guesses(node.declared, "loop variable")
            if not is_loop:
                self.names.declare_guesses(node.subscripts, "index variable")
            for block in node.blocks:
                self._tile_body(block, node.span)
        raise CompileError([])

    def _settings(
        self, node: syntax.Assignment | syntax.Grid | syntax.For, place: Place
    ) -> tuple[schedules.Settings, Schedule]:
        """The node's schedule, and the one that statements in it inherit."""
        own, spans = schedules.check_clause(node.schedule, place, self.scalars.constant)
        inherited = {**self._inherited, **{name: value for name, value in own.items() if KEYS[name].inherited}}
        return schedules.combine(place, node.span, own, spans, self._inherited, self.overrides), inherited

    def _assignment(self, node: syntax.Assignment, in_grid: bool) -> Statement:
        place = Place.of(node.verb, in_grid)
        settings = schedules.Settings(node.span)
        with self.report.recovering():
            settings, _ = self._settings(node, place)
        statement = check_assignment(node, self.names, self.facts, in_grid)
        target = self.names.peek(node.target.name)
        assert isinstance(target, Buffer)
        fit_schedule(statement, place, target, settings, self._block_size)
        return replace(statement, schedule=settings.values)

    @contextmanager
    def _head(self, node: syntax.Grid | syntax.For, place: Place) -> Iterator[schedules.Settings]:
        """Opens the scope of a `grid` or `for`."""
        settings, outer = schedules.Settings(node.span), self._inherited
        with self.report.recovering():
            settings, self._inherited = self._settings(node, place)
        try:
            with self.names.nested(node.span):
                yield settings
        finally:
            self._inherited = outer

    def _grid(self, node: syntax.Grid) -> Grid:
        with self._head(node, Place.GRID) as settings:
            (self._block_size,) = settings.numbers("block") or (None,)
            ranges = []
            for written in node.ranges:
                with self.report.recovering():
                    ranges.append(self._range(written, lets=None))
            return Grid(tuple(ranges), self._tile_body(node.body, node.span), settings.values, node.span)

    def _for(self, node: syntax.For) -> list[TileNode]:
        nodes: list[TileNode] = []
        with self._head(node, Place.FOR) as settings:
            ranges = []
            with self.report.recovering():
                ranges.append(self._range(node.range, nodes))
            body = self._tile_body(node.body, node.span)
        return nodes + [For(checked, body, settings.values, node.span) for checked in ranges]

    def _range(self, node: syntax.Range, lets: list[TileNode] | None) -> Range:
        """Bounds that come from data are added to `lets`. A grid has none."""

        def bound(written: syntax.Expr) -> Index:
            if lets is None:
                index = self.scalars.at_launch(written, "a `grid`'s range")
                if not self.facts.known_at_launch(index):
                    raise CompileError("a `grid`'s ranges cannot depend on one another; use `for`", written.span)
                return index
            index, gathers = self.scalars.index(written)
            if not gathers:
                return index
            value, gathers = self.scalars.value(written)
            assert not isinstance(value, int | float)
            integer = value if value.type.is_integer else converted(value, Element.I32, written.span)
            lets.append(let := self._shared(self.names.generated("bound"), integer, gathers, written))
            return symbol(let.name)

        with self.names.declaring(node.name, node.span, "loop variable") as declared:
            declared.values = node
            start, stop, step = bound(node.start), bound(node.stop), bound(node.step) if node.step else Index.of(1)
            require_step(self.facts, step, node.step or node)
            name, count = self.names.unique(node.name), self.facts.count(start, stop, step)
            if not formulas.within_limits(count):
                raise CompileError(formulas.TOO_LARGE, node.span)
            self.facts.add_range(name, start, stop, step, count)
            declared.meaning = IndexValue(symbol(name))
        return Range(name, start, step, count)

    def _tile(self, node: syntax.Tile) -> list[TileNode]:
        with self.names.declaring(node.name.text, node.name.span, "tile") as declared:
            element, shape = self.names.element(node.type), tuple(map(self.scalars.constant, node.shape))
            if len(shape) > limits.RANK:
                raise CompileError(f"a tile has at most {limits.RANK} axes, not {len(shape)}", node.name.span)
            for written, length in zip(node.shape, shape):
                if length < 1:
                    raise CompileError(f"a tile's lengths must be positive, not {length}", written.span)
            if (elements := math.prod(shape)) > limits.TILE_ELEMENTS:
                message = f"this tile has {elements} elements; the limit is {limits.TILE_ELEMENTS}"
                raise CompileError(message, node.name.span)
            space: Literal["lds", "reg"] = "lds" if node.space == "lds" else "reg"
            tile = Tile(self.names.unique(node.name.text), space, element, shape, node.span)
            declared.meaning = Buffer(tile.name, element, tuple(map(Index.of, shape)), space)
        if node.value is None:
            return [tile]
        target, equals = syntax.Read(node.name.span, node.name.text, ()), syntax.Word(node.span, "=")
        return [tile, self._assignment(syntax.Assignment(node.span, "copy", target, equals, node.value, ()), True)]

    def _let(self, node: syntax.Let) -> list[TileNode]:
        with self.names.declaring(node.name.text, node.name.span, "let") as declared:
            value, gathers = self.scalars.value(node.value)
            if isinstance(value, int | float | Constant | Scalar) or as_formula(value) is not None:
                declared.meaning = value
                return []
            let = self._shared(self.names.unique(node.name.text), value, gathers, node)
            declared.meaning = Scalar(let.name, value.type)
        return [let]

    def _shared(self, name: str, value: Expr, gathers: tuple[Gather, ...], node: syntax.Node) -> Let:
        if value.type.is_integer:
            self.facts.add_integer(name, value.type)
        return Let(name, value, gathers, node.span)

    def _if(self, node: syntax.If) -> list[TileNode]:
        nodes: list[TileNode] = []
        condition = Index.of(0)
        with self.report.recovering():
            value, gathers = self.scalars.value(node.condition)
            holds = converted(value, Element.BOOL, node.condition.span)
            if (formula := as_formula(value)) is None and (formula := as_formula(holds)) is None:
                as_integer = converted(holds, Element.I32, node.span)
                nodes.append(let := self._shared(self.names.generated("condition"), as_integer, gathers, node))
                formula = symbol(let.name)
            condition = formula
        then, otherwise = self._tile_body(node.then, node.before_else), self._tile_body(node.otherwise, node.span)
        return [*nodes, If(condition, then, otherwise, node.span)]
