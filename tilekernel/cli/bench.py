"""`tkc bench`."""

import argparse
import json
import math
import statistics
from typing import Any

import numpy as np

from tilekernel.cli import layout_facts
from tilekernel.cli.inputs import make_inputs
from tilekernel.cli.kernel_traits import Traits, traits_of
from tilekernel.cli.options import (
    add_device_argument,
    add_source_arguments,
    chosen_device,
    given_integers,
    load_origin,
    positive,
)
from tilekernel.core.errors import Error
from tilekernel.core.records import Interface
from tilekernel.kernel import Kernel
from tilekernel.placed import place_tensors
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.gpu import Gpu
from tilekernel.runtime.timing import time_on_device
from tilekernel.shapes import Shape
from tilekernel.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, f"a size, a scalar, a tensor's .npy file, {layout_facts.HELP}; by default large")
    add_device_argument(parser)
    parser.add_argument("--repeats", type=positive, default=25, help="timed calls, of which the median counts")
    parser.add_argument("--no-flush", dest="flush", action="store_false", help="leave the caches warm between calls")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def run(options: argparse.Namespace) -> int:
    origin = load_origin(options)
    kernels = layout_facts.kernels_with_layouts(origin, options)
    gpu = chosen_device(options.device)
    if not isinstance(gpu, Gpu):
        raise Error(f"timing needs a GPU, and {gpu.name} is simulated; `tkc devices` lists what there is")
    for interface, layouts in kernels:
        result = _measure(origin, interface, layouts, gpu, options)
        print(json.dumps(result) if options.json else _line(result), flush=True)
    return 0


def _measure(
    origin: Source | Bundle, interface: Interface, layouts: Shape, gpu: Gpu, options: argparse.Namespace
) -> dict[str, Any]:
    traits, large = Traits(), None
    if isinstance(origin, Source):
        traits = traits_of(origin.program.kernels[interface.name])
        large = origin.typical_example(interface.name, gpu.target, given_integers(interface, options.values))
    traits.sums = False  # a GPU multiplies small whole numbers at a higher clock than real data
    inputs = make_inputs(interface, options.values, traits, preferred=large)
    arrays = {name: value for name, value in inputs.arguments.items() if isinstance(value, np.ndarray)}
    placed = place_tensors(gpu, interface, inputs.arguments | inputs.sizes, layouts)
    resident = {name: tensor.resident for name, tensor in placed.items()}
    kernel, arguments = Kernel(origin, interface.name, gpu), inputs.arguments | inputs.sizes | resident
    times = time_on_device(lambda: kernel(**arguments), gpu, repeats=options.repeats, flush=options.flush)
    passes = {p.name: 2 if p.mode == "inout" else 1 for p in interface.parameters}
    products = (math.prod(factor.evaluate(arguments) for factor in factors) for factors in traits.multiply_adds)
    return {
        "kernel": interface.name,
        "arguments": layout_facts.with_layouts(inputs, layouts),
        "device": gpu.name,
        "model": gpu.model,
        "seconds": statistics.median(times),
        "fastest_seconds": min(times),
        "bytes": sum(array.nbytes * passes[name] for name, array in arrays.items()),
        "flops": 2 * sum(products),
    }


def _line(result: dict[str, Any]) -> str:
    seconds = max(result["seconds"], 1e-9)
    figures = [f"{seconds * 1e6:.1f} us", f"{result['bytes'] / seconds / 1e9:.0f} GB/s"]
    figures += [f"{result['flops'] / seconds / 1e12:.1f} TFLOP/s"] * bool(result["flops"])
    return f"{result['kernel']}({result['arguments']}) on {result['device']} ({result['model']}): {', '.join(figures)}"
