"""The symbols that a launch binds besides sizes and integer scalars. Guards and arguments are formulas over them."""

from enum import IntEnum

from tilekernel.core.index import Index, symbol

# Addresses matter to a variant only modulo this many bytes. Scratch memory is aligned to it.
ALIGNMENT = 256

# A call whose tensors have at most this many elements in all costs little but its launch.
SMALL_CALL = 3 << 16

# The device's number of compute units.
UNITS = symbol("device.units")

# 1 if a written tensor may share memory with another parameter, else 0.
ALIASED = symbol("call.aliased")

# No call binds these two. They mark the examples of a bundle's variants.
BROAD = "example.broad"  # it stands for many sizes, so no small gain is worth a narrower guard
UNALIGNED = "example.unaligned"  # it stands for any alignment, and so relies on none that it has by luck
# Nor this one. It marks an example whose variant gets a launch description, in which a box cannot be a formula.
DESCRIBED = "example.described"


class Memory(IntEnum):
    """What kind of allocation a tensor lives in."""

    DEVICE = 0
    FINE_GRAINED = 1
    PINNED_HOST = 2
    MANAGED = 3
    PEER = 4


class Overlap(IntEnum):
    """How two tensors lie to each other."""

    NONE = 0
    SAME_VIEW = 1
    PARTIAL = 2


def stride(tensor: str, axis: int) -> Index:
    """In elements. An axis of length 0 or 1 gets the stride that it would have in a dense, row-major tensor:
    the next axis's length times its stride, or 1 for the last.
    """
    return symbol(f"{tensor}.stride{axis}")


def misalignment(tensor: str) -> Index:
    """How many elements the one at position 0 lies past a multiple of `ALIGNMENT` bytes."""
    return symbol(f"{tensor}.misalignment")


def memory(tensor: str) -> Index:
    """A `Memory`. Bound only for the targets of atomics."""
    return symbol(f"{tensor}.memory")


def overlap(written: str, other: str) -> Index:
    """An `Overlap`. Bound only where `ALIASED` is 1, so no bundle or launch description uses it."""
    return symbol(f"{written}.{other}.overlap")
