"""Chooses the sizes and integer scalars that a user leaves open, so that the kernel accepts them."""

import bisect
import random
from collections.abc import Iterator, Mapping, Sequence

from tilekernel.core.errors import LaunchError
from tilekernel.core.index import Index
from tilekernel.core.records import Interface
from tilekernel.runtime.binding import integer_names, lone_sizes, settle_shapes

_SMALL_ELEMENTS = 20_000
_GUESSES = 3000


def choose_integers(
    interface: Interface,
    given: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    preferred: Mapping[str, int] | None,
) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
    """Every size and integer scalar, and the shapes that follow."""
    declared = {p.name: p.declared_lengths(shapes[p.name]) for p in interface.parameters if p.name in shapes}
    settled = {size: declared[name][axis] for name, size, axis in reversed(lone_sizes(interface)) if name in shapes}
    solved = _solve_computed_axes(interface, {**settled, **given}, declared)
    free = [name for name in integer_names(interface) if name not in {**settled, **given, **solved}]
    first_error, with_empty_tensors = None, None
    for guess in _guesses(interface, free, preferred):
        integers = {**guess, **solved, **given}
        try:
            all_shapes = settle_shapes(interface, integers, shapes)
        except LaunchError as error:
            first_error = first_error or error
            continue
        if all(0 not in shape for shape in all_shapes.values()):
            return integers, all_shapes
        with_empty_tensors = with_empty_tensors or (integers, all_shapes)  # would match whatever the kernel did
    if with_empty_tensors:
        return with_empty_tensors
    hint = f"; no drawn values of {', '.join(free)} do better, so give them" if free else ""
    raise LaunchError(f"{first_error}{hint}")


def _solve_computed_axes(
    interface: Interface, known: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """Where a file's axis, such as `G + 1`, grows with one unknown name."""
    solved: dict[str, int] = {}
    for parameter in interface.parameters:
        for formula, length in zip(parameter.declared_shape, shapes.get(parameter.name, ())):
            rest = formula.substitute({**known, **solved})
            if len(rest.symbols) == 1:
                (name,) = rest.symbols
                solved[name] = _least_reaching(rest, name, length)
    return solved


def _least_reaching(formula: Index, name: str, goal: int) -> int:
    return bisect.bisect_left(range(1 << 40), goal, key=lambda value: formula.evaluate({name: value}))


def _guesses(
    interface: Interface, free: Sequence[str], preferred: Mapping[str, int] | None
) -> Iterator[dict[str, int]]:
    """Ragged and unequal sizes first, as they find most faults; then ones that a `require` is likelier to take."""
    if not free:
        yield {}
        return
    if preferred:
        sized = [name for name in free if name in interface.sizes]
        yield {name: preferred[name] for name in free}
        for factor in (3, 5, 7):  # which a power of two lacks; these stay aligned
            for changed in (*([name] for name in sized), sized):
                yield {
                    name: preferred[name] * factor // (factor + 1) if name in changed else preferred[name]
                    for name in free
                }
    scales = {}
    for name in (name for name in free if name in interface.sizes):
        shapes = [p.shape for p in interface.parameters if p.shape and any(name in axis.symbols for axis in p.shape)]
        rank = max((sum(axis.constant is None for axis in shape) for shape in shapes), default=0)
        scales[name] = min(max(round(_SMALL_ELEMENTS ** (1 / rank)), 3), 5000) if rank else 4
    scales = {name: (preferred or scales).get(name, 4) for name in free}
    rng = random.Random(0)
    for attempt in range(_GUESSES):
        guess = {name: rng.randint(scale // 2 + 1, max(scale, 1)) for name, scale in scales.items()}
        if attempt % 3 == 1:
            unit = rng.choice((2, 3, 4, 8, 12, 16, 32, 64, 128, 256))
            guess = {name: value + -value % unit if rng.random() < 0.6 else value for name, value in guess.items()}
        elif attempt % 3 == 2:
            shared = rng.choice([*guess.values(), 1, 2, 4, 8, 16, 32, 64])
            guess = {name: rng.choice((shared, shared, 2 * shared, value)) for name, value in guess.items()}
        yield guess
