"""The calls that a bundle is compiled for by default: the usual sizes, in the usual layouts.

They only have to lead the planners to each of their usual choices. A variant then serves all calls that it is right
for, and a call that would give the same variant as an earlier one costs nothing.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from tilekernel.compiler.clauses import sites
from tilekernel.compiler.program import within
from tilekernel.core import launch_facts
from tilekernel.core import statements as st
from tilekernel.core.errors import LaunchError
from tilekernel.core.index import Index
from tilekernel.core.records import Parameter
from tilekernel.core.schedule import MAX_ACCESS_BYTES, Clauses
from tilekernel.integers import choose_integers
from tilekernel.runtime.binding import integer_names
from tilekernel.shapes import example_call, lengths_of, strides_of, tensors_of
from tilekernel.source import Source

# The elements of a call's largest tensor.
_SMALL, _MEDIUM, _BULKY, _TYPICAL, _LARGE = (1 << power for power in (14, 20, 22, 24, 26))
_HUGE = 1 << 33  # offsets need 64 bits

# The lengths of a single axis.
_CHANNELS, _BATCH, _SKINNY, _SHORT, _ROW, _LONG_SUM = 3, 4, 16, 64, 256, 1 << 16
_ALIGNED_SUMS, _UNALIGNED_SUMS = (_SHORT, _ROW, 1 << 10, 1 << 14, _LONG_SUM), (_ROW, 1 << 10, _LONG_SUM)
_MOST_VARIED = 4  # sizes or tensors that get a call of their own, so that a long join's family stays small


@dataclass(frozen=True)
class _Case:
    sizes: Mapping[str, int]
    fortran: Collection[str] = ()  # the tensors in that order
    padded: bool = False  # each tensor is a part of a larger one
    unaligned: bool = False
    aliased: bool = False
    stream_k: bool = False


def usual_calls(
    source: Source, name: str, target: str, units: Mapping[str, int]
) -> Iterator[tuple[dict[str, int], Clauses]]:
    """Each with all its facts, and what to add to the schedule. `units` may give the fact of that name."""
    family = _Family(source, name, target)
    for case in family.cases():
        with suppress(LaunchError):  # the kernel's `require`s allow nothing like it
            yield family.facts(case) | dict(units), family.stream_k if case.stream_k else ()


def _multiplies(node: object) -> bool:
    return isinstance(node, st.Statement) and any(isinstance(each, st.Dot) for each in node.reductions())


class _Family:
    def __init__(self, source: Source, name: str, target: str) -> None:
        self.source, self.target, self.interface = source, target, source.interfaces[name]
        self.tensors = [tensor for tensor in tensors_of(self.interface) if tensor.shape]
        self.matrices = [tensor for tensor in self.tensors if len(tensor.shape or ()) > 1]
        typical = source.typical_example(name, target, {})
        self.typical = {each: typical[each] for each in integer_names(self.interface)}
        self.sizes = self._sizes_in(tensor.shape or () for tensor in self.tensors)
        self.innermost = self._sizes_in((tensor.shape or ())[-1:] for tensor in self.matrices)
        kernel = source.program.kernels[name]
        statements = [node for node in within(kernel.body) if isinstance(node, st.Statement)]
        reductions = [reduction for statement in statements for reduction in statement.reductions()]
        self.summed = self._sizes_in([axis.extent for axis in reduction.axes] for reduction in reductions)
        self.multiplies = any(map(_multiplies, statements))
        self.stream_k = tuple((n, "split", "streamk") for n, site in enumerate(sites(kernel)) if _multiplies(site))

    def _sizes_in(self, shapes: Iterable[Iterable[Index]]) -> list[str]:
        used = {name for shape in shapes for length in shape for name in length.symbols}
        return [size for size in self.interface.sizes if size in used]

    def cases(self) -> Iterator[_Case]:
        """Of variants that rank alike, the earlier runs."""
        large, medium = _Case(self._resized(_LARGE)), _Case(self._resized(_MEDIUM))
        yield from (_Case(self._resized(elements)) for elements in (_LARGE, _TYPICAL, _BULKY, _MEDIUM, _SMALL))
        yield from self._lopsided()
        yield from self._sums()
        if self.stream_k:
            # Any one call is best served by a tile that happens to fit it. Stream-K is nearly as good for them all.
            balanced = replace(self._uneven(9), stream_k=True)
            yield from (self._uneven(3), self._uneven(6), balanced, replace(balanced, unaligned=True))
        if short := [size for size in self.innermost if self.typical[size] <= _SHORT]:
            long_rows = _Case(self._resized(_LARGE, dict.fromkeys(short[:2], _ROW)))
            yield from (long_rows, replace(long_rows, unaligned=True))
        yield from self._irregular(large)
        yield replace(medium, unaligned=True)
        if everything := [tensor.name for tensor in self.matrices]:
            yield from (replace(case, fortran=everything) for case in (large, medium))
            yield from self._irregular(replace(large, fortran=everything))
        for fortran in self._mixed_orders():
            yield replace(large, fortran=fortran)
        if inputs := [tensor.name for tensor in self.matrices if tensor.mode != "out"]:
            yield replace(large, fortran=inputs, unaligned=True)
        for fortran in ([], everything):
            yield (huge := _Case(self._resized(_HUGE), fortran))
            yield replace(huge, padded=True, unaligned=True)

    def _lopsided(self) -> Iterator[_Case]:
        for size in (self.sizes if len(self.sizes) <= _MOST_VARIED else self.innermost)[:_MOST_VARIED]:
            # A product has tiles for each of two thin results.
            lengths = (_SKINNY,) if not self.multiplies else () if size in self.summed else (_SKINNY, _SHORT)
            if self.matrices and self.typical[size] > _SHORT:
                yield from (_Case(self._resized(_LARGE, {size: length})) for length in lengths)
        batches = self._sizes_in(shape[:1] for tensor in self.matrices if len(shape := tensor.shape or ()) > 3)[:1]
        for size in self.innermost[:2] if len(self.sizes) > 1 and not self.multiplies else ():
            pixels = _Case(self._resized(_LARGE, dict.fromkeys(batches, _BATCH) | {size: _CHANNELS}))
            yield from (pixels, replace(pixels, unaligned=True))

    def _sums(self) -> Iterator[_Case]:
        """A product has a plan for short sums and one for long. Other reductions fit their registers to the length."""
        for size in self.summed[:2] if len(self.sizes) > 1 else ():
            if self.multiplies:
                yield from (_Case(self._resized(_TYPICAL, {size: length})) for length in (_ROW, _LONG_SUM))
                continue
            for unaligned, lengths in ((False, _ALIGNED_SUMS), (True, _UNALIGNED_SUMS)):
                yield from (_Case(self._resized(_LARGE, {size: length}), unaligned=unaligned) for length in lengths)
            yield _Case(self._resized(_TYPICAL, {size: 4 * _LONG_SUM}))  # too few results to fill a device

    def _uneven(self, sixteenths: int) -> _Case:
        """A product with a long sum and few tiles, which fill their last wave badly."""
        sizes = self._resized(_TYPICAL).items()
        return _Case(
            {size: value * 4 if size in self.summed else -(-value * sixteenths // 16) for size, value in sizes}
        )

    def _irregular(self, case: _Case) -> Iterator[_Case]:
        yield replace(case, padded=True)
        yield replace(case, unaligned=True)
        yield replace(case, padded=True, unaligned=True)
        if len(self.tensors) > 1:
            yield replace(case, aliased=True)

    def _mixed_orders(self) -> Iterator[list[str]]:
        """A new `out` is in C order, whatever the inputs are. An operand of a product is often a transposed view."""
        inputs = [tensor.name for tensor in self.matrices if tensor.mode != "out"]
        yield inputs
        if self.multiplies:
            yield from ([name] for name in inputs[:_MOST_VARIED])
        else:
            yield [tensor.name for tensor in self.matrices if tensor.mode == "out"]

    def _resized(self, elements: int, fixed: Mapping[str, int] | None = None) -> dict[str, int]:
        """The sizes that are not `fixed` are powers of two, as large as they can be with no more in any tensor."""
        sizes = self.typical | dict(fixed or {})
        free = {
            tensor: [size for size in self._sizes_in([tensor.shape or ()]) if size not in (fixed or ())]
            for tensor in self.tensors
        }

        def fits(tensor: Parameter) -> bool:
            return math.prod(lengths_of(tensor, sizes)) <= elements

        for tensor, names in free.items():
            while not fits(tensor) and (longest := max((sizes[name] for name in names), default=1)) > 1:
                sizes |= {name: longest // 2 for name in names if sizes[name] == longest}
        growing = [size for size in reversed(self.sizes) if size not in (fixed or ())]
        while growing:
            for size in sorted(growing, key=sizes.__getitem__):
                sizes[size] *= 2
                if sizes[size] > elements or not all(fits(tensor) for tensor in free if size in free[tensor]):
                    sizes[size] //= 2
                    growing.remove(size)
        return sizes

    def facts(self, case: _Case) -> dict[str, int]:
        # One vector short, a size is aligned for nothing wider.
        vector = max((tensor.type.count_in(MAX_ACCESS_BYTES) for tensor in self.tensors), default=1)
        short = 1 if case.unaligned else vector * case.padded
        wanted = {
            name: value - short * (name in self.sizes and value >= 4 * short) for name, value in case.sizes.items()
        }
        # Or a long sum would be cut into whole parts, which few others are.
        wanted |= {name: wanted[name] - _ROW for name in self.summed if wanted[name] > _LONG_SUM}
        integers, shapes = choose_integers(self.interface, {}, {}, wanted)
        given = {str(launch_facts.ALIASED): int(case.aliased)}
        for tensor in self.tensors:
            # A product's loads are the same with a leading dimension, so its variants need not rule one out.
            padded = case.padded or (self.multiplies and len(shapes[tensor.name]) == 2)
            shape, last_padded = shapes[tensor.name], len(shapes[tensor.name]) - tensor.dense_axes
            pitches = [length + 2 * vector * (padded and axis <= last_padded) for axis, length in enumerate(shape)]
            given |= strides_of(tensor, pitches, "F" if tensor.name in case.fortran and not tensor.dense_axes else "C")
            offset = 1 if case.unaligned else tensor.type.count_in(MAX_ACCESS_BYTES) * case.padded
            given[str(launch_facts.misalignment(tensor.name))] = offset
        facts = example_call(self.source, self.interface, self.target, integers, given)
        return facts | {launch_facts.BROAD: 1} | ({launch_facts.UNALIGNED: 1} if case.unaligned else {})
