"""What a launch may assume of how a kernel uses its tensors."""

from collections.abc import Sequence
from dataclasses import replace

from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.views import limits_within
from tilekernel.compiler.program import Grid, Let, Range, within
from tilekernel.core.index import Index, symbol
from tilekernel.core.records import Parameter
from tilekernel.core.statements import Access, Statement, walk


def with_usage(parameters: list[Parameter], body: Sequence[Statement | Grid], facts: Facts) -> tuple[Parameter, ...]:
    shapes = {parameter.name: parameter.shape for parameter in parameters if parameter.shape is not None}
    atomic: set[str] = set()
    read: set[str] = set()
    filled: set[str] = set()
    for node in body:
        for leaf in (part for part in within([node]) if isinstance(part, Statement | Let)):
            parts = walk(leaf.value, *(gather.value for gather in leaf.gathers))
            read.update(part.buffer for part in parts if isinstance(part, Access))
            if isinstance(leaf, Statement) and leaf.combine:
                atomic.add(leaf.target.buffer)
                read.add(leaf.target.buffer)
            elif isinstance(leaf, Statement) and leaf.schedule.get("reduce") == "atomic":
                atomic.add(leaf.target.buffer)
        ranges, steps = (node.ranges, node.body) if isinstance(node, Grid) else ((), (node,))
        for step in (step for step in steps if isinstance(step, Statement)):
            name = step.target.buffer
            if name in shapes and name not in read and _fills(step, shapes[name], ranges, facts):
                filled.add(name)
    return tuple(replace(p, atomic_target=p.name in atomic, fully_written=p.name in filled) for p in parameters)


def _fills(statement: Statement, shape: Sequence[Index], ranges: Sequence[Range], facts: Facts) -> bool:
    """Whether the statement, at all the points of a grid, writes every element of its target.

    Each axis is walked by a variable of the statement, by one of the grid, or by one of each, as in `i:+64`.
    """
    extents, walks = {axis.name: axis.extent for axis in statement.axes}, {each.name: each for each in ranges}
    zero, edges = Index.of(0), set[Index]()
    for position, length in zip(statement.target.at, shape):
        inner, outer = (sorted(position.symbols & names.keys()) for names in (extents, walks))
        if len(inner) > 1 or len(outer) > 1 or position != sum(map(symbol, inner + outer)):
            return False
        covered = extents.pop(inner[0]) if inner else Index.of(1)
        if outer:
            each = walks.pop(outer[0])
            if (each.start, each.step, each.count) != (zero, covered, facts.count(zero, length, covered)):
                return False
        elif covered != length:
            return False
        edges.update(limits_within(position, length))
    return not extents and not walks and edges.issuperset(statement.target.limits)
