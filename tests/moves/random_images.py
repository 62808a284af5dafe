"""Seeded random kernels on images of small pixels, on random views, and NumPy's answer to each."""

import math
import random

import numpy as np

from moves.random_moves import SENTINEL, Move, random_schedule, random_view
from tilekernel.core.elements import Element

# Positions on an axis of length `n`, as `.tk` and NumPy both read them.
EDGES = [
    "min(max({i} - {k}, 0), {n} - 1)",
    "min({i} + {k}, {n} - 1)",
    "min(max({n} + {k} - {i}, 0), {n} - 1)",
    "({i} - {k}) % {n}",
    "{n} - 1 - abs(({i} - {k}) % (2 * {n} - 2) - ({n} - 1))",
    "min({i} // 2, {n} - 1)",
    "min(2 * {i}, {n} - 1)",
]


def random_position(rng, variable, size, grows):
    if grows:
        return rng.choice(EDGES).format(i=variable, n=size, k=rng.choice([1, 2, 5, 40, 300]))
    return rng.choice([variable, f"{size} - 1 - {variable}"])


def random_strands(rng, channels):
    """Ranges of channels that cover a pixel, in any order. One may be missing."""
    cuts = [0, *(cut for cut in range(1, channels) if rng.random() < 0.75), channels]
    strands = rng.sample(list(map(range, cuts, cuts[1:])), len(cuts) - 1)
    return strands[: -1 if len(strands) > 2 and rng.random() < 0.15 else None]


def random_image(seed, engines):
    rng = random.Random(seed)
    kind = Element(rng.choice(["u8", "u8", "u8", "i16", "f16", "f32", "i64"]))
    result = rng.choice([kind, kind, kind, Element.U8, Element.F16, Element.I32, Element.F64])
    channels, grows, turned = rng.choice([1, 2, 3, 3, 3, 4, 5, 6, 7, 9, 15]), rng.random() < 0.4, rng.random() < 0.45
    images, pixels = rng.choice([1, 2]), rng.choice([60, 2000, 70_000 // channels, 70_000 // channels])
    width = rng.choice([max(round(math.sqrt(pixels) * math.exp(rng.uniform(-1, 1.5))), 2), 16, 64, 160])
    shape = [images, max(pixels // (images * width) + 1, 2), width, channels]
    sizes, extra = ["W", "H"] if turned else ["H", "W"], rng.choice([0, 3, 16, 90]) * grows
    rows, columns = (random_position(rng, *each, grows) for each in zip("xy" if turned else "yx", "HW"))
    value = rng.choice(["{}", "{}", "{}", "{} + {c}", "max({}, src[0, 1, 1, {c}])", "pad({}, 7)"])
    shift = rng.choice([1, 20]) * value.startswith("pad")
    read = f"src[n, {rows}, {columns} - {shift}, {rng.choice(['{c}', '{c}', '{c}', 'C - 1 - {c}', '0'])}]"
    value, schedule = value.replace("{}", read), random_schedule(rng, 4, engines)
    strands = random_strands(rng, channels) if rng.random() < 0.3 else [None]
    # Each statement, and the channels that it writes.
    lines, written = [], []
    for number, strand in enumerate(strands):
        target, channel = "dst[n, y, x, c]", "c"
        if strand and len(strand) == 1:
            target, channel = f"dst[n, y, x, {strand.start}]", str(strand.start)
        elif strand:
            target, channel = f"dst[:, :, :, {strand.start}:{strand.stop}][n, y, x, c]", f"(c + {strand.start})"
        lines.append(f"reorder {target} = {value.format(c=channel)}{f' + {number}' * bool(number)} {schedule}")
        written.append(strand or range(channels))
    body = "\n".join(lines)
    source = f"""{rng.choice(["", f"const C = {channels}"])}
    kernel move(src: {kind}[N, H, W, C], out dst: {result}[N, {sizes[0]} + {extra}, {sizes[1]} + {extra}, C]) {{
      {body}
    }}"""
    view, nbytes = random_view(rng, shape, kind.dtype)
    src = view(np.zeros(nbytes, np.uint8))
    src[...] = np.random.default_rng(rng.getrandbits(32)).integers(200, size=shape)
    names = dict(zip("NHWC", shape))
    lengths = [images, *(names[size] + extra for size in sizes), channels]
    view, nbytes = random_view(rng, lengths, result.dtype)
    arena, want = np.full((2, nbytes), SENTINEL, np.uint8)
    names |= dict(zip("nyxc", np.ogrid[tuple(map(slice, lengths))]))
    names |= {"min": np.minimum, "max": np.maximum, "pad": lambda inside, fill: inside}
    names["src"] = np.pad(src.astype(np.int64), [(0, 0), (0, 0), (0, shift), (0, 0)], constant_values=7)
    values = np.broadcast_to(eval(value.format(c="c"), names), lengths)
    for number, strand in enumerate(written):
        view(want)[..., strand] = values[..., strand] + number
    return Move(source, src, view(arena), arena, want)
