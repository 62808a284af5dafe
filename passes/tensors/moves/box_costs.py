"""A model of how fast a box moves, and the search for the best lengths of its two sides. Plain numbers.

Costs are times relative to a plain copy. The constants were fitted to random permutations on an H200.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.targets.target import SECTOR_BYTES

# What each run of memory costs besides its own bytes.
_RUN_BYTES = 16
_UNALIGNED_READ_BYTES = 24
_PARTIAL_SECTORS_BYTES = 150

_INSTRUCTIONS_FOR_FREE = 170  # for each 16 bytes, in the time that memory takes to move them
_BYTES_PER_THREAD = 64
_BYTES_TO_HIDE_LATENCY = 42  # of each thread
# A run of the target is a column of pixels in LDS. In a longer one than both of these, a wave's lanes share few banks.
_COLUMN_PIXELS = 64
_COLUMN_BYTES = 256
_BLOCKS = range(128, 513, 64)


@dataclass(frozen=True)
class Side:
    """A run is `head` elements of whole dims, times some length of a dim of `extent`, which is 1 if there is none."""

    head: int
    extent: float
    aligned: bool


@dataclass(frozen=True)
class Shape:
    source: Side
    target: Side
    shared: bool  # the two sides are one dim
    whole: int  # elements of all the whole dims
    size: int  # of an element
    in_words: bool  # one run's first dim is a row of the other, so LDS can be crossed in words
    may_halo: bool
    most_bytes: int
    in_pixels: bool  # both runs start with the one whole dim, which crosses LDS in one piece


@dataclass(frozen=True, order=True)
class Choice:
    cost: float
    source: int
    target: int
    halo: int
    block: int


def best_choice(shape: Shape) -> Choice:
    sector = max(SECTOR_BYTES // shape.size, 1)
    # A side that is all of the source's run must stay a whole number of vectors.
    grain = MAX_ACCESS_BYTES // shape.size if shape.shared and shape.source.head == 1 else 1
    halos = [0, -(-sector // (shape.target.head * grain)) * grain][: 1 + (shape.may_halo and not shape.target.aligned)]
    choices = []
    for halo in halos:
        targets = _lengths(shape, shape.target, sector, halo, grain)
        sources = _lengths(shape, shape.source, MAX_ACCESS_BYTES // shape.size, 0, 1)
        pairs = ((length, length) for length in targets) if shape.shared else itertools.product(sources, targets)
        choices += [_price(shape, source, target, halo) for source, target in pairs]
    return min(choices)


def _lengths(shape: Shape, side: Side, width: int, halo: int, least_grain: int) -> list[int]:
    """Powers of two, and those that cut a short side evenly. Runs are multiples of `width` wherever they can be."""
    if side.extent == 1:
        return [] if halo else [1]
    grain = max(width // math.gcd(width, side.head), least_grain)

    def candidates() -> Iterator[int]:
        for length in (1 << n for n in range((shape.most_bytes // (shape.size * shape.whole)).bit_length())):
            yield length - halo if side.head == 1 else length
        yield grain
        for tiles in range(1, 7) if side.extent < math.inf else ():
            even = math.ceil((side.extent + halo) / tiles)
            yield from (even, even + -even % grain)

    must_divide = halo or side.head == 1 or least_grain > 1
    fitting = (n for n in candidates() if 2 * halo < n < 2 * max(side.extent, grain))
    if shape.in_pixels and side is shape.target:
        fitting = (n for n in fitting if n <= max(_COLUMN_PIXELS, _COLUMN_BYTES // (shape.whole * shape.size)))
    return [n for n in dict.fromkeys(fitting) if not (must_divide and n % grain)]


def _price(shape: Shape, source: int, target: int, halo: int) -> Choice:
    size = shape.size
    source_tiles, source_used = _cut(shape.source, source, 0)
    target_tiles, target_used = _cut(shape.target, target, halo)
    source_used = target_used if shape.shared else source_used
    slots = shape.whole * size * (target + halo) * (1 if shape.shared else source)
    useful = shape.whole * size * target_used * (1 if shape.shared else source_used)
    reads_aligned = shape.source.aligned and _keeps_alignment(shape.source, source * size, source_tiles)
    writes_aligned = shape.target.aligned and _keeps_alignment(shape.target, target * size, target_tiles)
    partial = 0 if writes_aligned else _PARTIAL_SECTORS_BYTES / (target_tiles if halo else 1)
    reading = (_RUN_BYTES + _UNALIGNED_READ_BYTES * (not reads_aligned)) / (shape.source.head * source_used * size)
    memory = 1 + (reading + (_RUN_BYTES + partial) / (shape.target.head * target_used * size)) / 2
    width, narrow_stores = MAX_ACCESS_BYTES // size, not (writes_aligned or halo)
    # A narrow store works out its own address, which is dear unless the whole box is one run of the target.
    one_run = shape.whole == shape.target.head and (shape.shared or source == 1)
    if narrow_stores:
        instructions = 60 + (8 if one_run else 20) * width
    else:
        pieces = 0 if shape.in_words else -(-width // shape.whole) if shape.in_pixels else width
        instructions = 50 + 25 * (not reads_aligned) + 30 * bool(halo) + 9 * pieces
    # A thread crosses LDS with a few vectors at once, or with one for each position of a tiny whole dim.
    each = MAX_ACCESS_BYTES * shape.whole if shape.in_words and 1 < shape.whole < 4 else _BYTES_PER_THREAD
    block = next((threads for threads in _BLOCKS if threads * each >= slots), _BLOCKS[-1])
    latency = _BYTES_TO_HIDE_LATENCY * block / useful
    # The three overlap, but not perfectly.
    cost = (memory**6 + (instructions / _INSTRUCTIONS_FOR_FREE * slots / useful) ** 6 + latency**6) ** (1 / 6)
    crowding = 1 + 0.02 * slots / shape.most_bytes + (slots > shape.most_bytes) * slots / shape.most_bytes
    return Choice(cost * crowding, source, target, halo, block)


def _cut(side: Side, length: int, halo: int) -> tuple[float, float]:
    """The tiles along a side, and how much of its length each uses on average."""
    if side.extent == math.inf:
        return math.inf, length
    tiles = math.ceil((side.extent + halo) / length)
    return tiles, side.extent / tiles


def _keeps_alignment(side: Side, step_bytes: int, tiles: float) -> bool:
    return tiles == 1 or side.head * step_bytes % SECTOR_BYTES == 0
