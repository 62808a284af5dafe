"""The VS Code extension knows the words of the language."""

import json
import re
from pathlib import Path

from tilekernel.core.elements import Element
from tilekernel.grammar import terminals

FOLDER = Path(__file__).parents[2] / "editors" / "vscode"


def test_every_keyword_and_type_is_highlighted():
    (contributed,) = json.loads((FOLDER / "package.json").read_text())["contributes"]["grammars"]
    patterns = [rule["match"] for rule in json.loads((FOLDER / contributed["path"]).read_text())["patterns"]]
    listed = {
        word for pattern in patterns for group in re.findall(r"\\b\(([\w|]+)\)", pattern) for word in group.split("|")
    }
    keywords = filter(str.isalpha, terminals.spellings([terminal.name for terminal in terminals.grammar().terminals]))
    assert listed == {*keywords, *map(str, Element), "inf", "nan", "min", "max"}
