"""One statement: reads everything, then writes."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from tilekernel.compiler.reference.buffers import store
from tilekernel.compiler.reference.evaluation import Array, Points, State, ranges_of
from tilekernel.core.conversion import convert
from tilekernel.core.elements import Element
from tilekernel.core.statements import Reduce, Statement, symbols_through

_POINTS_AT_ONCE = 1 << 22

# `min=` and `max=` keep the number where one side is NaN.
_COMBINE: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "min": np.fmin, "max": np.fmax,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip


def assign(statement: Statement, state: State) -> None:
    target, boxes = state.buffers[statement.target.buffer], _boxes(statement, state)
    old = [state.buffers[access.buffer] for access in statement.writes()[1:]]
    if len(boxes) > 1:  # so a later part could read what an earlier one wrote
        read = {node.buffer: state.buffers[node.buffer] for node in statement.reads()}
        shared = {name for name in read if any(np.may_share_memory(read[name], each) for each in [target, *old])}
        state = replace(state, buffers={name: each.copy() if name in shared else each for name, each in read.items()})
    for box in boxes:
        points = Points(state, box, statement.gathers, statement.value)
        shape = points.shape
        inside = np.broadcast_to(points.inside(statement.target), shape)
        values = np.broadcast_to(points.values, shape)[inside]
        at = tuple(np.broadcast_to(points.index(position), shape)[inside] for position in statement.target.at)
        if statement.combine and (into := statement.into):
            stored = np.broadcast_to(points.inside(into), shape)[inside]
            places = tuple(np.broadcast_to(points.index(position), shape)[inside][stored] for position in into.at)
            old[0][places] = convert(_fetch(target, at, values, _COMBINE[statement.combine]), into.type)[stored]
        elif statement.combine:
            _accumulate(target, at, values, _COMBINE[statement.combine], statement.target.type)
        else:
            store(target, at, values)


def _boxes(statement: Statement, state: State) -> list[dict[str, range]]:
    """Boxes that cover the statement, each small enough to hold its positions, and any reduction's terms, in memory."""
    whole = ranges_of(statement.axes, state)
    boxes = list(_parts(whole, whole.keys(), 1))
    for node in (node for node in statement.nodes() if isinstance(node, Reduce)):
        names = symbols_through(statement.gathers, node)
        terms = math.prod(map(len, ranges_of(node.axes, state).values()))
        boxes = [part for box in boxes for part in _parts(box, [name for name in box if name in names], terms)]
    return boxes


def _parts(box: dict[str, range], names: Collection[str], weight: int) -> Iterator[dict[str, range]]:
    """Halves `box` along the axes `names`, at each point of which there are `weight` values."""
    count = math.prod(len(box[name]) for name in names)
    if count > 1 and count * weight > _POINTS_AT_ONCE:
        name = max(names, key=lambda name: len(box[name]))
        half = len(box[name]) // 2
        yield from _parts(box | {name: box[name][:half]}, names, weight)
        yield from _parts(box | {name: box[name][half:]}, names, weight)
    elif count:
        yield box


def _fetch(target: Array, at: tuple[Array, ...], values: Array, combine: np.ufunc) -> Array:
    """Makes the updates in the order of their points, and gives what each found. A round takes one for each place."""
    places = np.ravel_multi_index(at, target.shape)
    order, found = np.argsort(places, kind="stable"), np.empty_like(values)
    turns = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    for points in np.split(order[np.argsort(turns, kind="stable")], np.bincount(turns).cumsum()[:-1]):
        where = tuple(position[points] for position in at)
        found[points] = target[where]
        target[where] = combine(found[points], values[points])
    return found


def _accumulate(target: Array, at: tuple[Array, ...], values: Array, combine: np.ufunc, element: Element) -> None:
    if element.is_integer:
        combine.at(target, at, values)
    elif values.size:
        # A device may add in any order. The sum in f64, rounded once, is near them all.
        places, place_of = np.unique(np.ravel_multi_index(at, target.shape), return_inverse=True)
        touched = np.unravel_index(places, target.shape)
        double = Element.C128 if element.is_complex else Element.F64
        totals = convert(target[touched], double)
        combine.at(totals, place_of, convert(values, double))
        target[touched] = convert(totals, element)
