"""The text that an editor shows for the word under the pointer."""

from tilekernel.compiler.analysis import Analysis
from tilekernel.compiler.check.functions import FUNCTIONS, takes
from tilekernel.compiler.check.namespace import TYPES
from tilekernel.compiler.check.outline import Buffer, Symbol
from tilekernel.compiler.check.variables import REDUCTIONS
from tilekernel.core.schedule import KEYS
from tilekernel.lsp.descriptions import declaration, tensor_type
from tilekernel.lsp.names import Word


def hover_text(analysis: Analysis, word: Word) -> str | None:
    """It is Markdown."""
    if word.symbol:
        code = "\n".join([declaration(word.symbol, analysis), *_view(analysis, word, word.symbol)])
        return f"```tilekernel\n{code}\n```\n{word.symbol.kind}"
    if word.expected.role == "key":
        key = KEYS.get(word.text)
        return f"`{word.text}` takes {key.values_in_words}. It applies to {key.places_in_words}." if key else None
    if element := TYPES.get(word.text):
        return f"`{element}` is NumPy's `{element.dtype.name}`, of {element.bits} bits."
    if word.text in FUNCTIONS:
        reduces = " With one, it runs over the index variables that the target lacks." * (word.text in REDUCTIONS)
        return f"`{word.text}` is a built-in function of {takes(*FUNCTIONS[word.text])}.{reduces}"
    return None


def _view(analysis: Analysis, word: Word, symbol: Symbol) -> list[str]:
    """What the subscripts after the word leave of its tensor or tile."""
    if not isinstance(symbol.meaning, Buffer):
        return []
    views = ((read, shape) for read, shape in analysis.views.items() if read.span.start == word.span.start)
    return [f"{read}: {tensor_type(symbol.meaning.type, shape)}" for read, shape in views if read.brackets]
