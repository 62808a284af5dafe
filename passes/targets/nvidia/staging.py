"""The LDS slots through which a warp sends its part of an accumulator to TMA."""

from tilekernel.passes.targets.nvidia import swizzles
from tilekernel.passes.targets.nvidia.warpgroups import WARP_ROWS

SLOT_BYTES = WARP_ROWS * swizzles.WIDTHS[0]


def cut_columns(row_bytes: int) -> list[tuple[int, int]]:
    """The start and width in bytes of each chunk of a row."""
    chunks, start = [], 0
    for width in (*swizzles.WIDTHS, swizzles.GRANULE):
        while start + width <= row_bytes:
            chunks.append((start, width))
            start += width
    return chunks
