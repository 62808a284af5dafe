"""Runs a conformance case and compares what it writes with NumPy's answer, exactly unless the case says otherwise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

TYPES = {
    "bool": np.bool_, "i8": np.int8, "u8": np.uint8, "i16": np.int16, "u16": np.uint16,
    "i32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz, "f8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8e8m0fnu": ml_dtypes.float8_e8m0fnu, "f4e2m1fn": ml_dtypes.float4_e2m1fn,
    "i4": ml_dtypes.int4, "u4": ml_dtypes.uint4, "c64": np.complex64, "c128": np.complex128,
}  # fmt: skip
GUARD = 64
SENTINEL = 0x5A
rng = np.random.default_rng(0)


@dataclass
class Case:
    """One call. `want` gives the final value of each `out` and `inout` tensor, by name."""

    kernel: str
    args: dict[str, Any]
    want: dict[str, np.ndarray]
    defines: dict[str, Any] = field(default_factory=dict)
    any_nan: bool = False  # a conversion may give any NaN for a NaN
    tolerance: float = 0  # if set, a float may be off by one rounding and by this share of the largest value
    settle: Callable[[dict[str, Any]], None] | None = None  # puts results whose order is free into `want`'s order


def whole(kind: str, *shape: int, span: int = 3) -> np.ndarray:
    """Small whole numbers, whose sums are exact in any order."""
    low = 0 if kind.startswith("u") else -span
    return rng.integers(low, span + 1, shape).astype(np.float64).astype(TYPES[kind])


def noise(kind: str, *shape: int) -> np.ndarray:
    """Random bits, NaNs included, for moves that must keep every one."""
    size = np.dtype(TYPES[kind]).itemsize
    raw = rng.integers(0, 256, int(np.prod(shape)) * size, dtype=np.uint8)
    return raw.view(TYPES[kind]).reshape(shape)


def same(got: np.ndarray, want: np.ndarray, any_nan: bool) -> bool:
    """Equal bits or equal values. A NaN must keep its bits unless `any_nan`."""
    raw = f"V{want.itemsize}"
    with np.errstate(invalid="ignore"):
        equal = (got.view(raw) == want.view(raw)) | (got == want)
        return bool((equal | (any_nan & (got != got) & (want != want))).all())


def close(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    if want.dtype.kind in "iub":
        return same(got, want, False)
    wide = want.astype(np.float64)
    slack = tolerance * np.abs(wide[np.isfinite(wide)]).max(initial=0)
    return np.allclose(got.astype(np.float64), wide, float(ml_dtypes.finfo(want.dtype).eps), slack, equal_nan=True)


def packed(values: np.ndarray) -> np.ndarray:
    """A 4-bit array as a kernel takes it. Any other is returned as it is."""
    if values.dtype not in (TYPES["f4e2m1fn"], TYPES["i4"], TYPES["u4"]):
        return values
    codes = np.ascontiguousarray(values).view(np.uint8) & 15
    return codes[..., 0::2] | codes[..., 1::2] << 4


def check(module: Any, case: Case) -> str | None:
    """What went wrong, if anything. Outputs sit between guard elements that must stay untouched."""
    args, arenas = dict(case.args), {}
    for name, want in case.want.items():
        arena = np.full((want.size + 2 * GUARD) * want.itemsize, SENTINEL, np.uint8)
        view = arena.view(want.dtype)[GUARD:-GUARD].reshape(want.shape)
        if name in args:
            view[...] = args[name]
        args[name], arenas[name] = view, arena
    inputs = {name: np.asarray(value).tobytes() for name, value in case.args.items() if name not in arenas}
    module[case.kernel](**args)
    for name, before in inputs.items():
        if np.asarray(args[name]).tobytes() != before:
            return f"changed its input {name}"
    if case.settle:
        case.settle(args)
    for name, want in case.want.items():
        edge = GUARD * want.itemsize
        if (arenas[name][:edge] != SENTINEL).any() or (arenas[name][-edge:] != SENTINEL).any():
            return f"wrote outside {name}"
        if not (close(args[name], want, case.tolerance) if case.tolerance else same(args[name], want, case.any_nan)):
            return f"{name} is wrong"
    return None
