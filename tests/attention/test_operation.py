"""`ops.attention` against f64."""

import numpy as np
import pytest

import tilekernel as tk
from attention.kit import assert_close, normal, reference, triple

SPARSE = normal(2, 1, 70, 80).astype(np.float32) > 1.9  # some rows see no key
PADDING = np.where(np.arange(80) < 60, 0, np.finfo(np.float32).min).astype(np.float32)

CASES = {
    "causal in groups, with more queries": (triple((1, 4), 70, 40, 16, shared=(1, 2)), {"is_causal": True}),
    "split keys": (triple((1, 4), 1, 600, 32, shared=(1, 2)), {"is_causal": "lower_right"}),
    "a few queries of grouped heads, and a negative scale": (
        triple((4,), 2, 520, 40, "f16", shared=(2,)),
        {"is_causal": "lower_right", "scale": -0.2},
    ),
    "a mask": ([*triple((2, 2), 70, 80, 32), SPARSE], {}),
    "an added mask": ([*triple((2,), 20, 80, 80, width=48), PADDING], {}),
    "f64, broadcast": (triple((2, 1), 5, 20, 3, "f64", shared=(3,), width=1), {}),
    "no keys": (triple((3,), 5, 0, 16), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_result(name, some_device):
    arrays, options = CASES[name]
    assert_close(tk.ops.attention(*arrays, **options, device=some_device), reference(*arrays, **options))


def test_huge_scores_pick_one_key(one_device):
    q, k, v = triple((), 20, 140, 32)
    q, k = q * q.dtype.type(1e6), k * k.dtype.type(1e5)
    assert_close(tk.ops.attention(q, k, v, device=one_device), reference(q, k, v))


def test_the_result_may_overlap_an_input(one_device):
    q, k, v = triple((2,), 20, 20, 16)
    want = reference(q, k, v)
    assert_close(tk.ops.attention(q, k, v, out=v[::-1], device=one_device), want)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (triple((3,), 4, 4, 8, shared=(2,)), {}, "a multiple of k's heads"),
        ([normal(4, 8), normal(4, 6), normal(4, 8)], {}, "one depth"),
        ([normal(8)] * 3, {}, "a length and a depth"),
        (triple((), 4, 4, 8, "i8"), {}, "one of f16, bf16, f32 and f64"),
        ([*triple((), 4, 5, 8), np.ones((5, 4), bool)], {}, "does not broadcast"),
        ([*triple((), 4, 5, 8), np.ones((4, 5), np.int32)], {}, "must hold bool"),
        (triple((), 4, 4, 8), {"is_causal": "lower"}, "is_causal must be"),
        (triple((), 4, 4, 8), {"scale": "1"}, "scale must be"),
        (triple((), 4, 4, 8), {"out": normal(4, 7)}, "out has shape"),
    ],
)
def test_refusals(arrays, options, message, one_device):
    with pytest.raises(tk.LaunchError, match=message):
        tk.ops.attention(*arrays, **options, device=one_device)


def test_gradients_and_tracing(one_device):
    torch = pytest.importorskip("torch")
    arrays = [*triple((1, 4), 6, 7, 8, "f32", shared=(1, 2)), normal(6, 7, kind="f32")]
    ours, theirs = ([torch.tensor(each, requires_grad=True) for each in arrays] for _ in range(2))
    traced = torch.compile(tk.ops.attention, fullgraph=True, backend="aot_eager")
    got = traced(*ours, is_causal=True, device=one_device)
    mask = theirs[3].masked_fill(torch.ones(6, 7).triu(1).bool(), -torch.inf)
    want = torch.nn.functional.scaled_dot_product_attention(*theirs[:3], mask, enable_gqa=True)
    for result in (got, want):
        result.square().sum().backward()
    for a, b in [(got, want), *((a.grad, b.grad) for a, b in zip(ours, theirs))]:
        torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-4)
