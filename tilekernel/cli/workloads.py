"""Draws a call's tensors and puts them on a device, for the commands that check and time many variants of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tilekernel.cli.comparison import difference
from tilekernel.cli.inputs import make_inputs
from tilekernel.cli.kernel_traits import traits_of
from tilekernel.cli.options import given_integers
from tilekernel.compiler.reference import run_reference
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.records import Interface
from tilekernel.runtime.binding import integer_names
from tilekernel.runtime.device import Device
from tilekernel.shapes import Shape, example_call
from tilekernel.source import Source
from tilekernel.tuning.workload import Workload


def make_workload(
    source: Source,
    interface: Interface,
    device: Device,
    values: Sequence[tuple[str, str]],
    layouts: Shape,
    *,
    reference: bool,
    tolerance: float | None = None,
    seed: int = 0,
    timed: bool = True,
) -> Workload:
    """Sizes that `values` leave open are large. Without `reference`, the first result counts as right."""
    kernel = source.program.kernels[interface.name]
    traits = traits_of(kernel)
    large = source.typical_example(interface.name, device.target, given_integers(interface, values))
    inputs = make_inputs(interface, values, traits, seed, large)
    to_check = to_time = inputs.arguments | inputs.sizes
    if timed and traits.sums:  # these are checked on small whole numbers, which a GPU multiplies at a higher clock
        to_time = to_check | make_inputs(interface, values, replace(traits, sums=False), seed, large).arguments
    integers = {name: to_check[name] for name in integer_names(interface)}
    facts = example_call(source, interface, device.target, integers, {**layouts, str(UNITS): device.units})

    def run(arguments: Mapping[str, object]) -> None:
        run_reference(kernel, {name: arguments[name] for name in inputs.arguments}, inputs.sizes)

    judge = partial(difference, traits=traits, tolerance=tolerance)
    return Workload(device, interface, facts, to_check, to_time, run if reference else None, judge)
