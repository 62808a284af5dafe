"""Chooses a product's tiling and split: the cheapest of the table's that the schedule allows.

Costs are formulas over the sizes, and the variant prefers launches where its own is the least. So two share it
exactly when they would have made the same choice, and a result's bits do not depend on what ran before.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tilekernel.core.index import Index, at_least, equal, minimum
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir.abbreviations import abbreviated
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.tilings import Tiling
from tilekernel.passes.tensors.gemm.candidates import Candidates
from tilekernel.passes.tensors.gemm.costs import Costs, Plan, Reduction
from tilekernel.passes.tensors.gemm.problem import Problem

_STREAM_K_AREA = 128 * 128  # smaller tiles are chosen when there are few, and then split-K does as well
_FLAG_BYTES = 16  # of LDS, in which a workgroup learns that it is the last


@dataclass(frozen=True)
class _Option:
    tiling: Tiling
    width: Index
    split: Callable[[Costs], Plan]

    def plan(self, candidates: Candidates) -> Plan:
        problem, k = candidates.oriented(self.tiling), candidates.element.count_in(self.tiling.depth_bytes)
        return self.split(Costs(candidates.machine, problem, self.tiling, k, self.width))


def choose_plan(unit: Unit, problem: Problem) -> Plan:
    candidates = Candidates(unit, problem)
    options = [option for tiling in candidates.tilings() for option in _options(candidates, tiling)]
    plans = [option.plan(candidates) for option in options]
    costs = [plan.cost * len(plans) + number for number, plan in enumerate(plans)]
    best = min(range(len(plans)), key=lambda number: unit.hint(costs[number]) or 0)
    option, plan, cost = options[best], plans[best], plans[best].cost
    if len(plans) > 1:
        others = abbreviated(unit, costs)
        cost = (least := others.pop(best)) // len(plans)
        unit.expects(at_least(_least(others), least))
        unit.note(_comparison(unit, options, plans, best))
    if option.tiling.narrowest:
        width = unit.hint(option.width) or option.tiling.n
        unit.expects(equal(option.width, width))
        plan = _Option(candidates.narrowed(option.tiling, width), Index.of(width), option.split).plan(candidates)
        (cost,) = abbreviated(unit, [plan.cost])
    if plan.partition:  # an empty sum has no shares
        unit.at_most(1, problem.depth)
    unit.estimate(cost // 100)
    return plan


def _comparison(unit: Unit, options: list[_Option], plans: list[Plan], best: int) -> str:
    def spelled(number: int) -> str:
        split = "Stream-K" if plans[number].partition else "split-K" if plans[number].parts else "whole tiles"
        return f"{options[number].tiling.m} x {unit.hint(options[number].width)} with {split}"

    costs = [max(unit.hint(plan.cost) or 0, 1) for plan in plans]
    others = [number for number in range(len(plans)) if number != best]
    second = min(others, key=lambda number: (spelled(number) == spelled(best), costs[number]))
    return (
        f"the cost model compared {len(plans)} plans; the runner-up, {spelled(second)}, "
        f"would take {costs[second] / costs[best] - 1:.0%} longer"
    )


def _least(costs: list[Index]) -> Index:
    """In a balanced tree, as a formula holds the text of each of its parts."""
    half = len(costs) // 2
    return minimum(_least(costs[:half]), _least(costs[half:])) if half else costs[0]


def _options(candidates: Candidates, tiling: Tiling) -> Iterator[_Option]:
    """The widths of one tiling, and the ways to split its sums."""
    problem, schedule, (widest, *fitted) = candidates.problem, candidates.schedule, candidates.widths(tiling)
    split, units = schedule.get("split", "auto"), Index.of(candidates.number("groups") or UNITS)
    occupancy = 1 if "groups" in schedule else candidates.number("occupancy") or tiling.occupancy
    reductions = _reductions(candidates, tiling)

    def each_reduction(method: Callable[..., Plan], **arguments: object) -> Iterator[_Option]:
        return (_Option(tiling, widest, partial(method, **arguments, reduction=each)) for each in reductions)

    if isinstance(split, int) and split > 1:
        yield from each_reduction(Costs.split_k, most=split)
    elif split == "streamk" and candidates.unit.at_most(1, problem.depth):
        yield from each_reduction(Costs.stream_k, units=units, occupancy=occupancy)
    else:
        yield from (_Option(tiling, width, Costs.whole_tiles) for width in fitted or [widest])
        if split == "auto" and not (candidates.small or problem.is_invariant) and candidates.may_split():
            yield from each_reduction(Costs.filling, groups=units * occupancy)
            needs_clusters = candidates.machine.straddling_percent and problem.waits_for_loads()
            if tiling.area * len(problem.products) >= _STREAM_K_AREA and not (fitted or needs_clusters):
                yield from each_reduction(Costs.stream_k, units=units, occupancy=occupancy)


def _reductions(candidates: Candidates, tiling: Tiling) -> tuple[Reduction, ...]:
    if candidates.schedule.get("reduce") == "atomic" and writes_each_place_once(candidates.problem.found.statement):
        return ("atomic",)
    # The last to arrive needs a flag in LDS, and may need registers for a piece beside the sums.
    target, sum_bytes = candidates.unit.target, candidates.problem.sum_bytes(tiling.area)
    is_full = not target.gemm.adds_in_parts and 2 * sum_bytes >= 4 * tiling.block * target.register_limit(tiling.block)
    if is_full or tiling.narrowest or candidates.lds_bytes(tiling) + _FLAG_BYTES > target.lds_bytes:
        return ("launch",)
    return ("last",) if candidates.small else ("last", "launch")
