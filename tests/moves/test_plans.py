"""What the planner promises beyond right answers: launches, variants, temporaries and instructions."""

import re

import numpy as np
import pytest
from chips import ONE_OF_EACH_FAMILY

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline
from tilekernel.core.records import Launch, Scratch

SOURCE = """
const T = f16
kernel move(src: T[N], out dst: T[N]) { copy dst = src }
kernel transpose(src: T[M, N], out dst: T[N, M]) { reorder dst[j, i] = src[i, j] }
kernel planar(src: u8[N, H, W, C], out dst: u8[N, C, H, W]) { reorder dst[n, c, h, w] = src[n, h, w, c] }
kernel packed(src: u8[N, C, H, W], out dst: u8[N, H, W, C]) { reorder dst[n, h, w, c] = src[n, c, h, w] }
kernel swap(src: T[A, B, C, D], out dst: T[A, C, B, D]) { reorder dst[a, c, b, d] = src[a, b, c, d] }
kernel gather(table: T[V, D], rows: i64[R], out dst: T[R, D]) { reorder dst[r, d] = table[rows[r], d] }
kernel concat(a: T[M, P], b: T[M, Q], c: T[M, R], out dst: T[M, P + Q + R]) {
  copy dst = join(a * 2, b + 1, c, axis = 1)
}
kernel fan_out(src: f32[M, N], out half: f16[M, N], out turned: f32[N, M]) {
  copy half = src
  reorder turned[j, i] = src[i, j]
}
"""
rng = np.random.default_rng(0)


def compiled(name, target, sizes, stage=None, kind="f16"):
    kernel = frontend.check_source(SOURCE, "plans.tk", {"T": kind}).kernels[name]
    example = pipeline.typical_example(kernel.interface, target, sizes)
    if stage:
        return pipeline.emit_stage(kernel, target, example, stage)
    return kernel, pipeline.compile_variant(kernel, target, example)


ALIGNED = [
    ("move", "u8", {"N": 1 << 30}),
    ("transpose", "f32", {"M": 16384, "N": 16384}),
    ("transpose", "u8", {"M": 16384, "N": 16384}),
    ("planar", "u8", {"N": 256, "H": 512, "W": 512, "C": 3}),
    ("swap", "bf16", {"A": 16, "B": 4096, "C": 32, "D": 128}),
    ("gather", "bf16", {"V": 262144, "D": 1024, "R": 131072}),
]
UNALIGNED = [
    ("transpose", "f16", {"M": 8191, "N": 8193}),
    ("concat", "f16", {"M": 65536, "P": 1024, "Q": 511, "R": 1537}),
]


@pytest.mark.parametrize("target", ONE_OF_EACH_FAMILY)
def test_amd_code_is_wide_and_has_no_scratch(target):
    for name, kind, sizes in ALIGNED + UNALIGNED:
        assembly = compiled(name, target, sizes, "asm", kind)
        assert re.search(r"\.private_segment_fixed_size: 0\b", assembly), name
        widths = set(re.findall(r"\b(?:global|buffer|flat)_(?:load|store)_(\w+)", assembly))
        if (name, kind, sizes) in ALIGNED:
            row_numbers = {"dwordx2", "b64"} if name == "gather" else set()
            assert {"dwordx4", "b128"} >= widths - row_numbers != set(), (name, widths)


def test_a_join_is_one_launch_with_no_temporary():
    _, variant = compiled("concat", "gfx942", {"M": 1000, "P": 64, "Q": 0, "R": 33})
    assert [type(step) for step in variant.steps if isinstance(step, Launch | Scratch)] == [Launch]


@pytest.mark.parametrize(
    ("name", "first", "others"),
    [
        ("move", {"N": 1001}, [{"N": 3}, {"N": 20001}]),
        ("transpose", {"M": 65, "N": 33}, [{"M": 7, "N": 99}, {"M": 101, "N": 3}]),
        ("transpose", {"M": 4096, "N": 4096}, [{"M": 8192, "N": 2048}, {"M": 3200, "N": 16000}]),
    ],
)
def test_a_new_size_needs_no_new_variant(name, first, others):
    kernel, variant = compiled(name, "gfx942", first)
    for sizes in others:
        example = pipeline.typical_example(kernel.interface, "gfx942", sizes)
        assert [str(guard) for guard in variant.conditions if not guard.evaluate(example)] == []


@pytest.mark.parametrize(("kind", "shape"), [("u8", (1031, 1100)), ("f16", (1029, 523)), ("f32", (3, 50001))])
def test_transposes_with_a_halo_or_a_thin_side(one_device, kind, shape):
    src = rng.integers(256, size=shape).astype({"u8": np.uint8, "f16": np.float16, "f32": np.float32}[kind])
    assert np.array_equal(tk.loads(SOURCE, one_device, {"T": kind}).transpose(src), src.T)


def test_an_inner_axis_of_three(one_device):
    module, image = tk.loads(SOURCE, one_device), rng.integers(256, size=(2, 160, 144, 3), dtype=np.uint8)
    planes = module.planar(image)
    assert np.array_equal(planes, image.transpose(0, 3, 1, 2))
    assert np.array_equal(module.packed(planes), image)


@pytest.mark.parametrize("widths", [(1, 2, 1), (100, 0, 37)])
def test_thin_and_wide_joins(one_device, widths):
    a, b, c = (rng.integers(99, size=(70000 // sum(widths), width)).astype(np.float16) for width in widths)
    assert np.array_equal(tk.loads(SOURCE, one_device).concat(a, b, c), np.hstack([a * 2, b + 1, c]))


def test_statements_that_share_a_source(device):
    src = rng.integers(999, size=(70, 131)).astype(np.float32)
    half, turned = tk.loads(SOURCE, device).fan_out(src)
    assert np.array_equal(half, src)
    assert np.array_equal(turned, src.T)
