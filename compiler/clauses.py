"""Adds tuned settings to a kernel's `with` clauses, so that they are checked as if the user had written them."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilekernel.compiler.program import Definition, For, Grid, Kernel, within
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.schedule import KEYS, ORDER_KEEPING_KEYS, Clauses, ScheduleValue, clause_text
from tilekernel.core.statements import Statement
from tilekernel.grammar import syntax

Site = Statement | Grid | For

# Keys that set one thing, so that writing either settles it.
_ALIKE = ({"groups", "occupancy"}, {"cache", "load_cache"}, {"cache", "store_cache"})


def sites(kernel: Kernel) -> list[Site]:
    """What `Clauses` counts: each `grid`, `for` and whole-tensor statement but a scalar `let`, in order."""
    steps = (step for step in kernel.body if not isinstance(step, Definition) or step.axes)
    return [site for step in steps for site in (step, *(node for node in within([step]) if isinstance(node, For)))]


def is_tunable(kernel: Kernel, key: str) -> bool:
    """Results are stored by shape, and statements may share a launch. So one invariant sum restricts them all."""
    statements = (node for node in within(kernel.body) if isinstance(node, Statement))
    return key in ORDER_KEEPING_KEYS or all(node.schedule.get("reduce") != "invariant" for node in statements)


def clause_lines(kernel: Kernel, clauses: Clauses) -> Iterator[str]:
    for number, site in enumerate(sites(kernel)):
        if schedule := {key: value for at, key, value in clauses if at == number}:
            yield f"line {site.span.line if site.span else '?'}: {clause_text(schedule)}"


def add_clauses(source: syntax.Source, name: str, clauses: Clauses) -> syntax.Source:
    """The source without its other kernels. A key that the source sets keeps its value."""
    numbers = itertools.count()

    def visit(node: syntax.Statement, in_grid: bool, inherited: set[str]) -> syntax.Statement:
        if isinstance(node, syntax.If):
            then, otherwise = (tuple(visit(n, True, inherited) for n in arm) for arm in (node.then, node.otherwise))
            return replace(node, then=then, otherwise=otherwise)
        if not isinstance(node, syntax.Grid | syntax.For | syntax.Assignment | syntax.Let):
            return node
        if isinstance(node, syntax.Let) and not node.variables:
            return node
        if isinstance(node, syntax.Assignment | syntax.Let) and in_grid:
            return node
        number, written = next(numbers), inherited | {setting.key for setting in node.schedule}
        settled = written.union(*(keys for keys in _ALIKE if keys & written))
        added = [
            _setting(node.span, key, value) for site, key, value in clauses if site == number and key not in settled
        ]
        node = replace(node, schedule=(*node.schedule, *added))
        if isinstance(node, syntax.Assignment | syntax.Let):
            return node
        passed_on = {key for key in written if key in KEYS and KEYS[key].inherited}
        return replace(node, body=tuple(visit(child, True, passed_on) for child in node.body))

    kernel = next(node for node in source if isinstance(node, syntax.Kernel) and node.name.text == name)
    kernel = replace(kernel, body=tuple(visit(node, False, set()) for node in kernel.body))
    count = next(numbers)
    if beyond := [site for site, _, _ in clauses if site >= count]:
        raise CompileError(f"a clause is for site {beyond[0]}, and `{name}` has only {count}", kernel.span)
    return *(node for node in source if not isinstance(node, syntax.Kernel)), kernel


def _setting(span: Span, key: str, value: ScheduleValue) -> syntax.Setting:
    if isinstance(value, tuple):
        return syntax.Setting(span, key, tuple(syntax.Number(span, number) for number in value))
    return syntax.Setting(
        span, key, syntax.Read(span, value, ()) if isinstance(value, str) else syntax.Number(span, value)
    )
