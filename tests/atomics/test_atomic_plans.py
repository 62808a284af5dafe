"""Each way of tiling an `atomic`, against NumPy. The values are whole, so sums are exact in any order."""

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.passes.tensors.atomics import tiling as atomic_tiling
from tilekernel.runtime.devices import open_device

SOURCE = """
kernel count(keys: i32[N], inout bins: i32[B]) { atomic bins[keys[i]] += 1 }
kernel count_pixels(image: u8[H, W], inout bins: i64[256]) { atomic bins[image[y, x]] -= 1 }
kernel count_pairs(a: i32[N], b: i64[N], w: f32[N], inout bins: f32[P, Q]) { atomic bins[a[i], b[i]] += w[i] }
kernel scatter(src: f32[N, D], rows: i32[N], inout dst: f32[R, D]) { atomic dst[rows[n], d] -= src[n, d] }
kernel scatter_sums(src: f32[N, D], rows: i32[N], inout dst: f32[R]) { atomic dst[rows[n]] += src[n, d] }
kernel overlap_add(frames: f32[N, D], inout dst: f32[L]) { atomic dst[n * 3 + d] += frames[n, d] }
kernel columns(src: f32[M, N], inout dst: f32[N]) { atomic dst[j] += src[i, j] }
kernel rows(src: f32[M, N], inout dst: f32[M]) { atomic dst[i] max= src[i, j] }
kernel channels(src: f32[N, C, W], inout dst: f32[C]) { atomic dst[c] -= src[n, c, w] * 2 }
kernel windows(src: f32[N], inout dst: f32[1]) { atomic dst[0] min= src[0:+N + 5][i] }
kernel in_place(inout x: f32[N]) { atomic x[i // 4] += x[i] }
kernel tile_sums(src: f32[M, N], inout by_row: f32[M], inout by_column: f32[N]) {
  grid i in 0:M:32, j in 0:N:16 {
    atomic by_row[i:+32][r] += src[i:+32, j:+16][r, c]
    atomic by_column[j:+16][c] += src[i:+32, j:+16][r, c]
  }
}
"""


def whole(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def keys(count, bins, dtype=np.int32):
    return np.random.default_rng(bins).integers(-2, bins + 2, count).astype(dtype)


def added(start, at, values):
    """`start` with `values` added at the positions that are inside it."""
    at, want = at if isinstance(at, tuple) else (at,), start.copy()
    inside = np.all([(each >= 0) & (each < length) for each, length in zip(at, start.shape)], axis=0)
    np.add.at(
        want, tuple(each[inside] for each in at), np.broadcast_to(values, inside.shape + want.shape[len(at) :])[inside]
    )
    return want


@pytest.mark.parametrize(
    ("count", "bins", "schedule"),
    [
        (70_001, 200, {"groups": 2}),
        (140_000, 2048, {}),
        (5000, 16_000, {"space": "lds"}),
        (5000, 90_000, {"space": "lds"}),
        (70_001, 90_000, {}),
        (5000, 50, {"block": 100, "tile": (333,)}),
        (5000, 50, {"block": 100, "space": "global"}),
        (0, 50, {}),
        (50, 0, {}),
    ],
)
def test_histogram(one_device, count, bins, schedule):
    k, counts = keys(count + 1, bins)[1:], np.arange(bins, dtype=np.int32)
    want = added(counts, k, 1)
    tk.loads(SOURCE, one_device, schedule=schedule).count(k, counts)
    np.testing.assert_array_equal(counts, want)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:, 3:-1], np.s_[::-1, ::2]], ids=["dense", "cropped", "strided"])
def test_histogram_of_an_image(one_device, view):
    image, bins = keys(300 * 301, 252, np.uint8).reshape(300, 301)[view], np.zeros(256, np.int64)
    tk.loads(SOURCE, one_device).count_pixels(image, bins)
    np.testing.assert_array_equal(-bins, np.bincount(image.ravel(), minlength=256))


def test_joint_histogram_into_a_view(wave_device):
    a, b, w, bins = keys(3000, 11), keys(3000, 7, np.int64) << 32 * (keys(3000, 20) == 1), whole(3000), whole(7, 22)
    want = added(bins.T[::2], (a, b), w)
    tk.loads(SOURCE, wave_device).count_pairs(a, b, w, bins.T[::2])
    np.testing.assert_array_equal(bins.T[::2], want)


@pytest.mark.parametrize(
    ("count", "width", "targets", "schedule"),
    [(700, 100, 900, {}), (2001, 33, 5, {}), (300, 33, 40, {"tile": (7, 12), "order": "random"})],
)
def test_scatter(one_device, count, width, targets, schedule):
    src, rows, dst = whole(count, width), keys(count, targets), whole(targets, width)
    want = added(dst, rows, -src)
    tk.loads(SOURCE, one_device, schedule=schedule).scatter(src, rows, dst)
    np.testing.assert_array_equal(dst, want)


def test_scatter_in_strips(one_device, monkeypatch):
    monkeypatch.setattr(atomic_tiling, "_CACHED_BYTES", 1)
    src, rows, dst = whole(500, 140), keys(500, 200), whole(200, 140)
    want = added(dst, rows, -src)
    tk.loads(SOURCE + "# not to be shared in the cache", one_device).scatter(src, rows, dst)
    np.testing.assert_array_equal(dst, want)


@pytest.mark.parametrize("targets", [10, 5000])
def test_scatter_of_sums(one_device, targets):
    src, rows, dst = whole(300, 70), keys(300, targets), whole(targets)
    want = added(dst, rows, src.sum(1))
    tk.loads(SOURCE, one_device).scatter_sums(src, rows, dst)
    np.testing.assert_array_equal(dst, want)


@pytest.mark.parametrize("count", [20, 400])
def test_overlapping_frames(one_device, count):
    frames, dst = whole(count, 10), whole(3 * count + 7)
    want = added(dst, np.arange(count)[:, None] * 3 + np.arange(10), frames)
    tk.loads(SOURCE, one_device).overlap_add(frames, dst)
    np.testing.assert_array_equal(dst, want)


@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        ((2, 40_001), {}),
        ((23_000, 3), {}),
        ((1500, 52), {"space": "global"}),
        ((301, 260), {}),
        ((50, 70), {"block": 96, "tile": (5, 6)}),
        ((0, 70), {}),
    ],
)
def test_reductions(one_device, shape, schedule):
    module, src = tk.loads(SOURCE, one_device, schedule=schedule), whole(*shape) - 4
    sums, highest = whole(shape[1]), whole(shape[0]) - 4
    want = sums + src.sum(0), np.maximum(highest, src.max(1))
    module.columns(src, sums)
    module.rows(src, highest)
    np.testing.assert_array_equal(sums, want[0])
    np.testing.assert_array_equal(highest, want[1])


def test_reduction_over_axes_on_both_sides(wave_device):
    src, dst = whole(40, 17, 99), whole(17)
    want = dst - 2 * src.sum((0, 2))
    tk.loads(SOURCE, wave_device).channels(src, dst)
    np.testing.assert_array_equal(dst, want)


def test_the_zeros_of_a_window_count_in_a_reduction(one_device):
    dst = np.array([9], np.float32)
    tk.loads(SOURCE, one_device).windows(np.ones(1000, np.float32), dst)
    assert dst[0] == 0


def test_the_source_is_read_before_the_target_changes(one_device):
    x = whole(3000)
    want = added(x, np.arange(3000) // 4, x)
    tk.loads(SOURCE, one_device).in_place(x)
    np.testing.assert_array_equal(x, want)


def test_reductions_of_tiles(wave_device):
    src, by_row, by_column = whole(70, 41), np.zeros(70, np.float32), np.zeros(41, np.float32)
    tk.loads(SOURCE, wave_device).tile_sums(src, by_row, by_column)
    np.testing.assert_array_equal(by_row, src.sum(1))
    np.testing.assert_array_equal(by_column, src.sum(0))


@pytest.mark.parametrize(("bins", "most_updates"), [(200, 2), (100_000, 16384 // 128)])
def test_equal_keys_are_combined_before_memory(bins, most_updates):
    device, counts = open_device("sim:gfx1250"), np.zeros(bins, np.int32)
    with device.counting() as counters:
        tk.loads(SOURCE, device).count(np.full(16384, 7, np.int32), counts)
    assert counts[7] == 16384
    assert counters.total.global_written <= 4 * most_updates
