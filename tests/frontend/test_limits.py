"""Large sources: right and quick below the limits, refused quickly past them."""

import cProfile
from functools import reduce

import numpy as np
import pytest

from frontend.reference_module import run
from tilekernel.compiler.frontend import check_source
from tilekernel.core.errors import CompileError
from tilekernel.grammar import limits

CALLS_IN_A_SECOND = 2_000_000


def kernel(body, parameters=""):
    return f"kernel f({parameters} a: i32[N], out b: i32[N]) {{ {body} }}"


def join_of(count):
    inputs, lengths = (", ".join(f"a{n}" for n in range(count)), " + ".join(f"N{n}" for n in range(count)))
    parameters = ", ".join(f"a{n}: i32[N{n}]" for n in range(count))
    return f"kernel f({parameters}, out y: i32[{lengths}]) {{ copy y = join({inputs}) }}"


def lets(first, step, count, head=""):
    """`v0` to `v{count}`, each of which has the one before it at every `?`."""
    steps = (step.replace("?", f"v{n}{head}") for n in range(count))
    return "".join(f"let v{n}{head} = {value} " for n, value in enumerate([first, *steps]))


def functions(step, count, first="x + 1"):
    """`f0` to `f{count}`, each of which calls the one before it at every `?`."""
    steps = (step.replace("?", f"f{n}") for n in range(count))
    return "".join(f"fn f{n}(x) = {value}\n" for n, value in enumerate([first, *steps]))


def calls_to_check(text):
    """Work is counted in function calls, as a clock would also measure the machine's load."""
    check_source(kernel(""), "warm.tk")
    with cProfile.Profile() as profile:
        try:
            outcome = check_source(text, "test.tk")
        except CompileError as error:
            outcome = error
    return sum(entry.callcount for entry in profile.getstats()), outcome


SCALARS = "".join(f"s{n}: i32, " for n in range(80))
PAST = {
    "size": (" " * limits.SOURCE_CHARACTERS + kernel(""), "characters; the limit"),
    "parentheses": (kernel("copy b = " + "(" * 400_000), "nested more than"),
    "signs": (kernel("copy b = " + "-" * 900_000 + "a"), "tokens"),
    "few_signs": (kernel("copy b = " + "-" * 3000 + "a"), "nested more than"),
    "blocks": (kernel("grid i in 0:N {" + "if i {" * 100_000), "nested more than"),
    "else_if": (kernel("grid i in 0:N { if i {}" + " else if i {}" * 70_000 + "}"), "nested more than"),
    "products": (kernel("gemm b = a" + " @ a" * 3000), "nested more than"),
    "sum": (kernel("copy b = a" + " + a" * 4000), "operations feed one another"),
    "sum_in_subscript": (kernel("reorder b[i] = a[a[i]" + " + a[i]" * 1500 + "]"), "operations feed one another"),
    "chained": (kernel("copy b = a" + "[:]" * 3000), "may be chained"),
    "inputs": (join_of(limits.INPUTS), "parameters; the limit"),
    "pieces": (kernel("copy b = join(" + "a, " * 600 + ")"), "arguments"),
    "variables": (kernel("reorder b[i] = a[" + "+".join(f"v{n}" for n in range(99)) + "]"), "index variables"),
    "digits": (kernel("copy b = " + "9" * 500_000), "64 bits"),
    "power": (kernel("copy b = 2" + " * 2" * 3000), "64 bits"),
    "polynomial": (kernel("copy b = a[" + "*".join(f"(s{n} + 1)" for n in range(40)) + "]", SCALARS), "too large"),
    "quotients": (kernel("copy b = a[N" + " // s0" * 3000 + "]", SCALARS), "feed one another"),
    "squares": (kernel(lets("N + 1", "? * ?", 5) + "copy b = a[v5]"), "too large"),
    "doubling": (kernel(lets("N", "? // s0 + ? % s1", 60) + "require v60", SCALARS), "known at launch"),
    "slices": (kernel("copy b = a" + "".join(f"[s{n}::s{n + 1}]" for n in range(60)), SCALARS), "too large"),
    "broadcasts": (kernel("copy b = join(a" + "".join(f" + a[{n}:]" for n in range(1000)) + "*a[::2])"), "large|feed"),
    "calls": (functions("?(x + 1) + ?(x * 3)", 40) + kernel("copy b = f40(a)"), "written out"),
    "deep_calls": (
        "const W = [0] " + functions("W[" * 55 + "?(x)" + "]" * 55, 20) + kernel("copy b = f20(a)"),
        "nest too deeply",
    ),
    "composed": (functions("?(?(x))", 9) + kernel("copy b = f9(a)"), "feed one another"),
    "namesakes": (kernel("compute b[i] = 0" + "".join(f" + sum(a[0:+{n}][j])" for n in range(99))), "index variables"),
    "errors": (kernel("copy b = = \n" * 50_000), "expected"),
    "wrong_names": (kernel("".join(f"copy b = x{n}\n" for n in range(2000))), "not declared"),
}


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit(name):
    text, message = PAST[name]
    calls, error = calls_to_check(text)
    assert isinstance(error, CompileError)
    with pytest.raises(CompileError, match=message):
        raise error
    assert error.diagnostics[0].span is not None
    assert len(str(error)) < 20_000
    assert calls < CALLS_IN_A_SECOND


def test_a_join_of_many_inputs():
    inputs = {f"a{n}": np.full(n % 3, n, np.int32) for n in range(200)}
    assert np.array_equal(run(join_of(200), **inputs), np.concatenate(list(inputs.values())))


def test_the_longest_sum():
    text = kernel("copy b = a" + " + a" * limits.OPERATION_DEPTH)
    (statement,) = check_source(text, "test.tk").kernels["f"].body
    assert len(statement.substitute({"N": 3}).reads()) == 1
    assert run(text, a=np.ones(2, np.int32)).tolist() == [limits.OPERATION_DEPTH + 1] * 2


@pytest.mark.parametrize("level", ["abs({})", "a[{}]", "where(i > 0, {}, 0)", "pad({}, 0)"])
def test_the_deepest_nesting(level):
    value = "a[i]"
    for _ in range(limits.NESTING - 4):
        value = level.format(value)
    assert run(kernel(f"reorder b[i] = {value}"), a=np.arange(3, dtype=np.int32)).tolist() == [0, 1, 2]


def nested(level, innermost):
    """Gives the text of `count` levels, each of which holds the next at its `?`, and has its number at each `#`."""
    return lambda count: reduce(lambda text, n: level.replace("#", str(n)).replace("?", text), range(count), innermost)


@pytest.mark.parametrize(
    ("body", "inside"),
    [
        ("grid g in 0:N { ? }", nested("for k# in 0:a[g] { copy b[k#] = 1 ? }", "")),
        ("grid g in 0:N { ? }", nested("if a[#] { copy b[g] = 1 } else ?", "{}")),
        ("grid g in 0:N { for k in 0:? {} }", nested("a[?]", "g")),
        ("copy b = ?", nested("pad(?, 0)", "a")),
    ],
    ids=["for", "else", "bound", "pad"],
)
def test_work_grows_with_the_nesting(body, inside):
    (small, _), (large, program) = (calls_to_check(kernel(body.replace("?", inside(n)))) for n in (7, 56))
    assert program.kernels and large < 8 * small


@pytest.mark.parametrize(
    "source",
    [
        lambda count: functions("min(?(x), -?(x))", count) + kernel(f"copy b = f{count}(a)"),
        lambda count: functions("?(min(x, x))", count // 3) + kernel(f"reorder b[i] = a[f{count // 3}(a[i])]"),
        lambda count: kernel(lets("a[i]", "? - ? * ?", count, "[i]") + "copy b = v9"),
        lambda count: kernel(lets("sum(a[i])", "? * ?", count) + f"copy b = v{count}"),
        lambda count: kernel(lets("f32(N)", "? * ?", count) + f"copy b = v{count}"),
    ],
    ids=["fn", "fn in a subscript", "let", "scalar let", "pure let"],
)
def test_work_grows_with_the_chain_of_names(source):
    (small, _), (large, program) = (calls_to_check(source(count)) for count in (24, 120))
    assert program.kernels and large < 6 * small


def test_calls_nest_deeper_than_the_stack():
    assert run(functions("?(x)", 2000) + kernel("copy b = f2000(a)"), a=np.arange(2, dtype=np.int32)).tolist() == [1, 2]


def test_many_requirements_on_one_size():
    assert check_source(kernel("".join(f"require N % {n} == 0 " for n in range(2, 800)) + "copy b[1] = 0"), "k").kernels


@pytest.mark.parametrize(
    ("source", "count"),
    [
        (join_of, 20),
        (lambda count: "".join(kernel("copy b = a[::-1] + 1").replace("f(", f"f{n}(") for n in range(count)), 10),
        (lambda count: kernel("reorder b[i] = a[a[i]]\n" * count), 50),
    ],
    ids=["join", "kernels", "statements"],
)
def test_work_grows_with_the_source(source, count):
    small, large = (calls_to_check(source(n))[0] for n in (count, 10 * count))
    assert large < 25 * small
