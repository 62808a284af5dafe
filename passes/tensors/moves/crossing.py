"""Chooses the box for a source that is walked in another order than the target, so that both touch long runs.

Each side's run is the first few dims of its chain. Where the runs share no dim, each is flattened into one side of
a rectangle. Where they do, as with an inner axis of 3, the small dims lie *whole* inside the box, and their sizes
become constants of the variant.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, product
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.targets.target import SECTOR_BYTES
from tilekernel.passes.tensors.moves.box_costs import Choice, Shape, Side, best_choice
from tilekernel.passes.tensors.moves.boxes import RUN_BYTES, TILE_BYTES, Box
from tilekernel.passes.tensors.moves.space import Dim, NeedsConstants, Space

_MOST_CHANNELS = 4
_LONG_SIDE = 1024  # a ragged last tile no longer matters
_BAND_TILES = 256  # with more along the faster side, a tile's neighbour on the other runs too late to share lines


@dataclass(frozen=True)
class _Candidate:
    """One way to cut the dims into a box's two runs. `heads` and `tails` list the source's, then the target's."""

    whole: list[Dim]
    heads: list[list[Dim]]
    tails: list[list[Dim]]
    shape: Shape
    choice: Choice


def crossing_box(space: Space, source: st.Access) -> Box | None:
    """The cheapest box that takes `source` through LDS, or `None` where LDS would not help."""
    dims = space.dims(space.formulas(source) + space.formulas(space.target))
    chains = [space.chain(source, dims), space.chain(space.target, dims)]
    size = max(source.type.whole_bytes, space.target.type.whole_bytes)
    if not all(chains) or not space.depends(source, chains[1][0]):
        return None
    if chains[0][0] == chains[1][0] and (1 in map(len, chains) or not _is_short(space, chains[0][0], size)):
        return None
    runs = [RUN_BYTES // 2, RUN_BYTES, 2 * RUN_BYTES, 4 * RUN_BYTES] if _fills_the_chip(space, size) else [RUN_BYTES]
    prefixes = dict.fromkeys(tuple(_prefix(space, chain, run // size) for chain in chains) for run in runs)
    candidates = [found for pair in prefixes if (found := _candidate(space, source, chains, pair, size))]
    if space.unit.is_broad:
        usual = [each for each in candidates if all(_is_usual(space, dim) for dim in each.whole)]
        plain = None if usual else _candidate(space, source, chains, [(chain[0],) for chain in chains], size)
        candidates = [plain] if plain else usual
    if not candidates:
        return None
    best = min(candidates, key=lambda candidate: candidate.choice)
    if unknown := frozenset().union(*(dim.extent.symbols for dim in best.whole)):
        raise NeedsConstants(unknown)
    return _box(space, source, dims, best)


def _is_usual(space: Space, dim: Dim) -> bool:
    """Whether a variant that is limited to this dim's size would serve many calls."""
    return dim.extent.constant is not None or space.unit.expects_at_most(dim.extent, _MOST_CHANNELS)


def _is_short(space: Space, inner: Dim, size: int) -> bool:
    """Whether an inner axis that both sides share needs help from LDS. The ends of a misaligned one cost more."""
    if not space.is_large or space.unit.expects_at_most(RUN_BYTES // size, inner.extent):
        return False
    aligned = space.is_aligned(space.target, inner, max(MAX_ACCESS_BYTES // size, 1))
    return not (aligned and space.unit.expects_at_most(RUN_BYTES // (2 * size), inner.extent))


def _fills_the_chip(space: Space, size: int) -> bool:
    """Smaller tensors get small boxes, so that every compute unit has several, and few variants."""
    return space.is_large and space.unit.expects_at_most(
        UNITS * 4 * TILE_BYTES, product(a.extent for a in space.axes) * size
    )


def _prefix(space: Space, chain: Sequence[Dim], elements: int) -> tuple[Dim, ...]:
    """The fewest dims of a chain that hold `elements`."""
    count = 1
    while (
        count < len(chain) and space.is_large and space.unit.expects_at_most(Dim.of(chain[:count]).extent, elements - 1)
    ):
        count += 1
    return tuple(chain[:count])


def _candidate(
    space: Space, source: st.Access, chains: Sequence[list[Dim]], prefixes: Sequence[tuple[Dim, ...]], size: int
) -> _Candidate | None:
    unit, lead = space.unit, space.statements[0]
    if all(a == b for a, b in zip(*prefixes)) or not all(space.depends(source, dim) for dim in prefixes[1]):
        return None
    whole = _whole_dims(*prefixes)
    heads = [chain[: next((n for n, dim in enumerate(chain) if dim not in whole), len(chain))] for chain in chains]
    tails = _tails(space, chains, prefixes, heads, whole)
    most = min(2 * TILE_BYTES, unit.target.lds_bytes // 4) if _fills_the_chip(space, size) else TILE_BYTES // 4
    elements = unit.hint(Dim.of(whole).extent) or 1
    if elements * size > 2 * TILE_BYTES:
        return None
    sides = []
    for access, head, tail, alignment in zip((source, space.target), heads, tails, (MAX_ACCESS_BYTES, SECTOR_BYTES)):
        aligned = not space.is_large or space.is_aligned(access, Dim.of(head + tail), max(alignment // size, 1))
        sides.append(Side(unit.hint(Dim.of(head).extent) or 1, _typical(space, Dim.of(tail).extent, size), aligned))
    in_words = any(chains[side][0] not in heads[1 - side] + tails[1 - side] for side in (0, 1))
    forwards = space.slope(space.offset(space.target), chains[1][0]) == 1
    may_halo = (
        forwards and len(space.statements) == 1 and not lead.gathers and source.type.bits == space.target.type.bits
    )
    shared = tails[0] == tails[1] != []
    in_pixels = len(whole) == 1 and heads == [whole, whole] and all(tails) and not shared and forwards
    in_pixels = in_pixels and _crosses_whole(space, elements)
    shape = Shape(sides[0], sides[1], shared, elements, size, in_words, may_halo, most, in_pixels)
    return _Candidate(whole, heads, tails, shape, best_choice(shape))


def _crosses_whole(space: Space, channels: int) -> bool:
    """Whether a pixel that both runs start with should cross LDS in one piece. Wide channels are words already."""
    element = space.target.type
    one_access = element.bits < 32 or channels & (channels - 1) == 0
    return one_access and element.nbytes(channels) <= MAX_ACCESS_BYTES and not space.wants_engine


def _whole_dims(first: Sequence[Dim], second: Sequence[Dim]) -> list[Dim]:
    """A dim that both runs need cannot be flattened into either side, nor can those before it."""
    whole: list[Dim] = []
    for prefix, other in ((first, second), (second, first)):
        shared = [n for n, dim in enumerate(prefix) if dim in other]
        whole += prefix[: min(shared[-1] + 1, len(prefix) - 1)] if shared else []
    return list(dict.fromkeys(whole))


def _tails(
    space: Space,
    chains: Sequence[list[Dim]],
    prefixes: Sequence[Sequence[Dim]],
    heads: Sequence[list[Dim]],
    whole: list[Dim],
) -> list[list[Dim]]:
    """The dims of each side, which grow in turn until they are long. The two are disjoint or the same single dim."""
    tails = [[dim for dim in prefix if dim not in whole] for prefix in prefixes]
    growing = space.is_large and not (tails[0] and tails[0] == tails[1])
    while growing:
        growing = False
        for side in (1, 0):
            following = chains[side][len(heads[side] + tails[side]) :][:1]
            free = following and following[0] not in whole + tails[1 - side]
            if free and space.unit.expects_at_most(Dim.of(tails[side]).extent, 2 * _LONG_SIDE):
                tails[side] += following
                growing = True
    return tails


def _typical(space: Space, extent: Index, size: int) -> float:
    """Stands for every extent of this variant's class: the largest of them, or infinity for all long ones."""
    unit, value = space.unit, space.unit.hint(extent)
    fine = _fills_the_chip(space, size)
    if extent.constant is not None:
        return extent.constant
    if value is None or not space.is_large or not unit.expects_at_most(extent, _LONG_SIDE if fine else 32):
        return math.inf
    step = 1 << max((value - 1).bit_length() - (4 if fine else 1), 0)
    top = max(value + -value % step, 2)
    unit.expects(at_least(top, extent), at_least(extent, min(top - step + 1, value)))
    return top


def _box(space: Space, source: st.Access, dims: list[Dim], best: _Candidate) -> Box:
    choice, shape, sides = best.choice, best.shape, [Dim.of(tail) for tail in best.tails]
    # Tiles that share cache lines should run close together.
    walk = (0, 1) if shape.source.extent < math.inf else (1, 0)
    lengths = {sides[side]: (choice.source, choice.target)[side] for side in walk if sides[side].axes}
    far_apart = (
        len(lengths) == 2
        and walk == (1, 0)
        and not shape.source.aligned
        and space.unit.expects_at_most(_BAND_TILES * choice.target, sides[1].extent)
    )
    lengths = {dim: dim.extent.offset for dim in best.whole} | lengths
    # Where both runs are short, the box takes several positions of all the other dims.
    rest = [dim for dim in dims if dim not in best.whole + best.tails[0] + best.tails[1]]
    several = min(shape.most_bytes, TILE_BYTES) // (2 * math.prod(lengths.values()) * shape.size)
    lengths |= {Dim.of(rest): several} if rest and several > 1 else dict.fromkeys(rest, 1)
    runs = [tuple(head + [side] * bool(side.axes)) for head, side in zip(best.heads, sides)]
    defaults: dict[str, int | str] = {"order": "grouped"} if far_apart else {}
    if _fills_the_chip(space, shape.size) and space.launch is None:  # a join has one block
        defaults["block"] = choice.block
    return Box(lengths, source, runs[0], runs[1], choice.halo, defaults, shape.in_pixels)
