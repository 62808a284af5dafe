"""The movement workloads: a kernel, its inputs, and the same job in PyTorch."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

TYPES = {"u8": torch.uint8, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
GIB = 1 << 30


@dataclass(frozen=True)
class Workload:
    name: str
    source: str  # of a kernel `job` whose last parameter is `out dst`
    inputs: Callable[[], list[torch.Tensor]]
    peer: Callable[..., torch.Tensor]  # gives a value or a view, which is then copied into `dst`
    target_offset: int = 0  # elements past an aligned address

    def output(self, like: torch.Tensor) -> torch.Tensor:
        flat = torch.zeros(like.numel() + self.target_offset, dtype=like.dtype, device="cuda")
        return flat[self.target_offset :].view(like.shape)


def draw(kind: str, *shape: int) -> torch.Tensor:
    if kind == "u8":
        return torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    return torch.randn(shape, dtype=TYPES[kind], device="cuda")


def copy(name: str, nbytes: int, source_offset: int = 0, target_offset: int = 0) -> Workload:
    source = "kernel job(src: u8[N], out dst: u8[N]) { copy dst = src }"
    return Workload(
        name, source, lambda: [draw("u8", nbytes + source_offset)[source_offset:]], lambda x: x, target_offset
    )


def permute(name: str, kind: str, shape: Sequence[int], order: Sequence[int]) -> Workload:
    def listed(stem: str, axes: Sequence[int]) -> str:
        return ", ".join(f"{stem}{axis}" for axis in axes)

    axes = range(len(shape))
    source = f"""kernel job(src: {kind}[{listed("N", axes)}], out dst: {kind}[{listed("N", order)}]) {{
      reorder dst[{listed("i", order)}] = src[{listed("i", axes)}]
    }}"""
    return Workload(name, source, lambda: [draw(kind, *shape)], lambda x: x.permute(*order))


def join(name: str, pieces: str, peer: Callable[..., torch.Tensor]) -> Workload:
    source = f"""kernel job(a: f16[M, P], b: f16[M, Q], c: f16[M, R], out dst: f16[M, P + Q + R]) {{
      copy dst = join({pieces}, axis = 1)
    }}"""
    return Workload(name, source, lambda: [draw("f16", 65536, width) for width in (1024, 511, 1537)], peer)


YARDSTICK = [
    copy("copy 1 GiB", GIB),
    copy("copy 1 GiB, 1 and 3 bytes off alignment", GIB, 1, 3),
    *(permute(f"transpose {kind} 16384 x 16384", kind, (16384, 16384), (1, 0)) for kind in ("f32", "f16", "u8")),
    permute("transpose f16 8191 x 8193", "f16", (8191, 8193), (1, 0)),
    permute("NCHW to NHWC, f16 128 x 256 x 56 x 56", "f16", (128, 256, 56, 56), (0, 2, 3, 1)),
    permute("NHWC to NCHW, u8 256 x 512 x 512 x 3", "u8", (256, 512, 512, 3), (0, 3, 1, 2)),
    permute("swap middle axes, bf16 16 x 4096 x 32 x 128", "bf16", (16, 4096, 32, 128), (0, 2, 1, 3)),
    permute("reverse axes, f32 24 x 20 x 28 x 18 x 22 x 26", "f32", (24, 20, 28, 18, 22, 26), (5, 4, 3, 2, 1, 0)),
    join("join f16 65536 x (1024, 511, 1537)", "a, b, c", lambda a, b, c: torch.cat([a, b, c], 1)),
    join("the same join of a * 2, b + 1, c", "a * 2, b + 1, c", lambda a, b, c: torch.cat([a * 2, b + 1, c], 1)),
    Workload(
        "gather 131072 rows of bf16 262144 x 1024",
        "kernel job(table: bf16[V, D], rows: i64[T], out dst: bf16[T, D]) { reorder dst[t, d] = table[rows[t], d] }",
        lambda: [draw("bf16", 262144, 1024), torch.randint(262144, (131072,), device="cuda")],
        lambda table, rows: table.index_select(0, rows),
    ),
]


_TURNS: dict[str, tuple[str, str, Callable[[torch.Tensor], torch.Tensor]]] = {
    "flip": ("H, W", "y, W - 1 - x", lambda x: x.flip(2)),
    "flip upside down": ("H, W", "H - 1 - y, x", lambda x: x.flip(1)),
    "rotate by 90": ("W, H", "x, W - 1 - y", lambda x: x.rot90(1, (1, 2))),
    "rotate by 180": ("H, W", "H - 1 - y, W - 1 - x", lambda x: x.rot90(2, (1, 2))),
    "rotate by 270": ("W, H", "H - 1 - x, y", lambda x: x.rot90(3, (1, 2))),
    "shift, clamped": ("H, W", "max(y - 3, 0), max(x - 3, 0)", lambda x: _shifted(_shifted(x, 1), 2)),
}


def _shifted(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x.index_select(axis, (torch.arange(x.shape[axis], device=x.device) - 3).clamp(0))


def turn(name: str, kind: str, *shape: int) -> Workload:
    sizes, read, peer = _TURNS[name]
    source = f"""kernel job(src: {kind}[N, H, W, C], out dst: {kind}[N, {sizes}, C]) {{
      reorder dst[n, y, x, c] = src[n, {read}, c]
    }}"""
    return Workload(f"{name}, {kind} {' x '.join(map(str, shape))}", source, lambda: [draw(kind, *shape)], peer)


RGB_4K = [turn(name, "u8", 16, 2160, 3840, 3) for name in _TURNS]
OTHER_IMAGES = [
    Workload(
        "interleave 3 planes, u8 16 x 2160 x 3840",
        "kernel job(r: u8[N, H, W], g: u8[N, H, W], b: u8[N, H, W], out dst: u8[N, H, W, 3]) {"
        + "\n".join(f"reorder dst[n, y, x, {c}] = {plane}[n, y, x]" for c, plane in enumerate("rgb"))
        + "}",
        lambda: [draw("u8", 16, 2160, 3840) for _ in range(3)],
        lambda *planes: torch.stack(planes, -1),
    ),
    *(
        turn(name, kind, 48 // (TYPES[kind].itemsize * channels), 2161, 3839, channels)
        for kind, channels in [("u8", 1), ("u8", 2), ("u8", 3), ("u8", 4), ("u8", 5), ("f16", 3), ("f32", 3)]
        for name in ("flip", "rotate by 90")
    ),
]


def random_permutations(count: int, seed: int, nbytes: int = 256_000_000) -> list[Workload]:
    """Ranks 2 to 8, in 1-, 2- and 4-byte elements, with uneven sizes that are rarely multiples of anything."""
    rng, found = random.Random(seed), []
    for _ in range(count):
        rank, kind = rng.randint(2, 8), rng.choice(["u8", "f16", "f32"])
        order = list(range(rank))
        while order == sorted(order):
            rng.shuffle(order)
        left, shape = nbytes / TYPES[kind].itemsize, []
        for remaining in range(rank, 1, -1):
            shape.append(max(round(left ** (1 / remaining) * math.exp(rng.uniform(-0.7, 0.7))), 2))
            left /= shape[-1]
        shape.append(max(round(left), 2))
        rng.shuffle(shape)
        found.append(permute(f"{kind} {shape} to {order}".replace(", ", ","), kind, shape, order))
    return found
