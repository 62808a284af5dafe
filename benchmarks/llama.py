"""Small Llamas in eager PyTorch, with their products through `ops.matmul` and through PyTorch's own, in milliseconds.

python benchmarks/llama.py [--json FILE]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from harness import Report, warm_caches
from torch import Tensor
from torch.nn import functional

import tilekernel as tk

Linear = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def depth(self) -> int:
        return self.width // self.heads

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """The shape of each weight of a layer."""
        square, keys = (self.width, self.width), (self.key_heads * self.depth, self.width)
        up, down = (self.hidden, self.width), (self.width, self.hidden)
        return {"q": square, "k": keys, "v": keys, "o": square, "gate": up, "up": up, "down": down}


MODELS = {
    "Llama 3.2 1B": Sizes(layers=16, width=2048, hidden=8192, heads=32, key_heads=8, vocabulary=128256),
    "SmolLM2 360M": Sizes(layers=32, width=960, hidden=2560, heads=15, key_heads=5, vocabulary=49152),
}
CONTEXT = 4096
# For a number of new tokens, the most time that they may take, as a multiple of PyTorch's.
GOALS = {1: 1.1, CONTEXT: 1.0}
_ROUNDS = 40
# Our logits may be this many times as far from those of f32 products as PyTorch's are.
_TOLERANCE = 1.25

LINEARS: dict[str, Linear] = {"tilekernel": lambda x, weight: tk.ops.matmul(x, weight.T), "PyTorch": functional.linear}


def random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


class Llama:
    """A model with random bf16 weights, whose cache of keys and values is full."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.gain = sizes, 1 + random(sizes.width) / 10
        self.embedding = random(sizes.vocabulary, sizes.width)
        self.layers = [
            {name: random(*shape) / shape[1] ** 0.5 for name, shape in sizes.projections.items()}
            | {name: random(1, sizes.key_heads, CONTEXT, sizes.depth) for name in ("keys", "values")}
            for _ in range(sizes.layers)
        ]
        rates = 500_000 ** -(torch.arange(0, sizes.depth, 2) / sizes.depth)
        angles = torch.outer(torch.arange(CONTEXT), rates).cuda()
        self.cos = torch.cat([angles.cos(), angles.cos()], -1).bfloat16()
        self.sin = torch.cat([-angles.sin(), angles.sin()], -1).bfloat16()

    def logits(self, tokens: Tensor, linear: Linear) -> Tensor:
        """The tokens take the last places of the context: one place, or all of them."""
        x = functional.embedding(tokens, self.embedding)
        for layer in self.layers:
            x = x + self._attention(self._norm(x), layer, linear)
            normed = self._norm(x)
            x = x + linear(functional.silu(linear(normed, layer["gate"])) * linear(normed, layer["up"]), layer["down"])
        return linear(self._norm(x), self.embedding)

    def _norm(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.gain.shape, self.gain, 1e-5)

    def _attention(self, x: Tensor, layer: dict[str, Tensor], linear: Linear) -> Tensor:
        count, depth = x.shape[1], self.sizes.depth
        q, k, v = (linear(x, layer[name]).view(1, count, -1, depth).transpose(1, 2) for name in "qkv")
        cos, sin = self.cos[-count:], self.sin[-count:]
        q, k = (each * cos + each.roll(depth // 2, -1) * sin for each in (q, k))
        layer["keys"][:, :, -count:], layer["values"][:, :, -count:] = k, v
        mixed = functional.scaled_dot_product_attention(
            q, layer["keys"], layer["values"], is_causal=count > 1, enable_gqa=True
        )
        return linear(mixed.transpose(1, 2).reshape(x.shape), layer["o"])


def compile_product(shape: tuple[int, int, int]) -> None:
    count, columns, depth = shape
    LINEARS["tilekernel"](random(1, count, depth), random(columns, depth))


def products() -> list[tuple[int, int, int]]:
    weights = [shape for s in MODELS.values() for shape in (*s.projections.values(), (s.vocabulary, s.width))]
    return [(count, *shape) for count in GOALS for shape in dict.fromkeys(weights)]


def check(model: Llama, tokens: Tensor) -> None:
    want = model.logits(tokens, lambda x, weight: functional.linear(x.float(), weight.float()).bfloat16()).float()
    errors = {who: float((model.logits(tokens, linear) - want).norm() / want.norm()) for who, linear in LINEARS.items()}
    assert errors["tilekernel"] <= _TOLERANCE * errors["PyTorch"], f"the logits are wrong: {errors}"


def wall_seconds(run: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def replay_of(run: Callable[[], object]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def compare(report: Report, name: str, runs: dict[str, Callable[[], object]]) -> float:
    """Gives our time over PyTorch's. The runs take turns, in both orders, as the card slows down when it warms up."""
    rounds = [{who: wall_seconds(runs[who]) for who in list(runs)[:: (-1) ** turn]} for turn in range(_ROUNDS)]
    times = {who: statistics.median(each[who] for each in rounds) * 1e3 for who in runs}
    ratio = times["tilekernel"] / times["PyTorch"]
    report.row(name, ratio=ratio, **times)
    return ratio


@torch.inference_mode()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options, report = parser.parse_args(), Report("Llama, milliseconds")
    warm_caches(compile_product, products(), 12)
    for name, sizes in MODELS.items():
        model = Llama(sizes)
        for count, most in GOALS.items():
            tokens, case = torch.randint(sizes.vocabulary, (1, count), device="cuda"), f"{name}, tokens = {count}"
            check(model, tokens)
            runs: dict[str, Callable[[], object]] = {
                who: partial(model.logits, tokens, linear) for who, linear in LINEARS.items()
            }
            report.goal(f"{case}: at most {most} times PyTorch's time", compare(report, case, runs) <= most)
            if count == 1:
                compare(report, f"{case}, in a graph", {who: replay_of(run) for who, run in runs.items()})
    return report.finish(options.json)


if __name__ == "__main__":
    sys.exit(main())
