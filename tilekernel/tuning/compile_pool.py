"""Compiles candidates in other processes, as the compiler is not thread-safe."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

from tilekernel.compiler.worker import FunctionWorker, WorkerDied
from tilekernel.core.errors import CompileError, Error
from tilekernel.core.records import Variant
from tilekernel.core.schedule import Clauses
from tilekernel.source import Source

# Gives, in order, each candidate's variant or the reason why it has none.
Compiler = Callable[[Sequence[Clauses]], Iterator[Variant | str]]


@contextmanager
def compile_pool(source: Source, name: str, target: str, facts: Mapping[str, int], jobs: int) -> Iterator[Compiler]:
    compile_one = partial(_compile, source, name, target, facts)
    if jobs == 1:
        yield lambda candidates: map(compile_one, candidates)
        return
    workers = [FunctionWorker("a compiling process") for _ in range(jobs)]
    idle: SimpleQueue[FunctionWorker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def compile_elsewhere(clauses: Clauses) -> Variant | str:
        worker = idle.get()
        try:
            return worker.call(compile_one, clauses)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield lambda candidates: threads.map(compile_elsewhere, candidates)
    except WorkerDied:
        raise Error("a compiling process died, perhaps for lack of memory; try fewer --jobs") from None
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def _compile(source: Source, name: str, target: str, facts: Mapping[str, int], clauses: Clauses) -> Variant | str:
    try:
        return source.tuned(name, clauses).compile(name, target, facts)
    except CompileError as error:
        return error.diagnostics[0].message
    except Exception as error:  # one odd schedule must not end the search
        return f"a fault in tilekernel itself: {error!r}"
