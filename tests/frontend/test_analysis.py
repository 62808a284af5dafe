"""`analyse`: the ranges of errors, recovery from syntax errors, and the names of a broken file."""

import random
import re
from pathlib import Path

import pytest

from tilekernel.compiler.analysis import analyse
from tilekernel.compiler.frontend import check_source
from tilekernel.core.errors import CompileError, Span
from tilekernel.grammar import terminals
from tilekernel.grammar.recovery import NEXT_DECLARATION, NEXT_STATEMENT
from tilekernel.runtime.storage import to_json

HEAD = "kernel k(a: f32[M, N], n: i32, out b: f32[M, N]) {\n"
EXAMPLES = Path(__file__).parents[2] / "examples"


def marked(text):
    """The text with the range of each diagnostic between « and »."""
    lines = [[*line, ""] for line in text.split("\n")]
    for span in (diagnostic.span for diagnostic in reversed(analyse(text).diagnostics)):
        for (line, column), mark in ((span.end, "»"), (span.start, "«")):
            lines[line - 1][column - 1] = mark + lines[line - 1][column - 1]
    return "\n".join(map("".join, lines))


def assert_marks(text):
    assert marked(re.sub("[«»]", "", text)) == text


@pytest.mark.parametrize(
    "body",
    [
        "copy b = «zz»[0, 1] + a",
        "copy «a»[0] = b[0]",
        "copy b = «rleu»(a)",
        "copy b = «sqrt(a,\n a )»",
        "copy b = a[«(n + 1) / (2)»]",
        "copy b = a[(«-(0.5)»)]",
        "copy b = a[0, 0, «(1):+(2)»]",
        "copy b = a «&» a",
        "gemm b = «(a) * 2»",
        "copy b = a with «stage» = 2",
        "copy b = a with «tile = [0, 1]»",
        "«for» i in 0:4 { copy b = zz }",
        "grid i in 0:M { lds «a»: f32[4] }",
        "«require 2 < 1»",
        "copy b = a «$» 2",
    ],
)
def test_an_error_covers_what_is_wrong(body):
    assert_marks(f"{HEAD}{body}\n}}")


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "«copy b =»\n copy b = «zz»\n}",
        HEAD + "«copy b = a with»\n copy b = «zz»\n}",
        HEAD + "copy b = «1e» + a; copy b = «zz» }",
        HEAD + "copy b = «zz»\n «co»\n}",
        HEAD + "grid i in 0:M {\n copy b = «zz»«»",
        HEAD + "grid i in 0:M {\n let x = «*»\n «reg t: f32[4] =»\n copy b[x, i] = t[0]\n copy b = «zz» }}",
        HEAD + "grid i in 0:M:«,» j in 0:N {\n copy b[i, j] = 0\n copy b = «zz» }\n copy b = «i» }",
        HEAD + "grid i in 0:M { if i > «{» copy b = «y» } else { copy b = «z» } }}",
        HEAD + "grid i in 0:M { if i {} else «$» { copy b = «z» } }}",
        HEAD + "copy b = a\n«kernel» j(out b: f32[N]) { copy b = «zz» }",
        "«const A =»\n" + HEAD + "copy b = A\n copy b = «zz» }",
        "kernel k(a: f32[M, «,» out b: f32[N]) { copy b = a\n copy b = M + «zz» }",
        "kernel k(a «f32»[M], out b: f32[M]) { copy b = a\n copy b = «zz» }",
        "kernel k(out b: f32[M] «{» copy b = 0\n let x = «zz» }",
        "kernel k(out b: f32[M]) «-»> f32 { copy b = «zz» }",
        "«kernal» k(a: f32[M]) { copy a = 0 }\nkernel j(out b: «f33»[M]) {}",
    ],
)
def test_each_fault_gives_one_error_and_hides_no_other(text):
    assert_marks(text)


def test_parsing_resumes_at_every_keyword_that_starts_something():
    for kinds, pattern in ((terminals.DECLARATIONS, NEXT_DECLARATION), (terminals.STATEMENTS, NEXT_STATEMENT)):
        assert all(pattern.match(f"  {keyword} x") for keyword in terminals.spellings(kinds))


def test_names_are_known_where_they_can_be_used():
    analysis = analyse(
        HEAD + "grid i in 0:M {\n reg t: f32[4] = +\n if i { let u = a[i, 0]\n } else { let v = 1\n }\n"
        " reorder b[p, q] = a[p,\n }\n}\nconst LATE = 1"
    )
    everywhere = {"LATE", "a", "b", "n", "M", "N"}
    local = [set(analysis.visible_at(line, 2)) - everywhere for line in (2, 5, 6, 8)]
    assert local == [set(), {"i", "t", "u"}, {"i", "t", "v"}, {"i", "t", "p", "q"}]
    assert set(analysis.visible_at(1, 12)) == everywhere


def test_names_outlast_more_errors_than_the_compiler_reports():
    analysis = analyse(HEAD + "copy b = zz\n copy b = *\n" * 30 + "let last = 1 }")
    assert (len(analysis.diagnostics), analysis.symbols[-1].name) == (60, "last")


@pytest.mark.parametrize("name", ["tiled_gemm", "paged_kv_cache"])
def test_a_damaged_source_has_errors_just_where_the_compiler_finds_some(name):
    text, rng = re.sub("#.*", "", (EXAMPLES / f"{name}.tk").read_text()), random.Random(0)
    for _ in range(25):
        cut = rng.randrange(len(text))
        rest = text[cut + rng.choice([0, 1, 9, 60, len(text)]) :]
        damaged = text[:cut] + rng.choice(["", "", *"{}()[],;:\n", "\nkernel ", " else "]) + rest
        analysis, first = analyse(damaged), None
        try:
            check_source(damaged, "<source>")
        except CompileError as error:
            first = error.diagnostics[0].message
        assert (first in [d.message for d in analysis.diagnostics]) if first else not analysis.diagnostics, damaged


def test_a_span_is_known_and_stored_by_its_start():
    (requirement,) = check_source(HEAD + "require n > 0 }", "k.tk").kernels["k"].interface.requirements
    assert (requirement.span, requirement.span.end) == (Span("k.tk", 2, 1), (2, 14))
    assert to_json(requirement.span) == {"record": "Span", "file": "k.tk", "line": 2, "column": 1}
