"""The form of the checked program, which passes rely on, and the options that shape it."""

import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from conformance.cases import source_of
from tilekernel.compiler.frontend import check_source
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index
from tilekernel.core.statements import Convert, IndexValue

CORE, MOVEMENT, GEMM = (source_of(group).read_text(encoding="utf-8") for group in ("core", "movement", "gemm"))


def kernel_of(text, name="f", **options):
    return check_source(text, "test.tk", **options).kernels[name]


def texts(indices):
    return list(map(str, indices))


def test_the_front_end_does_not_import_mlir():
    script = "import sys, tilekernel.compiler.frontend, tilekernel.compiler.reference; sys.exit('mlir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", " # größe 形状 {\n"),
        str.rstrip,
    ],
    ids=["bom", "crlf", "cr", "tabs", "comments", "no_final_newline"],
)
def test_a_file_as_editors_save_it(resave):
    assert check_source(resave(CORE), "a b.tk") == check_source(CORE, "a b.tk")


def test_keywords_are_reserved_only_where_they_stand():
    text = """kernel kernel(copy: f32[N,], in: f32[N], out: f32, min: f32[N], out out_: f32[N], inout inout: f32[N],) {
      copy out_ = copy * in + out with cache = keep;
      atomic inout min= min
      grid for in 0:N { let with = for  copy out_[with] = .5e1 + 0x1e+2 + 1_0 }
    }"""
    kernel = kernel_of(text, "kernel")
    assert [p.name for p in kernel.interface.parameters] == ["copy", "in", "out", "min", "out_", "inout"]
    assert kernel.body[1].combine == "min"
    assert kernel.body[2].body[0].value.value == 47


def test_a_name_shadows_a_built_in_one():
    (statement,) = kernel_of("kernel f(inf: f32, f16: f16[N], out exp: f16[N]) { copy exp = f16 * inf }").body
    assert [read.buffer for read in statement.reads()] == ["f16"]
    assert statement.value.operand.operands[1].name == "inf"


def test_a_move_has_no_conversion():
    text = "kernel f(a: bf16[N], m: bool[N], out b: bf16[P]) { copy b = pad(join(where(m, a, -inf), bf16(a)), 0.5) }"
    assert not any(isinstance(node, Convert) for node in kernel_of(text).body[0].nodes())


def test_one_gather_serves_two_subscripts():
    (statement,) = kernel_of(MOVEMENT, "cache_append").body
    assert [gather.value.buffer for gather in statement.gathers] == ["slots"]
    assert texts(statement.target.at) == ["div(gather.1, 16)", "h", "mod(gather.1, 16)", "d"]


def test_arithmetic_on_indices_stays_an_index():
    (statement,) = kernel_of("kernel f(out y: bool[M, N]) { reorder y[i, j] = 2 * j <= i }").body
    assert statement.value == Convert(IndexValue(Index.parse("nonneg(i - 2*j)")), Element.BOOL)


def test_only_limits_that_can_fail_are_kept():
    text = """kernel f(a: f32[G, M, K], out b: f32[M]) { require K % 32 == 0
      grid g in 0:G, i in 0:M:8 { lds t: f32[8, 64]
        for k in 0:K:32 { for h in 0:64:32 { reorder t[:, h:+32][r, c] = a[g, i:+8, k:+32][r, c] } } } }"""
    (statement,) = kernel_of(text).body[0].body[1].body[0].body
    assert statement.target.limits == ()
    assert texts(statement.value.limits) == ["M - i - r - 1"]


def test_axes_follow_the_target():
    text = "kernel f(a: f32[M, N, K], out b: f32[N, M]) { atomic b[:, i][j] += a[i, j, k] }"
    (statement,) = kernel_of(text).body
    assert [axis.name for axis in statement.axes] == ["j", "i", "k"]
    assert [axis.name for axis in statement.source_axes()] == ["i", "j", "k"]


def test_names_that_would_clash_are_changed():
    text = "kernel f(out a: f32[N]) { reorder a[k] = 0  grid k in 0:N {}  grid i in 0:N {}  reorder a[i] = 0 }"
    first, grid, second_grid, last = kernel_of(text).body
    assert [first.axes[0].name, grid.ranges[0].name] == ["k", "k.1"]
    assert [second_grid.ranges[0].name, last.axes[0].name] == ["i", "i.1"]


@pytest.mark.parametrize(
    ("body", "filled"),
    [
        ("copy b = a", True),
        ("reorder b[j, i] = a[i, j]", True),
        ("copy b = 0  atomic b += a", True),
        ("copy b[1:] = a[1:]", False),
        ("reorder b[i, i] = 1", False),
        ("copy b = b + a", False),
        ("atomic b += a  copy b = b", False),
        ("grid i in 0:1 { copy a = b }  copy b = a", False),
        ("copy b[1:+N] = a", False),
        ("grid i in 0:N:8, j in 0:N:4 { copy b[j:+4, i:+8] = 1 }", True),
        ("grid i in 0:N { reorder b[i, j] = a[j, i] }", True),
        ("grid i in 0:N:8 { copy b[i:+4] = 1 }", False),
        ("grid i in 0:N - 1:8 { copy b[i:+8] = 1 }", False),
        ("grid i in 1:N + 1:8 { copy b[i:+8] = 1 }", False),
        ("grid i in 0:N:8 { copy b[:N - 1][i:+8] = 1 }", False),
        ("grid i in 0:N:8 { copy b[i:+8, i:+8] = 1 }", False),
        ("grid i in 0:N, j in 0:N - 5 { copy b[i] = 1 }", False),
        ("grid i in 0:N { if a[0, 0] > 0 { copy b[i] = 1 } }", False),
        ("grid i in 0:N { copy b[i] = 1  copy a[i] = b[0] }", False),
    ],
)
def test_fully_written(body, filled):
    b = kernel_of(f"kernel f(inout a: f32[N, N], out b: f32[N, N]) {{ {body} }}").interface.parameters[1]
    assert (b.fully_written, b.atomic_target) == (filled, "atomic" in body)


SCHEDULED = """const B = 64
kernel f(a: f32[N], out b: f32[N]) {
  copy b = a with tile = [B * 2], groups = 3, cache = keep, store_cache = stream
  grid i in 0:N with via = async, block = B {
    for k in 0:2 with scope = system { copy b[i] = a[i]  copy b[i] = 0 with via = vector }
  }
}"""


def test_a_schedule_reaches_the_statements_that_it_covers():
    whole, grid = kernel_of(SCHEDULED).body
    (loop,) = grid.body
    assert whole.schedule == {"tile": (128,), "groups": 3, "load_cache": "keep", "store_cache": "stream"}
    assert (grid.schedule, loop.schedule) == ({"block": 64}, {})
    assert [s.schedule for s in loop.body] == [{"via": via, "scope": "system"} for via in ("async", "vector")]


def test_an_override_goes_wherever_its_key_applies():
    schedule = {
        "via": "tdm",
        "stages": "3",
        "occupancy": np.int64(2),
        "cache": "bypass",
        "tile": "64,64,32",
        "split": 2,
    }
    whole, grid = kernel_of(SCHEDULED, schedule=schedule).body
    common = {"via": "tdm", "load_cache": "bypass", "store_cache": "bypass"}
    assert whole.schedule == {**common, "stages": 3, "occupancy": 2}
    assert (grid.schedule, grid.body[0].schedule) == ({"block": 64, "occupancy": 2}, {"stages": 3})
    assert grid.body[0].body[1].schedule == {**common, "scope": "system"}


@pytest.mark.parametrize("tile", ["[128,128,64]", "128, 128, 64", [128, 128, 64], (128, 128, 64)])
def test_spellings_of_a_list(tile):
    assert kernel_of(CORE, "matmul", schedule={"tile": tile}).body[0].schedule == {"tile": (128, 128, 64)}


@pytest.mark.parametrize("given", ["bf16", Element.BF16, ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_spellings_of_a_type(given):
    assert kernel_of(CORE, "move2d", defines={"T": given}).interface.parameters[0].type is Element.BF16


@pytest.mark.parametrize("given", ["16", "0x10", 16, np.int32(16)])
def test_a_defined_number_reaches_later_constants(given):
    text = "const A = 1  const B = A * 2  kernel f(a: f32[B]) {}"
    assert kernel_of(text, defines={"A": given}).interface.parameters[0].shape == (32,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defines": {"B": 1.5}}, "`B` is an integer, and cannot be defined as `1.5`"),
        ({"defines": {"B": None}}, "`B` is an integer, and cannot be defined as `None`"),
        ({"defines": {"B": 1 << 70}}, "does not fit in 64 bits"),
        ({"schedule": {"block": True}}, "`block` takes an integer from 1 to 1024, not `True`"),
        ({"schedule": {"tile": [1.5]}}, "`tile` takes a list of integers"),
        ({"schedule": {"via": None}}, "`via` takes `auto`"),
    ],
)
def test_wrong_python_values(options, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        check_source(SCHEDULED, "test.tk", **options)


def test_a_define_refuses_only_the_kernels_that_cannot_take_it():
    program = check_source(CORE, "core.tk", defines={"T": "i32"})
    assert "transpose" in program.kernels
    assert list(program.refused) == ["matmul", "linear", "tile_matmul"]
    assert "but these are i32 and i32; convert both, as in `f64(...)`\n  gemm c = a @ b" in str(
        program.refused["matmul"]
    )


def test_an_override_refuses_only_the_kernels_that_cannot_take_it():
    program = check_source(GEMM, "gemm.tk", schedule={"reduce": "atomic"})
    assert program.kernels["splitk"].body[0].schedule["reduce"] == "atomic"
    assert "the epilogue must run once" in str(program.refused["blas"])


def test_a_kernel_that_is_wrong_anyway_fails_the_file():
    with pytest.raises(CompileError, match="`x` is not declared"):
        check_source(CORE + "kernel f(out a: T[N]) { copy a = x }", "core.tk", defines={"T": "i32"})
