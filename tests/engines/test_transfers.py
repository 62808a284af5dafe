"""Each engine moves what the statement says, at every edge."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def window(source, starts, shape):
    """Zero where it leaves `source`."""
    result = source[np.ix_(*(np.arange(n, n + k).clip(0, size - 1) for n, k, size in zip(starts, shape, source.shape)))]
    for axis, (start, size) in enumerate(zip(starts, source.shape)):
        positions = np.arange(shape[axis]) + start
        result[(slice(None),) * axis + ((positions < 0) | (positions >= size),)] = 0
    return result


def test_a_window_reads_zeros_past_every_edge(engine):
    source = """
    kernel k(src: i32[M, N], y: i32, x: i32, out dst: i32[20, 32]) {
      grid z in 0:1 with block = 128 {
        lds t: i32[20, 32]
        copy t = src[y:+20, 4 * x:+32]
        copy dst = t
      }
    }"""
    kernel, src = engine.load(source).k, engine.array((30, 41), pitch=44)
    # Inside; past the high ends, with waves that have no row; past the low ends; wholly outside.
    for y, x in [(3, 1), (27, 8), (-7, -2), (30, 0), (0, 11), (-20, 0)]:
        assert_array_equal(kernel(src, y, x), window(src, (y, 4 * x), (20, 32)))
        assert engine.carried("t")


def test_tails_are_moved_to_the_last_byte_and_no_further(engine):
    kernel = engine.load("kernel k(src: u8[N], inout dst: u8[N]) { copy dst = src with tile = [2048] }").k
    for size in (1, 15, 17, 2048, 2048 + 33):
        src, whole = engine.array((size,), "u1"), engine.array((size + 64,), "u1")
        whole[:] = 0
        kernel(src, whole[:size])
        assert_array_equal(whole, np.pad(src, (0, 64)))
    assert engine.via == "vector" or engine.carried("src")


def test_misaligned_rows_give_way_unless_the_engine_takes_them(engine):
    source = """
    kernel k(src: i16[M, N], out dst: i16[M, N]) {
      grid i in 0:M:8 { lds t: i16[8, 64]  copy t = src[i:+8, 0:+64]  copy dst[i:+8, 0:+64] = t }
    }"""
    src = engine.array((11, 61), "i2", skip=1)
    assert_array_equal(engine.load(source).k(src), src)
    assert engine.carried("t") if engine.via in ("tdm", "vector") else engine.noted("aligned pieces")


def test_five_axes(engine):
    source = """
    kernel k(src: i32[A, B, C, D, E], inout dst: i32[3, 4, 4, 6, 8]) {
      grid a in 0:3:2, b in 0:4:2, d in 0:6:3 {
        lds t: i32[2, 2, 4, 3, 8]
        copy t = src[a:+2, b:+2, 0:+4, d:+3, 0:+8]
        copy dst[a:+2, b:+2, :, d:+3, :] = t
      }
    }"""
    src, dst = engine.array((3, 3, 3, 4, 6), pitch=8), engine.array((3, 4, 4, 6, 8))
    engine.load(source).k(src, dst)
    assert_array_equal(dst, window(src, [0] * 5, dst.shape))
    assert engine.carried("t")


@pytest.mark.parametrize("width", [32, 24])
def test_a_tile_that_is_padded_or_swizzled(engine, width):
    """A row of 24 words is a length that TDM's own padding cannot follow."""
    source = f"""
    kernel k(src: i32[M, {width}], out turned: i32[{width}, M], out same: i32[M, {width}]) {{
      grid i in 0:M:64 {{
        lds t: i32[64, {width}]
        copy t = src[i:+64]
        reorder turned[:, i:+64][c, r] = t[r, c] with sub = [1, 4], thread_order = [1, 0]
        copy same[i:+64] = t
      }}
    }}"""
    src = engine.array((100, width))
    turned, same = engine.load(source).k(src)
    assert_array_equal(turned, src.T)
    assert_array_equal(same, src)
    assert engine.carried("t")
    assert width == 24 or not engine.noted("is dense")


def test_gathered_rows(engine):
    source = "kernel k(table: i32[V, D], rows: i64[T], out dst: i32[T, D]) { reorder dst[t, d] = table[rows[t], d] }"
    table, rows = engine.array((9, 40)), np.array([3, 8, -1, 9, 2**32 + 1, 0, 3] * 11)
    assert_array_equal(engine.load(source).k(table, rows), table[rows.clip(0, 8)] * ((rows >= 0) & (rows < 9))[:, None])
    assert engine.via == "vector" or engine.carried("table")


def test_gathered_rows_out_of_range_among_rows_in_any_order(engine):
    """TDM fills such a row only in a list that never decreases. Each eight rows here are another mix."""
    source = """
    kernel k(table: i32[V, 32], rows: i32[T], out dst: i32[T, 32]) {
      grid i in 0:T:30 with block = 64 {
        lds t: i32[30, 32]
        reorder t[r, d] = table[rows[i + r], d]
        copy dst[i:+30] = t
      }
    }"""
    table = engine.array((9, 32))
    rows = np.array([8, 7, 6, 5, 4, 3, 2, 1, *[-1, 9] * 4, 9, 5, 4, -3, 2, 2, 1, 0, *[3, 99, 1] * 5], np.int32)
    assert_array_equal(engine.load(source).k(table, rows), table[rows.clip(0, 8)] * ((rows >= 0) & (rows < 9))[:, None])
    assert engine.via == "vector" or engine.carried("t")


def test_several_transfers_in_flight_are_each_waited_for(engine):
    """`a` takes several instructions, and `b` is so small that most waves issue none for it."""
    source = """
    kernel k(x: i32[64, 64], y: i32[1, 8], out p: i32[64, 64], out q: i32[1, 8], out r: i32[64, 64]) {
      grid z in 0:1 {
        lds a: i32[64, 64]  lds b: i32[1, 8]  lds c: i32[64, 64]
        copy a = x  copy b = y  copy c = x
        reorder p[j, i] = a[i, j]
        copy q = b
        copy a = x[::-1]
        copy r = a + c
      }
    }"""
    x, y = engine.array((64, 64)), engine.array((1, 8))
    for got, want in zip(engine.load(source).k(x, y), (x.T, y, x + x[::-1])):
        assert_array_equal(got, want)
    assert all(map(engine.carried, "abc"))


def test_a_store_ends_before_its_tile_or_its_target_is_used_again(engine):
    source = """
    kernel k(inout x: i32[6, 64]) {
      grid z in 0:1 with block = 128 {
        lds t: i32[64]
        for i in 0:5 { copy t = x[i]  copy x[i + 1] = t }
      }
    }"""
    x = engine.array((6, 64))
    want = np.tile(x[0], (6, 1))
    engine.load(source).k(x)
    assert_array_equal(x, want)


@pytest.mark.parametrize("cache", ["keep", "bypass"])
def test_a_cache_policy_changes_no_result(engine, cache):
    source = "kernel k(src: i16[M, N], out dst: i16[N, M]) { reorder dst[j, i] = src[i, j] }"
    src = engine.array((40, 72), "i2")[::-1]
    assert_array_equal(engine.load(source, cache=cache, scope="agent").k(src), src.T)
