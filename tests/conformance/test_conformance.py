"""Every conformance case, through the public API."""

from itertools import product

import numpy as np
import pytest

import tilekernel as tk
from conformance.cases import cases_of, labelled_cases, source_of
from conformance.harness import check


@pytest.mark.parametrize(("group", "case"), labelled_cases())
def test_case(device, group, case):
    module = tk.load(source_of(group), device=device, defines=case.defines)
    assert check(module, case) is None


@pytest.mark.parametrize(
    ("group", "kernel"), dict.fromkeys((g, case.kernel) for g in ("fusion", "narrow") for case in cases_of(g))
)
def test_a_sample(request, some_device, group, kernel):
    """A device that is asked for gets every case. Otherwise each kernel gets one small case, on one chip."""
    cases = sorted((case for case in cases_of(group) if case.kernel == kernel), key=elements_of)
    devices = request.config.getoption("--device")
    small = next(case for case in cases if elements_of(case) > 100)
    for device, case in product(devices, cases) if devices else [(some_device, small)]:
        assert check(tk.load(source_of(group), device=device, defines=case.defines), case) is None


def elements_of(case):
    return sum(map(np.size, case.args.values()))
