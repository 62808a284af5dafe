"""Pads the hazards of gfx9 that span a join of control flow.

LLVM looks back through each block only once. Where a branch skips a block, it may measure the long way alone.
"""

import re
from itertools import islice

from tilekernel.compiler.codegen.workarounds.listing import Listing, operands

_SCALAR_RESULT = 5  # wait states until memory accesses may read it, and the longest hazard that is not an MFMA's
_FORWARDING = 2


def pad_across_joins(listing: Listing) -> None:
    joins = listing.joins()
    for product in listing.find("v_mfma"):
        _pad_after(listing, product, _passes(listing.instruction(product)) + 4, joins)
    for branch in listing.find("s_cbranch"):
        for number in islice(listing.leading_to(branch), _SCALAR_RESULT - 1):
            if re.match(r"v_(?!mfma)|\w+_store_dwordx[34]", listing.instruction(number)):
                _pad_after(listing, number, _SCALAR_RESULT, joins)


def _pad_after(listing: Listing, first: int, horizon: int, joins: set[int]) -> None:
    paths, seen = [(number, 0, False) for number in listing.successors(first)], set()
    while paths:
        number, passed, joined = path = paths.pop()
        if path in seen:
            continue
        seen.add(path)
        passed += sum(map(_wait_states, listing.inserted.get(number, ())))
        joined, text = joined or number in joins, listing.instruction(number)
        while joined and (missing := _distance(listing.instruction(first), text) - passed) > 0:
            listing.inserted[number].append(f"s_nop {min(missing, 8) - 1}")
            passed += min(missing, 8)
        if (passed := passed + _wait_states(text)) < horizon:
            paths += [(successor, passed, joined) for successor in listing.successors(number)]


def _wait_states(instruction: str) -> int:
    name, _, count = instruction.partition(" ")
    return int(count, 0) + 1 if name == "s_nop" else 1


def _distance(first: str, second: str) -> int:
    """The wait states that must lie between two instructions, on the gfx9 chip that needs most."""
    if second.startswith(("s_", ".")):
        return 0
    if first.startswith("v_mfma"):
        return _distance_from_product(first, second)
    if not first.startswith("v_"):
        return _FORWARDING * bool(second.startswith("v_") and _results(second) & _registers(first))
    used = _results(first) & _registers(second)
    if any(name[0] == "s" or name == "vcc" for name in used):
        return _FORWARDING if re.match(r"v_(?!\w+lane_|div_fmas)", second) else _SCALAR_RESULT
    return _FORWARDING * bool(used and re.match(r"v_(?:mfma|permlane|\w+_dpp)", second))


def _distance_from_product(first: str, second: str) -> int:
    result, _, _, accumulator = operands(first)[:4]
    if second.startswith("v_mfma"):
        _, a, b, c = operands(second)[:4]
        is_forwarded = c == result and first.split()[0] == second.split()[0]
        return (_passes(first) + 4) * bool(result & (a | b if is_forwarded else a | b | c))
    if result & _registers(second):
        return _passes(first) + 4
    return (_passes(first) - 1) * bool("_store" not in second and accumulator & _results(second))


def _passes(product: str) -> int:
    """At most. Only gfx90a's names have no underscore after the shape."""
    name = product.split()[0]
    if "_f64_" in name:
        return 16
    is_slow = re.search(r"x\d+(?:[a-wy-z]|_f32|_f8f6f4)", name)
    return (8 if "32x32" in name else 4) * (2 if is_slow else 1)


def _registers(instruction: str) -> frozenset[str]:
    uses_vcc = "vcc" in instruction or instruction.startswith("v_div_fmas")
    return frozenset(["vcc"] * uses_vcc).union(*operands(instruction))


def _results(instruction: str) -> frozenset[str]:
    count = 2 if re.match(r"v_(?:\w+_co_|mad_[iu]64|div_scale|\w*swap)", instruction) else 1
    return _registers(", ".join(instruction.split(", ")[:count]))
