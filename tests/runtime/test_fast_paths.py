"""Warm calls on arrays that stay on a device run a function written for them, which must keep every check."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.runtime.arrays.resident import ResidentArray
from tilekernel.runtime.call import Call
from tilekernel.runtime.devices import open_device

SOURCE = """
kernel shift(src: f32[N], alpha: f32, by: i32, out dst: f32[N], out edge: f32[3]) {
  copy dst = src * alpha + by
  copy edge[1:2] = alpha
}
"""
X = np.arange(3000, dtype=np.float32)


@pytest.fixture
def place(one_device):
    return lambda array: ResidentArray.from_numpy(open_device(one_device), array)


@pytest.fixture
def shift(place):
    shift = tk.loads(SOURCE).shift
    for _ in range(2):
        for length in (len(X), 10):
            shift(place(X[:length]), 1.0, 0)
            shift(place(X[:length]), 1.0, 0, dst=place(X[:length]))
    return shift


def part(array, start, length):
    return ResidentArray(array.device, array.address + 4 * start, replace(array.layout, shape=(length,)), array)


def test_signatures_that_take_turns_stay_on_their_fast_paths(shift, place, monkeypatch):
    monkeypatch.setattr(Call, "_check_memory", None)  # the first thing that an ordinary call does
    for length in (len(X), 10, len(X)):
        dst, edge = shift(place(-X[:length]), 3.0, 0)
        assert_array_equal(dst.to_numpy(), -3 * X[:length])
        assert edge.to_numpy().tolist() == [0, 3, 0]
        assert shift(dst, 0.5, 0, dst=dst)[0] is dst
        assert_array_equal(dst.to_numpy(), -1.5 * X[:length])


@pytest.mark.parametrize(("first", "second"), [(0, 1), (64, 0), (3, 1000)])
def test_a_path_written_for_one_placement_serves_the_others(place, first, second):
    shift, length = tk.loads(SOURCE).shift, 900
    for read, written in [(first, second)] * 3 + [(0, 64), (0, 0), (0, 960), (1, 1984), (0, length - 1)]:
        arena, want = place(X), X.copy()
        want[written : written + length] = 2 * X[read : read + length]
        shift(part(arena, read, length), 2.0, 0, dst=part(arena, written, length))
        assert_array_equal(arena.to_numpy(), want)


def test_other_arguments_leave_the_fast_path(shift, place):
    src = place(X[:10])
    assert_array_equal(shift(src, 1.0, 7, dst=place(X[:10]))[0].to_numpy(), X[:10] + 7)
    assert_array_equal(shift(src, 1.0, 0, edge=place(X[:3]))[1].to_numpy(), [0, 1, 2])
    for arguments, keywords, message in [
        ((src, 1j, 0), {}, "takes a float number"),
        ((src, 1.0, 0.0), {}, "takes an integer"),
        ((src, 1.0), {}, "is missing by"),
        ((src, 1.0, 0), {"dts": src}, "has no parameter or size dts"),
        ((src, 1.0, 0), {"dst": place(np.arange(10, dtype=np.int32))}, "dst holds i32"),
    ]:
        with pytest.raises(tk.LaunchError, match=message):
            shift(*arguments, **keywords)
