"""What a wave may have in flight, and what a wait leaves of it.

Each access joins a queue, whose accesses finish in order. A wait until its counter is at most `n` leaves only the `n`
youngest of a queue, whatever other queues share the counter. So a queue is kept as a tuple whose entry `n - 1` is the
union of those `n` youngest, over all paths. Entries hold registers and the marks below, and repeats at the end are cut.
"""

from functools import lru_cache
from itertools import zip_longest

from tilekernel.compiler.codegen.checker.chips import Chip
from tilekernel.compiler.codegen.checker.instructions import REGISTER_BITS, Instruction

Queue = tuple[int, ...]

LDS_READ, LDS_WRITE, GLOBAL_WRITE, SCRATCH_WRITE, ACCESS, WRITEBACK, INVALIDATION, ARRIVAL = (
    1 << REGISTER_BITS + number for number in range(8)
)

# The queues that each counter counts.
QUEUES = {
    "vmcnt": ("loads",),
    "loadcnt": ("loads",),
    "vscnt": ("stores",),
    "storecnt": ("stores",),
    "lgkmcnt": ("lds", "scalar"),
    "dscnt": ("lds",),
    "kmcnt": ("scalar",),
    "xcnt": ("vector sources", "scalar sources"),
}
UNORDERED = ("scalar", "scalar sources")  # only a wait for 0 says anything about these


def is_arrival(instruction: Instruction) -> bool:
    """Whether an atomic hands data between workgroups, unless its function is `relaxed`."""
    return "atomic" in instruction.traits and "load" in instruction.traits and "cmpswap" not in instruction.name


@lru_cache(maxsize=1 << 14)
def entry_of(instruction: Instruction, chip: Chip) -> tuple[str, int] | None:
    """Gives the queue that an instruction joins, and its entry. `copies` follows the engines' own counters."""
    traits = instruction.traits
    stores = "loads" if chip.generation == 9 else "stores"
    marks = (SCRATCH_WRITE if "scratch" in traits else GLOBAL_WRITE) if "store" in traits else 0
    if "ds" in traits:
        return "lds", instruction.writes | LDS_READ * ("lds_read" in traits) | LDS_WRITE * ("lds_write" in traits)
    if "smem" in traits:
        return "scalar", instruction.writes | ACCESS
    if "load" in traits or "direct" in traits:
        return "loads", instruction.writes | marks | ACCESS | ARRIVAL * is_arrival(instruction)
    if "store" in traits:
        return stores, marks | ACCESS
    if "writeback" in traits:
        return stores, WRITEBACK
    if instruction.name in ("global_inv", "buffer_inv"):
        return "loads", INVALIDATION
    return None


def pushed(queue: Queue, entry: int) -> Queue:
    return _cut([entry, *[older | entry for older in queue]])


def merged(first: Queue, second: Queue) -> Queue:
    if not first or not second or first == second:
        return first or second
    shorter = min(first, second, key=len)
    return _cut([a | b for a, b in zip_longest(first, second, fillvalue=shorter[-1])])


def _cut(entries: list[int]) -> Queue:
    return tuple(entries[: entries.index(entries[-1]) + 1])
