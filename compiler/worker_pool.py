"""Compiles in several processes at once, as the compiler is not thread-safe."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from tilekernel.compiler.worker import FunctionWorker, WorkerDied
from tilekernel.core.errors import Error

# As `map`, for a function and items that can be pickled.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_MOST_JOBS = 16


def usual_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_JOBS)


@contextmanager
def worker_pool(jobs: int) -> Iterator[Mapper]:
    if jobs == 1:
        yield map
        return
    workers = [FunctionWorker("a compiling process") for _ in range(jobs)]
    idle: SimpleQueue[FunctionWorker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def call_elsewhere(function: Callable[[Any], Any], item: Any) -> Any:
        worker = idle.get()
        try:
            return worker.call(function, item)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield lambda function, items: threads.map(partial(call_elsewhere, function), items)
    except WorkerDied:
        raise Error("a compiling process died, perhaps for lack of memory; try fewer --jobs") from None
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()
