"""The one file format of bundles and cache entries: a checksummed header, then compressed JSON.

Records are written and read by their type annotations, so what is read has the types that it claims. Nothing in
a file is run.
"""

import base64
import dataclasses
import hashlib
import json
import os
import shutil
import struct
import types
import typing
import uuid
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from tilekernel.core.elements import Element
from tilekernel.core.index import Index

Record = TypeVar("Record")

MAGIC = b"\x89TKB\r\n\x1a\n"  # as in PNG, a transfer that treats the file as text spoils these
VERSION = 2
_HEADER = struct.Struct("<8sIQ32s")  # magic, version, the length of the rest, its SHA-256
_LARGEST_CONTENT = 1 << 30


class FormatError(Exception):
    """The message completes a sentence that starts with the file's name."""


def dumps(record: Any) -> bytes:
    return seal(json.dumps(to_json(record), separators=(",", ":")).encode())


def seal(content: bytes) -> bytes:
    body = zlib.compress(content)
    return _HEADER.pack(MAGIC, VERSION, len(body), hashlib.sha256(body).digest()) + body


def unseal(data: bytes) -> bytes:
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise FormatError("is not a tilekernel bundle")
    if len(data) < _HEADER.size:
        raise FormatError(f"is truncated: it ends inside its header, after {len(data)} bytes")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version > VERSION:
        raise FormatError(f"has format version {version}, and this tilekernel reads up to {VERSION}: upgrade it")
    body = data[_HEADER.size :]
    if len(body) < length:
        raise FormatError(f"is truncated: it has {len(data)} of its {_HEADER.size + length} bytes")
    if version < 1 or len(body) != length or hashlib.sha256(body).digest() != checksum:
        raise FormatError("is damaged: its checksum does not match")
    try:
        return zlib.decompressobj().decompress(body, _LARGEST_CONTENT)
    except zlib.error as error:
        raise FormatError(f"is damaged: {error}") from None


def loads(kind: type[Record], data: bytes) -> Record:
    try:
        record: Record = _from_json(kind, json.loads(unseal(data)))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is malformed: {error}") from None
    return record


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, whenever the writer dies."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any) -> Any:
    if isinstance(value, Index | Element):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if dataclasses.is_dataclass(value):
        record: Any = type(value)
        fields = {name: _to_field(kind, getattr(value, name)) for name, kind in _field_types(record).items()}
        return {"record": record.__name__, **fields}
    return value


def _to_field(kind: Any, value: Any) -> Any:
    if kind is Index:
        return str(value)
    if kind in (int, bool):
        return kind(value)
    if typing.get_origin(kind) is tuple:
        return [_to_field(typing.get_args(kind)[0], item) for item in value]
    return to_json(value)


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    """A field that takes no part in equality, such as a span's end, is not stored."""
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.compare}


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"found {type(value).__name__} where {kind.__name__} belongs")
    return value


def _from_json(kind: Any, value: Any) -> Any:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if kind in (int, bool, str):
        return _expect(value, kind)
    if kind is Index:
        return Index.parse(_expect(value, str))
    if kind is Element:
        return Element(_expect(value, str))
    if kind is bytes:
        return base64.b64decode(_expect(value, str), validate=True)
    if origin is tuple:
        return tuple(_from_json(options[0], item) for item in _expect(value, list))
    if origin is Literal:
        if value not in options:
            raise ValueError(f"found {value!r} where one of {options} belongs")
        return value
    if origin in (types.UnionType, typing.Union) and type(None) in options:
        return None if value is None else _from_json(options[0], value)
    fields = dict(_expect(value, dict))
    name = fields.pop("record", None)
    record = next((option for option in options or (kind,) if option.__name__ == name), None)
    if record is None:
        raise ValueError(f"a record of kind {name!r} is out of place")
    kinds = _field_types(record)
    required = {field.name for field in dataclasses.fields(record) if field.default is dataclasses.MISSING}
    if wrong := (fields.keys() - kinds.keys()) | (required - fields.keys()):
        raise ValueError(f"a {name} lacks or should not have {', '.join(sorted(wrong))}")
    return record(**{key: _from_json(kinds[key], item) for key, item in fields.items()})
