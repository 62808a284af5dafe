"""Chooses a product's tiling and split: the cheapest of the table's that the schedule allows.

Costs are formulas over the sizes, and the variant prefers launches where its own is the least. So two share it
exactly when they would have made the same choice, and a result's bits do not depend on what ran before.
"""

from collections.abc import Iterator

from tilekernel.core.index import Index, at_least, maximum, minimum
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir.abbreviations import abbreviated
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.tilings import Tiling
from tilekernel.passes.tensors.axes import length
from tilekernel.passes.tensors.gemm.candidates import LONG_SIDE, Candidates
from tilekernel.passes.tensors.gemm.costs import Costs, Plan, Reduction
from tilekernel.passes.tensors.gemm.problem import Problem

_STREAM_K_AREA = 128 * 128  # smaller tiles are chosen when there are few, and then split-K does as well
_FLAG_BYTES = 16  # of LDS, in which a workgroup learns that it is the last


def choose_plan(unit: Unit, problem: Problem) -> Plan:
    candidates = Candidates(unit, problem)
    plans = [plan for tiling in candidates.tilings() for plan in _plans(candidates, tiling)]
    costs = [plan.cost * len(plans) + number for number, plan in enumerate(plans)]
    best = min(range(len(plans)), key=lambda number: unit.hint(costs[number]) or 0)
    least = costs[best]
    if len(plans) > 1:
        others = abbreviated(unit, costs)
        least = others.pop(best)
        unit.expects(at_least(_least(others), least))
        unit.note(_comparison(unit, plans, best))
    if plans[best].partition:  # an empty sum has no shares
        unit.at_most(1, problem.depth)
    if plans[best].tiling.fits_waves:  # its cost leaves out main memory, so a bundle must not trust it on a thin result
        unit.holds(*(at_least(length(axes), LONG_SIDE) for axes in (problem.found.rows, problem.found.columns)))
    unit.estimate(least // (100 * len(plans)))
    return plans[best]


def _comparison(unit: Unit, plans: list[Plan], best: int) -> str:
    costs = [max(unit.hint(plan.cost) or 0, 1) for plan in plans]
    second = min((number for number in range(len(plans)) if number != best), key=costs.__getitem__)
    plan = plans[second]
    split = "Stream-K" if plan.partition else "split-K" if plan.parts else "whole tiles"
    return (
        f"the cost model compared {len(plans)} plans; the runner-up, {plan.tiling.m} x {plan.tiling.n} with {split}, "
        f"would take {costs[second] / costs[best] - 1:.0%} longer"
    )


def _least(costs: list[Index]) -> Index:
    """In a balanced tree, as a formula holds the text of each of its parts."""
    half = len(costs) // 2
    return minimum(_least(costs[:half]), _least(costs[half:])) if half else costs[0]


def _plans(candidates: Candidates, tiling: Tiling) -> Iterator[Plan]:
    """The ways to split the sums of one tiling."""
    problem, schedule = candidates.oriented(tiling), candidates.schedule
    costs = Costs(candidates.machine, problem, tiling, candidates.element.count_in(tiling.depth_bytes))
    split, units = schedule.get("split", "auto"), Index.of(candidates.number("groups") or UNITS)
    occupancy = 1 if "groups" in schedule else candidates.number("occupancy") or tiling.occupancy
    if split == "auto":
        yield costs.whole_tiles()
        if not (candidates.small or tiling.fits_waves or problem.is_invariant) and candidates.may_split():
            for reduction in _reductions(candidates, tiling):
                sharers = costs.sharers(reduction)
                yield costs.split_k(maximum(minimum(units * occupancy // costs.tiles, sharers), 1), reduction)
                if tiling.area * len(problem.products) >= _STREAM_K_AREA:
                    yield costs.stream_k(units, occupancy, reduction)
    elif isinstance(split, int) and split > 1:
        for reduction in _reductions(candidates, tiling):
            yield costs.split_k(minimum(costs.iterations, split), reduction)
    elif split == "streamk" and candidates.unit.at_most(1, problem.depth):
        for reduction in _reductions(candidates, tiling):
            yield costs.stream_k(units, occupancy, reduction)
    else:
        yield costs.whole_tiles()


def _reductions(candidates: Candidates, tiling: Tiling) -> tuple[Reduction, ...]:
    if candidates.schedule.get("reduce") == "atomic" and writes_each_place_once(candidates.problem.found.statement):
        return ("atomic",)
    if candidates.lds_bytes(tiling) + _FLAG_BYTES > candidates.unit.target.lds_bytes:
        return ("launch",)
    return ("last",) if candidates.small else ("last", "launch")
