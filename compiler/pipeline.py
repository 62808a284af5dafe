"""The way down, from a checked kernel to a variant that the runtime can launch."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlir import ir
from mlir.passmanager import PassManager

from tilekernel.compiler.build import build_module
from tilekernel.compiler.codegen import backend
from tilekernel.compiler.examples import typical_example
from tilekernel.compiler.mlir_memory import context_for_compile, llvm_ir_of
from tilekernel.compiler.program import Kernel, loop_depth
from tilekernel.core.errors import CompileError, Diagnostic, Span
from tilekernel.core.index import total
from tilekernel.core.records import Abbreviation, Variant
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import context
from tilekernel.passes.ir.rules import Stage
from tilekernel.passes.ir.unit import Unit, set_stages, stages_of
from tilekernel.passes.ir.verifier import StepVerifier, verify
from tilekernel.passes.targets.table import TARGETS, target_named
from tilekernel.passes.targets.vendors import IMPLEMENTATIONS

__all__ = ["TARGET_NAMES", "compile_variant", "emit_stage", "run_passes", "typical_example"]

TARGET_NAMES = tuple(TARGETS)

# Looks at the unit after each pass and at each of `_LISTINGS`, given its name. It must change nothing.
Observer = Callable[[str, Unit], None]

# Each stage, and the passes that work on it. The pass `a-b` is `run` in `passes/STAGE/a_b.py`. One with a prefix runs
# only for that vendor or generation of chips, and lies in the vendor's folder under `passes/targets/`.
STAGES: dict[str, tuple[str, ...]] = {
    "tensors": (
        *("check-engines", "specialize", "isolate-fetches", "buffer-writes", "snapshot-overlaps"),
        *("hoist-values", "rewrite-reductions", "tile-reductions", "fuse-statements"),
        *("tile-grouped-gemms", "tile-tiny-gemms", "pack-operands", "tile-gemms"),
        *("group-launches", "split-joins", "interleave-stores", "split-edges", "split-axes"),
        *("tile-atomics", "tile-moves", "fuse-launches"),
    ),
    "tiles": (
        *("bound-tiles", "isolate-tile-fetches", "hoist-tile-values", "branch-masks"),
        *("fuse-tile-statements", "merge-rows", "expand-reductions", "scale-sums", "form-tiny-mmas", "form-mmas"),
        *("read-pairs", "share-operands"),
        *("pipeline-loops", "nvidia.loosen-rows", "select-engines", "nvidia.describe-copies", "nvidia.trim-edges"),
        *("balance-grids", "shape-grids", "form-clusters", "deal-tiles", "flatten-grids"),
        *("assign-layouts", "split-folds", "prefetch-scales", "prefetch-epilogues", "layout-lds"),
        *("nvidia.split-roles", "nvidia.stage-stores", "allocate-lds"),
        *("expand-pipelines", "schedule-loops", "place-waits", "place-barriers", "pace-clusters", "nvidia.take-turns"),
    ),
    "threads": (
        *("lower-pipelines", "lower-arrivals", "lower-mmas", "lower-conversions", "lower-folds"),
        *("nvidia.overlap-launches", "nvidia.fence-proxies", "nvidia.lower-tensor-copies"),
        *("nvidia.lower-staged-stores", "lower-maps", "lower-transfers", "deal-accesses"),
        *("gfx9.relax-barriers", "gfx12.limit-tensor-dma", "nvidia.lower-roles", "outline-launches"),
    ),
}
_VENDORS = {"nvidia": "nvidia", "gfx9": "amdgpu", "gfx12": "amdgpu"}
# `--emit` prints a stage as it is before this pass. So `tiles` is still close to what a user could have written.
_LISTINGS = {"check-engines": "tensors", "shape-grids": "tiles", "outline-launches": "threads"}
# What `tkc opt` runs for a pass that has been renamed, or whose work now starts in passes that were split off from it.
_FUSION, _EXPANSION = ("hoist-values", "fuse-statements"), ("expand-pipelines", "schedule-loops")
_FORMER_NAMES = {
    "nvidia.pack-operands": (*_FUSION, "pack-operands"),
    "tile-gemms": (*_FUSION, "tile-gemms"),
    "nvidia.shape-grids": ("shape-grids", "form-clusters"),
    "nvidia.form-clusters": ("form-clusters",),
    "relax-barriers": ("gfx9.relax-barriers",),
    "form-mmas": ("hoist-tile-values", "fuse-tile-statements", "form-mmas"),
    **{name: (*_EXPANSION, name) for name in ("place-waits", "place-barriers", "lower-pipelines")},
}


def _load(stage: str, name: str) -> Any:
    chips, _, stem = name.rpartition(".")
    folder = f"targets.{_VENDORS[chips]}" if chips else stage
    return importlib.import_module(f"tilekernel.passes.{folder}.{stem.replace('-', '_')}").run


PASSES = {name: _load(stage, name) for stage, names in STAGES.items() for name in names}
_STAGE_OF = {name: Stage[stage.upper()] for stage, names in STAGES.items() for name in names}
_FRAMES = 5000  # each of 256 operations may bring a conversion, and each of those takes a pass up to 8
# With rollback, each branch keeps a record of every op after it in its block, and memory grows as the square.
_TO_LLVM = "convert-scf-to-cf{allow-pattern-rollback=false},convert-cf-to-llvm,convert-arith-to-llvm"
# The simulator's reports need source lines on the instructions; the code object does not.
_LINES = "ensure-debug-info-scope-on-llvm-func"


def compile_variant(
    kernel: Kernel, target: str, example: Mapping[str, int] | None, preload: bool = True, checked: bool = False
) -> Variant:
    """The variant for launches like `example`, which gives every size, integer scalar and launch fact.

    With `None`, the general variant. With `checked`, AMD machine code must pass the checker. Not thread-safe.
    """
    with _lowered(kernel, target, example, preload, "bin") as unit:
        steps = tuple(ops.HostStep.of(operation).step for operation in ops.HostStep.within(unit.kernel))
        optimized, assembly = _generate(unit, kernel, checked)
    code = backend.loadable(assembly, unit.target)
    simulated = optimized if unit.target.vendor == "amdgpu" else ""
    abbreviations = tuple(Abbreviation(*each) for each in unit.abbreviations.items())
    preferences, cycles = tuple(each for each in unit.preferences if each not in unit.guards), total(unit.estimates)
    return Variant(
        target, tuple(unit.guards), steps, code, simulated, tuple(unit.notes), abbreviations, preferences, cycles
    )


def emit_stage(
    kernel: Kernel,
    target: str,
    example: Mapping[str, int] | None,
    stage: str,
    preload: bool = True,
    locations: bool = False,
    observe: Observer = lambda name, unit: None,
) -> str:
    """The text of one of `STAGES`, or of `llvm` or `asm`. With `locations`, it shows the source's lines."""
    with _lowered(kernel, target, example, preload, stage, observe) as unit:
        if stage in STAGES:
            unit.module.verify()
            return str(unit.module.get_asm(enable_debug_info=locations, use_local_scope=locations))
        if stage == "llvm":
            return backend.generate(_translate(unit), unit.target, False, loop_depth(kernel.body))[0]
        return _generate(unit, kernel, locations=locations)[1]


def run_passes(text: str, filename: str, names: Sequence[str]) -> str:
    """Runs passes on printed IR, verifying it first and after each."""
    names = [name for given in names for name in _FORMER_NAMES.get(given, (given,))]
    if unknown := [name for name in names if name not in PASSES]:
        raise CompileError(f"there is no pass {unknown[0]!r}; the passes are {', '.join(PASSES)}")
    with context(), ir.Location.file(filename, 1, 1):
        try:
            module = ir.Module.parse(text)
            verify(module.operation)
            unit = _unit_of(module)
            for name in names:
                # Passes may have been left out, so the ops of earlier stages stay legal.
                set_stages(unit.module, stages_of(unit.module) | _STAGE_OF[name])
                _run(unit, name)
                verify(unit.module)
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            place = first.location
            raise CompileError(
                first.message, Span(filename, place.start_line, place.start_col) if place.is_a_file() else None
            ) from None
        except CompileError as error:
            raise CompileError([_in_file(each, filename) for each in error.diagnostics]) from None
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise CompileError(f"{filename} is not IR that these passes can take: {error!r}") from error
        return str(module)


def _in_file(diagnostic: Diagnostic, filename: str) -> Diagnostic:
    """MLIR calls the text that it parsed `-`."""
    span = diagnostic.span
    return replace(diagnostic, span=replace(span, file=filename)) if span and span.file == "-" else diagnostic


@contextmanager
def _lowered(
    kernel: Kernel,
    target: str,
    example: Mapping[str, int] | None,
    preload: bool,
    stage: str,
    observe: Observer = lambda name, unit: None,
) -> Iterator[Unit]:
    target_named(target)
    backend.start()
    with _guarded(kernel), context_for_compile(), ir.Location.unknown():
        module = build_module(kernel, target, example, preload)
        unit = _unit_of(module)
        set_stages(unit.module, reached := Stage.TENSORS)
        check = StepVerifier(unit).check if os.environ.get("TILEKERNEL_VERIFY") else lambda step: None
        check("building the module")
        for name in PASSES:
            if name in _LISTINGS:
                observe(_LISTINGS[name], unit)
                if _LISTINGS[name] == stage:
                    break
            if _STAGE_OF[name] is not reached:
                set_stages(unit.module, reached := _STAGE_OF[name])
            if _run(unit, name):
                check(name)
            observe(name, unit)
        yield unit


@contextmanager
def _guarded(kernel: Kernel) -> Iterator[None]:
    """Makes room for the deepest expression that a source may have, and keeps our own faults from being tracebacks."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES)
    try:
        yield
    except (CompileError, ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        if "\nKeyboardInterrupt" in str(error):  # of an exception in a walk, MLIR passes on only the traceback's text
            raise KeyboardInterrupt from None
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise CompileError(
            f"compiling {kernel.interface.name} failed, which is a fault in tilekernel and not in this source: "
            f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}: {str(error)[:500]}",
            kernel.span,
        ) from error
    finally:
        sys.setrecursionlimit(limit)


def _unit_of(module: Any) -> Unit:
    attributes = module.operation.attributes
    target = target_named(attributes["tk.target"].value if "tk.target" in attributes else "")
    return Unit(module.operation, target, IMPLEMENTATIONS[target.vendor])


def _run(unit: Unit, name: str) -> bool:
    """Runs a pass if it is one for the unit's chip, and says whether it was."""
    chips, target = name.rpartition(".")[0], unit.target
    applies = not chips or (_VENDORS[chips] == target.vendor and chips in (target.vendor, f"gfx{target.generation}"))
    if applies:
        with unit.running_pass():
            PASSES[name](unit)
    return applies


def _generate(unit: Unit, kernel: Kernel, checked: bool = False, locations: bool = False) -> tuple[str, str]:
    """Gives the optimised IR and the assembly."""
    checked = unit.target.vendor == "amdgpu" and (checked or os.environ.get("TILEKERNEL_CHECK_CODE") == "1")
    optimized, assembly = backend.generate(
        _translate(unit, checked or locations), unit.target, True, loop_depth(kernel.body)
    )
    if checked:
        backend.require_safe(assembly, unit.target, kernel.span)
    return optimized, backend.without_lines(assembly) if checked and not locations else assembly


def _translate(unit: Unit, lines_in_assembly: bool = False) -> str:
    """LLVM IR text. Takes the host's part out of the module."""
    unit.kernel.erase()
    kind = "DebugDirectivesOnly" if lines_in_assembly else "None"
    PassManager.parse(f"builtin.module({_TO_LLVM},{_LINES}{{emission-kind={kind}}})").run(unit.module)
    return llvm_ir_of(unit.module)
