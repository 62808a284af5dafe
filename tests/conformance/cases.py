"""The conformance cases: calls of the kernels in `GROUP.tk`, with NumPy's answers."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from conformance.fusion_cases import fusion
from conformance.harness import TYPES, Case, noise, rng, whole
from conformance.narrow_cases import narrow

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def core():
    for size, offset in [(0, 0), (1, 0), (255, 1), (4096, 0), (70001, 3)]:
        src = noise("u8", size + offset)[offset:]
        yield Case("move", {"src": src}, {"dst": src})
    base = noise("f16", 67, 200)
    for src in (base, base[3:, 5:134], base[::-1, ::2], base.T, np.broadcast_to(base[0], (9, 200))):
        yield Case("move2d", {"src": src}, {"dst": src})
    src, bias = whole("f32", 33, 130, span=500), whole("f32", 130)
    yield Case("scale", {"src": src, "bias": bias, "alpha": 0.5}, {"dst": (src * 0.5 + bias).astype(F16)})
    for kind, m, n in [("f16", 128, 256), ("f16", 1, 77), ("u8", 131, 67), ("f32", 65, 63), ("f64", 0, 5)]:
        src = noise(kind, m, n)
        yield Case("transpose", {"src": src}, {"dst": src.T}, {"T": kind})
    for shape in [(2, 64, 8, 8), (3, 3, 17, 19)]:
        src = noise("f16", *shape)
        yield Case("nchw_to_nhwc", {"src": src}, {"dst": src.transpose(0, 2, 3, 1)})
    for kind, m, n, k in [("f16", 128, 128, 128), ("bf16", 70, 150, 99), ("f16", 1, 1, 1), ("f16", 5, 6, 0)]:
        a, b = whole(kind, m, k), whole(kind, k, n)
        for kernel in ("matmul", "tile_matmul"):
            yield Case(kernel, {"a": a, "b": b}, {"c": product(a, b).astype(F32)}, {"T": kind})
    x, w, bias = whole("f16", 100, 192), whole("f16", 72, 192), whole("f32", 72)
    want = np.maximum(product(x, w.T) + bias, 0).astype(F16)
    yield Case("linear", {"x": x, "w": w, "bias": bias}, {"y": want})
    keys, bins = rng.integers(0, 37, 3001, dtype=np.int32), whole("i32", 37)
    want = bins + np.bincount(keys, minlength=37).astype(np.int32)
    yield Case("count", {"keys": keys, "bins": bins}, {"bins": want})
    src = noise("f32", 70, 100)
    yield Case("tile_transpose", {"src": src}, {"dst": src.T})


def conversions():
    edges = np.array([0, -0.0, 0.5, 1.5, -2.5, 2**-9, 1e-9, 127.9, 240, 449, 65520, -1e20, np.inf, np.nan], F32)
    values = np.concatenate([edges, rng.normal(0, 40, 300).astype(F32)])
    for kind in ("f8e4m3fn", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz"):
        codes = np.arange(256, dtype=np.uint8).view(TYPES[kind])
        yield Case("convert", {"src": codes}, {"dst": codes.astype(F32)}, {"FROM": kind, "TO": "f32"})
        top = float(ml_dtypes.finfo(TYPES[kind]).max)
        yield Case("convert", {"src": values}, {"dst": values.clip(-top, top).astype(TYPES[kind])}, {"TO": kind})
    for kind in ("f16", "bf16"):
        with np.errstate(over="ignore"):
            want = values.astype(TYPES[kind])
        yield Case("convert", {"src": values}, {"dst": want}, {"TO": kind})
    for kind in ("i8", "u8", "i32"):
        limits = np.iinfo(TYPES[kind])
        want = np.nan_to_num(values.astype(np.float64)).clip(limits.min, limits.max).astype(TYPES[kind])
        yield Case("convert", {"src": values}, {"dst": want}, {"TO": kind})
    src = noise("i64", 100)
    yield Case("convert", {"src": src}, {"dst": src.astype(np.uint16)}, {"FROM": "i64", "TO": "u16"})


def movement():
    yield from (replace(case, any_nan=True) for case in conversions())
    for widths in [(64, 64, 128), (5, 0, 131)]:
        a, b, c = (whole("f32", 21, n, span=99) for n in widths)
        yield Case("concat", {"a": a, "b": b, "c": c}, {"dst": np.hstack([a * 2, b, a[:, :1] + c])})
    qkv = noise("bf16", 19, 3 * 43)
    yield Case("split", {"qkv": qkv}, dict(zip("qkv", np.hsplit(qkv, 3))))
    src = whole("f32", 10, 33, span=99)
    want = np.pad(src[:8] * 3, [(0, 0), (0, 31)], constant_values=-1).astype(np.float64)
    yield Case("grow", {"src": src, "factor": 3.0}, {"dst": want})
    src = noise("u8", 30, 45)
    yield Case("border", {"src": src}, {"dst": np.pad(src, 1, constant_values=255)})
    src = noise("i16", 23, 51)
    yield Case("thin", {"src": src}, {"dst": src[::-1, ::2]})
    x = noise("i32", 300, 140)
    yield Case("shift", {"x": x}, {"x": np.vstack([x[:1], x[:-1]])})
    x = noise("f32", 150, 150)
    yield Case("transpose_in_place", {"x": x}, {"x": x.T})
    image, mean = noise("u8", 2, 21, 35, 3), np.array([123, 117, 104], F32)
    want = (image[:, :, ::-1] - mean).transpose(0, 3, 1, 2).astype(F16)
    yield Case("planar", {"image": image, "mean": mean}, {"dst": want})
    src = np.arange(256, dtype=np.uint8)
    yield Case("normalize", {"src": src}, {"dst": (np.minimum(src / 256, 0.75) + (src >> 4) // 3).astype(F32)})
    x = noise("f16", 11, 70)
    yield Case("swap_halves", {"x": x}, {"y": np.roll(x, 35, axis=1)})
    src = noise("u8", 5, 3, 7, 1, 4, 9)
    yield Case("reverse6", {"src": src}, {"dst": src.T})
    w = noise("u8", 40, 100)
    want = np.pad(w, [(0, 8), (0, 28)]).reshape(3, 16, 4, 2, 16).transpose(0, 2, 3, 1, 4)
    yield Case("preshuffle", {"w": w.view(TYPES["f8e4m3fn"])}, {"dst": want.view(TYPES["f8e4m3fn"])})
    src = noise("f16", 12, 9, 11)
    want = src.reshape(3, 2, 2, 9, 11).transpose(0, 3, 1, 4, 2).reshape(3, 18, 22)
    yield Case("pixel_shuffle", {"src": src}, {"dst": want})
    table, rows = noise("bf16", 50, 72), np.array([3, 49, 0, 3, -1, 50, 2**32 + 1, 17])
    want = table[rows.clip(0, 49)]
    want[(rows < 0) | (rows >= 50)] = 0
    yield Case("gather", {"table": table, "rows": rows}, {"dst": want})
    keys, cache = noise("f16", 5, 2, 40), noise("f16", 4, 2, 16, 40)
    slots, want = np.array([17, -1, 63, 0, 64], np.int32), cache.copy()
    for t in (0, 2, 3):
        want[slots[t] // 16, :, slots[t] % 16] = keys[t]
    yield Case("cache_append", {"keys": keys, "slots": slots, "cache": cache}, {"cache": want})
    src = (whole("f32", 9, 20) + 1j * whole("f32", 9, 20)).astype(np.complex64)
    yield Case("adjoint", {"src": src}, {"dst": src.T.conj().astype(np.complex128)})
    for m, n in [(96, 64), (50, 70)]:
        src = noise("f32", m, n)
        yield Case("blockwise", {"src": src}, {"dst": src.T})


def gemm():
    kinds = {
        "f16": "f32",
        "bf16": "f32",
        "f32": "f32",
        "f64": "f64",
        "i8": "i32",
        "f8e4m3fn": "f32",
        "f8e5m2fnuz": "f32",
    }
    for kind, acc in kinds.items():
        a, b = whole(kind, 70, 160), whole(kind, 50, 160)
        want, defines = {"c": product(a, b.T).astype(TYPES[acc])}, {"T": kind, "ACC": acc}
        yield Case("nt", {"a": a, "b": b}, want, defines)
        yield Case("tn", {"a": a.T.copy(), "b": b.T.copy()}, want, defines)
    for kind, large in [("f32", 4097), ("f64", 2**24 + 1)]:  # a narrowed operand would lose the last bit
        a, b = whole(kind, 20, 40) * large, whole(kind, 24, 40)
        yield Case("nt", {"a": a, "b": b}, {"c": product(a, b.T).astype(a.dtype)}, {"T": kind, "ACC": kind})
    a, b, c = whole("f16", 65, 301), whole("f16", 301, 129), whole("f32", 65, 129)
    ab = product(a, b).astype(F32)
    yield Case("blas", {"a": a, "b": b, "alpha": 2.0, "beta": -0.5, "c": c}, {"c": 2 * ab - c / 2})
    yield Case("streamk_atomic", {"a": a, "b": b}, {"c": ab})
    yield Case("splitk", {"a": a, "b": b, "c": c}, {"c": ab + c})
    for batch, m, n, k in [(2, 100, 70, 200), (1, 8, 8, 1000), (3, 64, 64, 32), (1, 9, 9, 0)]:
        a, b, bias = whole("f16", batch, m, k), whole("f16", batch, k, n), whole("f32", n)
        want = np.maximum(product(a, b) + bias, 0).astype(F16)
        yield Case("streamk", {"a": a, "b": b, "bias": bias}, {"c": want})
    q, k = whole("f16", 2, 40, 3, 32), whole("f16", 2, 50, 3, 32)
    raw = product(q.transpose(0, 2, 1, 3), k.transpose(0, 2, 3, 1)) / 8
    yield Case("scores", {"q": q, "k": k}, {"p": np.where(np.tri(40, 50, dtype=bool), raw, -1000).astype(F32)})
    a, b, sa, sb = whole("f8e4m3fn", 33, 256), whole("f8e4m3fn", 48, 256), whole("f32", 33), whole("f32", 48)
    want = (product(a, b.T) * sa[:, None] * sb).astype(F32).astype(BF16)
    yield Case("scaled", {"a": a, "b": b, "sa": sa, "sb": sb}, {"c": want})
    x, w, s = whole("f16", 16, 100), whole("i8", 40, 100, span=100), whole("f16", 40, 4) / F16(4)
    want = product(x, (w * s.repeat(32, axis=1)[:, :100]).T).astype(F32)
    yield Case("dequantize", {"x": x, "w": w, "s": s}, {"y": want})
    x, w, starts = whole("f16", 90, 50), whole("f16", 4, 40, 50), np.array([0, 7, 7, 77, 90], np.int32)
    want = np.vstack([product(x[starts[g] : starts[g + 1]], w[g].T) for g in range(4)]).astype(F32)
    yield Case("grouped", {"x": x, "w": w, "starts": starts}, {"y": want})


def atomics():
    for bins in (1, 100, 100_000):
        keys = rng.integers(-2, bins + 2, 5000, dtype=np.int32)
        want = np.bincount(keys[(keys >= 0) & (keys < bins)], minlength=bins).astype(np.uint32)
        yield Case("histogram", {"keys": keys}, {"bins": want})
    for kind in ("f16", "bf16", "f32", "f64", "i32", "i64"):
        src, dst, rows = whole(kind, 60, 33), whole(kind, 7, 33), rng.integers(0, 7, 60)
        total = dst.astype(np.float64)
        np.add.at(total, rows, src.astype(np.float64))
        defines = {"T": kind}
        yield Case("scatter_add", {"src": src, "rows": rows, "dst": dst}, {"dst": total.astype(dst.dtype)}, defines)
        want = (dst[0].astype(np.float64) - src.astype(np.float64).sum(0)).astype(dst.dtype)
        yield Case("subtract", {"src": src, "dst": dst[0]}, {"dst": want}, defines)
        src, lo, hi = whole(kind, 9, 300, span=200), whole(kind, 9), whole(kind, 1)
        want = {"lo": np.minimum(lo, src.min(1)), "hi": np.maximum(hi, np.abs(src).max(keepdims=True)[0])}
        yield Case("extremes", {"src": src, "lo": lo, "hi": hi}, want, defines)
    src = (noise("u32", 777) | 0x0F00) & 0x7FFF_FFF0
    args = {"all": np.array([0xFFFF_FFFF], np.uint32), "any": np.zeros(1, np.uint32), "odd": np.zeros(1, np.uint32)}
    folds = {"all": np.bitwise_and, "any": np.bitwise_or, "odd": np.bitwise_xor}
    yield Case("bits", {"src": src, **args}, {name: op.reduce(src, keepdims=True) for name, op in folds.items()})
    keys, weights, bins = noise("u8", 2500), whole("f32", 2500), whole("f32", 256)
    want = np.bincount(keys, minlength=256).astype(np.int32)
    yield Case("tile_count", {"keys": keys, "bins": np.zeros(256, np.int32)}, {"bins": want})
    want = (bins + np.bincount(keys, weights, 256)).astype(F32)
    yield Case("tile_histogram", {"keys": keys, "weights": weights, "bins": bins}, {"bins": want})


GROUPS = {group.__name__: group for group in (core, movement, gemm, atomics)}
ALL_GROUPS = GROUPS | {"fusion": fusion, "narrow": narrow}  # which take too long to run whole on every simulated chip


def source_of(group):
    return Path(__file__).with_name(f"{group}.tk")


@cache
def cases_of(group):
    """The same cases on every call and in every process."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    return tuple(ALL_GROUPS[group]())


def labelled_cases(groups=GROUPS):
    """Every case as a `pytest.param` of its group and itself."""
    return [
        pytest.param(group, case, id=f"{group}.{case.kernel}-{number}")
        for group in groups
        for number, case in enumerate(cases_of(group))
    ]
