"""Lowers the clones of an op only once. An expanded pipeline has its body in several loops, under the same names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tilekernel.core.index import Index
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, inline


def replace_each(groups: Iterable[Sequence[Operation]], lower: Callable[[Sequence[Operation]], None]) -> None:
    """What `lower` builds takes the place of each group of neighbouring ops. It must not depend on where they stand."""
    alike: dict[tuple[str, ...], list[Sequence[Operation]]] = defaultdict(list)
    for group in groups:
        alike[tuple(map(_text, group))].append(group)
    for first, *clones in alike.values():
        with before(first[-1]):
            if clones:
                _build_for_all(first, clones, lower)
            else:
                lower(first)
        for operation in (operation for group in (first, *clones) for operation in group):
            operation.erase()


def _build_for_all(
    first: Sequence[Operation], clones: Iterable[Sequence[Operation]], lower: Callable[[Sequence[Operation]], None]
) -> None:
    with ops.If(Index.of(1)).build() as holder:
        lower(first)
    for group in clones:
        with before(group[-1]):
            inline(holder.clone().operation)
    inline(holder)


def _text(operation: Operation) -> str:
    """Includes the source location, so statements that merely look alike are not taken for clones."""
    return str(operation.get_asm(enable_debug_info=True, use_local_scope=True, assume_verified=True))
