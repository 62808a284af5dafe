"""A pass's view of the module: its target, its buffers, and what may be assumed of the launch.

A module is compiled for one *example* launch, which answers what a pass asks about the arguments. An answer that the
code relies on is recorded as a *guard*, and any other as a *preference*:

    holds, at_most, pin         "yes" is a guard. "No" promises nothing, so it is a preference
    expects, expects_at_most    both are preferences: the code must be right whatever the launch would have answered
    decides                     both are guards

Where `is_broad`, the example stands for a whole range of sizes in a bundle, and a pass should ask for no guard that
gains little and turns most of them away, such as that a length is exactly a tile's.

A source uses a variant for the launches that would have given all the same answers. A bundle may use it wherever
its guards hold. With no example nothing holds and nothing is expected, which gives the general variant.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, TypeVar

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, at_least, equal, product, symbol
from tilekernel.core.intervals import UNBOUNDED, Interval, interval
from tilekernel.core.launch_facts import ALIASED, ALIGNMENT, BROAD, UNALIGNED, UNITS
from tilekernel.core.records import Abbreviation, Scratch
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.attributes import decode, encode
from tilekernel.passes.ir.dialect import Op, Operation, children, find, listening, read
from tilekernel.passes.ir.rules import Stage
from tilekernel.passes.targets.target import Target

Buffer = ops.Tensor | ops.Tile
_Base = TypeVar("_Base")

# Below this many elements a launch is all overhead, and a variant of its own for a thin shape would gain nothing.
LARGE = 1 << 16


def integer_range(element: Element) -> Interval:
    if element is Element.BOOL:
        return 0, 1
    # A u64 is taken as the i64 with the same bits.
    if element.is_signed or element.bits == 64:
        return -(1 << element.bits - 1), (1 << element.bits - 1) - 1
    return 0, (1 << element.bits) - 1


@lru_cache(maxsize=1 << 12)
def _range_of_fact(name: str) -> Interval | None:
    fact = re.search(r"\.(stride(?=\d+$)|misalignment$|memory$|overlap$)", name)
    return None if fact is None else UNBOUNDED if fact[1] == "stride" else (0, ALIGNMENT - 1)


def stages_of(module: Operation) -> Stage:
    """The stages whose ops a module may hold: one, unless `tkc opt` has run passes out of order. By default, any."""
    if "tk.stages" not in module.attributes:
        return Stage.ANY
    names = decode(module.attributes["tk.stages"], tuple[Literal["tensors", "tiles", "threads"], ...])
    return Stage(sum({Stage[name.upper()].value for name in names})) or Stage.ANY


def set_stages(module: Operation, stages: Stage) -> None:
    module.attributes["tk.stages"] = encode(stages.names)


def build_scratch(name: str, element: Element, shape: Sequence[IndexLike], zeroed: bool = False) -> None:
    ops.HostStep(Scratch(name, element.nbytes(product(shape)), zeroed)).create()
    ops.Tensor.dense(name, element, shape).create()


class Unit:
    """All but the chip's record is kept in the module's attributes, so it survives printing and parsing."""

    def __init__(self, module: Operation, target: Target, implementations: Sequence[type]) -> None:
        self.module, self.target, self._implementations = module, target, implementations
        self.preload: bool = self._attribute("preload", bool, True)
        example = self._attribute("example", Mapping[str, str], None)
        self.example = None if example is None else {name: int(value) for name, value in example.items()}
        self.is_broad = BROAD in (self.example or ())
        self.guards = dict.fromkeys(self._attribute("guards", tuple[Index, ...], ()))
        self.preferences = dict.fromkeys(self._attribute("preferences", tuple[Index, ...], ()))
        self.estimates = list(self._attribute("estimates", tuple[Index, ...], ()))
        self.notes = dict.fromkeys(self._attribute("notes", tuple[str, ...], ()))
        (self.kernel,) = ops.Kernel.within(module)
        self._generic = set(self._attribute("generic", tuple[str, ...], ()))
        self._probes: tuple[int, ...] = self._attribute("probes", tuple[int, ...], ())
        self._fresh = itertools.count(self._attribute("names", int, 0))
        self._buffers: dict[str, tuple[Buffer, Operation]] = {}
        self._answers: dict[tuple[tuple[Index, ...], bool], bool] = {}
        self._known: dict[str, Any] = {}
        self._ranges: dict[str, Interval] = {str(UNITS): (1, 1 << 16), str(ALIASED): (0, 1)}
        self._ranges |= dict.fromkeys(ops.Kernel.of(self.kernel).sizes, (0, UNBOUNDED[1]))
        for operation in children(self.kernel):
            if ops.Parameter.matches(operation):
                parameter = ops.Parameter.of(operation)
                self._ranges[parameter.name] = integer_range(parameter.element)
        self.abbreviations: dict[str, Index] = {}
        for stored in self._attribute("abbreviations", tuple[Abbreviation, ...], ()):
            self._declare(stored.name, stored.value)

    def _attribute(self, name: str, hint: Any, default: Any) -> Any:
        attributes = self.module.attributes
        return decode(attributes[f"tk.{name}"], hint) if f"tk.{name}" in attributes else default

    def implementations(self, base: type[_Base]) -> list[type[_Base]]:
        """The vendor's subclasses of `base`, the most capable first."""
        return [kind for kind in self._implementations if issubclass(kind, base)]

    @contextmanager
    def running_pass(self) -> Iterator[None]:
        """Stores in the module what the block has added to the unit."""
        self.forget_buffers()
        growing = "guards", "preferences", "estimates", "notes", "abbreviations"
        lengths = {name: len(getattr(self, name)) for name in growing}
        with listening(self.remember):
            yield
        self.module.attributes["tk.names"] = encode(next(self._fresh))
        for name, length in lengths.items():
            if len(entries := getattr(self, name)) > length:
                stored = itertools.starmap(Abbreviation, entries.items()) if name == "abbreviations" else entries
                self.module.attributes[f"tk.{name}"] = encode(tuple(stored))

    def fresh(self, stem: str) -> str:
        """A name that nothing else in the kernel has."""
        return f"{stem.partition('.')[0]}.v{next(self._fresh)}"

    def abbreviate(self, index: Index) -> Index:
        """Gives a symbol for a host formula. The variant carries its definition, so others need not repeat it."""
        self._declare(name := f"host.{len(self.abbreviations)}", index)
        return symbol(name)

    def _declare(self, name: str, index: Index) -> None:
        self.abbreviations[name] = index
        if not self._generic.isdisjoint(index.symbols):
            self._generic.add(name)
        self._ranges[name] = self._interval(index)
        if self.example is not None:
            self.example[name] = index.evaluate(self.example, self._known)

    def make_generic(self, sizes: Collection[str], probes: tuple[int, ...]) -> None:
        """From now on, something about these sizes holds only if it also would with each of `probes` for them.

        All of them then get the same answers, and a "no" is not guarded: one variant serves whatever each of them is.
        """
        self._generic, self._probes = set(sizes), probes
        self._answers.clear()
        for name, value in (("generic", tuple(sorted(sizes))), ("probes", probes)):
            self.module.attributes[f"tk.{name}"] = encode(value)

    def note(self, text: str) -> None:
        """Tells the user what was chosen and why."""
        self.notes[text] = None

    def estimate(self, cycles: Index) -> None:
        """Adds a host formula to the time that the variant should take. A bundle compares its variants by it."""
        self.estimates.append(cycles)

    def steps(self, kind: type[Op]) -> list[Operation]:
        """The ops of one kind that stand directly in the kernel, such as its whole-tensor statements or its grids."""
        return [operation for operation in children(self.kernel) if kind.matches(operation)]

    def add_scratch(self, stem: str, element: Element, shape: Sequence[IndexLike], zeroed: bool = False) -> str:
        """Declares a dense tensor in scratch memory at the insertion point, and gives its name."""
        build_scratch(name := self.fresh(stem), element, shape, zeroed)
        return name

    def scratch_names(self) -> set[str]:
        steps = (ops.HostStep.of(operation).step for operation in self.steps(ops.HostStep))
        return {step.name for step in steps if isinstance(step, Scratch)}

    def forget_buffers(self) -> None:
        """Call it after changing declarations other than by `update_buffer`."""
        self._buffers.clear()

    def remember(self, op: Op | None, operation: Operation) -> None:
        if isinstance(op, Buffer):
            self._buffers[op.name] = op, operation

    def buffer(self, name: str) -> Buffer:
        if name not in self._buffers:
            for operation in self.steps(ops.Tensor):
                self.remember(read(operation), operation)
        if name not in self._buffers:
            for operation in find(self.kernel, ops.Tensor.OP_NAME, ops.Tile.OP_NAME):
                self.remember(read(operation), operation)
        return self._buffers[name][0]

    def declaration(self, name: str) -> Operation:
        """The op that declares a buffer."""
        self.buffer(name)
        return self._buffers[name][1]

    def tensor(self, name: str) -> ops.Tensor:
        buffer = self.buffer(name)
        assert isinstance(buffer, ops.Tensor)
        return buffer

    def tile(self, name: str) -> ops.Tile:
        buffer = self.buffer(name)
        assert isinstance(buffer, ops.Tile)
        return buffer

    def space(self, name: str) -> str:
        """Where a buffer lies: `global`, `lds` or `reg`; or `local` for a tensor that has no storage yet."""
        return self.buffer(name).space

    def update_buffer(self, name: str, **changes: Any) -> None:
        operation = self.declaration(name)
        type(self.buffer(name)).update(operation, **changes)
        self.remember(read(operation), operation)

    def host_range(self, name: str) -> Interval | None:
        """The values of a symbol that the launch binds; `None` for any other."""
        if name in self._ranges:
            return self._ranges[name]
        return _range_of_fact(name)

    def _interval(self, index: Index) -> Interval:
        return interval(index, lambda name: self.host_range(name) or UNBOUNDED)

    def on_host(self, index: Index | str) -> bool:
        names = index.symbols if isinstance(index, Index) else getattr(index, "symbols", (index,))
        return all(self.host_range(name) is not None for name in names)

    def hint(self, index: IndexLike) -> int | None:
        """The value in the example. Nothing guards it: a choice made from it must be right for any launch."""
        index = Index.of(index)
        if self.example is None or not self.on_host(index):
            return index.constant
        return int(index.evaluate(self.example, self._known))

    def holds(self, *truths: Index) -> bool:
        """Whether all of `truths` are non-zero in every launch that this variant will serve."""
        return self._answer(truths, relied_on=True)

    def expects(self, *truths: Index) -> bool:
        """As `holds`, for a choice of speed alone: a bundle may run the variant where a "yes" is untrue."""
        return self._answer(truths, relied_on=False)

    def decides(self, truth: Index) -> bool:
        """As `holds`, for code that relies on a "no" as well. The example must know the answer."""
        value, (low, high) = self.hint(truth), self._interval(truth)
        assert value is not None
        if low <= 0 <= high and low != high:
            self.guards[truth if value else equal(truth, 0)] = None
        return bool(value)

    def _answer(self, truths: tuple[Index, ...], relied_on: bool) -> bool:
        if (truths, relied_on) not in self._answers:
            self._answers[truths, relied_on] = self._passes_probes(truths) and self._decide(truths, relied_on)
        return self._answers[truths, relied_on]

    def _passes_probes(self, truths: tuple[Index, ...]) -> bool:
        if all(self._generic.isdisjoint(truth.symbols) for truth in truths):
            return True
        return self.expects(*dict.fromkeys(self._probed(truth, probe) for probe in self._probes for truth in truths))

    def _probed(self, truth: Index, probe: int) -> Index:
        """One size takes the probe and the rest a round number, so that a sum is not aligned by luck."""
        names = sorted(map(str, truth.symbols & self._generic))
        return truth.substitute(dict.fromkeys(names, ALIGNMENT) | dict.fromkeys(names[:1], probe))

    def _decide(self, truths: tuple[Index, ...], relied_on: bool) -> bool:
        undecided = []
        for truth in truths:
            low, high = self._interval(truth)
            if low == high == 0:
                return False
            if low <= 0 <= high:
                undecided.append(truth)
        values = [self.hint(truth) for truth in undecided]
        if None in values:
            return False
        answer = all(values) and not (UNALIGNED in (self.example or ()) and any(map(self._is_luck, undecided)))
        if answer:
            (self.guards if relied_on else self.preferences).update(dict.fromkeys(undecided))
        else:  # this keeps a plain variant from serving launches that deserve a faster one
            self.preferences[equal(product(undecided), 0)] = None
        return answer

    def _is_luck(self, truth: Index) -> bool:
        """Whether it says that anything but a lone size is a multiple, as the sum of two odd ones is."""
        test, sizes = truth.atom, ops.Kernel.of(self.kernel).sizes
        remainders = (atom for atom in truth.atoms() if atom.op == "mod")
        return bool(test and test.op == "zero") and any(atom.args[0].atom not in sizes for atom in remainders)

    def pin(self, index: Index) -> int | None:
        """The value in the example, which the variant is then limited to."""
        value = self.hint(index)
        return value if value is not None and self._decide((equal(index, value),), relied_on=True) else None

    def at_most(self, index: IndexLike, limit: IndexLike) -> bool:
        return self.holds(at_least(limit, index))

    def expects_at_most(self, index: IndexLike, limit: IndexLike) -> bool:
        return self.expects(at_least(limit, index))

    def may_alias(self) -> bool:
        return not self.holds(equal(ALIASED, 0))
