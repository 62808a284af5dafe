"""`tkc run`."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from tilekernel.cli import layout_facts, simulation
from tilekernel.cli.comparison import difference
from tilekernel.cli.inputs import make_inputs
from tilekernel.cli.kernel_traits import Traits, traits_of
from tilekernel.cli.npy_files import write_tensor
from tilekernel.cli.options import (
    add_device_argument,
    add_source_arguments,
    chosen_device,
    load_origin,
    seed,
    tolerance,
)
from tilekernel.compiler.reference import run_reference
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.kernel import Kernel
from tilekernel.placed import place_tensors
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.device import Device
from tilekernel.runtime.sim import Fault, SimDevice
from tilekernel.shapes import Shape
from tilekernel.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, f"a size, a scalar, a tensor's .npy file, {layout_facts.HELP}; the rest are drawn")
    add_device_argument(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="save each written tensor as DIR/NAME.npy")
    parser.add_argument("--seed", type=seed, default=1, metavar="N", help="of the drawn tensors, and of --shuffle")
    parser.add_argument(
        "--tolerance", type=tolerance, metavar="T", help="allow errors of T x (|value| + median |value|)"
    )
    parser.add_argument(
        "--no-check", dest="check", action="store_false", help="do not check the results or the machine code"
    )
    simulation.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    origin = load_origin(options)
    if options.check and isinstance(origin, Bundle):
        raise Error(f"{options.file} is a bundle, which has no reference to compare with: pass --no-check")
    if options.check and isinstance(origin, Source):
        origin = origin.with_checker()
    kernels = layout_facts.kernels_with_layouts(origin, options)
    if options.out and len(kernels) > 1:
        raise Error(f"--out takes one kernel: pass --kernel, one of {', '.join(origin.interfaces)}")
    if options.out and options.out.exists() and not options.out.is_dir():
        raise Error(f"--out takes a folder, and {options.out} is a file")
    device = simulation.configured(chosen_device(options.device), options)
    matches = [_run_kernel(origin, interface, layouts, device, options) for interface, layouts in kernels]
    return int(not all(matches))


def _run_kernel(
    origin: Source | Bundle, interface: Interface, layouts: Shape, device: Device, options: argparse.Namespace
) -> bool:
    checked = origin.program.kernels[interface.name] if isinstance(origin, Source) else None
    traits = traits_of(checked) if checked else Traits()
    inputs = make_inputs(interface, options.values, traits, options.seed)
    written = [parameter for parameter in interface.parameters if parameter.mode != "in"]
    got = inputs.arguments | {p.name: np.copy(inputs.arguments[p.name]) for p in written}
    placed = place_tensors(device, interface, inputs.arguments | inputs.sizes, layouts) if layouts else {}
    got |= {name: tensor.resident for name, tensor in placed.items()}
    call = f"{interface.name}({layout_facts.with_layouts(inputs, layouts)}) on {device.name}"
    try:
        with device.counting() if options.count and isinstance(device, SimDevice) else nullcontext() as counters:
            Kernel(origin, interface.name, device)(**got, **inputs.sizes)
    except Fault as fault:
        print(f"{call}: FAULT: {fault.kind.value}", flush=True)
        print(simulation.fault_text(fault, origin.text if isinstance(origin, Source) else ""), file=sys.stderr)
        return False
    got |= {p.name: placed[p.name].resident.to_numpy() for p in written if placed}
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        for parameter in written:
            write_tensor(options.out / f"{parameter.name}.npy", got[parameter.name])
    faults, verdict = [], "ran, unchecked"
    if checked and options.check:
        want = inputs.arguments | {name: tensor.initial for name, tensor in placed.items()}
        run_reference(checked, want, inputs.sizes)
        faults = [
            text for p in written if (text := difference(p, got[p.name], want[p.name], traits, options.tolerance))
        ]
        verdict = "DOES NOT MATCH the reference" if faults else "matches the reference"
        if unordered := [p.name for p in written if p.name in traits.unordered]:
            verdict += f"; not compared, as the order of atomics decides them: {', '.join(unordered)}"
    traffic = simulation.traffic_table(counters) if counters else []
    print(f"{call}: {verdict}", *faults, *traffic, sep="\n  ", flush=True)
    return not faults
