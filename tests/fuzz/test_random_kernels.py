"""Random kernels, arguments and schedules against the reference. `--seeds N` runs N at each height."""

import pytest
from chips import ONE_OF_EACH_FAMILY

from fuzz.cases import run_case


@pytest.fixture
def compared(request, seed):
    """A case costs a compile, so the seeds take the devices in turn."""
    devices = request.config.getoption("--device") or [f"sim:{target}" for target in ONE_OF_EACH_FAMILY]

    def run(height, turn):
        if not run_case(seed, devices[(seed + turn) % len(devices)], height):
            pytest.skip("the kernel passes a stated limit, or none of the arguments drawn suit it")

    return run


def test_whole_tensors_match_the_reference(compared):
    compared("tensors", 0)


def test_tiles_match_the_reference(compared):
    compared("tiles", 3)


def test_whole_tensor_reductions_match_the_reference(compared):
    compared("fused tensors", 1)


def test_reductions_of_tiles_match_the_reference(compared):
    compared("fused tiles", 4)


def test_narrow_types_and_layouts_match_the_reference(compared, seed):
    compared(f"narrow {('tensors', 'tiles', 'fused tensors', 'fused tiles')[seed % 4]}", 2)
