"""What a call costs that its source does not show: copies, scratch memory and narrow accesses."""

from collections.abc import Iterator
from itertools import groupby

from tilekernel.core.records import ArgumentTable, Scratch, Snapshot
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.core.spelling import one_of
from tilekernel.explain.report import LaunchReport, Report
from tilekernel.runtime.arguments import place_arguments
from tilekernel.runtime.overlap import Footprint, may_overwrite

_NARROW_SHARE = 0.25  # of the bytes that a line moves; less is a flag, a bias or the like


def hidden_costs(report: Report) -> list[str]:
    found = [*_snapshots(report), *_scratch(report)]
    for number, launch in enumerate(report.launches, 1):
        found += [*_extra_pass(report, launch, number), *_narrow_accesses(launch)]
    return list(dict.fromkeys(found))


def _snapshots(report: Report) -> Iterator[str]:
    sizes = {parameter.name: parameter.type.whole_bytes for parameter in report.interface.parameters}
    for step in (step for step in report.steps if isinstance(step, Snapshot) and step.may_copy):
        source, target = step.read.tensor, step.written.tensor
        if source != target:
            yield f"A call in which {source} overlaps {target} makes a hidden copy of {source}."
            continue
        read, written = (
            Footprint.of_region(part, sizes[source], 0, report.value) for part in (step.read, step.written)
        )
        if may_overwrite(read, written, step.in_step):
            yield f"Each call makes a hidden copy of {source}, as a statement overwrites what it has yet to read."


def _scratch(report: Report) -> Iterator[str]:
    buffers = [(_stem(step.name), report.value(step.nbytes)) for step in report.steps if isinstance(step, Scratch)]
    if total := sum(nbytes for _, nbytes in buffers):
        parts = ", ".join(f"{nbytes} for {name}" for name, nbytes in buffers if nbytes)
        yield f"The call takes {total} bytes of scratch memory: {parts}."
    for table in (step for step in report.steps if isinstance(step, ArgumentTable)):
        nbytes = place_arguments(table.arguments)[1]
        yield f"Each call copies {nbytes} bytes of arguments to scratch memory, as a launch has no room for them."


def _extra_pass(report: Report, launch: LaunchReport, number: int) -> Iterator[str]:
    body, parameters = launch.body, {parameter.name for parameter in report.interface.parameters}
    read, written = ([_stem(name) for name in names] for names in (body.reads, body.writes))
    if launch.groups and written and parameters.isdisjoint(written) and not body.multiplies:
        origin = f" from {', '.join(read)}" * bool(read)
        yield f"Launch {number} only fills {', '.join(written)}{origin}: a hidden copy in scratch memory."


def _narrow_accesses(launch: LaunchReport) -> Iterator[str]:
    accesses = [each for each in launch.instructions if each.kind.startswith("global") and each.width]
    for (line, kind), group in groupby(accesses, lambda each: (each.source, each.kind)):
        moved = [(each.width or 0, each.count) for each in group]
        narrow = [(width, count) for width, count in moved if width < MAX_ACCESS_BYTES]
        if sum(width * count for width, count in narrow) >= _NARROW_SHARE * sum(width * n for width, n in moved):
            widths = one_of(dict.fromkeys(str(width) for width, _ in narrow))
            yield (
                f"Line {line or '?'}: narrow {kind.removeprefix('global ')}s move {widths} of the {MAX_ACCESS_BYTES} "
                "bytes that a lane could" + (", perhaps only at edges." if narrow != moved else ".")
            )


def _stem(buffer: str) -> str:
    return buffer.partition(".")[0]
