"""A kernel's body: statements, grids, and the loops, tiles, `let`s and choices in them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal, NoReturn

from tilekernel.compiler.check import schedules
from tilekernel.compiler.check.arithmetic import as_formula, converted
from tilekernel.compiler.check.assignments import check_assignment
from tilekernel.compiler.check.definitions import check_definition
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.precision import lets_for_f64
from tilekernel.compiler.check.ranges import Ranges
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.schedule_fit import fit_schedule
from tilekernel.compiler.check.variables import reductions_in
from tilekernel.compiler.program import Definition, For, Grid, If, Tile, TileNode
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import KEYS, Place, Schedule
from tilekernel.core.statements import Access, Constant, Expr, Gather, Reduction, Scalar, Statement, walk
from tilekernel.grammar import limits, syntax

_SHORT = 32  # nodes of an expression


class Blocks:
    """Checks the blocks of one kernel. An error goes to `report`, and checking goes on with the next statement."""

    def __init__(self, names: Namespace, facts: Facts, overrides: Schedule, report: Report) -> None:
        self.names, self.facts, self.overrides, self.report = names, facts, overrides, report
        self.scalars = Scalars(names, facts)
        self._inherited: Schedule = {}
        self._block_size: int | None = None
        self._for_f64: set[syntax.Node] = set()

    def kernel_body(self, block: syntax.Block) -> tuple[Statement | Grid, ...]:
        body: list[Statement | Grid] = []
        self._for_f64 = lets_for_f64(block, self.names)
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
                        body += self._definition(node, in_grid=False) if node.variables else self._outer_let(node)
                    case syntax.Tile():
                        self.names.declare(node.name.text, node.name.span, "tile")
                        raise CompileError("a tile belongs inside a `grid`", node.span)
                    case syntax.Broken():
                        self._broken(node)
                    case _:
                        keyword = "for" if isinstance(node, syntax.For) else "if"
                        self._misplaced(node, keyword, f"`{keyword}` belongs inside a `grid`")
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
                return [*self._definition(node, in_grid=True)] if node.variables else self._let(node)
            case syntax.For():
                return self._for(node)
            case syntax.If():
                return self._if(node)
            case syntax.Require():
                raise CompileError("`require` is checked before launch, so it belongs outside the `grid`", node.span)
            case syntax.Broken():
                self._broken(node)
        self._misplaced(node, "grid", "a `grid` cannot stand inside another; `for` loops inside a workgroup")

    def _misplaced(self, node: syntax.Grid | syntax.For | syntax.If, keyword: str, message: str) -> NoReturn:
        """Refuses a block. It is still read for the names in it, but its errors may only follow from this one."""
        quiet = Blocks(self.names, self.facts, {}, Report(self.report.most))
        with suppress(CompileError):
            if isinstance(node, syntax.Grid):
                quiet._grid(node)
            else:
                quiet._tile_statement(node)
        raise CompileError(message, node.span.first(len(keyword)))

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
        self, node: syntax.Assignment | syntax.Let | syntax.Grid | syntax.For, place: Place
    ) -> tuple[schedules.Settings, Schedule]:
        """The node's schedule, and the one that statements in it inherit."""
        own, spans = schedules.check_clause(node.schedule, place, self.scalars.constant)
        inherited = {**self._inherited, **{name: value for name, value in own.items() if KEYS[name].inherited}}
        return schedules.combine(place, node.span, own, spans, self._inherited, self.overrides), inherited

    def _statement_settings(self, node: syntax.Assignment | syntax.Let, place: Place) -> schedules.Settings:
        settings = schedules.Settings(node.span)
        with self.report.recovering():
            settings, _ = self._settings(node, place)
        return settings

    def _assignment(self, node: syntax.Assignment, in_grid: bool) -> Statement:
        place = Place.of(node.verb, in_grid)
        settings = self._statement_settings(node, place)
        statement = check_assignment(node, self.names, self.facts, in_grid)
        target = self.names.peek(node.target.name)
        assert isinstance(target, Buffer)
        fit_schedule(statement, place, target.kind, settings, self._block_size)
        return replace(statement, schedule=settings.values)

    def _scheduled(self, node: syntax.Let, definition: Definition, in_grid: bool) -> Definition:
        place = Place.of("let", in_grid)
        settings = self._statement_settings(node, place)
        with self.report.recovering():
            fit_schedule(definition, place, "let", settings, self._block_size)
        return replace(definition, schedule=settings.values)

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
            checker, ranges = Ranges(self.scalars, of_grid=True), []
            for written in node.ranges:
                with self.report.recovering():
                    ranges.append(checker.check(written))
            return Grid(tuple(ranges), self._tile_body(node.body, node.span), settings.values, node.span)

    def _for(self, node: syntax.For) -> list[TileNode]:
        with self._head(node, Place.FOR) as settings:
            checker, ranges = Ranges(self.scalars, of_grid=False), []
            with self.report.recovering():
                ranges.append(checker.check(node.range))
            body = self._tile_body(node.body, node.span)
        return [*checker.lets, *(For(checked, body, settings.values, node.span) for checked in ranges)]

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
            tile = Tile(self.names.unique(node.name.text), space, element, shape or (1,), node.span)
            declared.meaning = Buffer(tile.name, element, tuple(map(Index.of, shape)), space)
        if node.value is None:
            return [tile]
        target, equals = syntax.Read(node.name.span, node.name.text, ()), syntax.Word(node.span, "=")
        multiplies = any(isinstance(part, syntax.MatMul) for part in node.value.walk())
        verb = "compute" if multiplies or reductions_in(node.value, self.names) else "copy"
        return [tile, self._assignment(syntax.Assignment(node.span, verb, target, equals, node.value, None, ()), True)]

    def _definition(self, node: syntax.Let, in_grid: bool) -> list[Definition]:
        with self.names.declaring(node.name.text, node.name.span, "let") as declared:
            definition = check_definition(node, self.scalars, in_grid, node in self._for_f64)
            declared.meaning = Buffer(definition.target.buffer, definition.target.type, definition.shape, "let")
        return [self._scheduled(node, definition, in_grid)]

    def _outer_let(self, node: syntax.Let) -> list[Definition]:
        """A scalar outside a grid. A short one that reads no tensor is worked out wherever it is used."""
        with self.names.declaring(node.name.text, node.name.span, "let") as declared:
            value, gathers = self.scalars.value(node.value, in_grid=False, for_f64=node in self._for_f64)
            if isinstance(value, Number) or (not gathers and _is_short_and_pure(value)):
                declared.meaning = value
                self._statement_settings(node, Place.COMPUTE)
                return []
            declared.meaning = target = Access(self.names.unique(node.name.text), (Index.of(0),), (), value.type)
        return [self._scheduled(node, Definition((), target, value, gathers, span=node.span), in_grid=False)]

    def _let(self, node: syntax.Let) -> list[TileNode]:
        settings = self._statement_settings(node, Place.TILE_COMPUTE)
        with self.names.declaring(node.name.text, node.name.span, "let") as declared:
            value, gathers = self.scalars.value(node.value, for_f64=node in self._for_f64)
            if isinstance(value, Number | Constant | Scalar) or as_formula(value) is not None:
                declared.meaning = value
                return []
            name = self.names.unique(node.name.text)
            declared.meaning = Scalar(name, value.type)
        return self._shared(name, value, gathers, settings)

    def _shared(
        self, name: str, value: Expr, gathers: tuple[Gather, ...], settings: schedules.Settings
    ) -> list[TileNode]:
        """A `Let` has no schedule, so a sum that must be invariant gets a statement before it."""
        target = Access(f"{name}.value", (Index.of(0),), (), value.type)
        definition = Definition((), target, value, gathers, span=settings.span)
        fit_schedule(definition, Place.TILE_COMPUTE, "let", settings, self._block_size)
        if settings.values.get("reduce") != "invariant":
            return [self.scalars.shared(name, value, gathers, settings.span)]
        return [replace(definition, schedule=settings.values), self.scalars.shared(name, target, (), settings.span)]

    def _if(self, node: syntax.If) -> list[TileNode]:
        nodes: list[TileNode] = []
        condition = Index.of(0)
        with self.report.recovering():
            value, gathers = self.scalars.value(node.condition)
            holds = converted(value, Element.BOOL, node.condition.span)
            if (formula := as_formula(value)) is None and (formula := as_formula(holds)) is None:
                name, as_integer = self.names.generated("condition"), converted(holds, Element.I32, node.span)
                settings = schedules.combine(Place.TILE_COMPUTE, node.span, {}, {}, self._inherited, self.overrides)
                nodes, formula = self._shared(name, as_integer, gathers, settings), symbol(name)
            condition = formula
        then, otherwise = self._tile_body(node.then, node.before_else), self._tile_body(node.otherwise, node.span)
        return [*nodes, If(condition, then, otherwise, node.span)]


def _is_short_and_pure(value: Expr) -> bool:
    nodes = list(walk(value))
    return len(nodes) <= _SHORT and not any(isinstance(node, Access | Reduction) for node in nodes)
