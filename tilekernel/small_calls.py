"""Limits the variants that small calls compile, since no variant could save them the time that it takes to compile.

Every question that a pass asks can double a kernel's variants, and with many tensors no set of questions is coarse
enough. So once a kernel has a few for small calls, a small call that none of them serves takes the general one.
"""

import math
from collections.abc import Mapping

from tilekernel.core.launch_facts import SMALL_CALL
from tilekernel.core.records import Interface, Scratch, Variant

SMALL_ENTRY = "small-"  # starts the names of the cache's entries that were compiled for small calls

_MOST_VARIANTS = 8
_LONG_AXIS = 4096  # a product's sum of this length is worth splitting, however few its results are


def is_small_call(interface: Interface, facts: Mapping[str, int]) -> bool:
    shapes = [[int(length.evaluate(facts)) for length in p.shape] for p in interface.parameters if p.shape is not None]
    has_long_rows = any(len(shape) > 1 and max(shape) >= _LONG_AXIS for shape in shapes)
    return sum(map(math.prod, shapes)) <= SMALL_CALL and not has_long_rows


def has_enough_small(variants: Mapping[str, Variant]) -> bool:
    """For a kernel's variants, by their entries' names.

    Those with scratch memory do not count. They split a sum, which the general variant would add in another order.
    """
    small = (variant for name, variant in variants.items() if name.startswith(SMALL_ENTRY))
    return sum(not any(isinstance(step, Scratch) for step in each.steps) for each in small) >= _MOST_VARIANTS
