"""sm_90's products and TMA copies, on a GPU: `pytest --device cuda`. Nothing simulates these instructions."""

from pathlib import Path

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.core.elements import Element

SOURCE = Path(__file__).with_name("products.tk")
rng = np.random.default_rng(0)


@pytest.fixture
def load(one_device):
    if not one_device.startswith("cuda"):
        pytest.skip("needs an NVIDIA GPU")
    return lambda schedule=None, **defines: tk.load(SOURCE, device=one_device, defines=defines, schedule=schedule)


def whole(kind, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32).astype(Element(kind).dtype)


def wide(array):
    return array.astype(np.float64)


def multiply(module, kernel, a, b):
    """`a` is [M, K] and `b` is [N, K], whichever way the kernel takes them."""
    return module[kernel](a if kernel[0] == "n" else a.T.copy(), b if kernel[1] == "t" else b.T.copy())


@pytest.mark.parametrize("kernel", ["nt", "nn", "tn", "tt"])
@pytest.mark.parametrize(
    ("tile", "block"),
    [((128, 256, 64), 256), ((64, 64, 32), 128), ((192, 96, 16), 384), ((64, 96, 128), 256), ((256, 136, 64), 256)],
)
def test_every_orientation_and_swizzle(load, kernel, tile, block):
    a, b = whole("bf16", 2040, 328), whole("bf16", 3016, 328)
    module = load({"tile": tile, "block": block, "split": "tiles"})
    np.testing.assert_array_equal(multiply(module, kernel, a, b), wide(a) @ wide(b).T)


@pytest.mark.parametrize(
    ("kind", "out", "kernel"),
    [
        ("f16", "f16", "nt"),
        ("bf16", "bf16", "nn"),
        ("f16", "f64", "nt"),
        ("f16", "f8e5m2", "nt"),
        ("i8", "i32", "nt"),
        ("i8", "i32", "tn"),
        ("u8", "i32", "nn"),
        ("f8e4m3fn", "f32", "nt"),
        ("f64", "f64", "nt"),
        ("f64", "f64", "tn"),
    ],
)
@pytest.mark.parametrize("shape", [(1040, 1200, 528), (1001, 777, 333), (16, 2048, 4096), (1, 3000, 6000)])
def test_types_and_alignments(load, kind, out, kernel, shape):
    a, b = whole(kind, shape[0], shape[2]), whole(kind, shape[1], shape[2])
    got = multiply(load(T=kind, OUT=out), kernel, a, b)
    np.testing.assert_array_equal(wide(got), wide((wide(a) @ wide(b).T).astype(got.dtype)))


@pytest.mark.parametrize("kinds", [("u8", "u8"), ("u8", "i8"), ("i8", "u8")])
def test_bytes_of_either_sign(load, one_device, kinds):
    text = "kernel k(a: {}[M, K], b: {}[K, N], out c: i32[M, N]) {{ gemm c = a @ b }}".format(*kinds)
    shapes = (600, 528), (528, 1040)
    a, b = (rng.integers(0, 256, shape, np.uint8).view(Element(kind).dtype) for kind, shape in zip(kinds, shapes))
    np.testing.assert_array_equal(tk.loads(text, device=one_device).k(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize("kind", ["f16", "bf16", "f8e4m3fn", "f32"])
@pytest.mark.parametrize("split", ["tiles", "streamk", 3])
def test_random_data_is_within_the_rounding_of_f32_sums(load, kind, split):
    a, b = (rng.standard_normal((rows, 4096)).astype(Element(kind).dtype) for rows in (640, 1000))
    error = load({"split": split}, T=kind).nt(a, b) - wide(a) @ wide(b).T
    assert (abs(error) <= 2.0**-19 * (abs(wide(a)) @ abs(wide(b)).T)).all()


@pytest.mark.parametrize(("kind", "rows"), [("f8e4m3fn", 128), ("f8e5m2", 1), ("i8", 128), ("f16", 64)])
@pytest.mark.parametrize("shape", [(2040, 4000, 1040), (301, 777, 333), (16, 2048, 4096)])
def test_block_scales(load, kind, rows, shape):
    (m, n, k), runs = shape, -(-shape[2] // 128)
    a, sa, b, sb = whole(kind, m, k), whole("f32", m, runs), whole(kind, n, k), whole("f32", -(-n // rows), runs)
    x, y = wide(a) * sa.repeat(128, 1)[:, :k], wide(b) * sb.repeat(rows, 0).repeat(128, 1)[:n, :k]
    bias = whole("f32", n)
    np.testing.assert_array_equal(load(T=kind, BN=rows).block_scaled(a, sa, b, sb, bias), x @ y.T + bias)


@pytest.mark.parametrize("cluster", [1, 2, 4])
@pytest.mark.parametrize("out", ["f32", "bf16"])
def test_a_batch_with_an_epilogue_in_clusters(load, cluster, out):
    a, b, bias, c = whole("bf16", 5, 1000, 200), whole("bf16", 5, 968, 200), whole("f32", 968), whole(out, 5, 1000, 968)
    want = (2 * wide(a) @ wide(b).transpose(0, 2, 1) + bias - wide(c)).astype(c.dtype)
    load({"cluster": cluster, "tile": (128, 128, 64), "split": "tiles"}, OUT=out).batched(a, b, bias, c)
    np.testing.assert_array_equal(wide(c), wide(want))


@pytest.mark.parametrize("columns", [256, 136, 104])
@pytest.mark.parametrize("order", ["C", "F"])
def test_16_bit_results_in_either_order(load, columns, order):
    a, b, c = whole("f16", 1048, 200), whole("f16", 2008, 200), np.full((1048, 2008), np.nan, np.float16, order)
    load({"tile": (128, columns, 64), "block": 256, "split": "tiles"}, T="f16", OUT="f16").nt(a, b, c=c)
    np.testing.assert_array_equal(c, wide(a) @ wide(b).T)


@pytest.mark.parametrize("kernel", ["nt", "nn", "tn"])
@pytest.mark.parametrize("shape", [(312, 11200, 1032), (200, 4104, 8200), (1544, 1528, 1024)])
def test_fitted_widths(load, kernel, shape):
    a, b = whole("f16", shape[0], shape[2]), whole("f16", shape[1], shape[2])
    want = a.astype(np.float32) @ b.astype(np.float32).T
    np.testing.assert_array_equal(multiply(load(T="f16", OUT="f16"), kernel, a, b), want.astype(np.float16))


@pytest.mark.parametrize("shape", [(400, 5120, 1040), (3000, 2040, 528), (200, 1040, 14336)])
def test_fitted_widths_of_fp8(load, shape):
    a, b = (np.sign(whole("f32", rows, shape[2])) for rows in shape[:2])  # whose sums Hopper's few bits hold
    kernel, kind = load({"precision": "native"}, T="f8e4m3fn").nt, Element.F8E4M3FN.dtype
    np.testing.assert_array_equal(kernel(a.astype(kind), b.astype(kind)), a @ b.T)


@pytest.mark.parametrize("kernel", ["nt", "tn"])
@pytest.mark.parametrize("schedule", [{"split": "tiles"}, {"split": 3, "cluster": 2}, {"split": "streamk"}])
@pytest.mark.parametrize(("m", "n"), [(8, 4040), (136, 1800), (1480, 6456)])
def test_tiles_that_skip_rows_past_the_end(load, kernel, schedule, m, n):
    module = load({"tile": (128, 256, 64), **schedule})
    a, b = whole("bf16", m, 712), whole("bf16", n, 712)
    multiply(module, kernel, np.full_like(a, np.nan), np.full_like(b, np.nan))  # what the skipped rows then hold
    np.testing.assert_array_equal(multiply(module, kernel, a, b), wide(a) @ wide(b).T)


def test_a_converted_operand(load):
    a, w, s = whole("bf16", 900, 520), whole("i8", 700, 520), whole("bf16", 700)
    np.testing.assert_array_equal(load().scaled(a, w, s), wide(a) @ (wide(w) * wide(s)[:, None]).T)


@pytest.mark.parametrize("via", ["tdm", "async", "vector"])
@pytest.mark.parametrize("tile", [(128, 128, 64), (64, 64, 32), (256, 128, 48), (40, 24, 24)])
def test_hand_written_tiles(load, via, tile):
    a, b = whole("bf16", 2000, 456), whole("bf16", 456, 2520)
    module = load({"via": via}, **dict(zip(("BM", "BN", "BK"), tile)))
    np.testing.assert_array_equal(module.by_hand(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize(("kind", "total"), [("f16", "f32"), ("bf16", "f32"), ("i8", "i32")])
def test_a_block_that_is_no_whole_warpgroup(load, kind, total):
    a, b = whole(kind, 200, 160), whole(kind, 160, 112)
    module = load({"block": 96}, T=kind, SUM=total, OUT=total, BM=48, BN=32, BK=32)
    np.testing.assert_array_equal(module.by_hand(a, b), wide(a) @ wide(b))


def test_weights_chosen_by_data(load):
    a, b = whole("bf16", 640, 264), whole("bf16", 3, 2000, 264)
    chosen = np.array([2, 0, -1, 3, 1], np.int32)
    blocks = [wide(a[128 * n :][:128]) @ wide(b[g % 3]).T * (0 <= g < 3) for n, g in enumerate(chosen)]
    np.testing.assert_array_equal(load().experts(a, b, chosen), np.vstack(blocks))


def test_loads_see_what_the_grid_wrote(load):
    a, b = whole("bf16", 3000, 512), whole("bf16", 512, 128)
    want = 2 * wide(a) @ wide(b)
    np.testing.assert_array_equal(load().doubled_first(a, b), want)


@pytest.mark.parametrize("stages", [1, 3])
@pytest.mark.parametrize(("kind", "tile"), [("bf16", (32, 128)), ("f32", (12, 40)), ("u8", (264, 32)), ("f64", (8, 6))])
def test_tma_copies_clip_and_fill(load, kind, tile, stages):
    src = whole(kind, 700, 1040)
    got = load({"stages": stages}, T=kind, BM=tile[0], BN=tile[1]).shifted(src)
    np.testing.assert_array_equal(wide(got), np.pad(wide(src), ((3, 0), (0, 0)))[:-3])


@pytest.mark.parametrize("split", ["streamk", 5])
def test_ordered_sums_repeat_on_two_streams(load, split):
    kernel = load({"split": split}).nt
    torch = pytest.importorskip("torch")
    operands = [[torch.randn(rows, 8192, device="cuda").bfloat16() for rows in (1100, 1300)] for _ in range(2)]
    firsts = [kernel(*pair) for pair in operands]
    torch.cuda.synchronize()
    streams, results = [torch.cuda.Stream() for _ in operands], []
    for _ in range(20):
        for stream, pair, first in zip(streams, operands, firsts):
            with torch.cuda.stream(stream):
                results.append((kernel(*pair), first))
    torch.cuda.synchronize()
    assert all(torch.equal(again, first) for again, first in results)
    for (a, b), first in zip(operands, firsts):
        torch.testing.assert_close(first.double(), a.double() @ b.double().T, rtol=0, atol=0.02)


def nibbles(codes):
    return (codes[:, 0::2] & 15 | codes[:, 1::2] << 4).astype(np.uint8)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
@pytest.mark.parametrize("shape", [(3, 4128, 2112), (1040, 2080, 576)])
def test_four_bit_weights(load, kind, shape):
    (m, n, k), module = shape, load(T=kind)
    a, w, s = whole(kind, m, k), rng.integers(-8, 8, (n, k)), whole(kind, n, k // 32)
    np.testing.assert_array_equal(module.int4(a, nibbles(w), s), wide(a) @ (w * wide(s).repeat(32, 1)).T)
    w, z, s = rng.integers(0, 16, (k, n)), rng.integers(0, 16, (k // 64, n)), whole(kind, k // 64, n)
    stored = nibbles(w.reshape(k // 8, 8, n).transpose(0, 2, 1).reshape(k, n))
    want = wide(a) @ ((w - z.repeat(64, 0)) * wide(s).repeat(64, 0))
    np.testing.assert_array_equal(module.zero_points(a, stored, nibbles(z), s), want)
