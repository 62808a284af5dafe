"""Numbers that come from outside a source: scalar arguments and defines."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tilekernel as tk
from frontend.reference_module import run
from tilekernel.cli import main
from tilekernel.core.elements import Element
from tilekernel.runtime.arguments import scalar_encoder
from tilekernel.source import Source

# Each lies just past a tie, which rounding first to a wider type would land on.
PAST_A_TIE = [
    ("bf16", 2 + 2**-7 + 2**-35, 2 + 2**-6),
    ("bf16", 2**26 + 2**18 + 1, 2**26 + 2**19),
    ("bf16", np.int64(-(2**60 + 2**52 + 1)), -(2**60 + 2**53)),
    ("bf16", 2**-134 + 2**-170, 2**-133),
    ("f16", 1 + Fraction(1, 2**11) + Fraction(1, 2**70), 1 + 2**-10),
    ("f8e4m3fn", 17 + 2**-30, 18),
    ("f8e5m2fnuz", np.float64(9 + 2**-40), 10),
    ("f32", 2**60 + 2**36 + 1, 2**60 + 2**37),
    ("f32", np.uint64(2**63 + 2**39 + 1), 2**63 + 2**40),
    ("f32", 2**100 + 3 * 2**76 - 1, 2**100 + 2**77),
    ("f32", 2**128 - 2**103 - 1, 2**128 - 2**104),
    ("c64", 2**60 + 2**36 + 1, 2**60 + 2**37),
    ("f64", 2**60 + 1, 2**60),
]
EDGES = [("f8e4m3fn", math.inf, 448), ("f16", 1e6, math.inf), ("f32", -1e300, -math.inf), ("c64", 1 - 2j, 1 - 2j)]


@pytest.mark.parametrize(("name", "given", "nearest"), PAST_A_TIE + EDGES, ids=str)
def test_a_scalar_rounds_once(name, given, nearest):
    element = Element(name)
    assert complex(np.frombuffer(scalar_encoder(element)(given), element.dtype)[0]) == nearest
    assert complex(run(f"kernel k(s: {name}, out y: {name}[1]) {{ copy y = s }}", s=given)[0]) == nearest


def test_a_scalar_keeps_the_sign_of_zero():
    assert [scalar_encoder(Element.BF16)(zero) for zero in (0.0, -0.0)] == [b"\0\0", b"\0\x80"]


def test_a_scalar_on_the_command_line_rounds_once(tmp_path, one_device):
    (tmp_path / "k.tk").write_text("const S = 1.0 kernel k(s: f32, out y: f32[1]) { copy y = s * S }")
    given = [f"s={2**60 + 2**36 + 1}", "-D", "S=-0.5", "--device", one_device, "--out", str(tmp_path)]
    assert main(["run", str(tmp_path / "k.tk"), *given]) == 0
    assert np.load(tmp_path / "y.npy")[0] == -(2**59 + 2**36)


def defined(default, value):
    text = f"const S = {default} kernel k(out y: c128[1]) {{ copy y = S }}"
    return Source.of(text, "k.tk", {"S": value}).program.kernels["k"].body[0].value.value


@pytest.mark.parametrize(
    ("default", "value", "want"),
    [
        ("1.0", 0.1, 0.1),
        ("1.0", np.float32(0.1), float(np.float32(0.1))),
        ("1.0", ml_dtypes.bfloat16(1.5), 1.5),
        ("1.0", Fraction(1, 3), 1 / 3),
        ("1 / 2", -math.inf, -math.inf),
        ("1.0", 10**30, 1e30),
        ("1.0", " -1e-3", -0.001),
        ("f16(1)", 0.1, float(np.float16(0.1))),
        ("c64(1)", 0.5, 0.5),
        ("1", np.bool_(False), 0),
    ],
    ids=str,
)
def test_a_define_takes_a_number_of_its_kind(default, value, want):
    assert defined(default, value) == want


@pytest.mark.parametrize(
    ("default", "value", "message"),
    [("1", 2.0, "is an integer"), ("f16", 0.5, "is a type"), ("1.0", "half", "is a real"), ("1.0", 1j, "a number")],
)
def test_a_define_of_another_kind_is_refused(default, value, message):
    with pytest.raises(tk.CompileError, match=message):
        defined(default, value)
