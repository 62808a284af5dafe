"""`tkc tune`. The simulator runs the candidates, and the tests say how long each took."""

import json
import math
import re
from pathlib import Path

import pytest

from tilekernel.cli import tune as tune_command
from tilekernel.core.errors import Error
from tilekernel.passes.targets.table import TARGETS
from tilekernel.source import Source
from tilekernel.tuning import compile_pool
from tilekernel.tuning.estimates import tune_by_estimates
from tilekernel.tuning.search import Outcome, search
from tilekernel.tuning.space import Knob, knobs_of
from tilekernel.tuning.winners import NEVER_TUNED

CONFORMANCE = Path(__file__).parents[1] / "conformance"
FILL = """\
kernel fill(src: f32[M, N], out dst: f32[M, N]) {
  copy dst = src * 0 with stages = 1, via = vector
}
"""
TUNE = "tune k.tk M=4 N=24 --device sim:gfx942 --jobs 1"


class Model:
    """Trials whose times come from a formula of the settings."""

    def __init__(self, formula):
        self.formula, self.tried = formula, []

    def attempt(self, candidates):
        self.tried += candidates
        return (Outcome(clauses, self.time(clauses), "does not compile") for clauses in candidates)

    def time(self, clauses):
        return self.formula(**{key: value for _, key, value in clauses})


KNOBS = [
    Knob(0, "tile", ((32, 32), (64, 64)), (256, 256)),
    Knob(0, "stages", (2, 3, 4)),
    Knob(0, "order", ("grouped", "random")),
]


def test_the_search_combines_gains_and_refines_a_tile():
    def seconds(tile=(8, 8), stages=1, order=None):
        if stages == 4:
            return None
        distance = abs(math.log2(tile[0] / 256)) + abs(math.log2(tile[1] / 64))
        return (10 + distance + abs(stages - 3)) * (0.999 if order else 1)

    trials = Model(seconds)
    result = search(KNOBS, trials, budget=100)
    assert result.clauses == ((0, "stages", 3), (0, "tile", (256, 64)))
    assert (result.seconds, result.default_seconds) == (10, 20)
    assert len(set(trials.tried)) == len(trials.tried)


def test_a_small_budget_reaches_every_knob():
    trials = Model(lambda **settings: 10 - len(settings))
    search(KNOBS, trials, budget=3)
    assert [[key for _, key, _ in clauses] for clauses in trials.tried] == [[], ["tile"], ["stages"], ["order"]]


def test_one_lucky_time_does_not_win():
    luck = [5]
    result = search(KNOBS, Model(lambda stages=1, **_: luck.pop() if stages == 3 and luck else 10), budget=100)
    assert result.clauses == () and result.seconds == 10


def test_a_default_that_fails_ends_the_search():
    with pytest.raises(Error, match="with its default schedule, the kernel does not compile"):
        search(KNOBS, Model(lambda **_: None), budget=100)


def knobs(text, name, schedule=None, **facts):
    source = Source.of(text, "k.tk", schedule=schedule)
    found = knobs_of(source.program.kernels[name], TARGETS["sm_90"], source.typical_example(name, "sm_90", facts))
    return {(knob.site, knob.key): knob.values for knob in found}


@pytest.mark.parametrize("path", sorted(CONFORMANCE.glob("*.tk")), ids=lambda path: path.stem)
def test_no_promise_is_ever_a_knob(path):
    text = path.read_text()
    for name in Source.of(text, "k.tk").interfaces:
        keys = {key for _, key in knobs(text, name)}
        assert keys and keys.isdisjoint({"scope", "memory", *NEVER_TUNED})


def test_knobs_follow_the_kernel_and_leave_out_what_is_set():
    core = (CONFORMANCE / "core.tk").read_text()
    assert {(0, "block"), (1, "stages")}.isdisjoint(knobs(core, "tile_matmul"))
    assert (1, "stages") in knobs(core.replace("with stages = 2", ""), "tile_matmul")
    assert {(0, "via"), (0, "occupancy")}.isdisjoint(knobs(core, "tile_matmul", {"via": "async", "groups": 4}))
    assert {tile[0] for tile in knobs(core, "linear", M=5)[0, "tile"]} == {16}
    assert {tile[::3] for tile in knobs(core, "nchw_to_nhwc", C=3)[0, "tile"]} >= {(1, 3)}


NORM = """kernel norm(x: f32[M, N], out y: f32[M, N], out rank: i32[M], out seen: i32[]) {
  let square[m, n] = x[m, n] * x[m, n]
  let mean[m] = sum(square[m, n]) / N
  compute y[m, n] = x[m, n] * rsqrt(mean[m] + 1)
  atomic seen += 1 into rank[m]
}"""


def test_one_statement_decides_the_launch_of_a_reduction():
    by_site = {site: {key for at, key in knobs(NORM, "norm") if at == site} for site in range(3)}
    assert by_site == {0: set(), 1: {"block", "occupancy", "load_cache"}, 2: {"store_cache"}}


def test_no_knob_breaks_an_invariant_sum():
    text = "kernel k(a: f16[M, K], b: f16[K, N], out c: f16[M, N]) { gemm c = a @ b with reduce = invariant }"
    assert set(knobs(text, "k")) == {(0, "order"), (0, "store_cache")}


def test_a_kernel_with_a_reduction_and_old_values_is_tuned(tkc, timed):
    Path("k.tk").write_text(NORM)
    printed = tkc(f"{TUNE} --budget 2 --jobs 1 --reference --no-store")
    assert ((1, "block", 64),) in timed and "wrong" not in printed


@pytest.fixture
def timed(tkc, monkeypatch):
    """`block = 128` halves the time. The list holds the clauses of all that was timed."""
    seen = []

    def timer(call, clauses):
        seen.append(clauses)
        return 1e-6 if (0, "block", 128) in clauses else 2e-6

    monkeypatch.setattr(tune_command, "device_timer", lambda *_: timer)
    Path("k.tk").write_text(FILL)
    return seen


def test_a_simulated_device_is_refused(tkc):
    Path("k.tk").write_text(FILL)
    assert "tuning needs a GPU, and sim:gfx942 is simulated" in tkc(TUNE, fails=True)
    assert not Path("tuning").exists()


def test_the_winner_is_printed_stored_and_used(tkc, timed):
    printed = tkc(f"{TUNE} --budget 2 --jobs 2 --reference")
    assert "1.0 us, against 2.0 us by default (2.00x)\n  line 2: with block = 128\n" in printed
    (path,) = Path("tuning").iterdir()
    assert json.loads(path.read_text())["clauses"] == [{"site": 0, "with": {"block": 128}}]
    explained = tkc("explain k.tk M=3 N=32 --device sim:gfx942")
    assert "line 2: with block = 128, found by `tkc tune`" in explained and "128 threads each" in explained
    assert "found by" not in tkc("explain k.tk M=30 N=32 --device sim:gfx942")
    assert "matches the reference" in tkc("run k.tk M=3 N=32 --device sim:gfx942")


def test_wrong_and_broken_candidates_are_skipped(tkc, timed, monkeypatch):
    real = compile_pool.with_clauses

    def sabotaged(build, source, name, target, facts, clauses):
        if (0, "block", 128) in clauses:  # leaves a row unwritten, where zeros belong
            source = Source.of(FILL.replace("dst = src", "dst[1:] = src[1:]"), "k.tk")
        elif clauses:
            clauses = ((0, "block", 4096),)
        return real(build, source, name, target, facts, clauses)

    monkeypatch.setattr(compile_pool, "with_clauses", sabotaged)
    printed = tkc(f"{TUNE} --budget 2 --all --no-store")
    assert "warning: skipped line 2: with block = 128, which gives a wrong result: dst differs in 24 of 96" in printed
    assert "does not compile: `block` takes an integer from 1 to 1024" in printed
    assert "nothing beats the default" in printed and set(timed) == {()}
    assert not Path("tuning").exists()


def test_tensors_can_be_strided_and_misaligned(tkc, timed):
    Path("k.tk").write_text(FILL.replace("* 0", "+ 1"))
    tkc(f"{TUNE} --budget 1 --reference src.stride0=-1 src.stride1=4 dst.misalignment=3")
    (path,) = Path("tuning").iterdir()
    assert json.loads(path.read_text())["for"]["tensors"]["dst"] == {
        "up_to": [4, 32],
        "dense_axis": 1,
        "aligned": False,
    }
    assert "did you mean `src.stride1`" in tkc(f"{TUNE} src.strid1=1", fails=True)
    assert "from 0 to 63, not '64'" in tkc(f"{TUNE} src.misalignment=64", fails=True)
    assert "src is empty" in tkc(TUNE.replace("M=4", "M=0"), fails=True)


def test_a_damaged_file_is_replaced_and_a_newer_one_kept(tkc, timed):
    path = Path(re.search("stored in (.*)", tkc(f"{TUNE} --budget 1"))[1])
    good = path.read_text()
    path.write_text(good[:50])
    assert "is damaged" in tkc(f"{TUNE} --budget 1") and path.read_text() == good
    path.write_text(newer := good.replace('"version": 1', '"version": 2'))
    timed.clear()
    assert "upgrade it" in tkc(TUNE, fails=True)
    assert path.read_text() == newer and not timed


def test_the_timing_model_ranks_schedules_with_no_gpu(tkc):
    Path("k.tk").write_text(
        """kernel k(a: f16[M, K], b: f16[N, K], out c: f16[M, N]) {
          gemm c[m, n] = dot(a[m, k], b[n, k]) with tile = [32, 32, 64], block = 64, split = tiles, via = buffer
        }"""
    )
    printed = tkc("tune k.tk M=64 N=64 K=65536 --estimate gfx950 --budget 5 --jobs 1")
    best, default = map(int, re.search(r"(\d+) clocks, against (\d+) clocks by default", printed).groups())
    assert "by the timing model" in printed and "with stages = " in printed and "stored" not in printed
    assert 1.25 * best < default  # a lone wave waits for its loads, so more in flight is faster


@pytest.mark.parametrize(
    "body",
    [
        "gemm y[lo:hi][m, n] = dot(x[lo:hi][m, k], w[g, n, k])",
        """for i in 0:hi - lo:64 {
          reg acc: f32[64, 64] = 0
          for k in 0:K:64 with stages = 2 { gemm acc[m, n] += dot(x[lo:hi][i:+64, k:+64][m, p], w[g, :, k:+64][n, p]) }
          copy y[lo:hi][i:+64, :] = acc
        }""",
    ],
    ids=["one line", "by hand"],
)
def test_a_grouped_product_is_estimated_for_all_of_its_rows(tkc, body):
    Path("k.tk").write_text(
        f"""kernel grouped(x: f16[M, K], w: f16[G, 64, K], starts: i32[G + 1], out y: f16[M, 64]) {{
          grid g in 0:G with block = 256, occupancy = 2 {{
            let lo = starts[g]
            let hi = starts[g + 1]
            {body}
          }}
        }}"""
    )
    printed = tkc("tune k.tk M=262144 K=4096 G=4 --estimate gfx950 --budget 1 --jobs 1 --all")
    clocks = int(re.search(r"(\d+) clocks  the default", printed)[1])
    # Each of 256 units has 16 or 17 tiles. An iteration's 16 KiB take 375 clocks if 32 KiB are in flight for 750.
    assert 1 <= clocks / (16 * 64 * 375) < 1.5


def test_a_tiny_product_has_no_loop_to_estimate():
    source = Source.of("kernel k(a: f16[B, 8, 8], b: f16[B, 8, 8], out c: f16[B, 8, 8]) { gemm c = a @ b }", "k.tk")
    with pytest.raises(Error, match=r"no loop of matrix instructions.*tiny products have none"):
        tune_by_estimates(source, "k", "gfx950", source.typical_example("k", "gfx950", {"B": 1 << 16}), 1, 1)
