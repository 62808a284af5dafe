"""What an op's rules work with: where the op may stand, and the names that are declared there. See `verifier.py`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto

from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.schedule import KEYS, Schedule
from tilekernel.core.spelling import one_of


class Stage(Flag):
    """The stages of the pipeline, in order. An op is legal from the one that makes it to the one that lowers it."""

    TENSORS = auto()
    TILES = auto()
    THREADS = auto()

    BEFORE_THREADS = TENSORS | TILES
    FROM_TILES = TILES | THREADS
    ANY = TENSORS | FROM_TILES

    @property
    def names(self) -> list[str]:
        return [str(stage.name).lower() for stage in self]


class Within(Flag):
    """The innermost of these that is around an op. The body of a `tk.let` counts as a map's."""

    MODULE = auto()
    KERNEL = auto()
    GRID = auto()
    MAP = auto()


class BrokenRule(Exception):
    """An op breaks a rule. The verifier adds the op's name and location."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BrokenRule(problem)


@dataclass(frozen=True)
class Storage:
    """A declared buffer. `space` is what `Unit.space` gives."""

    space: str
    element: Element
    shape: Sequence[Index | int]


@dataclass(frozen=True)
class Number:
    """A declared scalar. One that has no `element` is an index, which only formulas can use."""

    element: Element | None = None

    @property
    def is_symbol(self) -> bool:
        return self.element is None or not (self.element.is_float or self.element.is_complex)


Names = dict[str, Storage | Number]


@dataclass
class Site:
    """One op's surroundings.

    Only in a map, `operands` and `result` are the types of its values, and `sources` the classes of the operands' ops.
    There it may also add to `free` a name that one of its users must bind.
    """

    stages: Stage
    within: Within
    names: Names
    operands: Sequence[Element] = ()
    result: Element | None = None
    sources: Sequence[type] = ()
    free: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)

    def declare(self, name: str, meaning: Storage | Number) -> None:
        """Declares a name for the rest of the op's block."""
        require(name not in self.names, f"{name} is already declared")
        self.names[name] = meaning

    def bind(self, names: Iterable[str]) -> None:
        """Declares indices for the op's regions and its operands, but not for its own formulas."""
        for name in names:
            require(name not in self.names and name not in self.bound, f"{name} is already declared")
            self.bound.add(name)

    def buffer(self, name: str, *spaces: str) -> Storage:
        """The buffer of that name, which must be in one of `spaces` if any are given."""
        found = self.names.get(name)
        if not isinstance(found, Storage):
            raise BrokenRule(f"no buffer {name} is declared")
        if spaces and found.space not in spaces:
            raise BrokenRule(f"{name} is in {found.space}, and must be in {one_of(spaces)}")
        return found

    def access(self, name: str, at: Sequence[Index], element: Element | None) -> None:
        """Checks that `at` picks one element of a buffer, and that it is of this type."""
        found = self.buffer(name)
        require(len(at) == len(found.shape), f"{name} has rank {len(found.shape)}, and is accessed at rank {len(at)}")
        require(element is found.element, f"{name} holds {found.element}, and is accessed as {element}")

    def types_are(self, element: Element | None, *others: Element | None) -> None:
        """Checks that several of the op's values have one type."""
        for other in others:
            require(other is element, f"{element} and {other} meet where one type is needed")


def check_schedule(schedule: Schedule) -> None:
    """A schedule holds only what a `with` clause could. What passes tell each other goes in an op's own fields."""
    for name, value in schedule.items():
        require(name in KEYS, f"{name} is not a key of a schedule")
        key, items = KEYS[name], value if isinstance(value, tuple) else (value,)
        known = all(item in (key.numbers if isinstance(item, int) else key.words) for item in items)
        require(known and key.is_list == isinstance(value, tuple), f"a schedule's {name} cannot be {value}")
