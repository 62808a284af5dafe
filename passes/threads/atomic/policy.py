"""Who must see an atomic, and what may be assumed of the memory under it.

| Allocation | Scope | Coarse-grained | On this device |
|---|---|---|---|
| device | agent | yes | yes |
| fine-grained device | system | no | yes |
| pinned host, managed, a peer's, unknown | system | no | no |
"""

from dataclasses import dataclass

from tilekernel.core import launch_facts
from tilekernel.core.index import equal
from tilekernel.core.launch_facts import Memory
from tilekernel.core.statements import Statement
from tilekernel.passes.ir.unit import Unit


@dataclass(frozen=True)
class Policy:
    scope: str
    coarse: bool = False  # cached, so the cache's own float atomics reach it
    local: bool = False  # not across PCIe, which carries only integer add, swap and compare-and-swap


def policy_for(unit: Unit, statement: Statement) -> Policy:
    """May add guards on the kind of allocation, but only where the schedule leaves something open."""
    name, scope = statement.target.buffer, statement.schedule.get("scope")
    if unit.space(name) == "lds":
        return Policy("workgroup")
    promise = statement.schedule.get("memory", "auto")
    plain = (scope is None or promise != "fine") and _lives_in(unit, name, Memory.DEVICE)
    local = promise != "fine" and (plain or _lives_in(unit, name, Memory.FINE_GRAINED))
    policy = Policy(str(scope or ("agent" if plain else "system")), promise == "coarse" or (plain and local), local)
    memory = "coarse-grained memory" if policy.coarse else "any memory of this device" if local else "any memory"
    unit.note(f"atomics on {name} have {policy.scope} scope, and are safe on {memory}")
    return policy


def _lives_in(unit: Unit, tensor: str, kind: Memory) -> bool:
    if tensor in unit.scratch_names():
        return kind is Memory.DEVICE
    return unit.holds(equal(launch_facts.memory(tensor), int(kind)))
