"""The manual has every key that a launch description can hold."""

import re
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path

from tilekernel.cli.launch_description import describe_launch
from tilekernel.core.records import Abbreviation, Interface, Step
from tilekernel.module import read_origin
from tilekernel.source import Source

PAGE = (Path(__file__).parents[2] / "docs/bundles.md").read_text()


def records_in(kind):
    if is_dataclass(kind):
        yield kind
    for part in typing.get_type_hints(kind).values() if is_dataclass(kind) else typing.get_args(kind):
        yield from records_in(part)


def words_in_row(name):
    (row,) = re.findall(rf"^\| `{name}` \|.*", PAGE, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", row))


def objects_in(value):
    if isinstance(value, dict) and "record" in value:
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(part)


def test_each_record_has_a_row_with_all_its_keys():
    records = set(records_in(Interface | Abbreviation | Step))
    assert len(records) > 12
    for record in records:
        assert {field.name for field in fields(record) if field.compare} <= words_in_row(record.__name__), record


def test_the_keys_that_a_description_adds():
    source = read_origin(Path(__file__).with_name("usual.tk"))
    example = source.typical_example("gather", "gfx942", {"call.aliased": 1})
    described = describe_launch(source.interfaces["gather"], source.variant_like("gather", "gfx942", example), example)
    assert described["version"] == 1 and set(described["necessary"]) < set(described["guards"])
    assert all(words_in_row(key) for key in described)
    for each in objects_in(described):
        assert each.keys() <= words_in_row(each["record"]) | {"record", "at", "bytes"}, each
    assert "`bytes` bytes from the offset `at`" in PAGE


def test_a_host_that_ignores_an_encoding_still_refuses_a_packed_axis_with_gaps():
    source = Source.of("kernel k(a: i4[M, N], out b: i8[M, N]) { copy b = a }", "k.tk")
    described = describe_launch(source.interfaces["k"], source.variant_like("k", "gfx942", None), None)
    assert described["guards"] == described["necessary"] == ["zero(a.stride1 - 1)"]
