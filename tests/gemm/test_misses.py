"""The notes say when a product misses the matrix instruction made for it, and why."""

import pytest

from gemm.kit import notes_of

NATIVE = "precision = native"


@pytest.mark.parametrize(
    ("target", "kind", "schedule", "reason"),
    [
        ("sm_90", "f8e4m3fn", "precision = full", f"which only `{NATIVE}` allows"),
        ("sm_90", "f8e5m2", NATIVE, None),
        ("sm_90", "f8e4m3fn", f"{NATIVE}, tile = [256, 192, 128], block = 256", "its sums would not fit"),
        ("gfx942", "f8e4m3fn", NATIVE, "those of gfx942 take f8e4m3fnuz"),
        ("gfx950", "f8e4m3fn", "tile = [64, 64, 64]", "128 does not divide the 64 terms"),
        ("gfx950", "f16", "tile = [16, 16, 32], block = 32", "of 64 threads, as its block is 32"),
        ("gfx90a", "f8e4m3fn", NATIVE, None),
    ],
)
def test_a_miss_has_its_reason(target, kind, schedule, reason):
    text = f"""kernel k(a: {kind}[M, K], b: {kind}[N, K], out c: f32[M, N]) {{
      gemm c[m, n] = dot(a[m, k], b[n, k]) with split = tiles, {schedule}
    }}"""
    misses = [note for note in notes_of(text, target, M=1024, N=1024, K=1024).splitlines() if "misses" in note]
    assert [reason in note for note in misses] == [True] if reason else not misses
