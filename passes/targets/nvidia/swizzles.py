"""The LDS layouts that TMA and `wgmma` both understand.

A plane is cut into strips 32, 64 or 128 bytes wide. The hardware XORs address bits 4 to 6 with bits 7 to 9, as many
of them as a strip's row has, so the pattern repeats every eight rows and a strip must start at such a boundary.
"""

from collections.abc import Sequence

from tilekernel.core.elements import Element
from tilekernel.passes.layout.lds import LdsLayout

WIDTHS = (128, 64, 32)
GRANULE = 16
PATTERN_ROWS = 8
BOX_ALIGNMENT = 128


def widest_strip(row_bytes: int) -> int | None:
    return next((width for width in WIDTHS if row_bytes % width == 0), None)


def swizzled(strip_bytes: int, element: Element) -> LdsLayout:
    return LdsLayout(
        panel=element.count_in(strip_bytes),
        granule=element.count_in(GRANULE),
        rows_per_phase=WIDTHS[0] // strip_bytes,
        phases=strip_bytes // GRANULE,
    )


def preferred_layout(shape: Sequence[int], element: Element) -> LdsLayout:
    """For a tile that TMA moves in parts of `shape`."""
    strip = widest_strip(element.nbytes(shape[-1]))
    if strip is None or len(shape) == 1 or shape[-2] % PATTERN_ROWS:
        return LdsLayout()
    return swizzled(strip, element)


def swizzle_bytes(layout: LdsLayout) -> int:
    """0 for a dense layout."""
    return layout.phases * GRANULE if layout.phases > 1 else 0


def alignment(layout: LdsLayout) -> int:
    return max(swizzle_bytes(layout) * PATTERN_ROWS, BOX_ALIGNMENT)
