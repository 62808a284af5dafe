"""Corners of the language that random kernels reach too seldom to guard, each with its right value."""

import dataclasses
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.bundling.build import build_bundle
from tilekernel.bundling.request import Request
from tilekernel.cli import main
from tilekernel.compiler import pipeline
from tilekernel.core.records import ArgumentTable, Launch
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.devices import open_device
from tilekernel.source import Source


def i32(*values):
    return np.array(values, np.int32)


@pytest.fixture
def kernel(one_device):
    return lambda text: tk.loads(text, device=one_device).k


def test_a_position_is_outside_only_if_the_arm_that_was_chosen_is(kernel):
    text = """kernel k(x: i32[N], at: i32[N], out y: i32[N]) {
      reorder y[i] = x[where(i % 2 == 0, at[3:+N][i], 1)] }"""
    assert_array_equal(kernel(text)(i32(10, 11, 12, 13, 14, 15), i32(0, 0, 0, 4, 0, 2)), [14, 11, 12, 11, 0, 11])


def test_a_scatter_in_a_grid_reads_its_positions_before_it_writes_them(kernel):
    text = """kernel k(inout x: f32[4096]) {
      grid g in 0:1 { reorder x[i32(x[i])] = i } }"""
    order = np.random.default_rng(0).permutation(4096)
    x = order.astype(np.float32)
    kernel(text)(x)
    assert_array_equal(x, np.argsort(order))


def test_a_u64_scalar_in_a_position_behaves_as_i64(kernel):
    text = "kernel k(x: i32[N], n: u64, out y: i32[N]) { reorder y[i] = pad(x[i + n // 2], 9) }"
    assert_array_equal(kernel(text)(i32(1, 2, 3), 2**64 - 2), [9, 1, 2])


def test_a_statement_of_unbounded_size_sees_what_the_grid_wrote_to_an_alias(kernel):
    twice = kernel(
        "kernel k(x: i32[N], inout y: i32[N]) { grid g in 0:1 { for n in 0:2 { copy y[0:N] = x[0:N] + 1 } } }"
    )
    x = i32(0, 1, 2, 3, 4, 5)
    twice(x, x)
    assert_array_equal(x, [2, 3, 4, 5, 6, 7])
    with pytest.raises(tk.LaunchError, match="x and y share memory"):
        twice(x[1:], x[:-1])
    assert_array_equal(x, [2, 3, 4, 5, 6, 7])


@pytest.mark.parametrize("in_grid", [False, True])
def test_the_deepest_expressions(kernel, in_grid):
    terms = "".join(f" {'+-'[n % 2]} {'ab'[n % 3 == 0]}[0:+8]" for n in range(250))
    statement = f"copy y = pad(a[0:+8]{terms}, 0)"
    body = f"grid g in 0:1 {{ {statement} }}" if in_grid else statement
    a, b = np.arange(8, dtype=np.int8), np.ones(8, np.float16)
    want = a + sum((-1) ** n * (b if n % 3 == 0 else a).astype(int) for n in range(250))
    assert_array_equal(kernel(f"kernel k(a: i8[N], b: f16[N], out y: f32[8]) {{ {body} }}")(a, b), want)


def test_a_remainder_by_an_empty_axis_is_refused_before_launch(kernel):
    with pytest.raises(tk.LaunchError, match="is 0 at N = 0, outside an axis of length 0"):
        kernel("kernel k(x: i32[N], out y: i32[4]) { reorder y[i] = x[i % N] }")(i32())


def test_one_element_for_each_thread_becomes_scalars():
    """LLVM never ends on some conversions of vectors of one element."""
    text = "kernel k(x: u64[N], out y: bf16[N]) { grid g in 0:N:4 { copy y[g:+4] = x[g:+4] } }"
    optimized = Source.of(text, "single.tk").stage("k", "gfx1100", None, "llvm")
    assert "uitofp i64" in optimized and not re.search(r"(ext|trunc|tofp|cmp|select) [^\n]*<1 x", optimized)


def test_an_edge_that_is_the_same_in_every_thread_compiles_for_nvidia():
    text = """kernel k(inout x: u8[M, 16]) { grid g in 0:M:256 {
      lds t: u8[256, 16] = x[g:+256, :]  copy x[g:+256, :] = t[:, :5][:, 0:+16] } }"""
    source = Source.of(text, "edge.tk")
    assert b".entry tk_k" in source.compile("k", "sm_90", source.typical_example("k", "sm_90", {})).code


def test_a_fault_in_a_pass_is_a_compile_error(kernel, monkeypatch):
    monkeypatch.setitem(pipeline.PASSES, "specialize", lambda unit: {}["missing"])
    with pytest.raises(tk.CompileError, match=r"1:1: error: .* a fault in tilekernel .* KeyError") as caught:
        kernel("kernel k(out faulty: i32[4]) { copy faulty = 1 }")()
    assert isinstance(caught.value.__cause__, KeyError)


def join_source(count):
    names, lengths = [f"a{n}" for n in range(count)], [f"P{n}" for n in range(count)]
    parameters = ", ".join(f"{name}: i16[M, {length}, 2]" for name, length in zip(names, lengths))
    return f"""kernel k({parameters}, bias: i16[{" + ".join(lengths)}, 1], out y: i16[M, {" + ".join(lengths)}, 2]) {{
      copy y = join({", ".join(names)}, axis = 1) + bias }}"""


def test_a_join_whose_arguments_do_not_fit_a_launch(one_device, monkeypatch, tmp_path):
    target = open_device(one_device).target
    monkeypatch.setitem(TARGETS, target, dataclasses.replace(TARGETS[target], argument_bytes=256))
    source = Source.of(join_source(18), "join.tk")
    bundle = Bundle.from_bytes(build_bundle(source, Request({"k": []}, [target], family=False)).to_bytes(), "join.tkb")
    for variant in bundle.kernels[0].variants:
        assert [type(step) for step in variant.steps if isinstance(step, Launch | ArgumentTable)] == [
            ArgumentTable,
            Launch,
        ]
    (tmp_path / "join.tkb").write_bytes(bundle.to_bytes())
    pieces = [np.random.default_rng(n).integers(99, size=(3, n * 5 % 7, 2), dtype=np.int16) for n in range(18)]
    bias = np.arange(sum(piece.shape[1] for piece in pieces), dtype=np.int16)[:, None]
    assert_array_equal(tk.load(tmp_path / "join.tkb", one_device).k(*pieces, bias), np.concatenate(pieces, 1) + bias)


def test_a_long_join_can_be_explained_and_its_ir_read_back(tmp_path, capsys):
    (path := tmp_path / "join.tk").write_text(join_source(17))
    assert main(["explain", str(path), "--target", "gfx942"]) == 0
    assert "host.0" not in capsys.readouterr().out
    source = Source.of(path.read_text(), "join.tk")
    tiles = source.stage("k", "gfx942", source.typical_example("k", "gfx942", {}), "tiles")
    assert "host.0" in pipeline.run_passes(tiles, "join.mlir", ["flatten-grids"])
