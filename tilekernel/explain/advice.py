"""What would make a kernel faster. Each rule names what it saw, and what the user can do about it.

No rule suggests another type or operator, or a promise: those change a result. A schedule changes at most the order
of a sum.
"""

import math
from collections.abc import Iterator

from tilekernel.core import launch_facts
from tilekernel.core.records import Parameter
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.core.spelling import counted
from tilekernel.explain.report import LaunchReport, Report

_CONFLICTS = 1.5  # a slowdown of LDS that is worth a word
_BUSY = 0.8  # the share of the units' time below which a last, partial wave is
_MANY_WAVES = 4
_WAVES_TO_HIDE_LATENCY = 8  # on one unit


def advise(report: Report) -> list[str]:
    found = list(_arguments(report))
    for number, launch in enumerate(report.launches, 1):
        where = f"launch {number}: " * (len(report.launches) > 1)
        found += [where + text for rule in (_resources, _filling, _code) for text in rule(report, launch)]
    return [*dict.fromkeys(found), "`tkc tune` measures other schedules on a GPU."]


def _arguments(report: Report) -> Iterator[str]:
    if report.general:
        yield "This variant assumes nothing of its arguments. A call from a source gets one made for them."
        return
    for tensor in report.interface.parameters:
        if tensor.shape is not None:
            yield from _layout(report, tensor)


def _layout(report: Report, tensor: Parameter) -> Iterator[str]:
    name, size, facts = tensor.name, tensor.type.whole_bytes, report.facts
    lengths = [length.evaluate(facts) for length in tensor.shape or ()]
    strides = {abs(facts[str(launch_facts.stride(name, axis))]) for axis, n in enumerate(lengths) if n > 1} - {0}
    # A short row, such as a pixel's channels, is read together with its neighbours.
    rows = sorted(stride * size for stride in strides if stride * size > 4 * MAX_ACCESS_BYTES)
    if strides and 1 not in strides:
        yield f"No axis of {name} has stride 1, so it moves an element at a time. Make one axis dense."
    elif odd := [nbytes for nbytes in rows if nbytes % MAX_ACCESS_BYTES]:
        yield (
            f"The rows of {name} are {odd[0]} bytes apart, which is no multiple of {MAX_ACCESS_BYTES}. "
            f"A stride of {(odd[0] + -odd[0] % MAX_ACCESS_BYTES) // size} elements would align every row."
        )
    if excess := facts[str(launch_facts.misalignment(name))] * size % MAX_ACCESS_BYTES:
        yield f"{name} starts {counted(excess, 'byte')} past a multiple of {MAX_ACCESS_BYTES}. Align it."


def _resources(report: Report, launch: LaunchReport) -> Iterator[str]:
    if launch.registers and launch.registers.spilled_bytes:
        yield (
            f"Each thread spills {launch.registers.spilled_bytes} bytes, as it has only "
            f"{report.target.register_limit(launch.block)} registers. Use a smaller tile, or fewer stages."
        )
    waves = launch.residents * math.ceil(launch.block / report.target.wave)
    if (
        waves < _WAVES_TO_HIDE_LATENCY
        and not launch.body.multiplies
        and launch.groups > report.units * launch.residents
    ):
        cure = "a smaller tile or fewer stages" if launch.limiter == "LDS" else "a smaller tile"
        yield f"A unit holds only {counted(waves, 'wave')}, for lack of {launch.limiter}. Try {cure}."
    for tile in launch.body.lds:
        for access in (access for access in tile.accesses if access.slowdown >= _CONFLICTS):
            filled = any(move.engine and move.what.endswith(f"-> {tile.name} in LDS") for move in launch.body.moves)
            cure = "A copy engine limits its layout: try `via = vector`" if filled else "Try another tile shape"
            yield (
                f"Line {access.source}: bank conflicts make the {access.what} of {tile.name} in LDS "
                f"{access.slowdown:.1f} times as slow. {cure}."
            )


def _filling(report: Report, launch: LaunchReport) -> Iterator[str]:
    if launch.body.stream_k or not launch.groups:
        return
    cure = (
        "a smaller tile, or `split = streamk` on a whole-tensor `gemm`" if launch.body.multiplies else "a smaller tile"
    )
    waves = math.ceil(launch.groups / report.units)
    busy = launch.groups / (waves * report.units)
    if busy < _BUSY and waves == 1:
        yield f"{counted(launch.groups, 'workgroup')} cannot fill {report.units} units. If it runs long, try {cure}."
    elif busy < _BUSY and waves <= _MANY_WAVES and launch.body.multiplies:
        yield f"{launch.groups} workgroups leave {report.units} units idle {1 - busy:.0%} of the time. Try {cure}."


def _code(report: Report, launch: LaunchReport) -> Iterator[str]:
    kinds = {instruction.kind for instruction in launch.instructions}
    if launch.body.multiplies and "matrix" not in kinds and any("as its block is" in note for note in report.notes):
        yield f"The vector units do the product. Make the block a multiple of {report.target.gemm.block_granule}."
    elif launch.body.multiplies and "matrix" not in kinds:
        yield f"{report.target.name} has no matrix instruction for this type, so its vector units do the product."
    if "compare-and-swap" in kinds:
        yield (
            "An atomic is a compare-and-swap loop, which is slow under contention. The chip has no instruction for "
            "this type and operator, or has one only for ordinary device memory."
        )
