"""What the simulator knows of each chip. The passes keep their own table, so that a wrong fact cannot cancel out."""

from dataclasses import dataclass
from enum import Flag, auto


class Has(Flag):
    """Groups of instructions that only some chips have."""

    BASICS = 0
    GFX9 = auto()  # MFMA, loads straight to LDS, DPP across rows
    CDNA2_ONLY = auto()  # the MFMAs that later chips dropped
    CDNA3 = auto()
    CDNA4 = auto()
    WAVE32 = auto()  # permlane16, DPP row_share and row_xmask
    WMMA_RDNA3 = auto()
    WMMA_RDNA4 = auto()
    GFX12 = auto()  # split barriers and split wait counters
    GFX1250 = auto()  # TDM, async copies, its own WMMAs and transposing reads
    WAITCNT = auto()
    FP8 = auto()
    PERMLANE16_SWAP = auto()
    BUFFER_RANGE_MODES = auto()  # a buffer descriptor chooses how its range is checked


@dataclass(frozen=True)
class Chip:
    name: str
    wave: int
    lds_bytes: int
    lds_banks: int
    features: Has
    fnuz: bool = False  # its fp8 instructions use the `fnuz` kinds
    direct_load_sizes: tuple[int, ...] = ()  # bytes for each lane of a load straight to LDS
    max_cluster: int = 1  # workgroups

    @property
    def wide_read_cycles(self) -> str | None:
        """For each of 32 lanes, the cycle in which LDS serves its 16-byte read. `None` if neighbours go together."""
        if Has.GFX12 in self.features:
            return None
        return "00001111111100001111000000001111" if self.lds_banks == 64 else "00001111222233331111000033332222"


_GFX9 = Has.GFX9 | Has.WAITCNT
_CDNA3 = _GFX9 | Has.CDNA3 | Has.FP8
_RDNA = Has.WAVE32 | Has.BUFFER_RANGE_MODES
_GFX12 = Has.WAVE32 | Has.GFX12 | Has.FP8
_RDNA3 = _RDNA | Has.WAITCNT | Has.WMMA_RDNA3
_RDNA4 = _RDNA | _GFX12 | Has.WMMA_RDNA4

CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx90a", 64, 64 << 10, 32, _GFX9 | Has.CDNA2_ONLY, direct_load_sizes=(1, 2, 4)),
        Chip("gfx942", 64, 64 << 10, 32, _CDNA3, fnuz=True, direct_load_sizes=(1, 2, 4)),
        Chip("gfx950", 64, 160 << 10, 64, _CDNA3 | Has.CDNA4 | Has.PERMLANE16_SWAP, False, (1, 2, 4, 12, 16)),
        *(Chip(name, 32, 64 << 10, 32, _RDNA3) for name in ("gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151")),
        *(Chip(name, 32, 64 << 10, 32, _RDNA4) for name in ("gfx1200", "gfx1201")),
        Chip("gfx1250", 32, 320 << 10, 64, _GFX12 | Has.GFX1250 | Has.PERMLANE16_SWAP, max_cluster=16),
    )
}
