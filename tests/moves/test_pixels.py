"""Small pixels move as vectors, also where they are flipped, rotated, clamped or interleaved."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from moves.kit import Watched
from tilekernel.compiler import frontend, pipeline

SOURCE = """
kernel flip(src: u8[H, W, C], out dst: u8[H, W, C]) { reorder dst[y, x, c] = src[y, W - 1 - x, c] }
kernel rotate(src: u8[H, W, C], out dst: u8[W, H, C]) { reorder dst[y, x, c] = src[x, W - 1 - y, c] }
kernel clamp(src: u8[H, W, C], out dst: u8[H, W + 4, C]) { reorder dst[y, x, c] = src[y, clip(x - 2, 0, W - 1), c] }
kernel roll(src: u8[H, W, C], out dst: u8[H, W, C]) { reorder dst[y, x, c] = src[y, (x - W // 3) % W, c] }
kernel planes(r: u8[H, W], g: u8[H, W], b: u8[H, W], out dst: u8[H, W, 3]) {
  reorder dst[h, w, 2] = b[h, w]
  reorder dst[h, w, 0] = r[h, w]
  copy dst[:, :, 1] = g
}
kernel add_alpha(src: u8[H, W, 3], out dst: u8[H, W, 4]) {
  copy dst[:, :, :3] = src
  copy dst[:, :, 3] = 255
}
kernel planar(src: u8[H, W, C], out dst: u8[C, H, W]) { reorder dst[c, y, x] = src[y, W - 1 - x, c] }
kernel paste(src: u8[H, W, C], out dst: u8[H, W, C]) { copy dst[:, -5:+W] = src }
kernel weave(even: u8[H, ceildiv(W, 2)], odd: u8[H, W // 2], out dst: u8[H, W]) {
  copy dst[:, 0::2] = even
  copy dst[:, 1::2] = odd
}
kernel flip_twice(src: u8[H, W, 3], out dst: u8[H, W, 3], out wide: f16[H, W, 3]) {
  reorder dst[y, x, c] = src[y, W - 1 - x, c]
  reorder wide[y, x, c] = src[y, W - 1 - x, c] * 2
}
kernel tint(inout x: u8[H, W, 3], gain: u8[3]) { reorder x[h, w, c] = x[h, w, c] * gain[c] }
kernel tint_window(inout x: u8[H, W, 3], gain: u8[3]) {
  reorder x[:, -2:+W + 5][h, w, c] = pad(x[h, w - 2, c], 0) * gain[c]
}
kernel tint_each(inout x: u8[H, W, 3], gain: u8[3]) {
  reorder x[h, w, 0] = x[h, w, 0] * gain[0]
  reorder x[h, w, 1] = x[h, w, 1] * gain[1]
  reorder x[h, w, 2] = x[h, w, 2] * gain[2]
}
kernel look_up(keys: i32[2, N], table: f16[K, 3], out dst: f16[N, 5]) {
  reorder dst[:, :3][n, c] = table[keys[0, n], c]
  reorder dst[n, 3] = table[keys[0, n], 0]
  reorder dst[n, 4] = table[keys[1, n], 1]
}
"""
rng = np.random.default_rng(0)
IMAGE = rng.integers(256, size=(48, 1024, 3), dtype=np.uint8)
ROWS = IMAGE.reshape(48, -1)[:, 1:]

# The inputs, the result, and the most transactions as a multiple of a plain copy's.
JOBS = {
    "flip": ([IMAGE], IMAGE[:, ::-1], 1.2),
    "rotate": ([IMAGE.reshape(192, 256, 3)], np.rot90(IMAGE.reshape(192, 256, 3)), 1.6),
    "clamp": ([IMAGE], np.pad(IMAGE, [(0, 0), (2, 2), (0, 0)], "edge"), 2),
    "roll": ([IMAGE], np.roll(IMAGE, 1024 // 3, 1), 2),
    "planes": (list(IMAGE.transpose(2, 0, 1)), IMAGE, 1.2),
    "planar": ([IMAGE], IMAGE[:, ::-1].transpose(2, 0, 1), 1.2),
    "paste": ([IMAGE], np.pad(IMAGE[:, 5:], [(0, 0), (0, 5), (0, 0)]), 1.2),
    "weave": ([ROWS[:, 0::2], ROWS[:, 1::2]], ROWS, 2),
    "add_alpha": ([IMAGE], np.pad(IMAGE, [(0, 0), (0, 0), (0, 1)], constant_values=255), 1.2),
}


@pytest.mark.parametrize("name", JOBS)
def test_one_launch_of_few_transactions(name):
    inputs, want, most = JOBS[name]
    device = Watched("gfx942", units=1)
    dst = device.holding(np.zeros_like(want))
    with device.counting() as counters:
        tk.loads(SOURCE, device)[name](*map(device.holding, inputs), dst=dst)
    assert_array_equal(dst, want)
    assert device.launches == 1
    assert counters.total.transactions <= most * (IMAGE.nbytes + want.nbytes) / 128


@pytest.mark.parametrize(
    ("name", "target", "wide"),
    [
        ("flip", "gfx942", {"load_dwordx4", "load_dword", "store_dwordx4"}),
        ("rotate", "gfx950", {"load_dwordx3", "store_dwordx4"}),
        ("planes", "gfx1201", {"load_b64", "store_b128"}),
    ],
)
def test_amd_accesses_are_wide(name, target, wide):
    """Single bytes are loaded only in the loop for the ends of a tensor."""
    kernel = frontend.check_source(SOURCE, "pixels.tk", {}).kernels[name]
    example = pipeline.typical_example(kernel.interface, target, {"H": 2160, "W": 3840, "C": 3})
    assembly = pipeline.emit_stage(kernel, target, example, "asm")
    assert set(re.findall(r"\bglobal_((?:load|store)_\w+)", assembly)) - {"load_ubyte", "load_u8"} == wide


@pytest.mark.parametrize("name", ["tint", "tint_window", "tint_each"])
def test_an_update_in_place_has_no_race(one_device, name):
    x, gain = IMAGE[:24].copy(), np.array([1, 2, 3], np.uint8)
    tk.loads(SOURCE, one_device)[name](x, gain)
    assert_array_equal(x, IMAGE[:24] * gain)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_flip_onto_its_own_source(one_device, shift):
    x = IMAGE[:25, :1001].copy()
    tk.loads(SOURCE, one_device).flip(x[:24], dst=x[shift:][:24])
    assert_array_equal(x[shift:][:24], IMAGE[:24, 1000::-1])


def test_pixels_that_two_statements_read(one_device):
    dst, wide = tk.loads(SOURCE, one_device).flip_twice(IMAGE[:5, :333])
    assert_array_equal(dst, IMAGE[:5, 332::-1])
    assert_array_equal(wide, dst * 2.0)


def test_strands_with_gathers(one_device):
    keys, table = rng.integers(-1, 8, (2, 333), np.int32), rng.random((7, 3)).astype(np.float16)
    rows = np.pad(table, [(0, 1), (0, 0)])[keys]
    want = np.hstack([rows[0], rows[0, :, :1], rows[1, :, 1:2]])
    assert_array_equal(tk.loads(SOURCE, one_device).look_up(keys, table), want)
