"""A statement's index variables, and which reduction runs over each. This follows from its text alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilekernel.compiler.check.namespace import NUMBERS, Namespace
from tilekernel.core.errors import CompileError, Span
from tilekernel.grammar import limits, syntax

REDUCTIONS = ("sum", "max", "min", "argmax", "argmin")


@dataclass(frozen=True, eq=False)
class Variable:
    """Neighbouring reductions that use one name have a variable each."""

    name: str
    span: Span  # of its first use
    reduction: syntax.Call | None  # `None` for one of the statement's own


def is_reduction(node: syntax.Node, names: Namespace) -> bool:
    """Whether it is a call that runs over index variables, as a `dot` does too."""
    if not isinstance(node, syntax.Call) or node.name in names:
        return False
    return node.name == "dot" or (node.name in REDUCTIONS and len(node.arguments) == 1)


def reductions_in(root: syntax.Node, names: Namespace) -> list[syntax.Call]:
    return [node for node in root.walk() if isinstance(node, syntax.Call) and is_reduction(node, names)]


class Variables:
    """`targets` are what the statement writes. If it `accumulates`, it may have variables that they lack."""

    def __init__(
        self,
        names: Namespace,
        targets: Sequence[syntax.Node] = (),
        value: syntax.Expr | None = None,
        accumulates: bool = False,
    ) -> None:
        self._names = names
        self.names = _undeclared_subscripts(names, [*targets, *([value] if value else [])])
        self.by_use: dict[syntax.Read, Variable] = {}
        self.by_reduction: dict[syntax.Call | None, list[Variable]] = defaultdict(list)
        self.written = self._bind(targets, None, {})
        if value:
            self._bind([value], None, self.written, passes_on=accumulates)

    def __bool__(self) -> bool:
        return bool(self.names)

    def __iter__(self) -> Iterator[Variable]:
        return iter(dict.fromkeys(self.by_use.values()))

    @property
    def unwritten(self) -> list[Variable]:
        """Those that the targets lack, and that stand outside every reduction."""
        return [variable for variable in self.by_reduction[None] if variable.name not in self.written]

    def _bind(
        self,
        roots: Sequence[syntax.Node],
        reduction: syntax.Call | None,
        outer: Mapping[str, Variable],
        passes_on: bool = True,
    ) -> dict[str, Variable]:
        """A name belongs to the outermost reduction in which it stands directly."""
        visible, nested, pending = dict(outer), [], list(reversed(roots))
        while pending:
            node = pending.pop()
            if isinstance(node, syntax.Call) and is_reduction(node, self._names):
                nested.append(node)
                continue
            if isinstance(node, syntax.Read) and node.name in self.names:
                if node.name not in visible:
                    visible[node.name] = Variable(node.name, node.name_span, reduction)
                    self.by_reduction[reduction].append(visible[node.name])
                self.by_use[node] = visible[node.name]
            pending += reversed(node.children)
        for node in nested:
            self._bind(node.arguments, node, visible if passes_on else outer)
        return visible


def check_count(variables: int, span: Span) -> None:
    if variables > limits.INDEX_VARIABLES:
        raise CompileError(f"a statement may have at most {limits.INDEX_VARIABLES} index variables", span)


def _undeclared_subscripts(names: Namespace, roots: Iterable[syntax.Node]) -> dict[str, Span]:
    """With the place where each first stands."""
    found: dict[str, Span] = {}
    for root in roots:
        pending = [(root, False)]
        while pending:
            node, in_subscript = pending.pop()
            if isinstance(node, syntax.Read):
                if in_subscript and not node.brackets and node.name not in names and node.name not in NUMBERS:
                    found.setdefault(node.name, node.span)
                in_subscript = True
            takes_type = isinstance(node, syntax.Call) and node.name == "bitcast" and node.name not in names
            pending.extend((child, in_subscript) for child in reversed(node.children[takes_type:]))
        check_count(len(found), root.span)
    return found
