"""What the tests of products share."""

import numpy as np

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline
from tilekernel.core.elements import Element
from tilekernel.module import Module
from tilekernel.source import Source

SUMS = {"i8": "i32", "u8": "i32", "f64": "f64"}


def whole_numbers(rng, kind, *shape):
    """Small enough that every type holds them and every sum is exact, in any order."""
    return rng.integers(-3, 4, shape).astype(Element(kind).dtype)


def exact(array):
    return array.astype(np.float64)


class _General(Source):
    def variant_for(self, name, device, facts):
        return self.compile(name, device.target, None)


def load(text, device, general=False):
    """With `general`, every call runs the variant that assumes nothing about its arguments."""
    if not general:
        return tk.loads(text, device=device)
    return Module(_General(text, "test.tk", (), (), True), device)


def empty_unit(target):
    """For asking a chip's matrix units what they can do."""
    kernel, units = frontend.check_source("kernel k(out y: f32[1]) { copy y = 0 }", "test.tk").kernels["k"], []
    pipeline.emit_stage(kernel, target, None, "tensors", observe=lambda _, unit: units.append(unit))
    return units[0]


def checked_example(text, target, sizes):
    kernel = frontend.check_source(text, "test.tk").kernels["k"]
    return kernel, target, pipeline.typical_example(kernel.interface, target, sizes)


def notes_of(text, target, **sizes):
    """What the passes say of the kernel `k`, for dense and aligned tensors. It builds no code."""
    units = []
    pipeline.emit_stage(*checked_example(text, target, sizes), "tiles", observe=lambda _, unit: units.append(unit))
    return "\n".join(units[0].notes)
