"""TMA's im2col mode, on a GPU: `pytest --device cuda`."""

import pytest
from gemm.convolutions import check


@pytest.mark.parametrize(
    ("image", "taps", "result", "options"),
    [
        ((29, 28), (3, 3), (29, 28), {"clause": "tile = [128, 64, 64], cluster = 2", "outputs": 128}),
        ((29, 28), (3, 2), (9, 11), {"step": 3, "dilation": 2, "channels": 40}),
        ((15, 16), (5, 5), (15, 16), {"dilation": -1, "margin": -2}),
        ((200,), (33,), (190,), {"margin": 20}),
        ((5, 6, 7), (3, 3, 3), (5, 6, 7), {}),
        ((41, 23), (3, 3), (21, 12), {"step": 2, "batch": 1, "channels": 32}),
    ],
)
def test_geometries(one_device, image, taps, result, options):
    if not one_device.startswith("cuda"):
        pytest.skip("needs an NVIDIA GPU")
    check(one_device, image, taps, result, **options)
