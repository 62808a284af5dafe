"""A report in words, for a terminal. The page shows the same sentences."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tilekernel.compiler.codegen.timing import LoopEstimate
from tilekernel.core.spelling import counted
from tilekernel.explain.advice import advise
from tilekernel.explain.costs import hidden_costs
from tilekernel.explain.report import LaunchReport, Report, StreamK
from tilekernel.explain.tiles import LdsTile, Move
from tilekernel.runtime.binding import integer_names


def title(report: Report) -> str:
    numbers = " ".join(f"{name}={report.facts[name]}" for name in integer_names(report.interface))
    return f"{report.interface.name}({numbers}) on {report.target.name} with {report.units} units"


def by(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape)) or "1"


def figures(report: Report, launch: LaunchReport) -> dict[str, tuple[str, str]]:
    """Each a headline and its detail."""
    target, registers = report.target, launch.registers
    waves, unit = math.ceil(launch.block / target.wave), target.compute_unit
    rooms = ", ".join(f"{resource} for {count}" for resource, count in launch.room.items())
    found = {
        "grid": (counted(launch.groups, "workgroup"), f"{launch.block} threads each, in {counted(waves, 'wave')}"),
        "registers": ("unknown", "put ptxas on PATH to count them"),
        "LDS": (f"{launch.lds_bytes} bytes", f"of the {target.lds_bytes} that a workgroup may have"),
        "occupancy": (
            f"{launch.residents * waves} of {unit.waves * unit.simds} waves",
            f"{counted(launch.residents, 'workgroup')} on a unit, limited by {launch.limiter} ({rooms})",
        ),
    }
    if registers:
        scalar = "" if registers.scalar is None else f", and {registers.scalar} scalar"
        spills = f"{registers.spilled_bytes} bytes spilled" if registers.spilled_bytes else "no spills"
        found["registers"] = (
            f"{registers.vector} a thread",
            f"of {target.register_limit(launch.block)}{scalar}; {spills}",
        )
    if launch.loop:
        found["main loop"] = f"about {launch.loop.busy:.0%} busy", _how_idle(launch.loop)
    return found


def _how_idle(loop: LoopEstimate) -> str:
    causes = ", ".join(f"{share:.0%} {cause}" for cause, share in loop.idle if share >= 0.005)
    doubt = "" if loop.validated else ", by rates that no measured loop confirms"
    return f"an estimated {loop.clocks:.0f} clocks an iteration{doubt}" + f"; idle for {causes}" * bool(causes)


def how_moved(move: Move) -> str:
    if move.engine:
        return f"{by(move.shape)}, by the {move.engine} engine"
    if not move.sub:
        return "as many elements as the arguments say"
    return f"{by(move.shape)}, a thread taking {by(move.sub)}" + f", {move.steps} times" * (move.steps > 1)


def how_banked(tile: LdsTile) -> str:
    worst = max((access.slowdown for access in tile.accesses), default=None)
    if worst is None:
        return "banks not modelled"
    return "no bank conflicts" if worst == 1 else f"bank conflicts, up to {worst:.1f} times as slow"


def how_shared(partition: StreamK) -> str:
    shares, shared = len(partition.starts) - 1, partition.starts[-1] // partition.iterations
    whole = f"{counted(partition.tiles - shared, 'tile')} whole"
    if not shares:
        return f"the tiles divide evenly among the workgroups, which leaves all {whole}"
    return (
        f"{counted(shared, 'tile')} of {partition.iterations} iterations shared among {counted(shares, 'workgroup')}, "
        f"{partition.starts[-1] / shares:.1f} iterations each; {whole}"
    )


def render_text(report: Report, tuned: Sequence[str]) -> str:
    sections = {
        "Warnings": report.warnings,
        "This variant serves calls where": report.serves,
        "Choices": [*tuned, *report.notes],
        "Hidden costs": hidden_costs(report),
    }
    for number, launch in enumerate(report.launches, 1):
        sections[f"Launch {number}: {launch.symbol}, from line {launch.body.source}"] = list(_launch(report, launch))
    sections["What would make it faster"] = advise(report)
    parts = ["\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines]
    return "\n\n".join([title(report), *parts]) + "\n"


def _launch(report: Report, launch: LaunchReport) -> Iterator[str]:
    rows = [(name, f"{headline}: {detail}") for name, (headline, detail) in figures(report, launch).items()]
    rows += [("Stream-K", how_shared(launch.body.stream_k))] if launch.body.stream_k else []
    yield from _table(rows)
    tiles = [
        (t.name, f"{t.element}{list(t.shape)}", f"{t.nbytes} bytes", f"{t.layout}; {how_banked(t)}")
        for t in launch.body.lds
    ]
    moves = [(f"line {move.source}", move.what, how_moved(move)) for move in launch.body.moves]
    code = [
        (
            f"line {i.source or '?'}",
            i.kind,
            f"{counted(i.width, 'byte')} a lane" if i.width else "",
            f"{i.count} x {i.mnemonic}",
        )
        for i in launch.instructions
    ]
    tables: dict[str, Sequence[Sequence[str]]] = {"in LDS": tiles, "moves": moves, "instructions in the code": code}
    for heading, table in tables.items():
        yield from [heading] * bool(table)
        yield from (f"  {line}" for line in _table(list(dict.fromkeys(map(tuple, table)))))


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
