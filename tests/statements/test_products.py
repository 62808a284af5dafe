"""Statements with several products, and products among reductions."""

import numpy as np
import pytest

from statements.kit import F16, blank, numbers, run, written


def halves(*shape, seed=0):
    return numbers(*shape, element=F16, seed=seed)


def test_two_products_in_one_statement(one_device, placed):
    body = placed("gemm y[m, n] = relu(dot(x[m, k], gate[n, k])) * dot(x[m, k], up[n, k])")
    x, gate, up, y = halves(20, 24), halves(36, 24), halves(36, 24, seed=1), blank(20, 36)
    checked = written("x: f16[20, 24], gate: f16[36, 24], up: f16[36, 24], inout y: f32[20, 36]", body)
    compiled = run(checked, one_device, x=x, gate=gate, up=up, y=y)
    assert (y == np.maximum(x @ gate.T, 0).astype(np.float32) * (x @ up.T)).all()
    assert compiled.scratch == []


def test_a_product_of_a_product_may_overwrite_its_operand(one_device, placed):
    body = placed("gemm x[m, d] = dot(f16(relu(dot(x[m, k], gate[n, k]))), up[n, d])")
    x, gate, up = halves(40, 16), halves(24, 16), halves(24, 16, seed=1)
    want = np.maximum(x @ gate.T, 0) @ up
    run(written("inout x: f16[40, 16], gate: f16[24, 16], up: f16[24, 16]", body), one_device, x=x, gate=gate, up=up)
    assert (x == want).all()


def test_each_product_takes_the_schedule_and_the_rest_may_be_atomic(one_device):
    checked = written(
        "x: f16[M, K], gate: f16[N, K], up: f16[N, K], rows: i64[M], inout y: f32[5, N]",
        "atomic y[rows[m], n] += dot(x[m, k], gate[n, k]) + dot(x[m, k], up[n, k]) with tile = [32, 32, 16], split = 2",
    )
    given = {"x": halves(9, 70), "gate": halves(20, 70), "up": halves(20, 70, seed=1), "rows": np.arange(9) % 6}
    compiled = run(checked, one_device, y=blank(5, 20), **given)
    assert any("tile = [32, 32, 16]" in note and "split-K" in note for note in compiled.variant.notes)


@pytest.mark.parametrize(("target", "scratch"), [("y", []), ("x", ["t"])])
def test_a_named_product_is_fused_with_a_reader_that_does_not_overwrite_its_operand(one_device, target, scratch):
    body = f"let t[i, j] = dot(x[i, n], w[n, j])  compute {target}[m, n] = relu(t[n, m])"
    checked = written("inout x: f32[40, 40], w: f32[40, 40], inout y: f32[40, 40]", body)
    compiled = run(checked, one_device, x=numbers(40, 40), w=numbers(40, 40, seed=1), y=blank(40, 40))
    assert compiled.scratch == scratch


def test_a_product_of_no_constant_size_in_a_grid_may_overwrite_its_operand(one_device):
    c, b = numbers(4, 70), numbers(70, 70)
    want = c @ b
    run(written("inout c: f32[M, N], b: f32[N, N]", "grid g in 0:1 { gemm c = c @ b }"), one_device, c=c, b=b)
    assert (c == want).all()
