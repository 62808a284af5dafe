"""Runs a kernel on a device beside the reference, and says how it was launched."""

import numpy as np
from statements import kit

from tilekernel.compiler import frontend

numbers, blank = kit.numbers, kit.blank


def checked(text, name="k"):
    return frontend.check_source(text, "test.tk").kernels[name]


def run(text, device, general=False, rtol=0, **arguments):
    """The arrays are updated in place, and must end up as the reference leaves them."""
    return kit.run(checked(text), device, general, rtol, **arguments)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(0, 1, shape).astype(dtype)
