"""The reference against the conformance cases' answers."""

from functools import cache

import numpy as np
import pytest

from conformance.cases import labelled_cases, source_of
from conformance.harness import check
from frontend.reference_module import reference_module, run
from tilekernel.compiler.reference import assignment


@cache
def module_of(group, defines):
    return reference_module(source_of(group).read_text(encoding="utf-8"), defines=dict(defines))


@pytest.mark.parametrize(("group", "case"), labelled_cases())
@pytest.mark.parametrize("points_at_once", [1 << 22, 1500], ids=["whole", "in_parts"])
def test_conformance(group, case, points_at_once, monkeypatch):
    monkeypatch.setattr(assignment, "_POINTS_AT_ONCE", points_at_once)
    assert check(module_of(group, tuple(case.defines.items())), case) is None


@pytest.mark.parametrize(("group", "case"), labelled_cases(["fusion"]))
def test_fusion(group, case):
    assert check(module_of(group, tuple(case.defines.items())), case) is None


def test_two_parameters_that_overlap_are_read_before_the_write(monkeypatch):
    monkeypatch.setattr(assignment, "_POINTS_AT_ONCE", 4)
    x = np.arange(33, dtype=np.int32)
    run("kernel f(a: i32[N], out b: i32[N]) { copy b = a }", a=x[:-1], b=x[1:])
    assert x.tolist() == [0, *range(32)]
