"""The tables of docs/atomics.md say what the assembly holds."""

import re
from itertools import product
from pathlib import Path

import pytest
from chips import ONE_OF_EACH_FAMILY

from tilekernel.compiler import frontend, pipeline
from tilekernel.core.launch_facts import Memory

PAGE = Path(__file__).parents[2] / "docs" / "atomics.md"
NAMES = {"min=": "min", "max=": "max", "&=": "and", "|=": "or", "^=": "xor"}
TYPES = ["i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64"]
# A table's heading, the kind of allocation, and the start of every atomic in it.
TABLES = [
    ("Device memory", Memory.DEVICE, r"global_atomic_|(?:red|atom)\.relaxed\.gpu\.global\."),
    ("Pinned, managed or peer memory", Memory.PINNED_HOST, r"global_atomic_|(?:red|atom)\.relaxed\.sys\.global\."),
    ("LDS", None, r"ds_|(?:red|atom)\.relaxed\.cta\.shared\."),
]


def cells(heading, target):
    """The operator, the type, how many elements, and the instruction."""
    section = PAGE.read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    head, _, *rows = (line.replace(r"\|", "¦").split("|")[1:-1] for line in section.splitlines() if line[:1] == "|")
    (column,) = (n for n, names in enumerate(head) if target in names.split())
    for row in rows:
        operators, types = (re.findall("`(.*?)`", cell.replace("¦", "|")) for cell in row[:2])
        for operator, shaped in product(operators, types):
            kind, _, count = shaped.rstrip("]").partition("[")
            text = row[column].strip(" `").replace("OP", NAMES.get(operator, "")).replace("TYPE", kind)
            yield operator, kind, int(count or 1), text


def instructions(target, memory, prefix, cases):
    """What each case gives. They are the launches of one kernel, so that they compile together."""
    parameters = ", ".join(f"x_{kind}: {kind}[8], inout t_{kind}: {kind}[8]" for kind in TYPES)
    bodies = [
        f"atomic t_{kind}[0:{count}] {op} x_{kind}[0:{count}]"
        if memory is not None
        else f"lds t: {kind}[8]  atomic t[0:{count}] {op} x_{kind}[0:{count}]  copy t_{kind}[0] = t[0]"
        for op, kind, count in cases
    ]
    source = f"kernel k({parameters}) {{ {' '.join(f'grid i in 0:1 with block = 64 {{ {b} }}' for b in bodies)} }}"
    kernel = frontend.check_source(source, "table.tk", {}, {}).kernels["k"]
    example = pipeline.typical_example(kernel.interface, target, {f"t_{kind}.memory": memory or 0 for kind in TYPES})
    assembly = pipeline.emit_stage(kernel, target, example, "asm")
    assert not re.search(r"^\s*flat_", assembly, re.MULTILINE)
    for function in re.split(r"^(?:tk_k_\d+:|\.visible \.entry)", assembly, flags=re.MULTILINE)[1:]:
        found = set(re.findall(r"^\s*((?:\w+_atomic_|ds_(?!read|write|load|store)|red\.|atom\.)\S+)", function, re.M))
        assert all(re.match(prefix, name) for name in found), found
        short = {"CAS" if re.search("cmps|cas", name) else re.sub(prefix, "", name, count=1) for name in found}
        yield " ".join(sorted(short))


@pytest.mark.parametrize("target", [*ONE_OF_EACH_FAMILY, "sm_90"])
@pytest.mark.parametrize(("heading", "memory", "prefix"), TABLES, ids=[table[0] for table in TABLES])
def test_table(target, heading, memory, prefix):
    stated = {tuple(case): text for *case, text in cells(heading, target)}
    for kind in TYPES:
        operators = ["+=", "-=", "min=", "max="] + ["&=", "|=", "^="] * (kind[0] in "iu")
        assert all((operator, kind, 1) in stated for operator in operators)
    assert dict(zip(stated, instructions(target, memory, prefix, stated), strict=True)) == stated
