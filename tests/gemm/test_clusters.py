"""Products whose workgroups share their loads on gfx1250. sm_90's run in `tests/nvidia`."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from gemm.kit import checked_example, exact, whole_numbers
from tilekernel.compiler import pipeline
from tilekernel.runtime.sim import Fault, Kind, SimDevice

ONE_LINE = "kernel k(a: f16[M, K], b: f16[N, K], out c: f32[M, N]) {{ gemm c[m, n] = dot(a[m, k], b[n, k]) {} }}"
BY_HAND = """kernel k(a: f16[M, K], b: f16[N, K], out c: f32[M, N]) {{
  grid i in 0:M:{0}, j in 0:N:{0} with {1} {{
    reg acc: f32[{0}, {0}] = 0
    for k in 0:K:64 {{ gemm acc[m, n] += dot(a[i:+{0}, k:+64][m, t], b[j:+{0}, k:+64][n, t]) }}
    copy c[i:+{0}, j:+{0}] = acc
  }}
}}"""
SQUARE = BY_HAND.format(32, "block = 64, cluster = 4")


class Watched(SimDevice):
    """Runs what `change` makes of each launch and its IR."""

    def __init__(self, change=lambda launch, ir: (launch, ir)):
        super().__init__("gfx1250", seed=0)
        self.change, self.clusters = change, []

    def load(self, variant, launch):
        self.clusters.append(launch.cluster)
        launch, ir = self.change(launch, variant.llvm)
        return super().load(replace(variant, llvm=ir), launch)


def check(text, device, m, n, k):
    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, "f16", m, k), whole_numbers(rng, "f16", n, k)
    assert_array_equal(tk.loads(text, device=device).k(a, b), exact(a) @ exact(b).T)


@pytest.mark.parametrize(
    ("text", "m", "n", "cluster"),
    [
        (ONE_LINE.format("with tile = [32, 32, 64], split = tiles, cluster = 16, occupancy = 1"), 120, 100, 16),
        (ONE_LINE.format("with tile = [64, 64, 64], split = 2, cluster = 3, groups = 6, stages = 2"), 190, 100, 3),
        (ONE_LINE.format("with tile = [32, 32, 64], split = tiles, cluster = 4"), 90, 90, 1),
        (SQUARE, 60, 60, 4),
    ],
    ids=["4 x 4 on fewer units", "persistent rows in parts", "a grid that none divides", "by hand"],
)
def test_ragged_products(text, m, n, cluster):
    check(text, device := Watched(), m, n, 330)
    assert device.clusters[0] == cluster


@pytest.mark.parametrize(
    ("removed", "kind"),
    [
        (r"s\.barrier\.signal\(i32 -3", Kind.DIVERGENT_BARRIER),
        (r"s\.barrier\.wait\(i16 -3", Kind.DIVERGENT_BARRIER),
        (r"s\.barrier\.\w+\(i\d+ -3", Kind.MISSING_BARRIER),
    ],
)
def test_a_missing_synchronisation_is_caught(removed, kind):
    device = Watched(lambda launch, ir: (launch, re.sub(rf".*call .*{removed}.*\n", "", ir)))
    with pytest.raises(Fault) as caught:
        check(SQUARE, device, 60, 60, 400)
    assert caught.value.kind is kind


def test_a_runtime_that_knows_no_clusters():
    device = Watched(lambda launch, ir: (replace(launch, cluster=1), ir.replace('"amdgpu-cluster-dims"="4,1,1"', "")))
    check(SQUARE, device, 60, 60, 400)


@pytest.mark.parametrize(
    ("text", "m", "n", "shape"),
    [
        (ONE_LINE.format(""), 8192, 8192, "4 x 4"),
        (ONE_LINE.format(""), 34 * 256, 8192, "2 x 4"),
        (ONE_LINE.format(""), 2048, 2048, None),
        (ONE_LINE.format("with cluster = 1"), 8192, 8192, None),
        (BY_HAND.format(256, "block = 256"), 8192, 8192, "4 x 4"),
    ],
)
def test_defaults(text, m, n, shape):
    notes = []

    def observe(reached, unit):
        if reached == "form-clusters":
            notes.extend(unit.notes)
            raise tk.CompileError("far enough")

    with pytest.raises(tk.CompileError, match="far enough"):
        pipeline.emit_stage(*checked_example(text, "gfx1250", {"M": m, "N": n, "K": 4096}), "threads", observe=observe)
    assert re.findall(r"clusters of (.*) workgroups", "\n".join(notes)) == [shape] * bool(shape)


def test_too_large_a_cluster_for_the_chip():
    with pytest.raises(tk.CompileError, match="sm_90 cannot do cluster = 16; it can do up to 8"):
        pipeline.emit_stage(*checked_example(ONE_LINE.format("with cluster = 16"), "sm_90", {}), "tiles")
