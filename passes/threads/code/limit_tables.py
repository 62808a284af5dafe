"""Tests limits before a loop, for all the values of the few names in them that the loop changes.

    h + r >= 1 and h + r <= H and v + s >= 1 and v + s <= W   ->   bit 3*r + s of a word that h and v decide is clear

So a thread keeps one register for each row of a convolution's window, and finds its padding with a shift.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tilekernel.core.index import Index, at_least, call, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.radix import row_major


@dataclass(frozen=True)
class LimitTable:
    failures: Index  # bit `n` is set if a limit fails where `position` is `n`
    position: Index


def tabulate(scope: Scope, limits: Sequence[Index], counts: Mapping[str, int]) -> tuple[list[LimitTable], list[Index]]:
    """`counts` has the names, slowest first, and how many values each takes. Also gives the limits that are left."""
    tables, left = [], list(limits)
    for names in _groups(counts):
        if taken := [limit for limit in left if limit.symbols & counts.keys() <= set(names)]:
            sizes = [counts[name] for name in names]
            cases = [dict(zip(names, values)) for values in itertools.product(*map(range, sizes))]
            failures = reduce(partial(call, "or"), (_failures(scope, limit, cases) for limit in taken))
            tables.append(LimitTable(failures, row_major(list(map(symbol, names)), sizes)))
            left = [limit for limit in left if limit not in taken]
    return tables, left


def _groups(counts: Mapping[str, int]) -> Iterator[list[str]]:
    """As many names as one word has bits for, from the fastest on."""
    group: list[str] = []
    for name in reversed(list(counts)):
        if math.prod(counts[each] for each in (name, *group)) > ops.MOST_TABULATED:
            yield group
            group = []
        group.insert(0, name)
    yield group


def _failures(scope: Scope, limit: Index, cases: Sequence[Mapping[str, int]]) -> Index:
    bits = defaultdict[Index, int](int)
    for number, case in enumerate(cases):
        bits[limit.substitute(case)] |= 1 << number
    failing = (at_least(-1, each) * bits[each] for each in bits if not scope.is_nonnegative(each))
    return reduce(partial(call, "or"), failing, Index.of(0))
