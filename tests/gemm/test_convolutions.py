"""Products with a sliding window among their operands, and those whose summed axes do not merge."""

import itertools

import numpy as np
import pytest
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


def check(device, image, taps, result, channels=64, outputs=24, clause="", general=False, **geometry):
    rng = np.random.default_rng(channels)
    x, w = whole_numbers(rng, "f16", 3, *image, channels), whole_numbers(rng, "f16", outputs, *taps, channels)
    y = np.full((3, *result, outputs), np.nan, "f4")
    load(convolution(len(taps), clause=clause, **geometry), device, general).k(x, w, y=y)
    assert_array_equal(y, convolved(x, w, result, **geometry))


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_three_by_three(chip):
    check(f"sim:{chip}", (6, 5), (3, 3), (6, 5))


@pytest.mark.parametrize(
    ("chip", "image", "taps", "result", "options"),
    [
        ("gfx950", (9, 8), (3, 2), (5, 4), {"step": 2, "channels": 40, "clause": "split = 4"}),
        ("gfx942", (9, 8), (3, 3), (4, 3), {"step": 3, "dilation": 2, "margin": 3, "channels": 20}),
        ("gfx950", (5, 6), (7, 7), (5, 6), {"margin": 3, "channels": 16}),  # more taps than a word has bits
        (
            "gfx950",
            (5, 6),
            (3, 3),
            (5, 6),
            {"dilation": -1, "margin": -1, "clause": "tile = [128, 128, 64], block = 512"},
        ),
        ("gfx942", (20,), (33,), (25,), {"margin": 20, "channels": 16}),
        ("gfx950", (3, 4, 3), (3, 3, 3), (3, 4, 3), {"channels": 32}),
        ("gfx90a", (6, 5), (3, 3), (6, 5), {"channels": 3}),
        ("gfx942", (6, 5), (3, 3), (6, 5), {"channels": 16, "fill": 2}),
        ("gfx950", (6, 5), (2, 3), (7, 4), {"channels": 17, "general": True}),
    ],
)
def test_other_geometries(chip, image, taps, result, options):
    check(f"sim:{chip}", image, taps, result, **options)


def test_gradient_of_the_filter():
    text = """kernel k(x: f16[B, H, W, C], dy: f16[B, H, W, O], out dw: f32[O, 3, 3, C]) {
      gemm dw[o, r, s, c] = dot(dy[b, i, j, o], pad(x[b, i + r - 1, j + s - 1, c], 0))
    }"""
    rng = np.random.default_rng(0)
    x, dy = whole_numbers(rng, "f16", 3, 7, 5, 64), whole_numbers(rng, "f16", 3, 7, 5, 16)
    got = load(text, "sim:gfx950").k(x, dy)
    for tap, seen in windows(x, (3, 3), (7, 5)):
        assert_array_equal(got[:, *tap], np.einsum("bijo,bijc->oc", exact(dy), seen))
