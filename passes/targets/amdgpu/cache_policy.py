"""`cache` and `scope` as the policy operand of AMD's buffer, async and TDM instructions."""

from tilekernel.passes.targets.target import Target


def policy_bits(target: Target, loads: bool, cache: str, scope: str | None) -> int:
    """`scope` is a policy's reach, so it does nothing without one."""
    encoding = target.cache_bits
    bits = (encoding.load if loads else encoding.store).get(cache, 0)
    return bits and bits | encoding.scopes.get(scope or "", 0)
