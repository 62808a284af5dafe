"""Cuts the edges off a move whose rows are clamped, mirrored or wrapped there, which leaves a linear one between them.

    reorder dst[x] = src[min(max(x - 2, 0), N - 1)]   ->   reorder dst[:2][x] = src[min(max(x - 2, 0), N - 1)]
                                                           reorder dst[2:N + 2][x] = src[x]
                                                           reorder dst[N + 2:][x] = src[min(x + N, N - 1)]

The pieces share a launch. The example only picks which side of each `min` and `max` the middle takes.
"""

from dataclasses import replace
from functools import reduce

from tilekernel.core import statements as st
from tilekernel.core.index import Atom, Index, at_least, call, maximum, minimum, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.target import CACHE_LINE_BYTES
from tilekernel.passes.tensors.moves.space import Space

_LEAST_SHARE = 4  # the middle is at least one part in so many of the axis
_DEPTH = 2  # a wide edge has a middle of its own


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map) if unit.example is not None else ():
        pieces = [statement := read_map(operation)]
        is_plain = "tile" not in statement.schedule and not statement.into and writes_each_place_once(statement)
        if not is_plain or not Space(unit, pieces).is_large:
            continue
        for number in range(len(statement.axes)):
            pieces[:1] = _split(unit, pieces[0], number, _DEPTH)
        if pieces != [statement]:
            launch = ops.Map.of(operation).launch or unit.fresh("edges")
            with replacing(operation):
                for piece in pieces:
                    build_map(piece, launch=launch)


def _split(unit: Unit, statement: st.Statement, number: int, depth: int) -> list[st.Statement]:
    """The pieces along one axis, the middle first."""
    axis = statement.axes[number]
    middle = _Middle(unit, axis)
    steps = [step for read in statement.reads() if (step := middle.bytes_per_step(read)) is not None]
    if not depth or not steps or min(steps) > MAX_ACCESS_BYTES:
        return [statement]
    linear = statement.map_indices(middle.straightened)
    start, stop = middle.ends()
    length, step = stop - start, max(min(steps), statement.target.type.whole_bytes)
    pays = at_least(length * _LEAST_SHARE, axis.extent), at_least(length * step, CACHE_LINE_BYTES + 1)
    if not (unit.expects(*pays) and unit.at_most(start, stop)):
        return [statement]
    edges = [_part(unit, statement, axis, *ends) for ends in ((Index.of(0), start), (stop, axis.extent))]
    further = (_split(unit, edge, number, depth - 1) for edge in edges if edge.axes[number].extent != 0)
    return [_part(unit, linear, axis, start, stop), *(piece for pieces in further for piece in pieces)]


def _part(unit: Unit, statement: st.Statement, axis: st.Axis, start: Index, stop: Index) -> st.Statement:
    axes = tuple(st.Axis(axis.name, stop - start) if each == axis else each for each in statement.axes)
    moved = replace(statement.substitute({axis.name: symbol(axis.name) + start}), axes=axes)
    return moved.map_indices(Scope(unit).within(axes).simplify)


class _Middle:
    """Makes formulas linear along an axis, as they are around its centre, and collects how far that holds."""

    def __init__(self, unit: Unit, axis: st.Axis) -> None:
        self.unit, self.axis = unit, axis
        self._limits: dict[Index, None] = {}

    def bytes_per_step(self, read: st.Access) -> int | None:
        """How far the read moves in the middle, if it is linear there and not everywhere."""
        if all(position.coefficient(self.axis.name) is not None for position in read.at):
            return None
        offset = self.unit.tensor(read.buffer).offset(tuple(map(self.straightened, read.at)))
        slope = offset.coefficient(self.axis.name)
        step = None if slope is None else self.unit.hint(slope)
        return None if step is None else read.type.nbytes(abs(step))

    def straightened(self, index: Index) -> Index:
        return index.rewrite(self._piece)

    def _piece(self, atom: Atom) -> Index | None:
        if not atom.op or self.axis.name not in atom.symbols:
            return None
        args = [self.straightened(arg) for arg in atom.args]
        first, last = args[0], args[-1]
        if all(map(self._is_straight, args)):
            if atom.op in ("min", "max"):
                return first if self._takes(first - last) == (atom.op == "max") else last
            if atom.op == "nonneg":
                return Index.of(self._takes(first))
            if atom.op == "mod" and self.unit.on_host(last) and not 0 < (last.constant or 0) <= CACHE_LINE_BYTES:
                rest = first - self._at_centre(first) // last * last
                self._limits |= dict.fromkeys((rest, last - 1 - rest))
                return rest
        return call(atom.op, *args)

    def _is_straight(self, index: Index) -> bool:
        slope = index.coefficient(self.axis.name)
        return slope is not None and slope.constant is not None and self.unit.on_host(self._at_centre(index))

    def _at_centre(self, index: Index) -> Index:
        return index.substitute({self.axis.name: self.axis.extent // 2})

    def _takes(self, limit: Index) -> bool:
        """Whether `limit` is >= 0 at the centre. The middle ends where that changes."""
        holds = (self.unit.hint(self._at_centre(limit)) or 0) >= 0
        self._limits[limit if holds else -limit - 1] = None
        return holds

    def ends(self) -> tuple[Index, Index]:
        """Where the middle starts and stops. It is empty if the second is the less."""
        starts, stops = [Index.of(0)], [self.axis.extent]
        for limit in self._limits:
            at_zero = limit.substitute({self.axis.name: 0})
            slope = (limit.substitute({self.axis.name: 1}) - at_zero).offset
            if slope > 0:
                starts.append(-(at_zero // slope))
            else:
                stops.append(at_zero // -slope + 1 if slope else self.axis.extent * at_least(at_zero, 0))
        scope = Scope(self.unit)
        return scope.simplify(reduce(maximum, starts)), scope.simplify(reduce(minimum, stops))
