"""Checks gfx12's barriers, each of which is a signal and a wait.

The other rules take the workgroup's signal for the whole barrier. That holds if its wait follows on every path, and the
wave leaves LDS alone in between.

At a cluster's barrier one wave signals for the workgroup, and all wait. The chip remembers only one finished round for
a wave, so the workgroup must meet between a wait and the next signal.
"""

from collections.abc import Callable, Iterator
from enum import Flag, auto
from functools import partial
from operator import or_

from tilekernel.compiler.codegen.checker.functions import Function, Problem
from tilekernel.compiler.codegen.checker.instructions import Instruction

_TOUCHES_LDS = frozenset({"lds_read", "lds_write", "copy_in", "copy_out"})


class _May(Flag):
    """Where a wave may stand at a barrier, over all paths."""

    IDLE = auto()
    SIGNALLED = auto()
    WAITED = auto()  # at the cluster's, and has not signalled the workgroup's since
    TOLD = auto()  # it has, and has not yet waited there


# Gives the state after an instruction, and what is wrong with it, if anything.
_Step = Callable[[Instruction, _May], tuple[_May, str]]


def check(function: Function) -> Iterator[Problem]:
    if function.chip.generation == 12 and not function.traits.isdisjoint(("barrier", "barrier_wait")):
        yield from _follow(function, _at_workgroup)
    if not function.traits.isdisjoint(("cluster_signal", "cluster_wait")):
        yield from _follow(function, partial(_at_cluster, function.waves))


def _follow(function: Function, step: _Step) -> list[Problem]:
    def run(state: _May, block: range, problems: list[Problem]) -> _May:
        for number in block:
            if "valu" not in function.code[number].traits:
                state, problem = step(function.code[number], state)
                problems += [(number, problem)] * bool(problem)
        return state

    return function.follow(_May.IDLE, run, or_)


def _at_workgroup(instruction: Instruction, state: _May) -> tuple[_May, str]:
    traits, signalled = instruction.traits, _May.SIGNALLED in state
    if "barrier" in traits:
        return _May.SIGNALLED, "signals the barrier again before its wait" * signalled
    if "barrier_wait" in traits:
        return _May.IDLE, "waits at the barrier with no signal before it" * (_May.IDLE in state)
    if signalled and not traits.isdisjoint(_TOUCHES_LDS):
        return state, "uses LDS between a barrier's signal and its wait"
    return state, "ends the wave between a barrier's signal and its wait" * (signalled and "end" in traits)


def _at_cluster(waves: int, instruction: Instruction, state: _May) -> tuple[_May, str]:
    traits, signalled = instruction.traits, _May.SIGNALLED in state
    if "cluster_signal" in traits:
        if signalled:
            return _May.SIGNALLED, "signals the cluster's barrier again before its wait"
        early = state != _May.IDLE and waves > 1
        return _May.SIGNALLED, "signals the cluster's barrier while other waves may not have waited at the last" * early
    if "cluster_wait" in traits:
        return _May.WAITED, "waits at the cluster's barrier, which no wave has signalled" * (not signalled)
    for trait, before, after in (("barrier", _May.WAITED, _May.TOLD), ("barrier_wait", _May.TOLD, _May.IDLE)):
        if trait in traits and before in state:
            return state & ~before | after, ""
    return state, "ends the wave before it has waited at the cluster's barrier" * (signalled and "end" in traits)
