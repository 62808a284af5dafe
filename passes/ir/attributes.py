"""Python values as MLIR attributes and back, led by their type annotations."""

import dataclasses
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from mlir import ir

from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.spelling import one_of
from tilekernel.passes.layout.registers import ThreadLayout

# MLIR has one copy of each attribute, so what one means can be remembered. Keys are a record's type, a field's name
# and the attribute. This spares parsing the formulas that a pass has just written.
_meanings: dict[tuple[type, str, Any], Any] = {}
_MEANINGS_KEPT = 1 << 15
_PLAIN = {str: ir.StringAttr, int: ir.IntegerAttr, bool: ir.BoolAttr}


def _field_types(record: type) -> dict[str, Any]:
    hints = typing.get_type_hints(record)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}


field_types: Callable[[type], dict[str, Any]] = cache(_field_types)


def encode_fields(record: Any) -> dict[str, Any]:
    """Fields at their default are left out, which keeps the printed IR short."""
    kind, encoded = type(record), {}
    if len(_meanings) > _MEANINGS_KEPT:
        _meanings.clear()
    for name, hint in field_types(kind).items():
        value = getattr(record, name)
        if value != record.__dataclass_fields__[name].default and value != {}:
            encoded[name] = encode(value, hint)
            if isinstance(value, Index | ThreadLayout | tuple):
                _meanings[kind, name, encoded[name]] = value
    return encoded


def decode_fields(attributes: Any, record: type) -> Any:
    values, hints = {}, field_types(record)
    for name, attribute in attributes.items():
        if name in hints:
            key = record, name, attribute
            if (value := _meanings.get(key)) is None:
                value = _meanings[key] = decode(attribute, hints[name])
            values[name] = value
    return record(**values)


def decode_record(attributes: Mapping[str, Any], record: type) -> Any:
    """Like `decode_fields`, but raises `ValueError` unless these are exactly the attributes of a `record`."""
    for name in attributes.keys() - field_types(record):
        raise ValueError(f"a {record.__name__} has no attribute {name}")
    for field in dataclasses.fields(record):
        if is_required(field) and field.name not in attributes:
            raise ValueError(f"a {record.__name__} needs the attribute {field.name}")
    return decode_fields(attributes, record)


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def encode(value: Any, hint: Any = None) -> Any:
    match value:
        case str() | Index() | Element() | ThreadLayout():
            return ir.StringAttr.get(str(value))
        case bool():
            return ir.BoolAttr.get(value)
        case int():
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        case tuple() | list():
            item_hint = next(iter(typing.get_args(hint)), None)
            return ir.ArrayAttr.get([encode(item, item_hint) for item in value])
        case Mapping():
            return ir.DictAttr.get({key: encode(item) for key, item in value.items()})
    kind = {"kind": encode(type(value).__name__)} if len(_choices(hint)) > 1 else {}
    return ir.DictAttr.get(encode_fields(value) | kind)


def decode(attribute: Any, hint: Any) -> Any:
    """Raises `ValueError` if the attribute is not one that `encode` could give for this type."""
    origin, choices = typing.get_origin(hint), _choices(hint)
    if hint is Index or hint is ThreadLayout:
        return hint.parse(decode(attribute, str))
    if hint is Element:
        return Element(decode(attribute, str))
    if hint in _PLAIN:
        return _expect(attribute, _PLAIN[hint]).value
    if origin is typing.Literal:
        if (word := getattr(attribute, "value", None)) not in typing.get_args(hint):
            raise ValueError(f"{attribute} is not {one_of(map(str, typing.get_args(hint)))}")
        return word
    if origin is tuple:
        return tuple(decode(item, typing.get_args(hint)[0]) for item in _expect(attribute, ir.ArrayAttr))
    if len(choices) == 1 and choices[0] is not hint:
        return decode(attribute, choices[0])
    entries = {entry.name: entry.attr for entry in _expect(attribute, ir.DictAttr)}
    if origin is Mapping:
        return {name: _decode_plain(entry) for name, entry in entries.items()}
    if len(choices) > 1:
        kinds = {choice.__name__: choice for choice in choices}
        if (hint := kinds.get(getattr(entries.pop("kind", None), "value", None))) is None:
            raise ValueError(f"the kind of {attribute} is not {one_of(kinds)}")
    return decode_record(entries, hint)


def _expect(attribute: Any, kind: Any) -> Any:
    if not isinstance(attribute, kind):
        raise ValueError(f"{attribute} stands where an attribute of the kind {kind.__name__} must")
    return attribute


def _decode_plain(attribute: Any) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return decode(attribute, tuple[int, ...])
    return decode(attribute, str if isinstance(attribute, ir.StringAttr) else int)


def _choices(hint: Any) -> list[Any]:
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    return [choice for choice in typing.get_args(hint) if choice is not type(None)] if is_union else [hint]


def indices_in(value: Any) -> Iterator[Index]:
    """Every `Index` in a record, however deep."""
    if isinstance(value, Index):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from indices_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, ThreadLayout):
        for name in field_types(type(value)):
            yield from indices_in(getattr(value, name))


def map_indices(value: Any, rule: Callable[[Index], Index]) -> Any:
    """Rebuilds a record with `rule` applied to every `Index` in it, however deep."""
    if isinstance(value, Index):
        return rule(value)
    if isinstance(value, tuple):
        return tuple(map_indices(item, rule) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | ThreadLayout):
        return type(value)(**{name: map_indices(getattr(value, name), rule) for name in field_types(type(value))})
    return value
