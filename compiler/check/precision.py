"""Which `let`s an f64 statement depends on, so that naming `1 / sqrt(N)` costs it no digits."""

from collections import ChainMap
from collections.abc import Iterator

from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.core.elements import Element
from tilekernel.core.statements import Expr
from tilekernel.grammar import syntax

_Declaration = syntax.Let | syntax.Tile
_Use = tuple[syntax.Node, list[_Declaration]]  # a statement, and the `let`s and tiles that it names


def types_in(node: syntax.Node, names: Namespace) -> set[Element]:
    """Of the operands that are declared so far. A complex one counts as its parts."""
    meanings = (names.peek(part.name) for part in node.walk() if isinstance(part, syntax.Read))
    return {meaning.type.part for meaning in meanings if isinstance(meaning, Buffer | Expr)}


def lets_for_f64(body: syntax.Block, names: Namespace) -> set[syntax.Node]:
    """Those that a statement with an f64 or a c128 reads, directly or through others. `names` holds the signature."""
    uses, double = list(_uses(body, ChainMap())), set[syntax.Node]()
    for node, named in uses:
        if isinstance(node, syntax.Tile):
            if names.peek(node.type.text) in (Element.F64, Element.C128):
                double.add(node)
        elif Element.F64 in types_in(node, names) or not double.isdisjoint(named):
            double.add(node)
    for node, named in reversed(uses):
        if node in double:
            double.update(each for each in named if isinstance(each, syntax.Let))
    return double


def _uses(block: syntax.Block, outer: ChainMap[str, _Declaration]) -> Iterator[_Use]:
    scope = outer.new_child()
    for node in block:
        match node:
            case syntax.Grid() | syntax.For():
                yield from _uses(node.body, scope)
            case syntax.If():
                yield from (*_uses(node.then, scope), *_uses(node.otherwise, scope))
            case syntax.Assignment() | syntax.Let() | syntax.Tile():
                reads = (part.name for part in node.walk() if isinstance(part, syntax.Read))
                yield node, [scope[name] for name in reads if name in scope]
                if not isinstance(node, syntax.Assignment):
                    scope[node.name.text] = node
