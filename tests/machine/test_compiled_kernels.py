"""The checker on what the compiler gives today."""

import re

import pytest
from chips import ONE_OF_EACH_FAMILY

from machine import sweep
from machine.kit import problems
from tilekernel.cli import main
from tilekernel.compiler.codegen import backend, workarounds
from tilekernel.passes.targets.table import TARGETS
from tilekernel.source import Source

SPLIT_PRODUCT = """
kernel k(a: f16[64, 512], b: f16[32, 512], out c: f32[64, 32]) {
  gemm c[m, n] = dot(a[m, k], b[n, k]) with tile = [64, 32, 32], block = 128, split = 2, stages = 3
}
"""
ENGINES = [(target, engine) for target in ONE_OF_EACH_FAMILY for engine in TARGETS[target].engines]
WAIT = re.compile(r"\t(s_wait(?:cnt|_)\w*|buffer_(?:inv|wb|gl)\w+|global_(?:inv|wb)|s_nop|v_nop)\b")


def assembly_of(source, target):
    return source.stage("k", target, source.typical_example("k", target, {}), "asm")


def is_lost(lines, numbers):
    return bool(problems("\n".join(line for number, line in enumerate(lines) if number not in numbers)))


@pytest.mark.parametrize(("target", "engine"), ENGINES)
def test_taking_waits_out_is_noticed(target, engine):
    """Each kind of wait is needed somewhere, and most single ones are: a workaround adds some that LLVM can spare."""
    lines = assembly_of(Source.of(SPLIT_PRODUCT, "k.tk", schedule={"via": engine}), target).split("\n")
    assert not is_lost(lines, ())
    kinds = {}
    for number, line in enumerate(lines):
        if wait := WAIT.match(line):
            kinds.setdefault((wait[1], *re.findall(r"\w+cnt(?=\()", line)), []).append(number)
    assert not [kind for kind, numbers in kinds.items() if not is_lost(lines, numbers)]
    single = [number for numbers in kinds.values() for number in numbers[:: len(numbers) // 4 + 1]]
    assert sum(is_lost(lines, {number}) for number in single) >= len(single) / 2


@pytest.mark.parametrize("target", ["gfx950", "gfx1100", "gfx1250"])
def test_the_assembly_that_is_shown_and_checked_is_what_ships(target, monkeypatch):
    source = Source.of(SPLIT_PRODUCT, "k.tk")
    shown = assembly_of(source, target)
    monkeypatch.delenv("TILEKERNEL_CHECK_CODE")
    assert assembly_of(source, target) == shown
    variant = source.compile("k", target, source.typical_example("k", target, {}))
    assert variant.code == backend.loadable(shown, TARGETS[target])


def test_tkc_run_names_the_line_of_a_finding(tmp_path, monkeypatch, capsys):
    def without_waits(listing):
        for number in listing.find("s_waitcnt vmcnt"):
            listing.lines[number] = ""

    path = tmp_path / "twice.tk"
    path.write_text("kernel twice(a: f32[N], out b: f32[N]) {\n\n  copy b = a * 2\n}\n")
    monkeypatch.delenv("TILEKERNEL_CHECK_CODE")
    monkeypatch.setattr(workarounds, "IN_ASSEMBLY", (workarounds.Workaround(without_waits, ".*", "", None),))
    command = ["run", str(path), "--device", "sim:gfx942"]
    assert main([*command, "--no-check"]) == 0
    assert main(command) == 1
    report = capsys.readouterr().err
    assert re.search(r"twice.tk:3:3: error: the machine code for gfx942 is unsafe.* before the load into it", report)
    assert "copy b = a * 2" in report


def test_the_sweep_counts_what_is_unsafe(monkeypatch, capsys):
    assert sweep.sweep(sweep.random_kernels("gfx1250", slice(1)), "gfx1250", None).keys() <= {"safe", "refused"}
    monkeypatch.setattr(workarounds, "IN_ASSEMBLY", ())
    assert sweep.sweep([next(sweep.examples("gfx1250", slice(1)))], "gfx1250", None) == {"unsafe": 1}
    assert "entry sequence" in capsys.readouterr().out
