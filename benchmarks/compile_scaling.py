"""Compile time and memory against the size of a source: they should grow no faster than it. Needs no GPU.

Each source is checked and compiled in a process of its own, after a small kernel that loads the compiler.
Time is CPU time, LLVM's and the linker's included; memory is the process's peak plus its largest child's.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tilekernel.compiler import frontend, pipeline
from tilekernel.compiler.codegen import backend

_NOISE = 1.15


def join_of(count: int) -> str:
    parameters = ", ".join(f"a{n:03}: f32[M, P{n:03}]" for n in range(count))
    length, pieces = " + ".join(f"P{n:03}" for n in range(count)), ", ".join(f"a{n:03}" for n in range(count))
    return f"kernel joined({parameters}, out c: f32[M, {length}]) {{ copy c = join({pieces}, axis = 1) }}"


def file_of(count: int) -> str:
    return "\n".join(
        f"kernel k{n:03}(a: f32[M, N], out b: f32[N, M]) {{ reorder b[j, i] = a[i, j] * {n + 100} }}"
        for n in range(count)
    )


def compile_all(source: str, target: str) -> None:
    for kernel in frontend.check_source(source, "scaling.tk").kernels.values():
        sizes = dict.fromkeys(kernel.interface.sizes, 512)
        pipeline.compile_variant(kernel, target, pipeline.typical_example(kernel.interface, target, sizes))


def usage_so_far() -> tuple[float, float]:
    """CPU seconds and MiB. A child counts only once it has ended, so this stops LLVM's process."""
    backend.start().stop()
    parts = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(part.ru_utime + part.ru_stime for part in parts), sum(part.ru_maxrss for part in parts) / 1024


def measure(source: str, target: str) -> tuple[float, float]:
    compile_all(file_of(1), target)
    before, _ = usage_so_far()
    compile_all(source, target)
    after, memory = usage_so_far()
    return after - before, memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx942", choices=pipeline.TARGET_NAMES)
    target, met = parser.parse_args().target, True
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for title, write, counts in (
            ("join of {} inputs", join_of, (20, 200)),
            ("file of {} kernels", file_of, (10, 100)),
        ):
            figures = [pool.submit(measure, write(count), target).result() for count in counts]
            for count, (seconds, memory) in zip(counts, figures):
                print(f"{title.format(count):<22} {len(write(count)):>6} characters {seconds:6.2f} s {memory:5.0f} MiB")
            growth = [large / small for small, large in zip(*figures)]
            print(f"  10 times as many: {growth[0]:.1f} times the time, {growth[1]:.2f} times the memory", flush=True)
            met &= max(growth) <= 10 * _NOISE
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
