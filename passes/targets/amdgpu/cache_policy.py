"""`cache` and `scope` as the policy operand of AMD's buffer, async and TDM instructions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilekernel.passes.targets.table import Target


@dataclass(frozen=True)
class _Encoding:
    """A policy that a table lacks is one that the chip has no bits for."""

    load: Mapping[str, int]
    store: Mapping[str, int]
    scopes: Mapping[str, int] = field(default_factory=dict)


_GLC, _SLC, _DLC = 1, 2, 4
_SC0, _NT, _SC1 = 1, 2, 16
_TH_NT, _TH_HT, _TH_LU, _DEVICE, _SYSTEM = 1, 2, 3, 2 << 3, 3 << 3

_ENCODINGS = {
    "glc": _Encoding({"stream": _GLC | _SLC, "bypass": _GLC}, {"stream": _GLC | _SLC}),
    "dlc": _Encoding(
        {"stream": _SLC | _DLC, "bypass": _GLC | _DLC}, {"stream": _GLC | _SLC | _DLC, "bypass": _GLC | _DLC}
    ),
    "sc": _Encoding(
        {"stream": _NT, "bypass": _SC0 | _SC1 | _NT},
        {"stream": _NT, "bypass": _SC0 | _SC1 | _NT},
        {"workgroup": _SC0, "agent": _SC1, "system": _SC0 | _SC1},
    ),
    "th": _Encoding(
        {"stream": _TH_NT, "keep": _TH_HT, "last_use": _TH_LU, "bypass": _TH_LU | _SYSTEM},
        {"stream": _TH_NT, "keep": _TH_HT, "bypass": _TH_LU | _SYSTEM},
        {"agent": _DEVICE, "system": _SYSTEM},
    ),
}


def policy_bits(target: Target, loads: bool, cache: str, scope: str | None) -> int:
    """`scope` is a policy's reach, so it does nothing without one."""
    encoding = _ENCODINGS[target.cache_bits]
    bits = (encoding.load if loads else encoding.store).get(cache, 0)
    return bits and bits | encoding.scopes.get(scope or "", 0)
