"""Any source gives a program or a located error, and any program is well formed and runs."""

import contextlib
import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.cases import ALL_GROUPS, source_of
from frontend.reference_module import Refused, call
from tilekernel.compiler.frontend import check_source
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.statements import Apply, Convert, Join, Pad, Statement, children

fuzz = settings(max_examples=400, deadline=None, derandomize=True)
SOURCES = [re.sub("#.*", "", source_of(group).read_text(encoding="utf-8")) for group in ALL_GROUPS]
PREAMBLE = "const T = f16 const ACC = f32 const FROM = f32 const TO = f16 const D = 8 fn square(x) = x * x "
KERNELS = [
    re.findall(r"//|[<>]{2}|(?:min|max|[-+&|^<>=])=|[\w.]+|\S", "kernel" + k)
    for s in SOURCES
    for k in s.split("kernel")[1:]
]
WORDS = sorted({token for tokens in KERNELS for token in tokens} | {"if", "else", "~", "inf", "1e99", "0", "\n"})


def outcome(text):
    try:
        return check_source(text, "fuzz.tk")
    except CompileError as error:
        assert error.diagnostics
        assert all(d.span and d.source_line is not None for d in error.diagnostics), error
        return None


@fuzz
@given(st.text() | st.lists(st.sampled_from(WORDS)).map(" ".join))
def test_any_text(text):
    outcome(text)
    outcome("kernel f(out a: f32[N]) { copy a = " + text)


@fuzz
@given(st.sampled_from(KERNELS), st.randoms(use_true_random=False))
def test_damaged_kernels(tokens, random):
    tokens = list(tokens)
    for _ in range(random.randint(1, 2)):
        at = random.randrange(len(tokens))
        similar = [word for word in tokens + WORDS if word[0].isalnum() == tokens[at][0].isalnum()]
        tokens[at] = random.choice(similar) if random.random() < 0.8 else " "
    outcome(PREAMBLE + " ".join(tokens))


def random_expression(random, leaves, depth):
    if depth == 0 or random.random() < 0.25:
        form = random.choice([*leaves, *leaves, "0", "1", "-1", "3", "0.5", "n", "s", "N", "on"])
    else:
        operator = random.choice(["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "==", ">="])
        function = random.choice(["abs", "relu", "exp", "conj", "-", "~", *map(str, Element)])
        form = random.choice([f"(? {operator} ?)"] * 4 + [f"{function}(?)", "min(?, ?)", "where(?, ?, ?)", "pad(?, ?)"])
    inner = ["i", "j", "k[i]"] if "[" in form else leaves
    return re.sub(r"\?", lambda _: random_expression(random, inner, max(depth - 1, 0)), form)


STATEMENTS = [
    ("copy y = ?", ["a", "a[0]", "k", "a[::-1]", "a[1:+N]", "join(a[:1], a[1:])", "a[n:n + 1]"]),
    ("reorder y[i, j] = ?", ["a[i, j]", "a[j, ?]", "k[?]", "i", "j", "a[?:+2][1, j]"]),
    ("atomic t[k[j]] += ? + a[i, j]", ["a[j, ?]", "i", "k[?]"]),
    ("gemm y[i, j] += ? * dot(f32(? + a[i, p]), f32(a[p, j]))", ["a[i, j]", "k[?]", "j"]),
    ("let u[i, j] = ? + a[i, j]  compute y[i, j] = u[j, i] + sum(? * a[i, p]) + argmax(k[p] + ?)", ["a[i, j]", "k[?]"]),
    (
        "let u = max(k[i] + k[j] + ?)  compute y[i, j] = twice(?, u) + twice(W[?], ?)",
        ["a[i, j]", "W[?]", "V[k[?]]", "j"],
    ),
    ("grid i in 0:N, j in 0:N { let v = ?  if ? { copy y[i, j] = v } }", ["a[i, j]", "k[?]", "i", "j"]),
    ("grid i in 0:N, j in 0:N { for p in 0:min(?, 3) { reg r: A[2] = ?  copy y[i, j] = r[p] } }", ["k[?]", "i"]),
]


def statements_in(body):
    for node in body:
        if isinstance(node, Statement):
            yield node
        else:
            yield from statements_in(getattr(node, "body", ()) + getattr(node, "then", ()))


def assert_well_typed(statement):
    assert statement.value.type is statement.target.type
    for node in statement.nodes():
        types = [child.type for child in children(node)]
        if isinstance(node, Convert):
            assert types != [node.type]
        elif isinstance(node, Apply) and node.op == "where":
            assert types == [Element.BOOL, node.type, node.type]
        elif isinstance(node, Apply):
            assert len(set(types)) == 1 and types[0].bits >= 32
        elif isinstance(node, Pad | Join):
            assert set(types) == {node.type}


@fuzz
@given(
    st.sampled_from(STATEMENTS), st.sampled_from(Element), st.sampled_from(Element), st.randoms(use_true_random=False)
)
def test_random_expressions(statement, source, target, random):
    form, leaves = statement
    body = re.sub(r"\?", lambda _: random_expression(random, leaves, 3), form)
    head = f"out y: {target}[N, N], inout t: f32[N], a: A[N, N], k: i32[N], n: i32, s: f32, on: bool"
    names = "const W = [1, -2, 300] const V = [0.1, 2] fn twice(x, z) = where(z, x + x, z)"
    if program := outcome(f"const A = {source} {names} kernel f({head}) {{ {body} }}"):
        kernel = program.kernels["f"]
        for checked in statements_in(kernel.body):
            assert_well_typed(checked)
        a, k = np.arange(9).reshape(3, 3).astype(source.dtype), np.array([2, -1, 0], np.int32)
        with contextlib.suppress(Refused):
            call(kernel, a=a, k=k, n=1, s=0.5, on=True)
