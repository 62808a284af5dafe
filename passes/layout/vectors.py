"""Layouts for a vector that goes with the rows or the columns of a matrix in registers."""

import math
from dataclasses import replace

from tilekernel.passes.layout.algebra import Digit, Layout, count, cut
from tilekernel.passes.layout.conversions import is_convertible
from tilekernel.passes.layout.registers import ThreadLayout


def along(matrix: ThreadLayout, axis: int, run: int = 1) -> ThreadLayout | None:
    """With one element for each `run` positions, of which every thread has those of its own part of the matrix."""
    extents = matrix.layout.extents
    runs = (Digit(run), Digit(-(-extents[axis] // run), 0, 1)) if run < extents[axis] else (Digit(extents[axis]),)
    layout = matrix.through(Layout(1, tuple(runs if n == axis else (Digit(size),) for n, size in enumerate(extents))))
    return layout and layout.in_blocks()


def shared_out(layout: ThreadLayout, shape: tuple[int, ...], bits: int, wave: int) -> ThreadLayout:
    """With the registers dealt to the lanes of a wave that hold copies of them, if shuffles can undo that."""
    points, threads, steps = layout.separated.inputs if layout.separated else ((), (), ())
    lanes, waves = cut(threads, 1, wave), cut(threads, wave, layout.threads // wave)
    is_vector = len(shape) > 1 and layout.per_step > 1  # which one load fetches as it is
    if is_vector or not (registers := points + steps) or lanes is None or waves is None:
        return layout
    dealt: list[Digit] = []
    for digit in lanes:
        size = 1 if digit.stride else math.gcd(digit.size, count(registers))
        taken, left = cut(registers, 1, size), cut(registers, size, count(registers) // size)
        if taken is None or left is None:
            return layout
        dealt += [*taken, replace(digit, size=digit.size // size)]
        registers = left
    shared = ThreadLayout(Layout(len(shape), ((), (*dealt, *waves, *registers))), layout.threads)
    return shared if is_convertible(shared, layout, shape, bits, wave) else layout
