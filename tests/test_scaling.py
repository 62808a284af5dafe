"""The passes do work in proportion to a kernel's length and depth. Calls are counted, as seconds are too noisy."""

import cProfile
import pstats

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline

SIGNATURE = "a: f32[N], x: i32[64], p: f16[M, M], inout b: f32[N], inout c: f32[M, M]"


def repeated(text, count):
    return "".join(text.replace("#", str(n)).replace("@", str(n + 1)) + "\n" for n in range(count))


def in_grid(body):
    return f"grid i in 0:N:64 with block = 64 {{ {body} }}"


def nested(opening, count):
    return in_grid(f"lds t: f32[64] = 0 {repeated(opening, count)} copy b[i:+64] = t[::-1] {'}' * count}")


THROUGH_LDS = "lds t#: f32[64] = a[i:+64]  copy b[i:+64] = t#[::-1]"
PIPELINE = "for j# in 0:x[0] with stages = 2 { copy t = a[j#:+64]  copy b[i:+64] = t[::-1] }"
PRODUCT = "gemm acc[m, n] += dot(p[i:+16, #:+16][m, k], p[i:+16, @:+16][n, k])"
BODIES = {
    "launches": lambda n: repeated("copy b = b * a + #", n),
    "grids": lambda n: repeated(in_grid(THROUGH_LDS), n),
    "tiles": lambda n: in_grid(repeated(THROUGH_LDS, n)),
    "lets": lambda n: in_grid(f"let v0 = x[0] {repeated('let v@ = x[v#]', n)} copy b[i:+64] = a[v{n}:+64]"),
    "pipelines": lambda n: in_grid(f"lds t: f32[64] {repeated(PIPELINE, n)}"),
    "products": lambda n: in_grid(f"reg acc: f32[16, 16] = 0 {repeated(PRODUCT, n)} copy c[i:+16, i:+16] = acc"),
    "nested loops": lambda n: nested("for j# in 0:x[0] { copy t = a[j#:+64]", n),
    "nested branches": lambda n: nested("if x[#] > 0 { copy t = a[i + #:+64]", n),
    "nested pipelines": lambda n: nested(
        "lds u#: f32[64]  for j# in 0:x[0] with stages = 2 { copy u# = a[j#:+64]  copy t = u#[::-1]", n
    ),
}


def calls_by_function(body):
    kernel = frontend.check_source(f"kernel k({SIGNATURE}) {{ {body} }}", "k.tk", {}, {}).kernels["k"]
    example = pipeline.typical_example(kernel.interface, "gfx1250")
    with cProfile.Profile() as profile, pipeline._lowered(kernel, "gfx1250", example, True, "asm"):
        pass
    return {function: row[1] for function, row in pstats.Stats(profile).stats.items()}


@pytest.mark.parametrize("kind", BODIES)
def test_four_times_the_kernel_takes_four_times_the_calls(kind, monkeypatch):
    """A cost that grows faster hides in the total at these sizes, so each busy function is held to it too."""
    monkeypatch.delenv("TILEKERNEL_VERIFY", raising=False)
    small, large = (calls_by_function(BODIES[kind](count)) for count in (4, 16))
    total = sum(large.values())
    assert total < 5 * sum(small.values())
    busy = {function: calls for function, calls in large.items() if calls > total / 100}
    assert {function: calls for function, calls in busy.items() if calls > 7 * small.get(function, 0)} == {}


def test_a_deep_triangular_nest_compiles(one_device):
    """With its defaults, LLVM would take hours over it."""
    loops = "for j0 in 0:x[0] {" + repeated("for j@ in j#:x[0] {", 31)
    text = f"kernel k(x: i32[1], out y: i32[1]) {{ grid g in 0:1 {{ {loops} copy y = y + 1 {'}' * 32} }} }}"
    assert tk.loads(text, one_device).k(np.array([2], np.int32)) == 33
