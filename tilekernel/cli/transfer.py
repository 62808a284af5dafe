"""`tkc transfer`."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import TypeVar

from tilekernel.cli.options import chosen_device, positive
from tilekernel.core.errors import Error
from tilekernel.core.schedule import KEYS, MAX_BLOCK
from tilekernel.core.spelling import bytes_spelled
from tilekernel.outputs import write_output
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import DRIVERS, split_name
from tilekernel.runtime.gpu import Gpu
from tilekernel.transfer.kernels import ORDERS, WORD_BYTES, Settings
from tilekernel.transfer.probe import Probe, refusal
from tilekernel.transfer.results import FORMATS, SETTINGS, Plot, Result
from tilekernel.transfer.routes import EXECUTORS, Route, all_to_all

Item = TypeVar("Item")

_MOST_POW2 = 40
_MOST_GROUPS = 1 << 20
_FIRST_POW2 = 10
_GPU_POW2, _SIMULATOR_POW2 = 28, 16  # the default size


def _size(text: str) -> int:
    nbytes = bytes_spelled(text) or 0
    if not 0 < nbytes <= 1 << _MOST_POW2 or nbytes % WORD_BYTES:
        raise argparse.ArgumentTypeError(f"expected a multiple of 4 bytes up to 1024G, as 4096 or 64M, not {text!r}")
    return nbytes


def _number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"expected a number from {low} to {high}, not {text!r}")
        return int(text)

    return parse


def _word(words: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in words:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(words)}, not {text!r}")
        return text

    return parse


def _list(parse: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    return lambda text: list(dict.fromkeys(parse(part.strip()) for part in text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("routes", nargs="*", metavar="TRANSFER", help="as G0:G1, or G0C:T0:G1G2; all run at once; by default G0:G0")
    add("--all-to-all", action="store_true", help="add a transfer from each GPU to every other")
    add("--device", help="hip, cuda or sim:TARGET; by default GPUs if there are any")
    add("--gpus", type=_number(1, 64), help="how many --all-to-all takes; by default all, or 2 simulated ones")
    add("--size", type=_list(_size), help="bytes in each transfer; by default 256M, or 64K when simulated")
    add("--min-pow2", type=_number(2, _MOST_POW2), metavar="N", help="sweep the powers of two from 2^N bytes")
    add("--max-pow2", type=_number(2, _MOST_POW2), metavar="N", help="up to 2^N bytes")
    add("--repeats", type=positive, default=20, help="timed runs, of which the mean counts")
    add("--format", choices=list(FORMATS), help="by default a table, or what the suffix of OUT implies")
    add("-o", dest="output", type=Path, metavar="OUT", help="by default, standard output")
    add("--plot", type=Path, metavar="FILE", help="draw the speeds in a .png, .svg or .pdf")
    add = parser.add_argument_group(
        "settings", "Each takes a list with commas, and every combination runs."
    ).add_argument
    executors, caches = list(EXECUTORS.values()), KEYS["cache"].words
    add("--executor", type=_list(_word(executors)), help=f"{', '.join(executors)}; by default all that can")
    add("--block", type=_list(_number(1, MAX_BLOCK)), default=[256], help="threads in a workgroup; by default 256")
    add("--groups", type=_list(_number(1, _MOST_GROUPS)), default=[None], help="workgroups for each transfer")
    add("--lds-bytes", type=_list(_size), default=[None], help="for a workgroup of tdm or async; by default 32K")
    add("--cache", type=_list(_word(caches)), default=["default"], help=", ".join(caches))
    add("--order", type=_list(_word(ORDERS)), default=["sequential"], help=f"of the workgroups: {', '.join(ORDERS)}")


def run(options: argparse.Namespace) -> int:
    routes = [Route.parse(text) for text in options.routes]
    kind, index = split_name(options.device or chosen_device(None).name)
    if options.device and index is not None:
        raise Error(f"a transfer names its GPUs, as in G{index}:G{index}, so write --device {kind}")
    simulated = kind not in DRIVERS
    if options.all_to_all:
        routes += all_to_all(options.gpus or (2 if simulated else DRIVERS[kind][0]()))
    routes = routes or [Route((0,), (0,), 0)]
    devices = {gpu: chosen_device(f"{kind}:{gpu}") for gpu in sorted({gpu for route in routes for gpu in route.gpus})}
    sizes = _sizes(options, _SIMULATOR_POW2 if simulated else _GPU_POW2)
    trials = _trials(options, routes, _executors(options.executor, routes, devices))
    if options.plot and simulated:
        raise Error("a simulated device has no speeds to plot")
    plot = Plot(options.plot) if options.plot else None
    for path in filter(None, (options.output, options.plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise Error(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    results: list[Result] = []
    runs: dict[str, list[Result]] = {label: [] for label in trials}
    with ExitStack() as cleanup:
        probe = Probe(routes, devices, max(sizes), cleanup)
        if sys.stderr.isatty():
            cleanup.callback(print, end="\r\x1b[K", file=sys.stderr)
        for done, (nbytes, label) in enumerate(product(sizes, trials)):
            if sys.stderr.isatty():
                print(f"\rmeasuring {done + 1} of {len(sizes) * len(trials)}", end="", file=sys.stderr, flush=True)
            results += probe.measure(*trials[label], nbytes, options.repeats)
            runs[label].append(results[-1])
    described = {f"G{gpu}": _describe(device) for gpu, device in devices.items()}
    _write(options, results, described)
    if plot:
        models = dict.fromkeys(device.model for device in devices.values() if isinstance(device, Gpu))
        plot.save(runs, f"{routes[0] if len(routes) == 1 else f'{len(routes)} transfers'} on {', '.join(models)}")
    return int(not all(result.verified for result in results))


def _sizes(options: argparse.Namespace, usual_pow2: int) -> list[int]:
    low, high = options.min_pow2, options.max_pow2
    if not (low or high):
        return sorted(options.size or [1 << usual_pow2])
    if options.size:
        raise Error("give --size or a sweep with --min-pow2 and --max-pow2, not both")
    low, high = low or min(_FIRST_POW2, high), high or max(usual_pow2, low)
    if low > high:
        raise Error(f"--min-pow2 {low} is above --max-pow2 {high}")
    return [1 << power for power in range(low, high + 1)]


def _executors(asked: list[str] | None, routes: Sequence[Route], devices: Mapping[int, Device]) -> Sequence[str | None]:
    """Those that take turns on the routes that name none. One that was asked for must be able to."""
    for route in routes:
        for executor in [route.executor] if route.executor else asked or []:
            if reason := refusal(route, executor, devices[route.gpu]):
                raise Error(reason)
    unnamed = [route for route in routes if not route.executor]
    if not unnamed and asked:
        raise Error("--executor has nothing to choose for, as every transfer names its own")
    able = [each for each in EXECUTORS.values() if not any(refusal(r, each, devices[r.gpu]) for r in unnamed)]
    return (asked or able) if unnamed else [None]


def _trials(
    options: argparse.Namespace, routes: Sequence[Route], executors: Sequence[str | None]
) -> dict[str, tuple[str | None, Settings]]:
    """By a label that gives what varies. Settings that an executor does not use make no new trial."""
    trials: dict[str, tuple[str | None, Settings]] = {}
    lists = {name: getattr(options, name) for name in SETTINGS}
    for executor, *values in product(executors, *lists.values()):
        used, settings = dict.fromkeys(route.executor or executor or "" for route in routes), Settings(*values)
        unused = SETTINGS if set(used) == {"dma"} else ("lds_bytes",) if set(used) <= {"dma", "vector"} else ()
        varied = [f"{name} {getattr(settings, name)}" for name in lists if len(lists[name]) > 1 and name not in unused]
        trials.setdefault(", ".join(["+".join(used), *varied]), (executor, settings))
    return trials


def _describe(device: Device) -> str:
    return f"{device.name}, {device.model if isinstance(device, Gpu) else 'simulated: bytes are checked, not timed'}"


def _write(options: argparse.Namespace, results: Sequence[Result], devices: Mapping[str, str]) -> None:
    implied = options.output.suffix.lower()[1:] if options.output else ""
    text = FORMATS[options.format or (implied if implied in FORMATS else "table")](results, devices)
    write_output(options.output, text)
