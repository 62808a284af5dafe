"""How the registers of one workgroup are shared between its producer and its consumers."""

from tilekernel.passes.targets.nvidia.ptx import WARPGROUP
from tilekernel.passes.targets.target import Target

AMPLE_REGISTERS = 64  # besides its accumulators, what lets a thread run an epilogue without spills

_PRODUCER_CHOICES = (40, 32, 24)
_MOST = 232


def traded_registers(target: Target, consumers: int) -> tuple[int, int]:
    """What each thread of a producer warpgroup keeps, and what each consumer then has."""
    threads, granule = consumers + WARPGROUP, target.compute_unit.granule
    pool = target.register_limit(threads) * threads
    shares = [
        (kept, min((pool - kept * WARPGROUP) // consumers // granule * granule, _MOST)) for kept in _PRODUCER_CHOICES
    ]
    return max(shares, key=lambda share: share[1])
