"""The words in which hover and completion describe names, schedule keys and functions."""

import re

from tilekernel.compiler.analysis import Analysis
from tilekernel.compiler.check.arithmetic import Value
from tilekernel.compiler.check.outline import Buffer, Symbol
from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.statements import Constant, IndexValue
from tilekernel.explain.guards import spell
from tilekernel.grammar import syntax


def declaration(symbol: Symbol, analysis: Analysis) -> str:
    """A name with its type, and its shape, range or value, as the checker worked them out."""
    name, meaning = symbol.name, symbol.meaning
    if symbol.kind == "kernel":
        return f"kernel {name}({', '.join(declaration(each, analysis) for each in _parameters(symbol, analysis))})"
    if symbol.kind == "layout":
        return next(str(node) for node in analysis.tree if isinstance(node, syntax.Layout) and node.name.text == name)
    if isinstance(meaning, syntax.Function):
        return f"fn {name}({', '.join(word.text for word in meaning.parameters)}) = {meaning.value}"
    if isinstance(meaning, Buffer):
        mode = "" if meaning.kind == "in" else f"{meaning.kind} "
        return f"{mode}{name}: {tensor_type(meaning.type, meaning.shape)}{'' if meaning.shape else '[]'}"
    head = {"constant": "const ", "let": "let "}.get(symbol.kind, "") + name
    if meaning is None:
        return head
    if isinstance(meaning, Element | int | float | complex):
        return f"{head} = {meaning}"
    return f"{head}: {meaning.type}{_values(symbol, meaning)}"


def tensor_type(element: Element, shape: tuple[Index, ...]) -> str:
    return f"{element}[{', '.join(map(_formula, shape))}]" if shape else str(element)


def _values(symbol: Symbol, meaning: Value) -> str:
    if isinstance(symbol.values, syntax.Range):
        return str(symbol.values).removeprefix(symbol.name)
    if symbol.values is not None:
        return f" in 0:{_formula(symbol.values)}"
    if isinstance(meaning, Constant):
        return f" = {meaning.value}"
    return f" = {_formula(meaning.index)}" if isinstance(meaning, IndexValue) and symbol.kind == "let" else ""


def _parameters(kernel: Symbol, analysis: Analysis) -> list[Symbol]:
    inside = analysis.visible_at(*kernel.span.start).values()
    found = [each for each in inside if each.kind == "parameter" and each.span.start > kernel.span.start]
    return sorted(found, key=lambda parameter: parameter.span.start)


def _formula(index: Index) -> str:
    """The checker tells variables of one name apart by a suffix, which the source does not have."""
    return re.sub(r"(?<=\w)\.\d+", "", spell(index))
