"""What a `with` clause holds: the keys, their values, and where each applies."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto

from tilekernel.core.spelling import one_of

ScheduleValue = int | str | tuple[int, ...]
Schedule = Mapping[str, ScheduleValue]
# Tuned settings, sorted, as (site, key, value). `compiler.clauses` says how sites are numbered.
Clauses = tuple[tuple[int, str, ScheduleValue], ...]

MAX_BLOCK = 1024
MAX_ACCESS_BYTES = 16
# The keys that cannot change the order of a sum. Under `reduce = invariant`, only these are tuned.
ORDER_KEEPING_KEYS = ("load_cache", "store_cache", "order")
LOAD_KEYS = ("via", "load_cache", "scope", "reduce")  # what the copy of a product's operand takes from the product


class Place(Flag):
    """What a `with` clause can follow. A `TILE_` statement is one inside a `grid`, and a `let` is a `COMPUTE`."""

    COPY = auto()
    REORDER = auto()
    COMPUTE = auto()
    GEMM = auto()
    ATOMIC = auto()
    TILE_COPY = auto()
    TILE_REORDER = auto()
    TILE_COMPUTE = auto()
    TILE_GEMM = auto()
    TILE_ATOMIC = auto()
    GRID = auto()
    FOR = auto()

    WHOLE_TENSOR = COPY | REORDER | COMPUTE | GEMM | ATOMIC
    STATEMENT = WHOLE_TENSOR | TILE_COPY | TILE_REORDER | TILE_COMPUTE | TILE_GEMM | TILE_ATOMIC
    MULTIPLYING = COMPUTE | GEMM | ATOMIC
    REDUCING = MULTIPLYING | TILE_COMPUTE | TILE_GEMM | TILE_ATOMIC

    @staticmethod
    def of(keyword: str, in_grid: bool) -> "Place":
        """The place of a `grid`, a `for`, or a statement with this verb."""
        name = "COMPUTE" if keyword == "let" else keyword.upper()
        return Place[f"TILE_{name}" if in_grid and Place[name] in Place.WHOLE_TENSOR else name]


@dataclass(frozen=True)
class Key:
    """A key takes one of `words` or one of `numbers`; if `is_list`, a tuple of `numbers`."""

    places: Place
    places_in_words: str
    words: tuple[str, ...] = ()
    numbers: range = range(0)
    is_list: bool = False
    inherited: bool = False  # may be written on a `grid` or `for`, for the statements in it
    promise: bool = False  # it can change the result, so it is the user's to set

    def may_stand_on(self, place: Place) -> bool:
        return place in self.places or self.inherited

    @property
    def values_in_words(self) -> str:
        choices = [f"`{word}`" for word in self.words]
        if self.numbers:
            kind = "a list of integers" if self.is_list else "an integer"
            choices.append(f"{kind} from {self.numbers[0]} to {self.numbers[-1]}")
        return one_of(choices)


_STATEMENTS = Place.STATEMENT, "a statement"
_LAUNCHES = Place.WHOLE_TENSOR | Place.GRID, "a `grid` or a statement outside one"
_BLOCKWISE = Place.TILE_REORDER, "a `reorder` inside a `grid`"
_ATOMICS = Place.ATOMIC | Place.TILE_ATOMIC, "an `atomic`"
_POLICIES = ("default", "stream", "keep", "last_use", "bypass")
_LENGTHS = range(1, (1 << 20) + 1)
_WIDTHS = range(1, MAX_ACCESS_BYTES + 1)

# A checked schedule never holds `cache`: it stands for `load_cache` and `store_cache`.
KEYS = {
    "via": Key(*_STATEMENTS, ("auto", "tdm", "async", "buffer", "vector"), inherited=True),
    "cache": Key(*_STATEMENTS, _POLICIES, inherited=True),
    "load_cache": Key(*_STATEMENTS, _POLICIES, inherited=True),
    "store_cache": Key(*_STATEMENTS, _POLICIES, inherited=True),
    "scope": Key(*_STATEMENTS, ("workgroup", "agent", "system"), inherited=True, promise=True),
    "math": Key(*_STATEMENTS, ("precise", "fast"), inherited=True, promise=True),
    "block": Key(*_LAUNCHES, numbers=range(1, MAX_BLOCK + 1)),
    "groups": Key(*_LAUNCHES, numbers=range(1, 1 << 31)),
    "occupancy": Key(*_LAUNCHES, numbers=range(1, 65)),
    "order": Key(*_LAUNCHES, ("sequential", "interleaved", "random", "grouped")),
    "tile": Key(Place.WHOLE_TENSOR, "a statement outside any `grid`", numbers=_LENGTHS, is_list=True),
    "stages": Key(Place.WHOLE_TENSOR | Place.FOR, "a `for` or a statement outside any `grid`", numbers=range(1, 17)),
    "sub": Key(*_BLOCKWISE, numbers=_LENGTHS, is_list=True),
    "threads": Key(*_BLOCKWISE, numbers=range(1, MAX_BLOCK + 1), is_list=True),
    "thread_order": Key(*_BLOCKWISE, numbers=range(24), is_list=True),
    "read": Key(*_BLOCKWISE, numbers=_WIDTHS),
    "write": Key(*_BLOCKWISE, numbers=_WIDTHS),
    "split": Key(Place.MULTIPLYING, "a product outside any `grid`", ("auto", "tiles", "streamk"), range(1, 1025)),
    "reduce": Key(Place.REDUCING, "a statement with a product or a reduction", ("ordered", "atomic", "invariant")),
    "precision": Key(Place.REDUCING, "a statement with a product", ("full", "native"), promise=True),
    "cluster": Key(Place.MULTIPLYING | Place.GRID, "a `grid` or a product outside one", numbers=range(1, 17)),
    "space": Key(*_ATOMICS, ("global", "lds")),
    "memory": Key(*_ATOMICS, ("auto", "coarse", "fine"), promise=True),
}


def clause_text(schedule: Schedule) -> str:
    """As a source would have it; empty for an empty schedule."""
    settings = [f"{key} = {list(value) if isinstance(value, tuple) else value}" for key, value in schedule.items()]
    return f"with {', '.join(settings)}" if settings else ""
