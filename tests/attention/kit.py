"""Attention in f64, and data for it."""

import numpy as np

from tilekernel.core.elements import Element

TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5, "float64": 1e-13}


def normal(*shape, kind="bf16", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(Element(kind).dtype)


def triple(heads, queries, keys, depth, kind="bf16", shared=None, width=None):
    """`heads` and `shared` are the leading shapes of q, and of k and v."""
    shared = heads if shared is None else shared
    shapes = (*heads, queries, depth), (*shared, keys, depth), (*shared, keys, width or depth)
    return [normal(*shape, kind=kind, seed=seed) for seed, shape in enumerate(shapes)]


def reference(q, k, v, mask=None, is_causal=False, scale=None):
    q, k, v = (each.astype(np.float64) for each in (q, k, v))
    if min(q.ndim, k.ndim) > 2 and 1 < k.shape[-3] < q.shape[-3]:
        k, v = (np.repeat(each, q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    if is_causal:
        rows, columns = scores.shape[-2:]
        scores = np.where(np.tri(rows, columns, (columns - rows) * (is_causal == "lower_right")), scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1) @ v


def assert_close(got, want):
    assert got.shape == want.shape
    tolerance = TOLERANCES[got.dtype.name]
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance, atol=tolerance)
