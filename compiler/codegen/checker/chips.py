"""What the checker knows of each chip, from LLVM's AMDGPU back end and its description of the memory model."""

from dataclasses import dataclass, replace
from enum import Enum, auto


class Quirk(Enum):
    """A hazard or a fault that only some chips of a generation have."""

    CDNA3_FORWARDING = auto()  # more results need wait states, and matrix instructions have other latencies
    CDNA4_LATENCIES = auto()
    SHIFT_BY_LAST_REGISTER = auto()
    F64_MFMA_HIDES_RESULT = auto()
    TRANSCENDENTAL_USE = auto()
    DUAL_PARITY = auto()
    MAD_FORWARDING = auto()
    SIXTEEN_INITIAL_SGPRS = auto()
    NOP_BEFORE_DEALLOCATION = auto()
    SCALAR_FORWARDING = auto()
    WAITS_BEFORE_SYSTEM_STORE = auto()
    COEXECUTION = auto()  # WMMA and transcendental instructions run beside later ones, with no interlock
    REPLAY = auto()  # an access may be issued again until its address is translated
    LATE_INVALIDATION = auto()  # a load can overtake an invalidation


@dataclass(frozen=True, eq=False)
class Chip:
    generation: int
    wave: int
    quirks: frozenset[Quirk]
    invalidations: tuple[str, ...]  # patterns of the instructions that an acquire across the device needs
    writeback: str = ""  # likewise for a release
    workgroup_invalidation: str = ""  # likewise for an acquire from a wave on the workgroup processor's other half

    def having(self, *quirks: Quirk) -> "Chip":
        return replace(self, quirks=self.quirks | set(quirks))


_DEVICE = " scope:SCOPE_(DEV|SYS)"
_CDNA2 = Chip(9, 64, frozenset({Quirk.SHIFT_BY_LAST_REGISTER, Quirk.F64_MFMA_HIDES_RESULT}), ("buffer_wbinvl1_vol",))
_CDNA3 = Chip(9, 64, frozenset({Quirk.CDNA3_FORWARDING}), ("buffer_inv.* sc1",), "buffer_wbl2.* sc1")
_RDNA35 = Chip(
    11,
    32,
    frozenset({Quirk.DUAL_PARITY, Quirk.NOP_BEFORE_DEALLOCATION}),
    ("buffer_gl1_inv", "buffer_gl0_inv"),
    workgroup_invalidation="buffer_gl0_inv",
)
_RDNA3 = _RDNA35.having(Quirk.TRANSCENDENTAL_USE, Quirk.MAD_FORWARDING)
_RDNA4 = Chip(
    12,
    32,
    frozenset({Quirk.SCALAR_FORWARDING, Quirk.WAITS_BEFORE_SYSTEM_STORE, Quirk.NOP_BEFORE_DEALLOCATION}),
    ("global_inv" + _DEVICE,),
    workgroup_invalidation="global_inv scope:SCOPE_(SE|DEV|SYS)",
)

CHIPS = {
    "gfx90a": _CDNA2,
    "gfx942": _CDNA3,
    "gfx950": _CDNA3.having(Quirk.CDNA4_LATENCIES),
    "gfx1100": _RDNA3.having(Quirk.SIXTEEN_INITIAL_SGPRS),
    "gfx1101": _RDNA3,
    "gfx1102": _RDNA3.having(Quirk.SIXTEEN_INITIAL_SGPRS),
    "gfx1150": _RDNA35,
    "gfx1151": _RDNA35,
    "gfx1200": _RDNA4,
    "gfx1201": _RDNA4,
    "gfx1250": Chip(
        12,
        32,
        frozenset({Quirk.COEXECUTION, Quirk.REPLAY, Quirk.LATE_INVALIDATION}),
        ("global_inv" + _DEVICE,),
        "global_wb" + _DEVICE,
    ),
}
