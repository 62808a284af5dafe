"""Arrays of small whole numbers, whose sums are exact in any order, laid out in memory at random."""

import numpy as np


def numbers(rng, shape, dtype="f4"):
    dtype = np.dtype(dtype)
    values = rng.integers(0 if dtype.kind in "ub" else -2, 2 if dtype.kind == "b" else 3, (2, *shape))
    return np.asarray(values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)


def scattered(rng, array):
    """The same values, with the axes in any order in memory, and some reversed or with gaps."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, -1, 2], array.ndim)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view
