"""`tkc explain`."""

import argparse
from contextlib import closing
from pathlib import Path

from tilekernel.cli import layout_facts
from tilekernel.cli.options import (
    add_source_arguments,
    load_source,
    positive,
    refuse_overwriting_source,
    require_integers,
)
from tilekernel.compiler.clauses import clause_lines
from tilekernel.compiler.worker import FunctionWorker
from tilekernel.core.errors import Error
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.records import Interface
from tilekernel.core.spelling import one_of
from tilekernel.explain.page import render_page
from tilekernel.explain.report import Report, build_report
from tilekernel.explain.text import render_text
from tilekernel.outputs import write_output
from tilekernel.runtime.description import Description, describe_device
from tilekernel.runtime.devices import DEFAULT_TARGET, TARGETS, require_target
from tilekernel.shapes import MOST_UNITS, Shape
from tilekernel.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, f"a size, an integer scalar, {layout_facts.HELP}; by default large, dense and aligned")
    chip = parser.add_mutually_exclusive_group()
    chip.add_argument("--target", default=DEFAULT_TARGET, help=f"{one_of(TARGETS)}; by default {DEFAULT_TARGET}")
    chip.add_argument("--device", help="explain what a call on this device runs, a tuned schedule included")
    parser.add_argument("--cus", type=positive, help="the target's compute units, if not the usual number")
    parser.add_argument("--general", action="store_true", help="explain the variant that takes any arguments")
    parser.add_argument("--html", type=Path, metavar="PAGE", help="write one self-contained page instead of text")


def run(options: argparse.Namespace) -> int:
    require_target(options.target)
    if options.cus and (options.device or options.cus > MOST_UNITS):
        raise Error(f"--cus goes with --target, and is at most {MOST_UNITS}")
    source = load_source(options)
    kernels = layout_facts.kernels_with_layouts(source, options)
    require_integers([interface for interface, _ in kernels], options)
    refuse_overwriting_source(options.html, options)
    reports = [_explain(source, interface, layouts, options) for interface, layouts in kernels]
    if options.html:
        write_output(options.html, render_page(source, reports))
        print(f"wrote {options.html}")
    else:
        print(*(render_text(*report) for report in reports), sep="\n", end="")
    return 0


def _explain(
    source: Source, interface: Interface, layouts: Shape, options: argparse.Namespace
) -> tuple[Report, list[str]]:
    name, device = interface.name, _describe(options.device) if options.device else None
    target, units = (device.target, device.units) if device else (options.target, options.cus)
    facts = layout_facts.described_call(source, interface, target, layouts, options)
    facts |= {str(UNITS): units} if units else {}
    clauses = source.winner(name, device, facts) if device and not options.general else ()
    report = build_report(source.tuned(name, clauses), name, target, facts, options.general, bool(options.html))
    return report, [f"{line}, found by `tkc tune`" for line in clause_lines(source.program.kernels[name], clauses)]


def _describe(device: str) -> Description:
    """This process holds MLIR, so it must not load ROCm: see `compiler/isolation.py`."""
    with closing(FunctionWorker(f"opening {device}")) as worker:
        return worker.call(describe_device, device)
