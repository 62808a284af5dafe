"""`pad` in NumPy's modes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel import ops

MODES = ["edge", "reflect", "wrap"]
rng = np.random.default_rng(0)


@pytest.mark.parametrize("mode", MODES)
def test_every_width(one_device, mode):
    for length in (1, 2, 7):
        x = rng.integers(999, size=(3, length), dtype=np.int16)
        for widths in [0, (1, 0), (length - 1, length), (2 * length + 1, 5 * length), [(7, 1), (0, 30)]]:
            assert_array_equal(ops.pad(x, widths, mode=mode, device=one_device), np.pad(x, widths, mode), widths)


@pytest.mark.parametrize("mode", MODES)
def test_an_image(one_device, mode):
    image, widths = (
        rng.integers(256, size=(101, 211, 3), dtype=np.uint8),
        [(3, 2), (500 if mode == "wrap" else 4, 5), (0, 0)],
    )
    assert_array_equal(ops.pad(image, widths, mode, device=one_device), np.pad(image, widths, mode))


def test_ranks_from_none_to_more_than_a_kernel_has(one_device):
    for x in (np.float32(2), np.ones((0, 2), np.float32), rng.random((2, *[1] * 11, 2), np.float32)):
        widths = [(0, min(length, 1)) for length in x.shape] or 1
        assert_array_equal(ops.pad(x, widths, mode="wrap", device=one_device), np.pad(x, widths, "wrap"))


@pytest.mark.parametrize(
    ("arguments", "mode", "message"),
    [
        ((np.ones(3), 1), "mirror", "mode must be one of constant, edge, reflect, wrap, not 'mirror'"),
        ((np.ones((2, 0)), 1), "edge", "axis 1 of src is empty"),
        ((np.ones(3), 1, 5), "wrap", "only mode 'constant' takes a value"),
    ],
)
def test_errors(one_device, arguments, mode, message):
    with pytest.raises(tk.LaunchError, match=message):
        ops.pad(*arguments, mode=mode, device=one_device)
