"""Ranks the schedules of a product by the timing model, with no GPU. Its times are clocks, and nothing is run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from tilekernel.compiler.worker_pool import worker_pool
from tilekernel.core.errors import CompileError, Error
from tilekernel.core.schedule import Clauses
from tilekernel.explain.report import LaunchReport, build_report
from tilekernel.passes.targets.table import target_named
from tilekernel.source import Source
from tilekernel.tuning.compile_pool import with_clauses
from tilekernel.tuning.search import Outcome, Result, search
from tilekernel.tuning.space import knobs_of

_MODELLED = ("tile", "stages", "split", "block", "via")  # it knows nothing of caches or of the order of tiles


def tune_by_estimates(
    source: Source, name: str, target: str, facts: Mapping[str, int], budget: int, jobs: int
) -> Result:
    chip = target_named(target)
    if chip.vendor != "amdgpu":
        raise Error(f"the timing model knows only AMD chips, and not {target}")
    knobs = [knob for knob in knobs_of(source.program.kernels[name], chip, facts) if knob.key in _MODELLED]
    with worker_pool(jobs) as mapper:
        estimate = partial(with_clauses, _call_clocks, source, name, target, facts)
        return search(knobs, _Estimates(partial(mapper, estimate)), budget)


class _Estimates:
    def __init__(self, estimate: Callable[[Sequence[Clauses]], Iterator[float | str]]) -> None:
        self._estimate, self._clocks = estimate, dict[Clauses, float]()

    def attempt(self, candidates: Sequence[Clauses]) -> Iterator[Outcome]:
        for clauses, clocks in zip(candidates, self._estimate(candidates)):
            if isinstance(clocks, str):
                yield Outcome(clauses, skipped=f"cannot be estimated: {clocks}")
            else:
                self._clocks[clauses] = clocks
                yield Outcome(clauses, clocks)

    def time(self, clauses: Clauses) -> float:
        return self._clocks[clauses]


def _call_clocks(source: Source, name: str, target: str, facts: Mapping[str, int]) -> float:
    """The main loops go by the timing model, and all else by the rough figures that the planner has."""
    report = build_report(source, name, target, facts, general=False, with_stages=False)
    machine, clocks = report.target.gemm, 0.0
    if obstacle := _obstacle([launch for launch in report.launches if launch.body.multiplies]):
        raise CompileError(obstacle)
    for launch in report.launches:
        work = launch.body.work
        clocks += machine.launch_cycles + work.pipelines * machine.tile_cycles + work.nbytes / machine.bytes
        clocks += work.multiply_adds / launch.loop.multiply_adds if launch.loop else 0
    return clocks


def _obstacle(products: Sequence[LaunchReport]) -> str | None:
    """Why the timing model cannot judge a kernel, given those of its launches that have products of tiles."""
    if not (products and all(launch.loop for launch in products)):
        return (
            "it has no loop of matrix instructions, which is all that the timing model judges. Copies, reductions "
            "and tiny products have none, so tune those on a GPU"
        )
    if not all(launch.body.work.multiply_adds for launch in products):
        return "at these sizes its loop of products is empty, or else data decides its length"
    return None
