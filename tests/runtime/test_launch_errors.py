"""A wrong call names its cause, before anything is compiled or written."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilekernel as tk
from tilekernel.source import Source

SOURCE = """\
kernel add(a: f32[M, N], b: f32[N], alpha: f32, shift: i8, out c: f32[M, N]) {
  require N % 2 == 0
  reorder c[i, j] = a[i, j] * alpha + b[j] + shift
}
kernel slide(src: f32[N], by: i32, out dst: f32[P]) {
  reorder dst[i] = src[2 * i + by]
}
kernel trim(src: f32[N], out dst: f32[N - 4]) { copy dst = 0 }
"""
A, B = np.ones((3, 4), np.float32), np.ones(4, np.float32)


@pytest.fixture
def module(one_device, monkeypatch):
    monkeypatch.setattr(Source, "variant_for", lambda *_: pytest.fail("the call was accepted"))
    return tk.loads(SOURCE, one_device, filename="k.tk")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": A.astype(np.float64)}, "a holds f64, but `a: f32[M, N]` needs f32"),
        ({"a": A.astype("datetime64[s]")}, "a holds datetime64[s], which is no type of the language"),
        ({"a": A.astype(object)}, "a holds object"),
        ({"a": B}, "a has shape (4,), of rank 1, but `a: f32[M, N]` needs 2"),
        ({"a": A.tolist()}, "a must be an array (NumPy, or any with DLPack), not list"),
        ({"a": np.float32(1)}, "a must be an array"),
        ({"a": None}, "a must be an array"),
        ({"a": np.ma.array(A)}, "a is a masked array"),
        ({"b": B[:2]}, "b has shape (2,), but `b: f32[N]` needs 4 on axis 0, with N = 4 (from axis 1 of a)"),
        ({"M": 5}, "a has shape (3, 4), but `a: f32[M, N]` needs 5 on axis 0, with M = 5 (as given)"),
        ({"M": -1}, "the size M must be an integer from 0 to 2^63 - 1, not -1"),
        ({"M": 3.0}, "the size M must be an integer"),
        ({"c": A.T.copy()}, "c has shape (4, 3), but `out c: f32[M, N]` needs 3 on axis 0"),
        ({"c": np.broadcast_to(B, (3, 4))}, "c is read-only, but `out c: f32[M, N]` is written"),
        ({"c": as_strided(B, (3, 4), (0, 4))}, "c is written, but its elements overlap each other"),
        ({"c": as_strided(A, (3, 4), (8, 4))}, "c is written, but its elements overlap each other"),
        ({"alpha": "2"}, "`alpha: f32` takes a float number, not '2'"),
        ({"alpha": 1j}, "`alpha: f32` takes a float number, not 1j"),
        ({"alpha": B}, "`alpha: f32` takes a float number, not a ndarray"),
        ({"alpha": 10**400}, "`alpha: f32` is given an integer too large"),
        ({"shift": 128}, "`shift: i8` takes an integer from -128 to 127, not 128"),
        ({"shift": 1.0}, "`shift: i8` takes an integer from -128 to 127, not 1.0"),
        ({"alhpa": 1}, "has no parameter or size alhpa; did you mean `alpha`?"),
        ({"a": A[:, :3], "b": B[:3], "c": None}, "N = 3 (from axis 1 of a)"),
    ],
)
def test_wrong_argument(module, changes, message):
    target = np.zeros((3, 4), np.float32)
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        module.add(**{"a": A, "b": B, "alpha": 1.0, "shift": 0, "c": target, **changes})
    assert not target.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.add(A, B), "is missing alpha, shift"),
        (lambda m: m.add(A, B, 1, 0, A), "takes 4 positional arguments, not 5; an `out` is passed by keyword"),
        (lambda m: m.add(A, B, 1, 0, b=B), "b is given twice"),
        (lambda m: m.add(A[:, :3], B[:3], 1, 0), "k.tk:2:"),
        (lambda m: m.slide(B, 0), "settles P: pass P="),
        (lambda m: m.slide(B, 2, P=2), "`2 * i + by` in src is 4 at i = 1, by = 2, outside an axis of length 4"),
        (lambda m: m.slide(B, -1, P=2), "is -1 at i = 0, by = -1"),
        (lambda m: m.trim(B[:3]), "N = 3 (from axis 0 of src)"),
        (lambda m: m.trim(np.broadcast_to(B[:1], 1 << 60)), "cannot allocate dst as f32[1152921504606846972]"),
        (lambda m: m.trim.on("fast"), "'fast' is not a stream"),
    ],
)
def test_wrong_call(module, call, message):
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        call(module)


@pytest.mark.parametrize("name", ["gpu", "sim", "sim:sm_90", "hip:one", "cuda:-1", 0])
def test_unknown_device(name):
    with pytest.raises(tk.LaunchError, match="unknown device"):
        tk.loads(SOURCE, name)


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda folder: tk.load(folder / "absent.tk"), "absent.tk: No such file"),
        (lambda folder: tk.load(folder), "Is a directory"),
        (lambda folder: tk.load(folder / "k.tkb", defines={"T": "f16"}), "is compiled already"),
        (lambda folder: tk.loads(folder), "loads takes the text of a source"),
        (lambda folder: tk.loads(SOURCE, defines={"T": [1]}), "the define T must be a number or a type"),
        (lambda folder: tk.loads(SOURCE, schedule={"tile": [1.5]}), "the schedule's tile must be"),
    ],
)
def test_wrong_load(tmp_path, load, message):
    with pytest.raises(tk.CompileError, match=message):
        load(tmp_path)
