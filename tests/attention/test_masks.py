"""Where a tile's position alone is said to decide a mask, against every one of its points."""

import itertools

import numpy as np
import pytest

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.passes.tiles.masks import everywhere

AXES = st.Axis("r", Index.of(3)), st.Axis("c", Index.of(4))


@pytest.mark.parametrize("value", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "nonneg(i + r - j - c)",
        "nonneg(i + r - j - c)*nonneg(j + c - i - r + 9)",
        "max(nonneg(i + r - j - c), nonneg(5 - j - c))*nonneg(14 - j - c)",
    ],
    ids=["causal", "window", "prefix"],
)
def test_it_is_right_and_not_idle(text, value):
    mask = Index.parse(text)
    sure, decided = everywhere(st.Convert(st.IndexValue(mask), Element.BOOL), value, AXES), 0
    for i, j in itertools.product(range(20), repeat=2):
        if sure.evaluate({"i": i, "j": j}):
            decided += 1
            assert (mask.evaluate({"i": i, "j": j, "r": np.arange(3)[:, None], "c": np.arange(4)}) == value).all()
    assert decided > 50


def test_a_scalar_that_could_wrap_decides_nothing():
    below = st.Apply("lt", (st.IndexValue(Index.parse("c")), st.Scalar("n", Element.I64)), Element.BOOL)
    assert [everywhere(below, True, AXES).evaluate({"n": n}) for n in (3, 4, 2**63 - 1)] == [0, 1, 0]
