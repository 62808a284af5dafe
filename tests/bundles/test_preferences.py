"""A variant is right wherever its guards hold, however far that is from its example and from what it prefers."""

import math
import random
from pathlib import Path

import pytest

import tilekernel as tk
from tilekernel.bundling.family import usual_calls
from tilekernel.cli.comparison import difference
from tilekernel.cli.inputs import make_inputs
from tilekernel.cli.kernel_traits import traits_of
from tilekernel.compiler.reference import run_reference
from tilekernel.module import read_origin
from tilekernel.placed import place_tensors
from tilekernel.runtime.binding import settle_shapes
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.devices import open_device
from tilekernel.runtime.sim import SimDevice
from tilekernel.shapes import example_call, strides_of, tensors_of

SOURCE = read_origin(Path(__file__).with_name("usual.tk"))
LENGTHS = (0, 1, 1, 2, 3, 3, 5, 7, 8, 16, 16, 24, 31, 32, 48, 64, 65, 96, 130, 256, 272, 1040)
MOST_POINTS = 1 << 16
CALLS = 2


def drawn_call(rng, interface, example):
    """Sizes and layouts. Mostly, each tensor has the order that it has in the example."""
    sizes = {size: rng.choice(LENGTHS) for size in interface.sizes}
    shapes, layouts = settle_shapes(interface, dict(sizes), {}), {}
    padding, offset = rng.choice([(0, 0), (0, 0), (0, 1), (32, 16), (3, 5)])
    for tensor in tensors_of(interface):
        is_fortran = (example[f"{tensor.name}.stride0"] == 1) != (rng.random() < 0.1)
        layouts |= strides_of(tensor, [length + padding for length in shapes[tensor.name]], "CF"[is_fortran])
        layouts[f"{tensor.name}.misalignment"] = offset * rng.randint(0, 1)
    return sizes, layouts


def far_calls(rng, interface, variant, example, units):
    """Those that the variant is right for, and would not have been compiled for."""
    for _ in range(600):
        try:
            sizes, layouts = drawn_call(rng, interface, example)
        except tk.LaunchError:
            continue
        facts = example_call(SOURCE, interface, variant.target, sizes, {**layouts, "device.units": units})
        if math.prod(sizes.values()) <= MOST_POINTS and variant.is_right_for(facts) and not variant.serves(facts):
            yield sizes, layouts


def check(interface, variant, device, sizes, layouts):
    kernel = SOURCE.program.kernels[interface.name]
    traits = traits_of(kernel)
    inputs = make_inputs(interface, [(name, str(value)) for name, value in sizes.items()], traits)
    placed = place_tensors(device, interface, inputs.arguments | sizes, layouts)
    want = {name: tensor.initial for name, tensor in placed.items()}
    try:
        run_reference(kernel, want, sizes)
    except tk.LaunchError:  # such as the position of an empty row's maximum
        return False
    alone = Bundle("", (BundledKernel(interface, (variant,)),))
    tk.Module(alone, device)[interface.name](**{name: tensor.resident for name, tensor in placed.items()})
    for tensor in (tensor for tensor in tensors_of(interface) if tensor.mode != "in"):
        fault = difference(tensor, placed[tensor.name].resident.to_numpy(), want[tensor.name], traits, None)
        assert fault is None, (sizes, layouts, device.units, variant.notes)
    return True


@pytest.mark.parametrize("name", SOURCE.interfaces)
def test_a_variant_is_right_far_from_its_example(name, some_device, request):
    """`--seeds` of 100 or more takes the whole family."""
    rng, interface, device = random.Random(name), SOURCE.interfaces[name], open_device(some_device)
    family = list(usual_calls(SOURCE, name, device.target, {}))
    count, checked = min(max(request.config.getoption("--seeds") // 2, 2), len(family)), 0
    for example, clauses in rng.sample(family, count):
        variant = SOURCE.tuned(name, clauses).variant_like(name, device.target, example)
        if isinstance(device, SimDevice):
            device = SimDevice(device.target, units=rng.choice((1, 3, 7, 40)))
        calls = far_calls(rng, interface, variant, example, device.units)
        checked += sum(
            check(interface, variant, device, *call) for _, call in zip(range(max(CALLS, count // 4)), calls)
        )
    assert checked >= count
