"""`tkc tune`."""

import argparse
import warnings
from collections.abc import Iterator, Sequence

from tilekernel.cli import layout_facts
from tilekernel.cli.options import (
    add_device_argument,
    add_source_arguments,
    chosen_device,
    load_source,
    positive,
    require_integers,
    tolerance,
)
from tilekernel.cli.workloads import make_workload
from tilekernel.compiler.clauses import clause_lines
from tilekernel.compiler.program import Kernel
from tilekernel.compiler.worker_pool import usual_jobs
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.runtime.devices import require_target
from tilekernel.shapes import Shape
from tilekernel.source import Source
from tilekernel.tuning.estimates import tune_by_estimates
from tilekernel.tuning.search import Result
from tilekernel.tuning.tuner import device_timer, prepare_to_store, store, tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, f"a size, a scalar, a tensor's .npy file, {layout_facts.HELP}")
    add_device_argument(parser)
    parser.add_argument(
        "--estimate",
        metavar="TARGET",
        help="with no GPU, rank a product's schedules by an AMD chip's timing model",
    )
    parser.add_argument("--budget", type=positive, default=120, help="the most schedules to try for each kernel")
    parser.add_argument("--jobs", type=positive, default=usual_jobs(), help="processes that compile")
    parser.add_argument("--repeats", type=positive, default=15, help="timed calls, of which the median counts")
    parser.add_argument("--no-flush", dest="flush", action="store_false", help="leave the caches warm between calls")
    parser.add_argument(
        "--tolerance", type=tolerance, metavar="T", help="allow errors of T x (|value| + median |value|)"
    )
    parser.add_argument(
        "--reference", action="store_true", help="compare with the NumPy reference, not the default schedule's result"
    )
    parser.add_argument("--no-store", dest="store", action="store_false", help="only print the winner")
    parser.add_argument("--all", action="store_true", help="list every schedule that was tried")


def run(options: argparse.Namespace) -> int:
    source = load_source(options)
    kernels = layout_facts.kernels_with_layouts(source, options)
    if options.estimate is not None:
        return _estimate(source, kernels, options)
    device = chosen_device(options.device)
    timer = device_timer(device, options.repeats, options.flush)
    for interface, layouts in kernels:
        kernel = source.program.kernels[interface.name]
        workload = make_workload(
            source, interface, device, options.values, layouts, reference=options.reference, tolerance=options.tolerance
        )
        if options.store:
            prepare_to_store(source, interface.name, device, workload.facts)
        result = tune(source, workload, timer, options.budget, options.jobs)
        for outcome in (outcome for outcome in result.outcomes if outcome.wrong):
            clauses = "; ".join(clause_lines(kernel, outcome.clauses))
            warnings.warn(f"skipped {clauses}, which {outcome.skipped}", stacklevel=1)
        sizes = " ".join(f"{size}={workload.facts[size]}" for size in interface.sizes)
        model = f" ({device.model})" if hasattr(device, "model") else ""
        print(f"{interface.name}({sizes}) on {device.name}{model}", *_report(kernel, result, options.all), sep="\n  ")
        if options.store:
            print(f"  stored in {store(source, workload, result)}", flush=True)
    return 0


def _estimate(source: Source, kernels: Sequence[tuple[Interface, Shape]], options: argparse.Namespace) -> int:
    """Stores nothing, as an estimate must not outrank a default on a real chip."""
    require_target(target := options.estimate)
    if options.device:
        raise Error("--estimate uses no device, so it does not go with --device")
    require_integers([interface for interface, _ in kernels], options)
    for interface, layouts in kernels:
        facts = layout_facts.described_call(source, interface, target, layouts, options)
        result = tune_by_estimates(source, interface.name, target, facts, options.budget, options.jobs)
        sizes = " ".join(f"{size}={facts[size]}" for size in interface.sizes)
        lines = _report(source.program.kernels[interface.name], result, options.all, estimated=True)
        print(f"{interface.name}({sizes}) on {target}, by the timing model", *lines, sep="\n  ")
    return 0


def _report(kernel: Kernel, result: Result, listing: bool, estimated: bool = False) -> Iterator[str]:
    def spelled(time: float) -> str:
        return f"{time:.0f} clocks" if estimated else f"{time * 1e6:.1f} us"

    outcomes = sorted(result.outcomes, key=lambda outcome: (outcome.seconds is None, outcome.seconds))
    for outcome in outcomes if listing else ():
        time = "skipped" if outcome.seconds is None else spelled(outcome.seconds)
        clauses = "; ".join(clause_lines(kernel, outcome.clauses)) or "the default"
        yield f"{time:>12}  {clauses}" + f"  ({outcome.skipped})" * bool(outcome.skipped)
    timed = sum(outcome.seconds is not None for outcome in outcomes)
    how = "estimated" if estimated else "checked and timed"
    yield f"tried {len(outcomes)} schedules: {timed} {how}, {len(outcomes) - timed} skipped"
    if result.clauses:
        gain = result.default_seconds / result.seconds
        yield f"{spelled(result.seconds)}, against {spelled(result.default_seconds)} by default ({gain:.2f}x)"
        yield from clause_lines(kernel, result.clauses)
    else:
        yield f"{spelled(result.seconds)}: nothing beats the default schedule"
