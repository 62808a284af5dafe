"""How the registers of one workgroup are shared between its producer and its consumers."""

from tilekernel.passes.targets.nvidia.ptx import WARPGROUP
from tilekernel.passes.targets.target import Target

AMPLE_REGISTERS = 64  # besides its accumulators, what lets a thread run an epilogue without spills

_PRODUCER_CHOICES = (40, 32, 24)
_USUAL = 232  # for a consumer. More leaves the producer so few that it may spill
_MOST = 240
_BESIDES_SUMS = 48


def traded_registers(target: Target, consumers: int, sums: int = 0) -> tuple[int, int]:
    """What each thread of a producer warpgroup keeps, and what each consumer then has."""
    threads, granule = consumers + WARPGROUP, target.compute_unit.granule
    pool = target.register_limit(threads) * threads
    most = _MOST if sums + _BESIDES_SUMS > _USUAL else _USUAL
    shares = [
        (kept, min((pool - kept * WARPGROUP) // consumers // granule * granule, most)) for kept in _PRODUCER_CHOICES
    ]
    return max(shares, key=lambda share: share[1])
