"""Seeded random permutations, with random views, types and schedules, and NumPy's answer to each."""

import math
import random
from dataclasses import dataclass

import numpy as np

from tilekernel.core.elements import Element

SENTINEL = 0x5A


@dataclass
class Move:
    source: str
    src: np.ndarray
    dst: np.ndarray
    arena: np.ndarray  # the bytes that `dst` is a view of
    want: np.ndarray  # what `arena` should become

    def __str__(self):
        return f"{self.source}\nsrc {self.src.shape} {self.src.strides}, dst {self.dst.shape} {self.dst.strides}"


def random_view(rng, shape, dtype):
    """A function from an arena of bytes to a view of it, and the arena's size."""
    plain = rng.random() < 0.55
    order = list(range(len(shape))) if plain or rng.random() < 0.5 else rng.sample(range(len(shape)), len(shape))
    steps = [1 if plain else rng.choice([1, 1, 1, 1, 1, -1, 2]) for _ in shape]
    whole = [size * abs(step) + (0 if plain else rng.choice([0, 0, 0, 1, 8])) for size, step in zip(shape, steps)]
    start = rng.choice([0, 0, 0, 1, 3, 8])

    def view(arena):
        base = arena.view(dtype)[start : start + math.prod(whole)].reshape([whole[k] for k in order])
        stepped = base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        return stepped[tuple(map(slice, shape))]

    return view, (math.prod(whole) + start + 8) * dtype.itemsize


def random_shape(rng, elements):
    rank, left, shape = rng.choice([1, 2, 2, 2, 3, 3, 4, 5, 6, 8, 12]), elements, []
    for remaining in range(rank, 1, -1):
        even = left ** (1 / remaining) * math.exp(rng.uniform(-1, 1))
        shape.append(max(rng.choice([round(even), round(even), 1 << round(math.log2(even + 1)), 3]), 1))
        left /= shape[-1]
    shape.append(max(round(left), 1))
    rng.shuffle(shape)
    return shape


def random_schedule(rng, rank, engines):
    choices = {
        "via": engines,
        "block": [64, 96, 128, 512],
        "groups": [1, 3, 50],
        "order": ["interleaved", "random", "grouped"],
        "stages": [2, 3],
        "cache": ["stream", "keep", "last_use", "bypass"],
        "tile": [[rng.choice([3, 8, 16, 32]) for _ in range(min(rank, 2))]],
    }
    keys = [f"{key} = {rng.choice(values)}" for key, values in choices.items() if rng.random() < 0.12]
    return f"with {', '.join(keys)}" if keys else ""


def random_move(seed, engines):
    rng = random.Random(seed)
    kind = Element(rng.choice(["u8", "u8", "f16", "bf16", "f32", "f32", "f8e5m2", "i64", "c128"]))
    converts = kind is Element.U8 and rng.random() < 0.3
    result = rng.choice([Element.F16, Element.I32, Element.F64]) if converts else kind
    shape = random_shape(rng, rng.choice([50, 3000, 70_000, 70_000, kind.count_in(600_000)]))
    axes = range(len(shape))
    order, flipped = rng.sample(axes, len(axes)), [k for k in axes if rng.random() < 0.1]
    subscripts = ", ".join(f"N{k} - 1 - i{k}" if k in flipped else f"i{k}" for k in axes)
    source = f"""kernel move(src: {kind}[{", ".join(f"N{k}" for k in axes)}],
        out dst: {result}[{", ".join(f"N{k}" for k in order)}]) {{
      reorder dst[{", ".join(f"i{k}" for k in order)}] = src[{subscripts}] {random_schedule(rng, len(shape), engines)}
    }}"""
    view, nbytes = random_view(rng, shape, kind.dtype)
    src = view(np.random.default_rng(rng.getrandbits(32)).integers(256, size=nbytes, dtype=np.uint8))
    view, nbytes = random_view(rng, [shape[k] for k in order], result.dtype)
    arena, want = np.full((2, nbytes), SENTINEL, np.uint8)
    view(want)[...] = np.flip(src, flipped).transpose(order)
    return Move(source, src, view(arena), arena, want)
