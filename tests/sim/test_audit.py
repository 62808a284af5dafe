"""Unwritten values are reported when they reach a result, and races between points whatever runs them."""

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.compiler.audit.findings import Race, UnwrittenValue
from tilekernel.compiler.audit.risks import needs_audit
from tilekernel.compiler.audit.run import audit
from tilekernel.compiler.frontend import check_source
from tilekernel.compiler.reference import run_reference
from tilekernel.runtime.sim import Fault, Kind, SimDevice

A = np.arange(200, dtype=np.float32)


def source(body, after=""):
    """The body starts on line 3, and `;` ends a line."""
    head = "kernel k(a: f32[N], inout b: f32[N]) {\ngrid i in 0:N:64 {\n"
    return head + body.replace("; ", "\n") + f"\n}}\n{after} }}"


def checked(text, **schedule):
    return check_source(text, "k.tk", {}, schedule).kernels["k"]


def lines_of(finding, text, a=A, b=None):
    with pytest.raises(finding) as raised:
        audit(checked(text), {"a": a, "b": np.zeros_like(a) if b is None else b}, {"N": len(a)})
    return [event.span.line for event in raised.value.events]


HALF = "SPACE t: f32[64]; copy t[0:32] = a[i:+32]; "
SQUARES = "lds x: f32[16, 16]; lds y: f32[16, 16] = 1; reg z: f32[16, 16] = 0; "
REACHING = [
    ("SPACE t: f32[64]; copy b[i:+64] = t + a[i:+64]", [4]),
    (HALF + "copy b[i:+33] = t[0:33]", [5]),
    (HALF + "reg u: f32[64] = t * 0; lds v: f32[64] = u; copy b[i:+64] = v", [5, 7]),
    (HALF + "reorder b[i:+64][n] = where(n < 33, t[n], 0)", [5]),
    (HALF + "copy b[i:+64] = where(t > 0, 1, 2)", [5]),
    (HALF + "copy b[i:+64] = join(t[0:32], t[31:63])", [5]),
    ("SPACE t: f32[64]; if i == 0 { copy t = 1 }; copy b[i:+64] = t", [5]),
    ("for j in 0:2 {; SPACE t: f32[64]; if j == 0 { copy t = 1 }; copy b[i:+64] = t }", [6]),
    ("SPACE t: f32[64]; for j in 0:i { copy t = 1 }; copy b[i:+64] = t", [5]),
    ("lds t: f32[64]; atomic t += 1; atomic b[i:+64] += t", [4, 5]),
    ("lds t: i32[64]; reorder b[i:+64][n] = a[t[n]]", [4]),
    ("lds t: i32[64]; atomic b[t[n] + 1000] += 1", [4]),
    ("lds t: i32[64]; let n = t[0]; copy b[i:+64] = n", [4, 5]),
    ("lds t: i32[64]; let n = t[0]; if n > 0 { copy b[i:+64] = 1 }", [4, 5]),
    ("lds t: i32[64]; let n = t[0]; for j in 0:n { copy b[i:+64] = 1 }", [4, 5]),
    ("lds t: i32[64]; let n = t[0]; copy b[i:i + n] = 1", [4, 5]),
    (SQUARES + "copy x[:, 0:15] = 1; gemm z += x @ y; copy b[i:+16] = z[0]", [7, 8]),
    ("lds x: f32[16, 16] = 1; reg z: f32[16, 16]; gemm z += x @ x; copy b[i:+16] = z[0]", [5, 6]),
    (HALF + "let u[n] = t[n] + 1; compute b[i] = sum(u[n])", [5, 6]),
    (HALF + "let top = argmax(t[n]); copy b[i] = top", [5, 6]),
    ("lds t: f32[64]; atomic t += 1 into b[i:+64]", [4]),
    ("lds t: f32[8] = 0; SPACE u: f32[64]; atomic t[0:+64] += 1 into u; copy b[i:+9] = u[:9]", [6]),
]
HARMLESS = [
    HALF + "let u[n] = t[n] + 1; compute b[i] = sum(u[:32][n])",
    "lds t: f32[8] = 0; reg u: f32[64]; atomic t[0:+64] += 1 into u; copy b[i:+8] = u[:8]",
    "reg s: f32[]; compute s = max(a[i:+64][n]); copy b[i] = s",
    HALF + "reg u: f32[64] = t * 2; copy b[i:+32] = u[0:32]",
    HALF + "reorder b[i:+64][n] = where(n < 32, t[n], 0)",
    HALF + "copy b[i:+64] = pad(t[0:32], 7)",
    HALF + "copy b[i:+64] = join(t[0:32], t[0:32])",
    HALF + "copy b[i:+64] = t; copy b[i + 32:+32] = 5",
    HALF + "copy t[32:64] = 1; copy b[i:+64] = t",
    "lds t: f32[64]; copy t[0:min(N - i, 64)] = 3; copy b[i:+64] = t",
    "lds t: f32[64]; atomic t += 1; let n = t[0]; copy b[i:+64] = 1",
    "lds t: i32[64]; copy t[0:min(N - i, 64)] = 0; reorder b[i:+64][n] = a[t[n]]",
    SQUARES + "copy x[0:15] = 1; gemm z += x @ y; copy b[i:+16] = z[14]",
]


@pytest.mark.parametrize(("body", "lines"), REACHING)
def test_an_unwritten_value_that_reaches_a_result(body, lines):
    for space in ("lds", "reg"):
        text = source(body.replace("SPACE", space))
        assert needs_audit(checked(text))
        assert lines_of(UnwrittenValue, text) == lines


def test_it_is_followed_through_later_statements():
    text = source("lds t: f32[64]; copy b[i:+64] = t", after="reorder b[n] = b[N - 1 - n] + 1")
    assert lines_of(UnwrittenValue, text) == [4, 6]
    audit(checked(text.replace("b[N - 1 - n]", "a[n]")), {"a": A, "b": A.copy()}, {"N": len(A)})


@pytest.mark.parametrize("body", HARMLESS)
def test_one_that_reaches_none_runs(body):
    text, got, want = source(body.replace("SPACE", "lds")), np.zeros_like(A), np.zeros_like(A)
    tk.loads(text, "sim:gfx942").k(A, got)
    run_reference(checked(text), {"a": A, "b": want}, {"N": len(A)})
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("space", ["lds", "reg"])
def test_a_call_reports_it_every_time_and_writes_nothing(space):
    text = source(f"lds s: f32[64] = 1; copy b[i:+64] = s; {space} t: f32[64]; copy b[i:+64] = t + a[i:+64]")
    kernel, b = tk.loads(text, "sim:gfx942").k, np.zeros_like(A)
    for _ in range(3):
        with pytest.raises(Fault) as raised:
            kernel(A, b)
        assert raised.value.kind is Kind.UNWRITTEN
        assert str(raised.value).startswith("read of a tile that nothing wrote: b[0] depends on it\n")
        assert str(raised.value).endswith(f":6:1: read of `{space} t`, declared on line 5, at i = 0")
    assert not b.any()


def test_a_warm_call_on_arrays_of_the_device_is_audited_for_its_own_data():
    device = SimDevice("gfx942")
    a, b = device.array([200], np.float32), device.array([200], np.float32)
    kernel = tk.loads(source("reg t: f32[64]; if a[i] == 0 { copy t = 1 }; copy b[i:+64] = t"), device).k
    for _ in range(20):
        kernel(a, b)
    assert b.all()
    a[128] = 1
    with pytest.raises(Fault, match=r"b\[128\] depends on it"):
        kernel(a, b)


@pytest.mark.parametrize(
    "body",
    [
        "lds t: f32[64] = 0; atomic t += 1; copy b[i:+64] = t",
        "lds t: f32[64]; for j in 0:N:64 { copy t = a[j:+64]; atomic b[i:+64] += t }",
        "reg t: f32[64]; if i > 0 { copy t = 1 } else { copy t = 2 }; copy b[i:+64] = t",
        "lds t: f32[8, 4]; reorder t[c, r] = a[0:4][r] + a[0:8][c]; copy b[i:+4] = t[0]",
    ],
)
def test_an_ordinary_kernel_needs_no_audit(body):
    assert not needs_audit(checked(source(body)))


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("copy b[i:+65] = 1", [3, 3]),
        ("copy b[i:+64] = b[i + 1:+64]", [3, 3]),
        ("let x = b[0]; copy b[i:+64] = x", [3, 4]),
        ("atomic b[0:1] += 1; copy b[i + 1:+8] = b[0]", [3, 4]),
        ("if i == 0 { copy b[0] = 1 }; if i == 192 { atomic b[0:1] += 1 }", [4, 3]),
        ("reorder b[i32(a[i:+64][n]) % 100] = 1", [3, 3]),
        ("let top = max(b[n]); copy b[i:+64] = top", [3, 4]),
        ("lds t: f32[2] = 0; atomic t += 1 into b[0:2]", [4, 4]),
    ],
)
def test_points_that_race(body, lines):
    assert lines_of(Race, source(body)) == lines


@pytest.mark.parametrize(
    ("body", "after"),
    [
        ("copy b[i:+64] = b[i:+64] + a[0:+64]; atomic b[i:+64] += 1", ""),
        ("atomic b[0:8] += a[i:+8]", "grid j in 0:N:8 { copy b[j:+8] = b[j:+8] * 2 }"),
        ("copy b[i:+64] = join(b[i:+32], a[0:32])", "copy b = b[::-1]"),
        ("copy b[i * 4:+1] = b[0]", ""),
    ],
)
def test_points_that_do_not(body, after):
    b = np.zeros_like(A)
    audit(checked(source(body, after)), {"a": A, "b": b}, {"N": len(A)})
    assert not b.any()


def test_points_race_through_arguments_that_overlap():
    text, memory = source("copy b[i:+64] = a[i:+64]"), np.zeros(401, np.float32)
    for a, b in [(memory[:200], memory[:200]), (memory[0:400:2], memory[1:401:2])]:
        audit(checked(text), {"a": a, "b": b}, {"N": 200})
    for a, b in [(memory[:200], memory[1:201]), (memory[:200], memory[:200][::-1])]:
        assert lines_of(Race, text, a, b) == [3, 3]


@pytest.mark.parametrize("schedule", [{}, {"groups": 1}, {"groups": 2}, {"occupancy": 1}])
def test_a_call_reports_a_race_whatever_runs_the_points(schedule):
    text = source("copy b[i % 512:+64] = a[i:+64]")
    a = np.arange(1024, dtype=np.float32)
    with pytest.raises(Fault) as raised:
        tk.loads(text, "sim:gfx942", schedule=schedule).k(a, a.copy())
    assert raised.value.kind is Kind.RACE
    assert [side.span.line for side in raised.value.sides] == [3, 3]
