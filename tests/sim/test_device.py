"""Memory management, launch checks, counters and progress."""

import gc
import pickle
import sys

import numpy as np
import pytest

from tilekernel.core.errors import LaunchError
from tilekernel.core.records import Launch, Variant
from tilekernel.runtime.sim import Kind, SimDevice, Traffic, progress

from .kit import fault, module, run, words


def test_memory_round_trip():
    device, host = SimDevice("gfx942"), np.arange(10, dtype=np.uint8)
    a, b = device.allocate(10, 0, misalignment=3), device.allocate(10, 0)
    assert (a % 256, b % 256, device.memory_kind(host.ctypes.data)) == (3, 0, None)
    device.upload(a, host.ctypes.data, 10, 0)
    device.copy(b, a, 10, 0)
    device.zero(b + 2, 3, 0)
    device.download(host.ctypes.data, b, 10, 0)
    assert host.tolist() == [0, 1, 0, 0, 0, 5, 6, 7, 8, 9]
    with pytest.raises(LaunchError, match="not within"):
        device.zero(b + 2, 9, 0)
    device.free(a, 0)
    device.free(b, 0)
    with pytest.raises(LaunchError, match="not the start"):
        device.free(a, 0)
    with pytest.raises(LaunchError, match="out of memory"):
        device.allocate(1 << 50, 0)


def test_an_array_lives_as_long_as_its_views():
    device = SimDevice("gfx942")
    view = device.array([4, 4], np.float32).T[1:]
    address = view.ctypes.data
    gc.collect()
    assert device.memory_kind(address) is not None
    del view
    assert device.memory_kind(address) is None


def test_offsets_past_32_bits():
    device = SimDevice("gfx942")
    out = device.array([2**32 + 64], np.uint8)
    body = """
        %wide = zext i32 %t to i64
        %far = or i64 %wide, 4294967296
        %at = getelementptr i8, GLOBAL %out, i64 %far
        store i8 7, GLOBAL %at
    """
    run(body, device, out=out)
    assert (out[0], out[-1]) == (0, 7)


def test_bad_launches():
    device, variant = SimDevice("gfx942"), Variant("gfx942", (), (), b"", module("", ["out"], 64, 64))
    launcher = device.load(variant, Launch("k", None, 64, 0, ()))
    for message, attempt in {
        "no target": lambda: SimDevice("sm_90"),
        "compiled for gfx942": lambda: SimDevice("gfx950").load(variant, Launch("k", None, 64, 0, ())),
        "no kernel named other": lambda: device.load(variant, Launch("other", None, 64, 0, ())),
        "1 to 1024 threads": lambda: device.load(variant, Launch("k", None, 2048, 0, ())),
        "8 bytes of arguments": lambda: launcher(1, bytes(4), 0),
        "cannot hold": lambda: launcher(2**26, bytes(8), 0),
    }.items():
        with pytest.raises(LaunchError, match=message):
            attempt()


def test_a_fault_pickles():
    report = fault(Kind.UNDEFINED, "%q = udiv i32 1, %t ; 1", 1)
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


@pytest.mark.parametrize(
    ("type", "stride", "transactions", "conflicts"),
    [
        ("i32", 1, 2, 0),
        ("i32", 0, 1, 0),
        ("i32", 2, 4, 2),
        ("i32", 16, 32, 30),
        ("i32", 15, 30, 0),
        ("<4 x i32>", 1, 8, 0),
    ],
)
def test_counters(type, stride, transactions, conflicts):
    device = SimDevice("gfx942")
    body = f"""
        %n = mul i32 %t, {stride}
        %from = getelementptr {type}, GLOBAL %in, i32 %n
        %to = getelementptr {type}, LDS @lds, i32 %n
        %v = load {type}, GLOBAL %from ; 1
        store {type} %v, LDS %to ; 2
    """
    with device.counting() as counters:
        run(body, device, groups=3, **{"in": words(1024)})
    nbytes = 3 * 64 * (16 if "<" in type else 4)
    assert {span.line: traffic for span, traffic in counters.lines.items()} == {
        1: Traffic(global_read=nbytes, transactions=3 * transactions),
        2: Traffic(lds_written=nbytes, bank_conflicts=3 * conflicts),
    }
    assert counters.total == Traffic(nbytes, 0, 3 * transactions, 0, nbytes, 3 * conflicts)


@pytest.mark.parametrize(
    ("target", "other", "conflicts"),
    [("gfx942", 20, 1), ("gfx942", 4, 0), ("gfx950", 12, 1), ("gfx950", 4, 0), ("gfx1100", 20, 1), ("gfx1201", 4, 1)],
)
def test_a_wide_read_conflicts_only_within_the_chips_own_groups(target, other, conflicts):
    """Only lanes 0 and `other` read the first banks."""
    device = SimDevice(target)
    body = f"""
        %own = getelementptr <4 x i32>, LDS @lds, i32 %t
        store <4 x i32> zeroinitializer, LDS %own
        %odd = icmp eq i32 %t, {other}
        %usual = call i32 @llvm.umin.i32(i32 %t, i32 1)
        %n = select i1 %odd, i32 16, i32 %usual
        %from = getelementptr <4 x i32>, LDS @lds, i32 %n
        %v = load <4 x i32>, LDS %from ; 1
    """
    with device.counting() as counters:
        run(body, device, block=32)
    assert counters.total.bank_conflicts == conflicts


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    run("", groups=100)
    assert ("sim:gfx1250 k: 64 of 100 workgroups" in capsys.readouterr().err) == is_terminal
