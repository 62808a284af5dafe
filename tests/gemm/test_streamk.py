"""The Stream-K partition, `tkc streamk`, and split sums on devices."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from gemm.kit import exact, load, notes_of, whole_numbers
from tilekernel.cli import main
from tilekernel.cli.streamk_rules import Dispatch, composable_kernel_rule, default_rule
from tilekernel.compiler import frontend, pipeline
from tilekernel.core.records import Scratch
from tilekernel.core.streamk import share_leftovers

# What Composable Kernel's dispatcher answers.
with Path(__file__).with_name("ck_partitions.csv").open() as file:
    ANSWERS = [{key: int(value) for key, value in row.items()} for row in csv.DictReader(file)]


def _problem(row):
    rows, columns, iterations = (-(-row[size] // row[f"tile_{size}"]) for size in "mnk")
    return rows * columns, iterations, row["cus"], row["occupancy"]


def test_the_ck_rule_gives_its_answers():
    for row in ANSWERS:
        dispatch = composable_kernel_rule(*_problem(row))
        assert dispatch.summary() == {key: row[key] for key in list(row)[-8:]}, row
        assert dispatch.covers_once()


def test_the_default_rule_keeps_more_units_busy():
    problems = [problem for problem in map(_problem, ANSWERS) if problem[1] >= 64]
    gains = [default_rule(*p).utilisation(p[2]) - composable_kernel_rule(*p).utilisation(p[2]) for p in problems]
    assert sum(gain > 0.05 for gain in gains) > 2 * sum(gain < -0.05 for gain in gains)
    assert np.mean(gains) > 0.02


def test_shares_owners_and_slots_agree():
    for tiles, iterations, groups, occupancy in itertools.product((1, 2, 5, 13), (1, 2, 7, 40), (1, 3, 4, 30), (1, 3)):
        partition, dispatch = (
            share_leftovers(tiles, iterations, groups, occupancy),
            default_rule(tiles, iterations, groups, occupancy),
        )
        assert dispatch.covers_once()
        jobs = list(dispatch.workgroups())
        assert partition.jobs == len(jobs) and all(1 <= len(work) <= 2 for work in jobs)
        assert all(partition.job_start(n) == work[0].tile * iterations + work[0].first for n, work in enumerate(jobs))
        slots = []
        for tile in range(partition.shared.offset):
            sharers = [n for n, work in enumerate(jobs) if any(segment.tile == tile for segment in work)]
            assert partition.sharers(tile) == (sharers[0], sharers[-1])
            slots += [share + tile for share in sharers]
        assert (
            len(set(slots)) == len(slots) and max(slots, default=-1) < partition.slots.offset <= 2 * groups * occupancy
        )


@pytest.mark.parametrize("starts", [(0, 3, 7), (1, 4, 8), (0, 5, 3, 8)])
def test_a_faulty_partition_is_noticed(starts):
    assert not Dispatch(2, 4, starts, len(starts) - 1).covers_once()


def test_command(capsys):
    arguments = ["streamk", "2176", "1024", "16384", "--tile", "128,128,64", "--cus", "132"]
    assert main(arguments) == 0
    text = capsys.readouterr().out
    assert "tile 3 [248:256]" in text and "tiles 4 to 135, one each" in text and "99.9%, against 51.5%" in text
    assert main([*arguments, "--rule", "ck", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["grid"], answer["sk_blocks"], answer["every_iteration_once"]) == (136, 0, True)
    assert answer["workgroups"][5] == [{"tile": 5, "first": 0, "stop": 256}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("0 1 1 --cus 4", "positive integer"),
        ("1 1 1 --cus 4 --tile 8,8", "three lengths"),
        ("9999999 9999999 1 --cus 4", "larger --tile"),
        ("1 1 1 --cus 99999999", "the limit is"),
    ],
)
def test_command_refuses(arguments, cause, capsys):
    try:
        status = main(["streamk", *arguments.split()])
    except SystemExit as stop:
        status = stop.code
    assert status == 1 and cause in capsys.readouterr().err


def _source(schedule, result="f32"):
    statement = f"gemm c[m, n] = dot(a[m, p], b[n, p]) {schedule}"
    return f"kernel k(a: f16[M, K], b: f16[N, K], out c: {result}[M, N]) {{ {statement} }}"


def _variant(text, target, **sizes):
    kernel = frontend.check_source(text, "test.tk").kernels["k"]
    example = pipeline.typical_example(kernel.interface, target, sizes)
    return pipeline.compile_variant(kernel, target, example), example


@pytest.mark.parametrize(
    ("schedule", "shape"),
    [
        ("with tile = [32, 32, 32], split = streamk, groups = 4", (70, 90, 500)),
        ("with split = 3", (70, 90, 500)),
        ("with tile = [64, 64, 64], split = streamk, groups = 37", (100, 60, 4100)),
        ("", (64, 72, 4096)),
    ],
)
def test_ordered_sums_repeat_and_round_once(schedule, shape, some_device):
    (m, n, k), rng = shape, np.random.default_rng(2)
    a, b = (rng.normal(size=(rows, k)).astype(np.float16) for rows in (m, n))
    kernel = load(_source(schedule, "f16"), some_device).k
    got, want = kernel(a, b), exact(a) @ exact(b).T
    assert (abs(got - want) <= abs(want) * 2**-11 + 1e-3).all()
    assert kernel(a, b).tobytes() == got.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("parts", [2, 130])
def test_pieces_end_with_the_result_in_either_order(parts, order, some_device):
    rng = np.random.default_rng(3)
    a, b = (whole_numbers(rng, "f16", rows, 32 * parts) for rows in (37, 43))
    c = np.full((37, 43), np.nan, np.float32, order)
    text = _source(f"with tile = [64, 32, 32], split = {parts}")
    assert ("a second launch" in notes_of(text, "gfx942", M=37, N=43, K=32 * parts)) == (parts > 2)
    load(text, some_device).k(a, b, c=c)
    np.testing.assert_array_equal(c, exact(a) @ exact(b).T)


def test_the_workspace_does_not_grow_with_the_result():
    variant, example = _variant(_source("with tile = [64, 64, 32], split = streamk, groups = 10"), "gfx942", M=6464)
    nbytes = sum(step.nbytes.evaluate(example) for step in variant.steps if isinstance(step, Scratch))
    assert 0 < nbytes <= 20 * (64 * 64 + 1) * 4


def test_a_variant_serves_other_sizes_that_would_choose_the_same():
    text = _source("")
    variant, _ = _variant(text, "gfx1201", M=8192, N=8192, K=8192)
    interface = frontend.check_source(text, "test.tk").kernels["k"].interface

    def serves(**sizes):
        return variant.serves(pipeline.typical_example(interface, "gfx1201", sizes))

    assert serves(M=5000, N=7168, K=4096)
    assert not serves(M=256, N=256, K=65536)
