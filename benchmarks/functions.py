"""The accuracy of the f32 functions over all 2^32 arguments, against PyTorch in f64, and their speed beside a copy.

python benchmarks/functions.py [--json FILE]
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from harness import Report, seconds

import tilekernel as tk

Tensor = torch.Tensor
CHUNK = 1 << 27
ONE_ARGUMENT: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(torch, name) for name in ("exp", "exp2", "log", "log2", "rsqrt", "tanh", "sigmoid", "erf")},
    "silu": lambda x: x.clamp(min=-1000) * torch.sigmoid(x),
    "sin": torch.sin,
    "cos": torch.cos,
}
NARROW = {"f8e4m3fn": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2, "i8": torch.int8}
TIMED = {
    "x[m, n]": "bf16",
    "x[m, n] / s[m]": "f8e4m3fn",
    "round(x[m, n] / s[m])": "i8",
    "exp(x[m, n] - t[m]) / s[m]": "bf16",
    **{f"{name}(x[m, n])": "bf16" for name in ("exp", "silu", "gelu", "tanh", "erf", "sin", "log")},
}


def each_of(expression: str, result: str = "f32") -> str:
    return f"kernel k(x: f32[N], y: f32[N], out z: {result}[N]) {{ copy z = {expression} }}"


def by_rows(expression: str, source: str, result: str) -> str:
    head = f"x: {source}[M, N], s: f32[M], t: f32[M], out z: {result}[M, N]"
    return f"kernel k({head}) {{ compute z[m, n] = {expression} }}"


def every_f32() -> Iterator[Tensor]:
    for first in range(-(2**31), 2**31, CHUNK):
        yield (torch.arange(CHUNK, dtype=torch.int32, device="cuda") + first).view(torch.float32)


def ulps(got: Tensor, want: Tensor) -> float:
    """The largest error. Infinity counts as the number after the largest, and a NaN must meet a NaN."""
    got, want = got.double().clamp(-(2.0**128), 2.0**128), want.clamp(-(2.0**128), 2.0**128)
    last_place = (want.view(torch.int64) & 0x7FF << 52).view(torch.float64).clamp(2.0**-126, 2.0**127) * 2.0**-23
    errors = ((got - want).abs() / last_place).nan_to_num(math.inf)
    return float(errors.masked_fill(got.isnan() & want.isnan(), 0).max())


def functions(report: Report) -> None:
    for name, exact in ONE_ARGUMENT.items():
        kernel, worst, is_absolute = tk.loads(each_of(f"{name}(x)")).k, 0.0, name in ("sin", "cos")
        for x in every_f32():
            got, want = kernel(x, x), exact(x.double())
            # Beside 3, an f32's last place is 2^-22.
            worst = max(worst, ulps(got.double() + 3, want + 3) if is_absolute else ulps(got, want))
        report.row(name, **{"times_2^-22" if is_absolute else "ulps": worst})
        report.goal(f"{name} is within {'2^-22' if is_absolute else '4 ulp'}", worst <= (1 if is_absolute else 4))
    x = torch.exp2(torch.randn(CHUNK, device="cuda") * torch.rand(CHUNK, device="cuda") ** 3 * 30)
    pairs = {
        "pow": (x, (torch.rand_like(x) * 280 - 150) / torch.log2(x)),
        "atan2": (x * torch.randn_like(x), torch.randn_like(x)),
    }
    for name, (a, b) in pairs.items():
        worst = ulps(tk.loads(each_of(f"{name}(x, y)")).k(a, b), getattr(torch, name)(a.double(), b.double()))
        report.row(f"{name}, 2^27 random pairs", ulps=worst)
        report.goal(f"{name} is within 4 ulp", worst <= 4)


def conversions(report: Report) -> None:
    for name, dtype in NARROW.items():
        kernel, wrong = tk.loads(each_of("x", name)).k, 0
        facts = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        for x in every_f32():
            want = (x if dtype.is_floating_point else x.nan_to_num(0)).clamp(facts.min, facts.max).to(dtype)
            got = kernel(x, x)
            both_nan = got.float().isnan() & want.float().isnan()
            wrong += int(((got.view(torch.int8) != want.view(torch.int8)) & ~both_nan).sum())
        report.row(f"conversion to {name}", wrong=wrong)
        report.goal(f"every f32 converts to {name} as stated", not wrong)


def division(report: Report) -> None:
    """Every divisor's mantissa, with the dividends whose quotients lie nearest to a tie."""
    b = torch.arange(2**23, 2**24, device="cuda")[:, None]
    inverse = odd = b // (b & -b)
    for _ in range(4):  # each doubles the bits of the inverse modulo a power of two
        inverse = inverse * (2 - odd * inverse) & 2**24 - 1
    rests, tops = torch.cartesian_prod(torch.arange(-7, 8, 2), torch.arange(4)).cuda().T
    ties = (rests * inverse + (tops << 22) & 2**24 - 1) + 2**24
    a, s = (ties * b).double().float(), b.float()
    got = tk.loads(by_rows("x[m, n] / s[m]", "f32", "f32")).k(a, s[:, 0], s[:, 0])
    wrong = int((got != (a.double() / s.double()).float()).sum())
    report.row("division by a shared value", quotients=a.numel(), wrong=wrong)
    report.goal("a shared divisor rounds correctly", not wrong)


def speeds(report: Report) -> None:
    x = torch.randn(16384, 8192, device="cuda", dtype=torch.bfloat16)
    s, t = torch.rand(2, 16384, device="cuda") + 1
    for expression, result in TIMED.items():
        kernel = tk.loads(by_rows(expression, "bf16", result)).k
        z = kernel(x, s, t)
        time = seconds(partial(kernel, x, s, t, z=z))
        report.row(f"{expression} to {result}", GBps=(x.nbytes + z.nbytes) / time / 1e9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    output, report = parser.parse_args().json, Report("Functions")
    for part in (functions, conversions, division, speeds):
        part(report)
    return report.finish(output)


if __name__ == "__main__":
    sys.exit(main())
