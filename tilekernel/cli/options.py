"""Options that several subcommands take."""

import argparse
import math
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.core.spelling import suggestion
from tilekernel.module import missing_kernel, read_origin
from tilekernel.runtime.binding import integer_names
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import best_device, open_device, require_supported, unusable_gpus
from tilekernel.runtime.gpu import Gpu
from tilekernel.source import Source


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals and value.strip()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.strip(), value.strip()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected an integer from 0 up, not {text!r}")
    return int(text)


def tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a finite number from 0 up, not {text!r}")
    return float(text)


def add_source_arguments(parser: argparse.ArgumentParser, values_help: str) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("values", nargs="*", default=[], type=assignment, metavar="NAME=VALUE", help=values_help)
    parser.add_argument(
        "--kernel",
        dest="kernels",
        action="append",
        metavar="K",
        help="only this one; may be repeated",
    )
    for flag, dest, metavar, summary in (
        ("-D", "defines", "NAME=VALUE", "override a const"),
        ("--with", "schedule", "KEY=VALUE", "override a schedule key wherever it applies"),
    ):
        parser.add_argument(
            flag, dest=dest, action="append", default=[], type=assignment, metavar=metavar, help=summary
        )
    parser.add_argument("--no-preload", dest="preload", action="store_false", help="do not preload kernel arguments")


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="hip, cuda, either with :INDEX, or sim:TARGET; by default a GPU if any")


def chosen_device(name: str | None) -> Device:
    """The one that `--device` names, else the best, with a warning for each GPU that had to be passed over."""
    device = open_device(name) if name else best_device()
    require_supported(device)
    if not name and not isinstance(device, Gpu):
        for reason in unusable_gpus():
            warnings.warn(reason, stacklevel=1)
    return device


def require_integers(interfaces: Sequence[Interface], options: argparse.Namespace) -> None:
    """For the commands that only compile."""
    for name, _ in options.values:
        if not any(name in integer_names(interface) for interface in interfaces):
            raise Error(f"{name} does not change what is compiled; only sizes and integer scalars do")


def refuse_overwriting_source(output: Path | None, options: argparse.Namespace) -> None:
    if output and output.exists() and output.samefile(options.file):
        raise Error(f"{output} is the source, and would be overwritten")


def load_origin(options: argparse.Namespace) -> Source | Bundle:
    return read_origin(options.file, dict(options.defines), dict(options.schedule), options.preload)


def load_source(options: argparse.Namespace) -> Source:
    origin = load_origin(options)
    if isinstance(origin, Bundle):
        raise Error(f"{options.file} is a bundle, and this needs the source")
    return origin


def chosen_kernels(origin: Source | Bundle, options: argparse.Namespace) -> list[Interface]:
    """Every name among `options.values` belongs to one of them."""
    refused = origin.refused if isinstance(origin, Source) else {}
    names = list(dict.fromkeys(options.kernels or [*origin.interfaces, *refused]))
    for name in names:
        if name not in origin.interfaces:
            raise missing_kernel(origin, name)
    interfaces = [origin.interfaces[name] for name in names]
    known = {name for interface in interfaces for name in names_of(interface)}
    given = [name for name, _ in options.values]
    for name in given:
        if name not in known:
            hint = suggestion(name, known) or f"; there are {', '.join(sorted(known))}"
            raise Error(f"{subject(options)} has no parameter or size {name}{hint}")
        if given.count(name) > 1:
            raise Error(f"{name} is given twice")
    return interfaces


def subject(options: argparse.Namespace) -> str:
    """What an error calls the chosen kernels."""
    return str(options.kernels[0] if len(options.kernels or ()) == 1 else options.file)


def names_of(interface: Interface) -> list[str]:
    return [*interface.sizes, *(parameter.name for parameter in interface.parameters)]


def given_integers(interface: Interface, values: Iterable[Sequence[str]]) -> dict[str, int]:
    integers = {}
    for name, text in values:
        if name in integer_names(interface):
            try:
                integers[name] = int({"true": "1", "false": "0"}.get(text.lower(), text), 10 if text.isdecimal() else 0)
            except ValueError:
                raise Error(f"{name} must be an integer, not {text!r}") from None
            if name in interface.sizes and not 0 <= integers[name] < 1 << 63:
                raise Error(f"the size {name} must be from 0 to 2^63 - 1, not {text}")
    return integers
