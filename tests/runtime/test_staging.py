"""Host arrays whose spans are mostly gaps, or that are not aligned."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk
from tilekernel.runtime.devices import open_device
from tilekernel.runtime.overlap import Footprint
from tilekernel.runtime.packing import pack

SOURCE = "kernel move(src: u16[M, N], out dst: u16[M, N]) { copy dst = src }"


@pytest.mark.parametrize(
    ("read", "written"),
    [
        (np.s_[:, :4], np.s_[:, -4:]),
        (np.s_[:, :4], np.s_[:, 2:6]),
        (np.s_[1:, 100:104], np.s_[:-1, 103:99:-1]),
        (np.s_[::-1, ::20000], np.s_[:, 1::20000]),
    ],
)
def test_only_the_elements_travel(one_device, monkeypatch, read, written):
    device, sizes = open_device(one_device), []
    table = np.random.default_rng(0).integers(1 << 16, size=(16, 70001), dtype=np.uint16)
    want, allocate = table.copy(), device.allocate
    want[written] = table[read]
    monkeypatch.setattr(device, "allocate", lambda n, *rest, **more: sizes.append(n) or allocate(n, *rest, **more))
    tk.loads(SOURCE, device).move(table[read], dst=table[written])
    assert_array_equal(table, want)
    assert 0 < sum(sizes) < 2000


@pytest.mark.parametrize(
    ("body", "written", "read"),
    [
        ("copy y[:, 5:9] = x[:, 0:4]", np.s_[:, 5:9], np.s_[:, :4]),
        ("copy y[:, at:+4] = y[::-1, at + 2:+4] | x[0, 0] & 0", np.s_[:, 900:904], np.s_[::-1, 902:906]),
        ("reorder y[3, at + m] = x[:, -1][m]", np.s_[3, 900:916], np.s_[:, -1]),
        ("let t[m, n] = x[m, at:+4][n]  compute y[:, 7][m] = max(t[m, j] * (j == 2))", np.s_[:, 7], np.s_[:, 902]),
        ("copy y[0, N - 2:+8] = x[1, at:+8]", np.s_[0, -2:], np.s_[1, 900:902]),
        (
            "grid i in 4:M:4 { for k in at + 8:at:-4 { copy y[i:+4, k:+4] = x[i - 4:+4, 2 * at - k:+4] } }",
            np.s_[4:, 904:912],
            np.s_[:-4, [896, 897, 898, 899, 892, 893, 894, 895]],
        ),
    ],
)
def test_only_what_the_kernel_can_touch_travels(one_device, monkeypatch, body, written, read):
    device, sizes = open_device(one_device), []
    x, y = np.random.default_rng(0).integers(1 << 16, size=(2, 16, 70001), dtype=np.uint16)[:, ::-1]
    want, allocate = y.copy(), device.allocate
    want[written] = (x if "= x[" in body else y)[read]
    monkeypatch.setattr(device, "allocate", lambda n, *rest, **more: sizes.append(n) or allocate(n, *rest, **more))
    text = f"kernel k(x: u16[M, N], at: i32, inout y: u16[M, N]) {{ {body} }}"
    tk.loads(text, device).k(x, 900, y)
    assert_array_equal(y, want)
    assert 0 < sum(sizes) < 2000


def test_a_position_that_wraps_reads_the_same_in_a_large_array(one_device):
    k = tk.loads("kernel k(x: f32[N], s: i64, out y: f32[4]) { copy y = x[0:4] + x[4 * s:+4] }", one_device).k
    x = np.arange(1 << 18, dtype=np.float32)
    assert_array_equal(k(x, 125 - 2**62), k(x[:1024], 125 - 2**62))


def test_a_broadcast_stays_one(one_device):
    column = np.arange(8 << 17, dtype=np.uint16).reshape(8, -1)[:, 5:6]
    assert_array_equal(tk.loads(SOURCE, one_device).move(np.broadcast_to(column, (8, 3))), np.full((8, 3), 5))


def test_packing_keeps_exactly_the_bytes_that_views_share():
    def addresses(views):
        starts = (v.address + np.indices(v.extents).reshape(3, -1).T @ v.strides for v in views)
        return np.concatenate([(each[:, None] + np.arange(v.size)).ravel() for each, v in zip(starts, views)])

    random, shrunk = np.random.default_rng(1), 0
    for _ in range(300):
        steps = np.array([8, 8 * random.integers(2, 40), 8 * random.integers(40, 4000)])
        views = [
            Footprint(
                10**6 + int(random.integers(-3, 4, 3) @ steps),
                int(random.choice([2, 8])),
                tuple(random.integers(1, 5, 3).tolist()),
                tuple(random.permutation(steps * random.integers(-2, 3, 3)).tolist()),
            )
            for _ in range(2)
        ]
        old, new = addresses(views), addresses(pack(views))
        assert new.min() == 0 and len(set(old)) == len(set(new)) == len(set(zip(old, new)))
        shrunk += 4 * new.max() < np.ptp(old)
    assert shrunk > 100
