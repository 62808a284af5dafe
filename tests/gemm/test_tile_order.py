"""The workgroups that share a cache, such as those on one die, keep to few rows and columns of tiles."""

import numpy as np
import pytest

from tilekernel.compiler import pipeline
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import children
from tilekernel.passes.layout.blocks import GROUP
from tilekernel.source import Source

ONE_LINE = """kernel k(a: f16[M, K], b: f16[N, K], out c: f16[M, N]) {{
  gemm c[m, n] = dot(a[m, k], b[n, k]) with tile = [{side}, {side}, 64], split = tiles
}}"""
BY_HAND = """kernel k(a: f16[M, K], b: f16[K, N], out c: f16[M, N]) {{
  grid i in 0:M:{side}, j in 0:N:{side} with block = 512 {{
    reg acc: f32[{side}, {side}] = 0
    for k in 0:K:64 {{ gemm acc += a[i:+{side}, k:+64] @ b[k:+64, j:+{side}] }}
    copy c[i:+{side}, j:+{side}] = acc
  }}
}}"""


def tiles_of_workgroups(text, target, units, m, n):
    source, names, found = Source.of(text, "k.tk"), [], []
    facts = {**source.typical_example("k", target, {"M": m, "N": n, "K": 4096}), str(UNITS): units}

    def observe(reached, unit):
        if reached == "balance-grids":
            names.extend(axis.name for axis in ops.Grid.of(unit.steps(ops.Grid)[0]).axes)
        elif reached == "flatten-grids":
            (grid,) = unit.steps(ops.Grid)
            values = facts | {GROUP: np.arange(ops.Grid.of(grid).axes[0].extent.evaluate(facts))}
            body = children(grid)
            if ops.For.matches(body[0]):  # the first turn of persistent workgroups
                values[ops.For.of(body[0]).name], body = 0, children(body[0])
            for define in map(ops.Define.of, filter(ops.Define.matches, body)):
                values[define.name] = define.value.evaluate(values)
            found.extend(values[name] for name in names)

    pipeline.emit_stage(source.program.kernels["k"], target, facts, "threads", observe=observe)
    return found


@pytest.mark.parametrize(
    ("text", "target", "units", "dies", "side", "rows", "columns", "together"),
    [
        (ONE_LINE, "gfx942", 304, 8, 256, 23, 37, 38),
        (ONE_LINE, "gfx942", 228, 6, 128, 64, 64, 76),
        (BY_HAND, "gfx950", 256, 8, 256, 21, 40, 32),
        (ONE_LINE, "gfx950", 256, 8, 256, 15, 13, 32),
        (ONE_LINE, "gfx950", 256, 8, 256, 83, 29, 32),
    ],
)
def test_a_die_reads_few_strips(text, target, units, dies, side, rows, columns, together):
    row, column = tiles_of_workgroups(text.format(side=side), target, units, rows * side, columns * side)
    assert sorted(row * columns + column) == list(range(rows * columns))
    for die in range(dies):
        groups = np.arange(die, len(row), dies)
        rounds = np.split(groups, range(together, len(groups), together))
        strips = sum(len(set(row[each])) + len(set(column[each])) for each in rounds)
        fewest = sum(min(height - -len(each) // height for height in range(1, rows)) for each in rounds)
        assert strips <= 1.25 * fewest


@pytest.mark.parametrize(("rows", "columns"), [(3, 40), (40, 3), (3, 200), (200, 3)])
def test_neighbours_share_the_larger_operand_on_hopper(rows, columns):
    row, column = tiles_of_workgroups(ONE_LINE.format(side=128), "sm_90", 132, rows * 128, columns * 128)
    assert list((column if columns > rows else row)[:6]) == [0, 0, 0, 1, 1, 1]
