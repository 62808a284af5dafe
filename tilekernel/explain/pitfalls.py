"""Statements that are legal, but may well not mean what their author wants."""

from collections.abc import Iterator

from tilekernel.compiler.program import Kernel, within
from tilekernel.core.statements import Dot, Statement, symbols_of


def pitfalls(kernel: Kernel) -> Iterator[str]:
    for node in within(kernel.body):
        if isinstance(node, Statement) and _may_lose_updates(node):
            line, name = node.span.line if node.span else "?", node.target.buffer.partition(".")[0]
            yield (
                f"Line {line}: where the positions that scatter into {name} repeat, only one of the updates is kept. "
                "`atomic` in the place of this statement's verb keeps them all."
            )


def _may_lose_updates(statement: Statement) -> bool:
    """Whether a product updates a target at positions that come from data, and that differ between its points."""
    target, varying = statement.target, {axis.name for axis in statement.axes}
    for gather in statement.gathers:
        varying |= {gather.name} if varying & symbols_of(gather.value) else set()
    scatters = any(gather.name in varying & symbols_of(target) for gather in statement.gathers)
    multiplies = any(isinstance(node, Dot) for node in statement.nodes())
    return scatters and multiplies and not statement.combine and target in statement.reads()
