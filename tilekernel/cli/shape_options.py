"""The calls that `tkc compile` is asked for: `M=16,4096`, `--shape` and `--cus`."""

import argparse
import itertools
import math

from tilekernel.bundling.request import shared_out
from tilekernel.cli.options import assignment, chosen_kernels
from tilekernel.core.errors import Error
from tilekernel.module import missing_kernel
from tilekernel.shapes import Shape, checked_units
from tilekernel.source import Source

_MOST_COMBINATIONS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        dest="shapes",
        action="append",
        default=[],
        type=_shape,
        metavar="[KERNEL:]NAME=VALUE,...",
        help="one call to compile for; may be repeated. NAME=1,2,3 outside it gives every combination",
    )
    parser.add_argument(
        "--cus",
        action="append",
        default=[],
        metavar="N,...",
        help="the compute units, if not the target's usual number",
    )


def _shape(text: str) -> tuple[str, dict[str, str]]:
    kernel, _, rest = text.rpartition(":")
    return kernel.strip(), _each_once([assignment(word) for word in rest.replace(",", " ").split()])


def _each_once(values: list[tuple[str, str]]) -> dict[str, str]:
    names = [name for name, _ in values]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Error(f"{twice[0]} is given twice")
    return dict(values)


def listed_units(options: argparse.Namespace) -> list[int]:
    return checked_units("--cus", (count.strip() for text in options.cus for count in text.split(",")))


def listed_shapes(source: Source, options: argparse.Namespace) -> dict[str, list[Shape]]:
    """For each chosen kernel. The values outside any `--shape` hold in all of them that do not say otherwise."""
    lists = {name: [part.strip() for part in text.split(",")] for name, text in _each_once(options.values).items()}
    if (count := math.prod(map(len, lists.values()))) > _MOST_COMBINATIONS:
        raise Error(f"the lists of values make {count} shapes, and the most is {_MOST_COMBINATIONS}: use --shape")
    options.values = [(name, text) for name, text in options.values if "." not in name]
    interfaces = {interface.name: interface for interface in chosen_kernels(source, options)}
    combinations = (dict(zip(lists, values)) for values in itertools.product(*lists.values()) if values)
    common = shared_out(list(interfaces.values()), combinations)
    own: dict[str, list[Shape]] = {name: [] for name in interfaces}
    for kernel, shape in options.shapes:
        if kernel and kernel not in interfaces:
            left_out = Error(f"--shape names {kernel}, and no --kernel does")
            raise left_out if kernel in source.interfaces else missing_kernel(source, kernel)
        for name, found in shared_out([interfaces[kernel]] if kernel else list(interfaces.values()), [shape]).items():
            own[name] += found
    return {
        name: [{**base, **shape} for shape in own[name] for base in common[name] or [{}]] or common[name]
        for name in interfaces
    }
