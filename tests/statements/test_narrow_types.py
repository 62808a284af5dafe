"""4-bit types, block scales, mixed products and layouts, through the public API."""

import itertools
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from conformance.harness import TYPES, packed
from tilekernel.compiler.check.reductions import operand_types
from tilekernel.compiler.frontend import check_source
from tilekernel.core.conversion import convert
from tilekernel.core.elements import Element
from tilekernel.core.records import Launch
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.runtime.sim import Fault
from tilekernel.source import Source

ROOT = Path(__file__).parents[2]
NARROW = ["f4e2m1fn", "i4", "u4", "f8e8m0fnu"]
WIDEN = "kernel k(w: u4[N, K], out y: i32[N, K]) { copy y = w }"
rng = np.random.default_rng(0)


def all_codes(name):
    return np.arange(1 << Element(name).bits, dtype=np.uint8).view(TYPES[name])


@pytest.mark.parametrize("device", ["sim:gfx942", "sim:gfx950", "sim:gfx1250"])
def test_conversions_are_those_of_ml_dtypes(device):
    codes = {name: np.resize(all_codes(name), 512) for name in NARROW}
    ties = np.concatenate([np.arange(-70, 70) / 8, 1.5 * 2.0 ** np.arange(-127, 128, 9), [-0.0, np.inf, -np.inf]])
    x = np.resize(np.concatenate([ties, ties * (1 + 2**-40), ties * (1 - 2**-40)]), 512)
    head = ", ".join(f"c_{n}: {n}[N], out from_{n}: f32[N], out to_{n}: {n}[N]" for n in NARROW)
    body = " ".join(f"copy from_{n} = c_{n}  copy to_{n} = x" for n in NARROW)
    got = tk.loads(f"kernel k(x: f64[N], {head}) {{ {body} }}", device=device).k(x, *map(packed, codes.values()))
    for name, widened, narrowed in zip(NARROW, got[0::2], got[1::2]):
        assert_array_equal(widened, codes[name].astype(np.float32))
        assert narrowed.tobytes() == packed(convert(x, Element(name))).tobytes()


def test_the_conversions_on_the_host():
    x = np.arange(-70, 70, dtype=np.float32) / 8
    assert convert(x, Element.F4E2M1FN).tobytes() == x.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).tobytes()
    assert convert(x, Element.I4).tolist() == np.trunc(x).clip(-8, 7).tolist()
    assert convert(np.arange(-20, 20), Element.U4).tolist() == [n % 16 for n in range(-20, 20)]
    x = (2.0 ** np.arange(-126, 127)[:, None] * [1, 1.49, 1.5]).astype(np.float32)
    assert convert(x, Element.F8E8M0FNU).tobytes() == x.astype(ml_dtypes.float8_e8m0fnu).tobytes()
    edges = np.array([0, -3, 1.4 * 2.0**-127, 1.5 * 2.0**-127, np.inf, np.nan])
    assert convert(edges, Element.F8E8M0FNU).view(np.uint8).tolist() == [0, 129, 0, 1, 254, 255]


def test_bitcasts_and_scalars(one_device):
    source = """kernel k(q: f4e2m1fn[N], s: f8e8m0fnu, z: i4, out a: i32[N], out b: f32[N], out c: u8[N]) {
      copy a = bitcast(i4, q) - z
      copy b = bitcast(f4e2m1fn, i4(a + z)) * s
      copy c = bitcast(u8, f8e8m0fnu(b)) }"""
    q, kernel = all_codes("f4e2m1fn"), tk.loads(source, device=one_device).k
    a, b, c = kernel(packed(q), 3.0, -8)
    assert (a.tolist(), b.tolist()) == ([*range(8, 16), *range(8)], (q.astype(np.float32) * 4).tolist())
    assert c[:8].tolist() == [0, 128, 129, 130, 130, 131, 131, 132]
    with pytest.raises(tk.LaunchError, match="`z: i4` takes an integer from -8 to 7"):
        kernel(packed(q), 3.0, 8)


def test_workgroups_that_share_bytes_keep_each_others_nibbles(some_device):
    source = "kernel k(inout x: u4[N]) { grid i in 1:N - 1:3 with groups = 4 { copy x[i:+3] = x[i:+3] + 1 } }"
    x = rng.integers(0, 16, 68, np.uint8)
    got = packed(x.view(ml_dtypes.uint4))
    tk.loads(source, device=some_device).k(got)
    x[1:-1] += 1
    assert_array_equal(got, packed(x.view(ml_dtypes.uint4)))


def test_the_audit_tells_nibbles_apart():
    source = "kernel k(inout x: u4[N]) { grid i in 1:N:2 with groups = 1 { copy x[i:+3] = 1 } }"
    with pytest.raises(Fault, match=r"at x\[3\]"):
        tk.loads(source, device="sim:gfx950").k(np.zeros(8, np.uint8))


def test_a_tensor_may_share_its_bytes_with_one_of_another_order(one_device):
    source = "layout t[n, k] = [k, n]  kernel k(a: u4[N, K], out b: u4[N, K] as t) { copy b = a }"
    x = rng.integers(0, 16, (40, 40), np.uint8).view(ml_dtypes.uint4)
    array = packed(x)
    tk.loads(source, device=one_device).k(array, b=array)
    assert_array_equal(array, packed(x.T))


def test_a_few_rows_of_a_large_tensor_travel_alone(one_device):
    w = rng.integers(0, 256, (4096, 512), np.uint8)
    kernel = tk.loads("kernel k(w: u4[N, K], out y: u4[2, 6]) { copy y = w[70:72, 2:8] }", device=one_device).k
    assert_array_equal(kernel(w), w[70:72, 1:4])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 8), ml_dtypes.uint4), r"holds one uint4 in each byte.*pass c\[..., 0::2\]"),
        (np.zeros((2, 8), np.float32), r"holds f32, but `w: u4\[N, K\]` needs integers"),
        (np.zeros((2, 8), np.uint8)[:, ::2], "needs its last axis dense"),
        (np.zeros((2, 8), np.uint8), "needs 8 on axis 1.*each of its bytes counts as two elements"),
        (np.zeros(4, np.int32), "of rank 1"),
    ],
)
def test_an_array_that_is_not_packed_is_refused(array, message):
    with pytest.raises(tk.LaunchError, match=message):
        tk.loads(WIDEN, device="sim:gfx950").k(array, K=8)


def test_lengths_must_be_whole_bytes_and_blocks():
    source = """layout rows[n, k] = [n // 4, k, n % 4]
      kernel narrow(x: f32[N], out q: i4[N]) { copy q = x }
      kernel shuffle(x: f32[N, K], out y: f32[N, K] as rows) { copy y = x }"""
    module = tk.loads(source, device="sim:gfx950")
    with pytest.raises(tk.LaunchError, match=r"the last axis of `q` must be a multiple of 2, with N = 3"):
        module.narrow(np.zeros(3, np.float32))
    with pytest.raises(tk.LaunchError, match=r"the layout `rows`, axis 0 of `y` must be a multiple of 4, with N = 6"):
        module.shuffle(np.zeros((6, 2), np.float32))
    with pytest.raises(tk.LaunchError, match=r"`out y: f32\[N, K\] as rows` needs its last 2 axes dense"):
        module.shuffle(np.zeros((4, 2), np.float32), y=np.zeros((4, 3), np.float32)[:, :2])


def test_pytorch_pairs_and_an_operator(one_device):
    torch = pytest.importorskip("torch")
    kernel = tk.loads(
        "kernel k(q: f4e2m1fn[N], out y: f32[N], out r: i4[N]) { copy y = q  copy r = q }", device=one_device
    ).k
    codes = torch.from_numpy(packed(all_codes("f4e2m1fn")))
    for q in [codes.view(torch.float4_e2m1fn_x2)] * 3:  # the last takes the fast path
        y, r = kernel(q)
        assert (y.tolist(), r.dtype) == (all_codes("f4e2m1fn").astype(np.float32).tolist(), torch.uint8)
    operator = tk.register_torch_op(kernel, "narrow_tests::widen")
    assert [each.shape for each in operator(codes.view(torch.int32).to("meta"))] == [(16,), (8,)]


def test_a_bundle_keeps_the_declaration(tmp_path):
    source = Source.of("layout halves[k] = [k % 2, k // 2]\n" + WIDEN.replace("],", "] as halves,", 1), "k.tk")
    general = BundledKernel(source.interfaces["k"], (source.compile("k", "gfx950", None),))
    (tmp_path / "k.tkb").write_bytes(Bundle("k.tk", (general,)).to_bytes())
    kernel = tk.load(tmp_path / "k.tkb", device="sim:gfx950").k
    assert "w: u4[N, K] as halves" in repr(kernel)
    assert kernel(np.array([[0x76543210]], np.int32)).tolist() == [[0, 4, 1, 5, 2, 6, 3, 7]]


def test_the_documented_orders(one_device):
    page = (ROOT / "docs/narrow.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    x = np.arange(64 * 64, dtype=np.int16).reshape(64, 64)
    orders = [
        x.reshape(4, 16, 2, 2, 16).transpose(0, 2, 3, 1, 4),
        x.reshape(4, 16, 2, 32).transpose(0, 2, 1, 3),
        x.reshape(2, 2, 16, 8, 2, 4).transpose(0, 3, 5, 2, 4, 1),
        x.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]],
        x.reshape(8, 8, 64).transpose(0, 2, 1),
    ]
    for (declaration, name), want in zip(re.findall(r"`(layout (\w+).*?)`", page), orders, strict=True):
        source = f"{declaration} kernel k(x: i16[M, N], out y: i16[M, N] as {name}) {{ copy y = x }}"
        assert_array_equal(tk.loads(source, device=one_device).k(x).ravel(), want.ravel())


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_quantising_is_one_launch_of_vectors(target):
    source = Source.of((ROOT / "examples/mxfp4.tk").read_text(), "mxfp4.tk")
    variant = source.compile("quantise", target, source.typical_example("quantise", target, {}))
    assert sum(isinstance(step, Launch) for step in variant.steps) == 1
    assert "fp4.f32" in variant.llvm
    assert "cmpxchg" not in variant.llvm


def test_a_run_of_weights_takes_one_load_and_so_does_its_scale():
    text = """kernel k(w: i4[N, K], s: f16[N, ceildiv(K, 128)], out y: f16[N, K]) {
      grid n in 0:N, j in 0:K:2048 { reorder y[n, j:+2048][c] = w[n, j:+2048][c] * s[n, (j + c) // 128] } }"""
    source = Source.of(text, "k.tk")
    assembly = source.stage("k", "gfx950", source.typical_example("k", "gfx950", {}), "asm")
    assert sorted(re.findall(r"global_load_(\w+)", assembly)) == ["dword", "ushort"]


def test_mixed_operands_keep_every_value():
    small = [element for element in Element if element.bits <= 16 and element is not Element.BOOL]
    for pair in itertools.product(small, repeat=2):
        if all(each.is_integer for each in pair) and max(each.bits for each in pair) > 8:
            continue
        for own, wide in zip(pair, operand_types(*pair, None)):
            values = np.arange(1 << own.bits).astype(f"u{own.dtype.itemsize}").view(own.dtype)
            assert_array_equal(convert(convert(values, wide), Element.F64), convert(values, Element.F64))
    assert operand_types(Element.F16, Element.I4, None) == (Element.F16, Element.F16)
    assert operand_types(Element.F8E4M3FN, Element.BF16, None) == (Element.BF16, Element.BF16)
    assert operand_types(Element.C64, Element.F64, None) == (Element.C128, Element.C128)


def test_the_new_words_stay_usable_as_names():
    source = """const layout = 2
      const as = layout
      kernel layout(as_: f32[N, u4], out f4e2m1fn: f32[N, u4]) { reorder f4e2m1fn[i4, j] = as_[i4, j] * as * layout }"""
    assert check_source(source, "k.tk").kernels["layout"].interface.sizes == ("N", "u4")
    assert check_source("kernel as(layout: f32[N], out as: f32[N]) { copy as = layout }", "k.tk").kernels


def test_operations_take_scales_and_refuse_nibbles(one_device):
    scales = all_codes("f8e8m0fnu")[120:132].reshape(3, 4)
    assert_array_equal(tk.ops.sum(scales, axis=1, device=one_device), scales.astype(np.float32).sum(1))
    with pytest.raises(tk.LaunchError, match="packed two to a byte"):
        tk.ops.sum(scales, dtype="i4", device=one_device)
