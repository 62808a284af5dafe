"""Following the advice in a message never changes what a source was meant to compute."""

import itertools
import re

import numpy as np
import pytest
from fuzz.test_operators import edge_values

from frontend.reference_module import run
from tilekernel.compiler.frontend import check_source
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError


def message_for(body, parameters="x: f32[N], out y: f32[N]"):
    try:
        check_source(f"kernel k({parameters}) {{ {body} }}", "k.tk")
    except CompileError as error:
        return error.diagnostics[0].message
    return ""


def advised_type(message):
    return (match := re.search(r"as in `(\w+)\(", message)) and match[1]


def test_a_conversion_for_a_product_keeps_every_value():
    advised = {}
    for left, right in itertools.combinations_with_replacement(Element, 2):
        head = f"a: {left}[M, K], b: {right}[K, N], out c: f64[M, N]"
        if wide := advised_type(message_for("gemm c = a @ b", head)):
            advised[str(left), str(right)] = wide
            assert not message_for(f"gemm c = {wide}(a) @ {wide}(b)", head)
    for narrow, wide in {
        (narrow, wide) for pair, wide in advised.items() for narrow in pair if Element(narrow).bits > 4
    }:
        values = edge_values(Element(narrow))
        got = run(f"kernel k(x: {narrow}[N], out y: f64[N]) {{ copy y = {wide}(x) }}", x=values)
        assert all(a == b or a != a for a, b in zip(values.tolist(), got.tolist())), (narrow, wide)
    assert (advised["bool", "f16"], advised["i8", "i16"], advised["i32", "f32"]) == ("f16", "f64", "f64")
    assert not any("i64" in pair or "c64" in pair for pair in advised)


@pytest.mark.parametrize(
    ("element", "literal", "wide"),
    [("u32", -1, "i64"), ("i32", 2**40, "i64"), ("u32", 2**63, "u64"), ("u64", -1, None), ("i32", 2**63, None)],
)
def test_a_conversion_for_a_literal_holds_both_operands(element, literal, wide):
    head = f"x: {element}[N], out y: bool[N]"
    message = message_for(f"copy y = x > {literal}", head)
    assert "does not fit" in message and advised_type(message) == wide
    if wide:
        x = edge_values(Element(element))
        got = run(f"kernel k({head}) {{ copy y = {wide}(x) > {literal} }}", x=x)
        assert np.array_equal(got, [value > literal for value in x.tolist()])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((name, None) for name in ("log10", "log1p", "expm1", "tan", "atanh", "elu", "selu", "fmin", "sqr", "i2")),
        *[("rleu", "relu"), ("Exp", "exp"), ("maximum", "max"), ("float16", "f16"), ("fp32", "f32")],
    ],
)
def test_another_function_is_never_suggested(written, meant):
    assert re.findall(r"did you mean `(\w+)`", message_for(f"copy y = {written}(x)")) == [meant] * bool(meant)


@pytest.mark.parametrize("written", ["tf32", "bf32", "f128", "c32", "i128", "ui8", "f8e4m3", "fp8", "f6e2m3fn"])
def test_another_type_is_never_suggested(written):
    assert "the types are" in message_for("", f"x: {written}[N]")


@pytest.mark.parametrize(
    ("body", "harmful"),
    [
        ("copy y[n] = x[n]", "`N`"),
        ("copy y = c64(x)", "abs"),
        ("grid i in 0:N { if i > 1 {} elif i > 0 {} }", "mean `if`"),
        ("copy y = x > x >= x", "<"),
    ],
)
def test_a_message_leaves_out_a_change_that_means_something_else(body, harmful):
    message = message_for(body)
    assert message and harmful not in message


def test_a_variable_on_an_axis_of_offsets_is_told_to_slice_it():
    parameters = "p: i32[G + 1], out n: i32[G]"
    assert "as in `t[:n][g]`" in message_for("compute n[g] = p[g + 1] - p[g]", parameters)
    assert not message_for("compute n[g] = p[g + 1] - p[:G][g]", parameters)
