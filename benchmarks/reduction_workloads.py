"""The norms, softmaxes and quantisers that the benchmarks time, each in `.tk` and in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

SOURCE = """
fn square(x) = x * x

kernel rms_norm(x: bf16[M, N], w: bf16[N], out y: bf16[M, N]) {
  compute y[m, n] = x[m, n] * rsqrt(sum(square(x[m, j])) / N + 1e-6) * w[n]
}
kernel add_norm_quantise(x: bf16[M, N], inout h: bf16[M, N], w: bf16[N], out q: f8e4m3fn[M, N], out scale: f32[M]) {
  compute h[m, n] = h[m, n] + x[m, n]
  let y[m, n] = h[m, n] * rsqrt(sum(square(h[m, j])) / N + 1e-6) * w[n]
  compute scale[m] = max(abs(y[m, n])) / 448
  compute q[m, n] = y[m, n] / scale[m]
}
kernel layer_norm(x: bf16[M, N], w: bf16[N], b: bf16[N], out y: bf16[M, N]) {
  let centred[m, n] = x[m, n] - sum(x[m, j]) / N
  compute y[m, n] = centred[m, n] * rsqrt(sum(square(centred[m, j])) / N + 1e-5) * w[n] + b[n]
}
kernel softmax(x: bf16[M, N], out y: bf16[M, N]) {
  let e[m, n] = exp(x[m, n] - max(x[m, j]))
  compute y[m, n] = e[m, n] / sum(e[m, j])
}
kernel column_softmax(x: bf16[M, N], out y: bf16[M, N]) {
  let e[m, n] = exp(x[m, n] - max(x[i, n]))
  compute y[m, n] = e[m, n] / sum(e[i, n])
}
kernel logsumexp(x: bf16[M, N], out y: f32[M]) {
  let top[m] = max(x[m, n])
  compute y[m] = top[m] + log(sum(exp(x[m, n] - top[m])))
}
kernel argmax(x: bf16[M, N], out y: i64[M]) { compute y[m] = argmax(x[m, n]) }
kernel quantise_groups(x: bf16[M, N], out q: f8e4m3fn[M, N], out scale: f32[M, ceildiv(N, 128)]) {
  compute scale[m, g] = max(abs(x[m, g * 128:+128][j])) / 448
  compute q[m, n] = x[m, n] / scale[m, n // 128]
}
kernel quantise_blocks(x: bf16[M, N], out q: f8e4m3fn[M, N], out turned: f8e4m3fn[N, M],
                       out scale: f32[ceildiv(M, 128), ceildiv(N, 128)]) {
  compute scale[i, j] = max(abs(x[i * 128:+128, j * 128:+128][r, c])) / 448
  compute q[m, n] = x[m, n] / scale[m // 128, n // 128]
  reorder turned[n, m] = q[m, n]
}
"""
FP8 = torch.float8_e4m3fn


def rms_norm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, w.shape, w, 1e-6)


def add_norm_quantise(x: torch.Tensor, h: torch.Tensor, w: torch.Tensor) -> tuple[torch.Tensor, ...]:
    y = rms_norm(h.add_(x).float(), w.float())
    scale = y.abs().amax(1) / 448
    return (y / scale[:, None]).to(FP8), scale


def layer_norm(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, w.shape, w, b)


def softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(1)


def column_softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(0)


def logsumexp(x: torch.Tensor) -> torch.Tensor:
    return x.float().logsumexp(1)


def argmax(x: torch.Tensor) -> torch.Tensor:
    return x.argmax(1)


def quantise_groups(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    groups = x.float().view(len(x), -1, 128)
    scale = groups.abs().amax(2) / 448
    return (groups / scale[..., None]).to(FP8).view(x.shape), scale


def quantise_blocks(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    blocks = x.float().view(len(x) // 128, 128, -1, 128)
    scale = blocks.abs().amax((1, 3)) / 448
    q = (blocks / scale[:, None, :, None]).to(FP8).view(x.shape)
    return q, q.t().contiguous(), scale


@dataclass(frozen=True)
class Workload:
    """The kernel has the name of `peer`. It takes `matrices` of the shape, and then `vectors` as long as a row."""

    peer: Callable[..., Any]
    shape: tuple[int, int]
    bytes_per_element: int  # that it must read and write
    matrices: int = 1
    vectors: int = 0

    @property
    def name(self) -> str:
        return f"{self.peer.__name__} {self.shape[0]} x {self.shape[1]}"

    def inputs(self) -> list[torch.Tensor]:
        shapes = [self.shape] * self.matrices + [self.shape[1:]] * self.vectors
        return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]


WORKLOADS = (
    Workload(rms_norm, (32768, 4096), 4, vectors=1),
    Workload(add_norm_quantise, (16384, 7168), 7, matrices=2, vectors=1),
    Workload(layer_norm, (131072, 768), 4, vectors=2),
    *(Workload(softmax, shape, 4) for shape in ((1048576, 128), (32768, 4096), (2048, 65536), (64, 151936))),
    Workload(column_softmax, (4096, 32768), 4),
    Workload(logsumexp, (4096, 128256), 2),
    Workload(argmax, (256, 151936), 2),
    Workload(quantise_groups, (16384, 7168), 3),
    Workload(quantise_blocks, (16384, 7168), 4),
)

# Other lengths, which have no goal.
OTHERS = (
    *(Workload(rms_norm, shape, 4, vectors=1) for shape in ((8192, 5120), (100000, 1000), (4096, 16384), (64, 4096))),
    *(Workload(layer_norm, shape, 4, vectors=2) for shape in ((65536, 1152), (500000, 96))),
    *(Workload(softmax, shape, 4) for shape in ((4096, 32000), (2048, 50257), (200000, 577), (8, 1 << 22))),
    Workload(column_softmax, (256, 500000), 4),
    Workload(argmax, (100000, 1000), 2),
)
