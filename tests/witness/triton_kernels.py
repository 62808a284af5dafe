"""Kernels for Triton to compile. Its layouts and descriptors run on real chips, which makes them witnesses."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna4, gfx1250


@triton.jit
def gemm(a, b, c, K, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, STEP)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, K, STEP):
        x = tl.load(a + m * K + (start + k)[None, :])
        y = tl.load(b + (start + k)[:, None] * N + n)
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty, input_precision="ieee")
    tl.store(c + m * N + n, total)


@triton.jit
def scaled_gemm(a, sa, b, sb, c, SIDE: tl.constexpr, K: tl.constexpr, A: tl.constexpr, B: tl.constexpr):
    """Both operands are bytes, with K last."""
    x, y = _matrix(a, SIDE, K // 2 if A == "e2m1" else K), _matrix(b, SIDE, K // 2 if B == "e2m1" else K)
    total = tl.dot_scaled(x, _matrix(sa, SIDE, K // 32), A, y.T, _matrix(sb, SIDE, K // 32), B)
    tl.store(c + tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :], total)


@triton.jit
def _matrix(start, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.load(start + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def exchange(a, b, N: tl.constexpr):
    i = tl.arange(0, N)
    x, y = tl.load(a + i), tl.load(b + i)
    tl.store(a + i, y.to(x.dtype))
    tl.store(b + i, x.to(y.dtype))


@triton.jit
def sum_and_scan(src, sums, scans, N: tl.constexpr):
    row = tl.program_id(0)
    x = tl.load(src + row * N + tl.arange(0, N))
    tl.store(sums + row, tl.sum(x))
    tl.store(scans + row * N + tl.arange(0, N), tl.cumsum(x))


@triton.jit
def transpose(src, dst, M, N, TILE: tl.constexpr):
    across = tl.cdiv(N, TILE)
    m = (tl.program_id(0) // across * TILE + tl.arange(0, TILE))[:, None]
    n = (tl.program_id(0) % across * TILE + tl.arange(0, TILE))[None, :]
    inside = (m < M) & (n < N)
    tl.store(dst + n * M + m, tl.load(src + m * N + n, inside), inside)


@gluon.jit
def wmma_gemm(a, b, c, K: gl.constexpr, DEPTH: gl.constexpr, WIDTH: gl.constexpr):
    """A 32 x 32 product. A comes straight from global memory, and B through LDS, which must transpose it."""
    result: gl.constexpr = gl.amd.AMDWMMALayout(3, False, [2, 2], [16, 16, DEPTH])
    left: gl.constexpr = gl.DotOperandLayout(0, result, WIDTH)
    rows: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0])
    x = gl.load(a + _offsets(32, K, K, left))
    y = gl.load(b + _offsets(K, 32, 32, rows))
    staged = gl.allocate_shared_memory(y.dtype, [K, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), y)
    zero = gl.zeros([32, 32], c.dtype.element_ty, result)
    total = gfx1250.wmma(x, staged.load(gl.DotOperandLayout(1, result, WIDTH)), zero)
    gl.store(c + _offsets(32, 32, 32, result), total)


@gluon.jit
def _offsets(M: gl.constexpr, N: gl.constexpr, pitch, layout: gl.constexpr):
    m, n = gl.arange(0, M, gl.SliceLayout(1, layout)), gl.arange(0, N, gl.SliceLayout(0, layout))
    return m[:, None] * pitch + n[None, :]


@gluon.jit
def tdm_load(src, dst, M, N, pitch, row, column, SHARED: gl.constexpr, WAIT: gl.constexpr):
    """Writes out the 32 x 64 window at `row` and `column`."""
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0])
    tensor = gfx1250.tdm.make_tensor_descriptor(src, [M, N], [pitch, 1], [32, 64], SHARED)
    tile = gl.allocate_shared_memory(src.dtype.element_ty, [32, 64], SHARED)
    gfx1250.tdm.async_load(tensor, [row, column], tile)
    gfx1250.tdm.async_wait(WAIT)
    gl.thread_barrier()
    gl.store(dst + _offsets(32, 64, 64, layout), tile.load(layout))


@gluon.jit
def tdm_copy(src, dst, shape, src_strides, dst_strides, at, TILE: gl.constexpr):
    """Copies one tile between tensors of one shape."""
    shared: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, _row_major(len(shape)))
    tile = gl.allocate_shared_memory(src.dtype.element_ty, TILE, shared)
    gfx1250.tdm.async_load(gfx1250.tdm.make_tensor_descriptor(src, shape, src_strides, tile.shape, shared), at, tile)
    gfx1250.tdm.async_wait(0)
    gl.thread_barrier()
    gfx1250.tdm.async_store(gfx1250.tdm.make_tensor_descriptor(dst, shape, dst_strides, tile.shape, shared), at, tile)
    gfx1250.tdm.async_wait(0)


@gluon.constexpr_function
def _row_major(rank):
    return list(reversed(range(rank)))


@gluon.jit
def async_copy(src, dst, ENGINE: gl.constexpr, LAYOUT: gl.constexpr, WAVE: gl.constexpr, WAIT: gl.constexpr):
    """Starts copies of two 32 x 64 tiles, waits until `WAIT` are left, and writes out the first."""
    shared: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    tiles = gl.allocate_shared_memory(src.dtype.element_ty, [2, 32, 64], shared)
    offsets = _offsets(32, 64, 64, LAYOUT)
    for n in gl.static_range(2):
        if ENGINE == "async":
            gfx1250.async_copy.global_to_shared(tiles.index(n), src + n * 2048 + offsets)
        elif ENGINE == "global":
            cdna4.async_copy.global_load_to_shared(tiles.index(n), src + n * 2048 + offsets)
        else:
            cdna4.async_copy.buffer_load_to_shared(tiles.index(n), src, n * 2048 + offsets)
        cdna4.async_copy.commit_group()
    cdna4.async_copy.wait_group(WAIT)
    gl.thread_barrier()
    columns: gl.constexpr = gl.BlockedLayout([1, 1], [32, WAVE // 32], [1, 4], [0, 1])
    gl.store(dst + _offsets(32, 64, 64, columns), tiles.index(0).load(columns))
