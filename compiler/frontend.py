"""Source text to a checked program. Needs lark, but not MLIR."""

from collections.abc import Mapping
from types import MappingProxyType

from tilekernel.compiler.check.outline import Outline
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.source import check
from tilekernel.compiler.clauses import add_clauses, is_tunable
from tilekernel.compiler.program import Program
from tilekernel.core.errors import CompileError
from tilekernel.core.schedule import Clauses
from tilekernel.grammar import syntax
from tilekernel.grammar.parser import parse

_NONE: Mapping[str, object] = MappingProxyType({})


def normalised(text: str) -> str:
    """The text as the parser takes it: with no byte-order mark, and with `\\n` ending each line."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_source(
    text: str,
    filename: str,
    defines: Mapping[str, object] = _NONE,
    schedule: Mapping[str, object] = _NONE,
    tuned: tuple[str, Clauses] | None = None,
) -> Program:
    """Raises a `CompileError` that quotes the source.

    A value in `defines` or `schedule` is a Python one, or a string as on the command line. With `tuned`, the
    program has only that kernel, with those clauses.
    """
    text = normalised(text)
    try:
        tree = parse(text, filename)

        def checked(source: syntax.Source) -> Program:
            return check(source, filename, defines, schedule, Report(), Outline())

        if tuned:
            name, clauses = tuned
            plain = checked(add_clauses(tree, name, ())).kernels[name]
            tree = add_clauses(tree, name, tuple(clause for clause in clauses if is_tunable(plain, clause[1])))
        program = checked(tree)
    except CompileError as error:
        raise error.quoting(text) from None
    return Program(program.kernels, {name: error.quoting(text) for name, error in program.refused.items()})
