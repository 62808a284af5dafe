"""Compiles many kernels with the checker on, runs none, and exits with 1 if any is unsafe.

    PYTHONPATH=tests python -m machine.sweep conformance examples
    PYTHONPATH=tests python -m machine.sweep random --target gfx950 --part 0/10

The conformance cases and the examples are compiled as written, with each engine, and with each cache policy.
"""

import argparse
import random
import sys
from collections import Counter
from functools import lru_cache
from itertools import cycle, product
from pathlib import Path

import numpy as np
from fuzz.arguments import Arguments, Draw
from fuzz.kernels import random_kernel
from gemm.random_products import random_product
from moves.random_moves import random_move

import tilekernel as tk
from conformance.cases import ALL_GROUPS, cases_of, source_of
from tilekernel.compiler.codegen import backend
from tilekernel.kernel import Kernel
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.devices import SIMULATED_TARGETS
from tilekernel.source import Source

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.tk"))
SEEDS = 250  # for each target; each gives four kernels
POLICIES = ("stream", "keep", "last_use", "bypass")


class Facts(Exception):
    """Ends a call as soon as it asks for a variant, and carries what it asked with."""


class Asking:
    """Stands where a `Source` does."""

    def __init__(self, source):
        self.interfaces = source.interfaces

    def variant_for(self, name, device, facts):
        raise Facts(facts)


def facts_of(source, name, target, arguments):
    try:
        Kernel(Asking(source), name, f"sim:{target}")(**arguments)
    except Facts as asked:
        return asked.args[0]
    except tk.LaunchError:  # the fuzzer draws some arguments that no call takes
        return None


def schedules(target):
    engines = TARGETS[target].engines
    yield {}
    yield from ({"via": engine} for engine in engines if len(engines) > 1)
    yield from ({"via": engine, "cache": policy} for engine, policy in zip(cycle(reversed(engines)), POLICIES))


def conformance(target, part):
    """Like the others, gives a label, a source, a kernel's name, and the facts of a call or `None` for any call."""
    cases = [(source_of(group), number, case) for group in ALL_GROUPS for number, case in enumerate(cases_of(group))]
    for (path, number, case), schedule in product(cases[part], schedules(target)):
        source = Source.of(path.read_text(), str(path), case.defines, schedule)
        if case.kernel in source.interfaces:
            arguments = {name: np.empty_like(want) for name, want in case.want.items()} | case.args
            yield (
                f"{path.name} {number} {schedule}",
                source,
                case.kernel,
                facts_of(source, case.kernel, target, arguments),
            )


def examples(target, part):
    kernels = [(path, name) for path in EXAMPLES for name in Source.of(path.read_text(), str(path)).interfaces]
    for (path, name), schedule in product(kernels[part], schedules(target)):
        source = Source.of(path.read_text(), str(path), schedule=schedule)
        if name in source.interfaces:
            yield f"{path.name} {schedule}", source, name, source.typical_example(name, target, {})


def random_kernels(target, part):
    engines = TARGETS[target].engines
    for seed in (f"{target} {number}" for number in range(SEEDS)[part]):
        for height in ("tensors", "tiles"):
            kernel, rng = random_kernel(seed, engines, height), random.Random(seed)
            source = Source.of(kernel.source, "fuzzed.tk")
            interface = source.interfaces["fuzzed"]
            _, arguments = Arguments(interface, kernel.roles, Draw.first(rng, interface, kernel)).copy()
            yield f"{height} {seed!r}", source, "fuzzed", facts_of(source, "fuzzed", target, arguments)
        gemm, move = random_product(seed, engines), random_move(seed, engines)
        source = Source.of(gemm.source, "product.tk")
        facts = None if gemm.general else facts_of(source, "product", target, gemm.arguments)
        yield f"product {seed!r}", source, "product", facts
        source = Source.of(move.source, "move.tk")
        yield f"move {seed!r}", source, "move", facts_of(source, "move", target, {"src": move.src, "dst": move.dst})


SETS = {"conformance": conformance, "examples": examples, "random": random_kernels}


def sweep(kernels, target, keep):
    """Counts each outcome. A kernel that passes one of the language's limits is refused, which is no finding."""
    outcomes, variants = Counter(), {}
    for label, source, name, facts in kernels:
        known = variants.setdefault((source, name), [])
        if facts and any(variant.serves(facts) for variant in known):
            continue
        try:
            known.append(source.with_checker().compile(name, target, facts))
        except tk.CompileError as error:
            outcome = "unsafe" if "is unsafe" in str(error) else "failed" if "a fault in" in str(error) else "refused"
            if outcome != "refused":
                print(f"{target}, {name} of {label}:\n{error}", flush=True)
        else:
            outcome = "safe"
            if keep:
                (keep / f"{target}-{hash(label) % 10**8}-{name}.ll").write_text(known[-1].llvm)
        outcomes[outcome] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--target", action="append", choices=SIMULATED_TARGETS, help="by default, all")
    parser.add_argument(
        "--part", default="0/1", metavar="K/N", help="every Nth kernel, from the Kth on the first target"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each kernel's optimised IR in this folder")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    backend.generate = lru_cache(512)(backend.generate)  # many schedules change nothing in many kernels
    (first, parts), total = map(int, options.part.split("/")), Counter()
    for turn, target in enumerate(options.target or SIMULATED_TARGETS):
        part = slice((first + turn) % parts, None, parts)  # so that even one part shows each kernel to some target
        for name in options.sets:
            outcomes = sweep(SETS[name](target, part), target, options.keep)
            print(target, name, dict(outcomes), flush=True)
            total += outcomes
    print("in all", dict(total))
    return int(total["unsafe"] + total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
