"""Estimates how busy a main loop keeps the matrix units of an AMD chip, from the final assembly alone.

docs/timing.md says what it knows, and how far it is from loops that others have measured.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.compiler.codegen.checker.functions import functions_of
from tilekernel.compiler.codegen.timing.compute_unit import ComputeUnit
from tilekernel.compiler.codegen.timing.main_loop import MATRIX, MainLoop, main_loop
from tilekernel.compiler.codegen.timing.rates import RATES, SIMDS
from tilekernel.compiler.codegen.timing.steps import Kind, matrix_shape, steps_of


@dataclass(frozen=True)
class LoopEstimate:
    clocks: float  # in which each wave on the compute unit does one iteration
    busy: float  # the share of them that the products would take at the chip's full rate for their type
    idle: Sequence[tuple[str, float]]  # the other shares by cause, the largest first
    multiply_adds: float  # of the compute unit, in a clock
    validated: bool  # the chip's rates have been compared with measured loops


def estimate_main_loop(
    assembly: str, symbol: str, chip: str, residents: int, lds_slowdown: float = 1
) -> LoopEstimate | None:
    """For `residents` workgroups on a compute unit. `None` if no loop of the function has a matrix instruction.

    Assembly shows no addresses, so `lds_slowdown` says how much longer bank conflicts make an LDS access.
    """
    function = next(function for function in functions_of(assembly) if function.name == symbol)
    if (loop := main_loop(function)) is None:
        return None
    return estimate_loop(loop, chip, function.chip.wave, function.waves, residents, lds_slowdown)


def estimate_loop(
    loop: MainLoop, chip: str, lanes: int, waves: int, residents: int = 1, lds_slowdown: float = 1
) -> LoopEstimate:
    rates = RATES[chip]
    steps = [step for instruction in loop.code for step in steps_of(instruction, rates, lanes)]
    staggered = loop.staggered and any(step.kind is Kind.SIGNAL for step in steps)
    clocks, idle = ComputeUnit(rates, steps, lds_slowdown).run(residents, waves, staggered)
    work = sum(step.amount for step in steps if step.kind is Kind.MATRIX) * residents * waves / SIMDS
    shares = [(str(cause), lost / clocks) for cause, lost in idle.items() if lost]
    terms = sum(math.prod(matrix_shape(each.name)) for each in loop.code if each.traits & MATRIX) * residents * waves
    shares.sort(key=lambda each: -each[1])
    return LoopEstimate(clocks, work / clocks, shares, terms / clocks, rates.validated)
