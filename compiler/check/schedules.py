"""`with` clauses and their overrides, checked as far as no target is involved."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tilekernel.core.errors import CompileError, Span
from tilekernel.core.schedule import KEYS, Key, Place, Schedule, ScheduleValue
from tilekernel.core.spelling import suggestion
from tilekernel.grammar import syntax

_RIVALS = {"groups": "occupancy", "occupancy": "groups"}


@dataclass
class Settings:
    """A node's schedule, and where the source sets each key that is not overridden."""

    span: Span
    values: dict[str, ScheduleValue] = field(default_factory=dict)
    spans: dict[str, Span] = field(default_factory=dict)

    def error(self, key: str, message: str) -> CompileError:
        if key in self.spans:
            return CompileError(message, self.spans[key])
        return CompileError(f"{message} (`{key}` is set by an override)", self.span)

    def numbers(self, key: str) -> tuple[int, ...]:
        value = self.values.get(key, ())
        assert not isinstance(value, str)
        return (value,) if isinstance(value, int) else value


def check_overrides(overrides: Mapping[str, object]) -> Schedule:
    values = {name: _checked(name, _from_outside(value), None) for name, value in overrides.items()}
    return _expanded(values, None)


def check_clause(
    clause: tuple[syntax.Setting, ...], place: Place, constant: Callable[[syntax.Expr], int]
) -> tuple[Schedule, dict[str, Span]]:
    values: dict[str, ScheduleValue] = {}
    for setting in clause:
        key, written = _key(setting.key, setting.span), setting.value
        if setting.key in values:
            raise CompileError(f"`{setting.key}` is set twice", setting.span)
        if not key.may_stand_on(place):
            raise CompileError(f"`{setting.key}` belongs on {key.places_in_words}", setting.span)
        value: object
        if isinstance(written, tuple):
            value = tuple(map(constant, written))
        elif key.words and isinstance(written, syntax.Read) and (written.name in key.words or not key.numbers):
            value = str(written)
        else:
            try:
                value = constant(written)
            except CompileError:
                if not key.words:
                    raise
                value = str(written)
        values[setting.key] = _checked(setting.key, value, setting.span)
    spans = {setting.key: setting.span for setting in clause}
    return _expanded(values, clause[0].span if clause else None), spans


def combine(
    place: Place, span: Span, own: Schedule, spans: Mapping[str, Span], inherited: Schedule, overrides: Schedule
) -> Settings:
    """The keys that apply at `place`: an override, else the node's own, else that of a `grid` or `for` around it."""
    overriding = {name: value for name, value in overrides.items() if place in KEYS[name].places}
    kept = {name: value for name, value in {**inherited, **own}.items() if _RIVALS.get(name) not in overriding}
    values = {name: value for name, value in (kept | overriding).items() if place in KEYS[name].places}
    return Settings(span, values, {name: at for name, at in spans.items() if name not in overriding})


def _key(name: str, span: Span | None) -> Key:
    if name not in KEYS:
        hint = suggestion(str(name), KEYS) or f"; the keys are {', '.join(KEYS)}"
        raise CompileError(f"there is no schedule key `{name}`{hint}", span and span.first(len(name)))
    return KEYS[name]


def _from_outside(value: object) -> object:
    """A value from Python or the command line, with numbers and lists of them read."""
    try:
        if isinstance(value, str):
            numbers = tuple(int(part, 0) for part in value.strip().strip("[]()").removesuffix(",").split(","))
            return numbers[0] if len(numbers) == 1 and "[" not in value else numbers
        if isinstance(value, list | tuple):
            return tuple(map(operator.index, value))
        return value if isinstance(value, bool) else operator.index(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return value.strip() if isinstance(value, str) else value


def _checked(name: str, value: object, span: Span | None) -> ScheduleValue:
    key = _key(name, span)
    if isinstance(value, str) and value in key.words:
        return value
    if type(value) is int and value in key.numbers:
        return (value,) if key.is_list else value
    if key.is_list and isinstance(value, tuple) and value and all(type(n) is int and n in key.numbers for n in value):
        return value
    shown = list(value) if isinstance(value, tuple) else value
    raise CompileError(f"`{name}` takes {key.values_in_words}, not `{shown}`{suggestion(str(value), key.words)}", span)


def _expanded(values: dict[str, ScheduleValue], span: Span | None) -> Schedule:
    if _RIVALS.keys() <= values.keys():
        raise CompileError("`groups` and `occupancy` both set the number of workgroups; keep one", span)
    if "cache" in values:
        policy = values.pop("cache")
        return {"load_cache": policy, "store_cache": policy, **values}
    return values
