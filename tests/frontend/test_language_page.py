"""`docs/language.md` agrees with the checker."""

import re
from pathlib import Path

import pytest

from tilekernel.compiler.check.functions import FUNCTIONS
from tilekernel.compiler.frontend import check_source
from tilekernel.core.elements import Element
from tilekernel.core.schedule import KEYS
from tilekernel.grammar import limits

PAGE = Path(__file__).parents[2].joinpath("docs", "language.md").read_text(encoding="utf-8")
PARTS = PAGE.split("```")


@pytest.mark.parametrize("example", PARTS[1::2], ids=lambda example: example.split()[1])
def test_an_example_checks(example):
    assert check_source(example, "language.md").kernels


def test_every_word_of_the_language_is_there():
    quoted = set(re.findall(r"\w+", " ".join("".join(PARTS[::2]).split("`")[1::2])))
    assert {*KEYS, *(word for key in KEYS.values() for word in key.words), *FUNCTIONS, *map(str, Element)} <= quoted


def test_every_limit_is_stated():
    stated = {int(number) for number in re.findall(r"\d+", PAGE.replace(",", ""))}
    assert {value for value in vars(limits).values() if isinstance(value, int)} <= stated
