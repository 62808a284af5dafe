"""The simulator's options in `tkc run`, and what it prints of its faults and counts."""

import argparse
from dataclasses import astuple, fields

from tilekernel.cli.options import positive
from tilekernel.core.errors import CompileError, Error
from tilekernel.runtime.device import Device
from tilekernel.runtime.sim import Counters, Fault, Kind, SimDevice, Traffic
from tilekernel.shapes import MOST_UNITS

_ADVICE = {
    Kind.RACE: "workgroups run in any order: give each its own elements, use `atomic`, or start another `grid`",
    Kind.UNWRITTEN: "a tile holds nothing defined until it is written: fill all of it first, or declare it with `= 0`",
    Kind.FINE_GRAINED: "this is a false `memory = coarse`, or else a fault in tilekernel",
    Kind.NARROW_SCOPE: "this is a false promise in `scope`, or else a fault in tilekernel",
}
_OUR_FAULT = "barriers, waits and addresses are the compiler's work, so this is most likely a fault in tilekernel"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("on the simulator")
    group.add_argument("--shuffle", action="store_true", help="run workgroups in a random order, drawn from --seed")
    group.add_argument("--count", action="store_true", help="show each line's bytes, transactions and bank conflicts")
    group.add_argument("--cus", type=positive, metavar="N", help="compute units, which steer tiles and splits; 8")


def configured(device: Device, options: argparse.Namespace) -> Device:
    asked = [flag for flag in ("shuffle", "count", "cus") if getattr(options, flag)]
    if not asked:
        return device
    if not isinstance(device, SimDevice):
        raise Error(f"--{asked[0]} needs the simulator, and {device.name} is a GPU: pass --device sim:TARGET")
    if (units := options.cus or device.units) > MOST_UNITS:
        raise Error(f"--cus is at most {MOST_UNITS}")
    return SimDevice(device.target, device.index, units=units, seed=options.seed if options.shuffle else None)


def fault_text(fault: Fault, source: str) -> str:
    """As a compile error is shown, at the line of the last access; then each side, and what to do."""
    span = next((side.span for side in reversed(fault.sides) if side.span), None)
    error = CompileError(f"{fault.kind.value}: {fault.detail}", span)
    lines = (error.quoting(source) if source else error, *fault.sides, _ADVICE.get(fault.kind, _OUR_FAULT))
    return "\n  ".join(map(str, lines))


def traffic_table(counters: Counters) -> list[str]:
    places = sorted(counters.lines, key=lambda span: (span.line, span.column) if span else (0, 0))
    counts = [(f"{span.line}:{span.column}" if span else "none", counters.lines[span]) for span in places]
    rows = [
        ("line", *(field.name for field in fields(Traffic))),
        *((place, *map(str, astuple(traffic))) for place, traffic in [*counts, ("total", counters.total)]),
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]
