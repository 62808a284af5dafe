"""Convolutions of any geometry, and NumPy's answers."""

import itertools

import numpy as np
from numpy.testing import assert_array_equal

from gemm.kit import exact, load, whole_numbers


def convolution(rank=2, step=1, dilation=1, margin=1, clause="", fill=0):
    """The kernel `k`, with channels last and `rank` spatial axes."""
    image, taps, result = (", ".join(f"{stem}{n}" for n in range(rank)) for stem in "HRY")
    pixel, tap = (", ".join(f"{stem}{n}" for n in range(rank)) for stem in "ir")
    at = ", ".join(f"i{n} * {step} + r{n} * {dilation} - {margin}" for n in range(rank))
    return f"""kernel k(x: f16[B, {image}, C], w: f16[O, {taps}, C], out y: f32[B, {result}, O]) {{
      gemm y[b, {pixel}, o] = dot(pad(x[b, {at}, c], {fill}), w[o, {tap}, c]) {clause and "with " + clause}
    }}"""


def windows(x, taps, result, step=1, dilation=1, margin=1, fill=0):
    """What each tap sees of `x`, by tap."""
    padded = np.pad(exact(x), [(0, 0), *[(32, 32)] * len(taps), (0, 0)], constant_values=fill)
    for tap in itertools.product(*map(range, taps)):
        at = [32 + np.arange(count) * step + r * dilation - margin for count, r in zip(result, tap)]
        yield tap, padded[:, *np.ix_(*at)]


def convolved(x, w, result, **geometry):
    return sum(seen @ exact(w[:, *tap]).T for tap, seen in windows(x, w.shape[1:-1], result, **geometry))


def check(device, image, taps, result, channels=64, outputs=24, clause="", general=False, batch=3, **geometry):
    rng = np.random.default_rng(channels)
    x, w = whole_numbers(rng, "f16", batch, *image, channels), whole_numbers(rng, "f16", outputs, *taps, channels)
    y = np.full((batch, *result, outputs), np.nan, "f4")
    load(convolution(len(taps), clause=clause, **geometry), device, general).k(x, w, y=y)
    assert_array_equal(y, convolved(x, w, result, **geometry))
