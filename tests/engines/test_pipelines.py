"""A pipelined loop gives what the plain loop would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilekernel as tk

# `b` is read across the threads that loaded it, so every wait and barrier matters.
SUMS = """
kernel k(x: i32[M, K], y: i32[M, K], out sums: i32[M, 32]) {
  grid i in 0:M:32 with block = 128 {
    lds a: i32[32, 32]
    lds b: i32[32, 32]
    reg acc: i32[32, 32] = 0
    for k in 0:K:32 {
      copy a = x[i:+32, k:+32]
      copy b = y[i:+32, k:+32]
      copy acc = acc * 3 + a[::-1] + b[:, ::-1]
    }
    copy sums[i:+32] = acc
  }
}"""


def sums(x, y):
    x, y = (np.pad(z, [(0, -n % 32) for n in z.shape]).reshape(-(-len(z) // 32), 32, -1) for z in (x, y))
    acc = np.zeros((len(x), 32, 32), np.int32)
    for k in range(0, x.shape[2], 32):
        acc = acc * 3 + x[:, ::-1, k : k + 32] + y[:, :, k : k + 32][..., ::-1]
    return acc.reshape(-1, 32)


@pytest.mark.parametrize("stages", [2, 4])
def test_any_number_of_iterations(engine, stages):
    kernel = engine.load(SUMS, stages=stages).k
    # The second row of tiles has an edge in every iteration; the first, only in a last one that is not whole.
    for depth in (4, 32, 64, 96, 128, 228, 256):
        x, y = engine.array((40, depth), pitch=260), engine.array((40, depth), pitch=264)
        assert_array_equal(kernel(x, y), sums(x, y)[:40])
        assert engine.noted(f"pipelined, with {stages} stages") and engine.carried("a") and engine.carried("b")


def test_an_engine_and_registers_in_one_pipeline(engine):
    x, y = engine.array((40, 199), pitch=200), engine.array((40, 199), "i2")
    kernel = engine.load(SUMS.replace("y: i32", "y: i16"), stages=3).k
    assert_array_equal(kernel(x, y), sums(x, y.astype(np.int32))[:40])
    assert engine.carried("a") and engine.noted("the copy to b goes via vector")


def test_counts_and_positions_from_data(engine):
    """The last group is empty and the one before has a negative length; pages -1 and 6 are outside."""
    source = """
    kernel k(pool: i32[P, 8, 32], pages: i32[T], starts: i32[G + 1], out sums: i32[G, 8, 32]) {
      grid g in 0:G with block = 64 {
        lds t: i32[8, 32]
        reg acc: i32[8, 32] = 0
        let first = starts[g]
        let last = starts[g + 1]
        for n in first:last with stages = 3 {
          let page = pages[n]
          copy t = pool[page]
          copy acc = acc * 3 + t[::-1] + page
        }
        copy sums[g] = acc
      }
    }"""
    pool, pages = engine.array((6, 8, 32)), np.array([4, 0, -1, 5, 5, 6, 2, 1, 3], np.int32)
    starts, want = np.array([0, 6, 7, 9, 2, 2], np.int32), np.zeros((5, 8, 32), np.int32)
    for g in range(5):
        for page in pages[starts[g] : starts[g + 1]]:
            want[g] = want[g] * 3 + page + (pool[page, ::-1] if 0 <= page < 6 else 0)
    assert_array_equal(engine.load(source).k(pool, pages, starts, G=5), want)
    assert engine.noted("pipelined, with 3 stages") and engine.carried("t")


def test_a_move_with_loads_and_stores_in_flight(engine):
    src = engine.array((9 * 512 + 5,))
    kernel = engine.load("kernel k(src: i32[N], out dst: i32[N]) { copy dst = src with tile = [512], stages = 3 }").k
    assert_array_equal(kernel(src), src)
    assert engine.noted("pipelined, with 3 stages") and engine.carried("src")


@pytest.mark.parametrize("stages", [1, 2])
def test_a_product_that_prefetches_through_registers(one_device, stages):
    source = """
    kernel k(a: f16[M, K], b: f16[K, N], out c: f32[M, N]) {
      grid i in 0:M:64, j in 0:N:64 with block = 128, via = vector {
        lds sa: f16[64, 32]  lds sb: f16[32, 64]  reg acc: f32[64, 64] = 0
        for k in 0:K:32 { copy sa = a[i:+64, k:+32]  copy sb = b[k:+32, j:+64]  gemm acc += sa @ sb }
        copy c[i:+64, j:+64] = acc
      }
    }"""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(70, 131), (131, 77)])
    got = tk.loads(source, device=one_device, schedule={"stages": stages}).k(a, b)
    assert_array_equal(got, a.astype(np.float32) @ b.astype(np.float32))


def in_a_grid(body):
    return f"""
    kernel k(x: i32[8, 64], n: i32, inout y: i32[8, 64]) {{
      grid z in 0:1 with block = 64 {{ lds t: i32[64] = 7  {body} }}
    }}"""


def test_the_tile_holds_the_last_copy_after_the_loop(any_engine):
    body = "for i in 0:n with stages = 3 { copy t = x[i]  copy y[i] = t[::-1] }  copy y[7] = t"
    kernel, x = any_engine.load(in_a_grid(body)).k, any_engine.array((8, 64))
    for count in (0, 1, 5):
        y = np.zeros_like(x)
        kernel(x, count, y)
        assert_array_equal(y[:count], x[:count, ::-1])
        assert_array_equal(y[7], x[count - 1] if count else 7)
    assert any_engine.noted("pipelined, with 3 stages")


def test_the_tile_is_read_again_by_an_outer_loop(any_engine):
    body = "for j in 0:2 { copy y[6 + j] = t  for i in 0:n with stages = 2 { copy t = x[i + j]  copy y[i] = t } }"
    x, y = any_engine.array((8, 64)), np.zeros((8, 64), np.int32)
    any_engine.load(in_a_grid(body)).k(x, 3, y)
    assert_array_equal(y[[0, 1, 2, 6, 7]], [*x[1:4], np.full(64, 7), x[2]])
    assert any_engine.noted("pipelined, with 2 stages")


def test_nested_pipelines(any_engine):
    body = """lds u: i32[64]
    for j in 0:8 with stages = 2 {
      copy u = x[j]
      reg acc: i32[64] = 0
      for i in 0:j with stages = 3 { copy t = x[i]  copy acc = acc + t[::-1] * u }
      copy y[j] = acc
    }"""
    x, y = any_engine.array((8, 64)), np.zeros((8, 64), np.int32)
    any_engine.load(in_a_grid(body)).k(x, 0, y)
    assert_array_equal(y, (x.cumsum(0) - x)[:, ::-1] * x)
    assert any_engine.noted("with 2 stages") and any_engine.noted("with 3 stages")


def test_a_loop_that_reads_what_it_wrote_is_left_alone(any_engine):
    body = "for i in 0:n with stages = 3 { copy t = x[i]  copy y[i + 1] = t + 1 }"
    kernel, x = any_engine.load(in_a_grid(body)).k, any_engine.array((8, 64))
    kernel(x, 7, np.zeros_like(x))
    assert any_engine.noted("pipelined, with 3 stages")
    want = x[0] + np.arange(8)[:, None]
    any_engine.load(in_a_grid(body.replace("x[i]", "y[i]"))).k(np.zeros_like(x), 7, x)
    assert_array_equal(x, want)
    assert any_engine.noted("not pipelined")
    x[1:] = 0
    kernel(x, 7, x)
    assert_array_equal(x, want)
    assert any_engine.noted("not pipelined")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("copy y[i] = t  copy t = x[i]", lambda x: [np.full(64, 7), *x[:7]]),
        ("copy t[:32] = x[i, :32]  copy y[i] = t", lambda x: np.where(np.arange(64) < 32, x, 7)),
        ("copy t = x[i] + t  copy y[i] = t", lambda x: x.cumsum(0) + 7),
    ],
    ids=["read first", "written in part", "accumulated"],
)
def test_a_tile_that_carries_over_is_left_alone(any_engine, body, expected):
    x, y = any_engine.array((8, 64)), np.zeros((8, 64), np.int32)
    any_engine.load(in_a_grid(f"for i in 0:8 with stages = 2 {{ {body} }}")).k(x, 0, y)
    assert_array_equal(y, expected(x))
    assert any_engine.noted("not pipelined")


def test_a_load_that_its_iteration_does_not_read_ends_before_its_source_is_written(engine):
    loop = "for i in 0:n with stages = 3 { copy t = y[i]  if i > 3 { copy u = t[::-1] }  copy y[i] = x[i] }"
    x, y = engine.array((8, 64)), engine.array((8, 64)) + 1000
    want = np.concatenate([x[:6], y[6:7], y[5:6, ::-1]])
    engine.load(in_a_grid(f"lds u: i32[64] = 0  {loop}  copy y[7] = u")).k(x, 6, y)
    assert_array_equal(y, want)
    assert engine.noted("pipelined, with 3 stages")
