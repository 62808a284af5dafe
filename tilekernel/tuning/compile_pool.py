"""Compiles candidates in other processes, as the compiler is not thread-safe."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from tilekernel.compiler.worker_pool import worker_pool
from tilekernel.core.errors import CompileError
from tilekernel.core.records import Variant
from tilekernel.core.schedule import Clauses
from tilekernel.source import Source

Built = TypeVar("Built")

# Gives, in order, each candidate's variant or the reason why it has none.
Compiler = Callable[[Sequence[Clauses]], Iterator[Variant | str]]


@contextmanager
def compile_pool(source: Source, name: str, target: str, facts: Mapping[str, int], jobs: int) -> Iterator[Compiler]:
    compile_one = partial(with_clauses, Source.compile, source, name, target, facts)
    with worker_pool(jobs) as mapper:
        yield partial(mapper, compile_one)


def with_clauses(
    build: Callable[[Source, str, str, Mapping[str, int]], Built],
    source: Source,
    name: str,
    target: str,
    facts: Mapping[str, int],
    clauses: Clauses,
) -> Built | str:
    """What `build` makes of a candidate, or the reason why it does not compile."""
    try:
        return build(source.tuned(name, clauses), name, target, facts)
    except CompileError as error:
        return error.diagnostics[0].message
    except Exception as error:  # one odd schedule must not end the search
        return f"a fault in tilekernel itself: {error!r}"
