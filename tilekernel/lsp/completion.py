"""The words that can stand at a cursor. The client narrows them to what has been typed."""

from collections.abc import Iterable, Iterator

from lsprotocol.types import CompletionItem
from lsprotocol.types import CompletionItemKind as Kind

from tilekernel.compiler.analysis import Analysis
from tilekernel.compiler.check.functions import FUNCTIONS
from tilekernel.compiler.check.namespace import NUMBERS, TYPES
from tilekernel.compiler.check.outline import Buffer, Symbol
from tilekernel.core.elements import Element
from tilekernel.core.schedule import KEYS, Place
from tilekernel.grammar.expectation import Expectation
from tilekernel.lsp.descriptions import declaration
from tilekernel.lsp.names import Word, visible_for


def completions(analysis: Analysis, word: Word) -> list[CompletionItem]:
    """The user's names come first, and hide built-in ones of the same spelling."""
    # A half-typed name in a shape or a subscript declares itself.
    symbols = [
        each for each in visible_for(analysis, word.span, word.expected).values() if each.span.start != word.span.start
    ]
    names = [
        CompletionItem(symbol.name, kind=_kind(symbol), detail=declaration(symbol, analysis))
        for symbol in symbols
        if _fits(symbol, word.expected)
    ]
    items: dict[str, CompletionItem] = {}
    for item in (*names, *_built_in(word.expected)):
        item.sort_text = f"{len(items):06}"
        items.setdefault(item.label, item)
    return list(items.values())


def _kind(symbol: Symbol) -> Kind:
    if symbol.kind == "function":
        return Kind.Function
    return Kind.Constant if symbol.kind in ("constant", "size") else Kind.Variable


def _fits(symbol: Symbol, expected: Expectation) -> bool:
    match expected.role:
        case "expression":
            return symbol.kind != "kernel"
        case "layout":
            return True
        case "type":
            return isinstance(symbol.meaning, Element)
        case "target":
            is_unknown = symbol.meaning is None and symbol.kind in ("parameter", "tile")
            return is_unknown or (isinstance(symbol.meaning, Buffer) and symbol.meaning.is_writable)
        case "key's value":
            key = KEYS.get(expected.keys[-1])
            return bool(key and key.numbers) and isinstance(symbol.meaning, int)
    return False


def _built_in(expected: Expectation) -> Iterator[CompletionItem]:
    yield from _items(expected.keywords, Kind.Keyword)
    if expected.role == "key":
        place = Place.of(expected.statement, expected.in_grid)
        for name, key in KEYS.items():
            if key.may_stand_on(place) and name not in expected.keys:
                yield CompletionItem(name, kind=Kind.Property, detail=key.values_in_words.replace("`", ""))
    elif expected.role == "key's value" and expected.keys[-1] in KEYS:
        yield from _items(KEYS[expected.keys[-1]].words, Kind.EnumMember)
    elif expected.role == "expression":
        yield from (*_items(FUNCTIONS, Kind.Function), *_items(NUMBERS, Kind.Constant))
    if expected.role in ("type", "expression"):
        yield from _items(TYPES, Kind.Class)


def _items(labels: Iterable[str], kind: Kind) -> list[CompletionItem]:
    return [CompletionItem(label, kind=kind) for label in labels]
