"""The examples of science and imaging do what they say, by NumPy's answers to their whole jobs."""

import itertools
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tilekernel as tk
from moves.kit import Watched

EXAMPLES = Path(__file__).parents[2] / "examples"
rng = np.random.default_rng(0)


def test_a_halo_exchange_with_a_stencil():
    """One rank that is its own neighbour on every side. The stencil is exact for a quadratic."""
    device = Watched("gfx942", seed=1)
    module, inner = tk.load(EXAMPLES / "halo_exchange.tk", device), rng.random((4, 6, 9))
    u = np.pad(inner, 1)
    sent = module.pack(u)
    module.unpack(*(np.flip(each, range(sides)) for each, sides in zip(sent, (1, 1, 1, 2, 2, 2, 3))), u)
    assert_array_equal(u, np.pad(inner, 1, "wrap"))
    bowl, following = (np.indices(u.shape) ** 2.0).sum(0), np.zeros_like(u)
    module.diffuse(bowl, 0.5, following)
    assert_allclose(following, np.pad(bowl[1:-1, 1:-1, 1:-1] + 0.5 * 6, 1))
    assert device.launches == 3


def test_the_transposes_of_a_distributed_fft(one_device):
    module, ranks = tk.load(EXAMPLES / "distributed_fft.tk", one_device), 3
    volume = rng.standard_normal((12, 15, 20), np.float32).view(np.complex64)

    def all_to_all(sent):
        return np.stack(sent, 1)

    slabs = np.split(np.fft.fft2(volume), ranks)
    received = all_to_all([module.pack(slab, P=ranks, Y=5) for slab in slabs])
    pencils = [np.fft.fft(module.unpack(each)) for each in received]
    assert_allclose(np.concatenate(pencils), np.fft.fftn(volume).transpose(1, 2, 0), atol=1e-3)
    unscaled = [np.fft.ifft(each, norm="forward") for each in pencils]
    received = all_to_all([module.pack_inverse(each, 1 / 12, P=ranks, X=4) for each in unscaled])
    assert_allclose(np.fft.ifft2(np.concatenate([module.unpack_inverse(each) for each in received])), volume, atol=1e-5)


def test_nv12_to_resized_rgb():
    """Smooth planes, whose values between the pixels are known."""
    device, (height, width), (rows, columns) = Watched("gfx942"), (36, 64), (25, 80)
    luma = (20 + np.add.outer(2 * np.arange(height), 2 * np.arange(width))).astype(np.uint8)
    chroma = rng.integers(256, size=(height // 2, width // 2, 2), dtype=np.uint8)
    rgb = device.array((rows, columns, 3), np.uint8)
    with device.counting() as counters:
        tk.load(EXAMPLES / "nv12_to_rgb.tk", device).nv12_to_rgb(luma, chroma, rgb=rgb)
    y, x = ((np.arange(n) + 0.5) * m / n for n, m in ((rows, height), (columns, width)))
    light = 4 + 2 * np.add.outer(np.clip(y - 0.5, 0, height - 1), np.clip(x - 0.5, 0, width - 1))
    tint = chroma[np.ix_((y // 2).astype(int), (x // 2).astype(int))] - 128.0
    want = 1.1644 * light[..., None] + tint @ [[0, -0.2132, 2.1124], [1.7927, -0.5329, 0]]
    assert_allclose(rgb, want.clip(0, 255), atol=0.55)
    assert (device.launches, counters.total.global_written) == (1, rgb.nbytes)


def test_a_csr_product_whose_short_rows_share_a_wave():
    lengths = np.concatenate([rng.integers(0, 9, 250), [70, 0, 33]])
    starts = np.cumsum([0, *lengths]).astype(np.int32)
    columns = rng.integers(30, size=starts[-1], dtype=np.int32)
    values, x = (rng.integers(-9, 9, size).astype(np.float32) for size in (starts[-1], 30))
    device = Watched("gfx942")
    with device.counting() as counters:
        y = tk.load(EXAMPLES / "csr_product.tk", device).csr_product(starts, columns, values, x)
    assert_array_equal(y, [values[a:b] @ x[columns[a:b]] for a, b in itertools.pairwise(starts)])
    # With a wave to itself, even an empty row would take three: its start, its stop and its result.
    assert counters.total.transactions < 3 * len(lengths)
