"""Gives each piece of a whole-tensor join a statement of its own, all for one launch.

    copy c = join(a * 2, b, axis = 1)   ->   copy c[:, :P] = a * 2
                                             copy c[:, P:] = b

A few thin pieces stay together: apart, each would write a little of every cache line.
"""

from dataclasses import replace
from functools import partial

from tilekernel.core import statements as st
from tilekernel.core.index import Index, maximum, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import replacing
from tilekernel.passes.ir.maps import build_map, read_map
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tensors.moves.space import Dim, Space

_THIN_BYTES = 32
_FEW = 8
_MAX_PIECES = 1024  # joins along several axes multiply


def run(unit: Unit) -> None:
    for operation in unit.steps(ops.Map):
        if not ops.Join.within(operation):
            continue
        pending, launch = [read_map(operation)], ops.Map.of(operation).launch or unit.fresh("join")
        done: list[st.Statement] = []
        while pending:
            pieces = _split(unit, pending[-1], _MAX_PIECES - len(pending) - len(done))
            done += [pending[-1]] * (pieces is None)
            pending[-1:] = reversed(pieces or [])
        with replacing(operation):
            for piece in done:
                build_map(piece, launch=launch)


def _split(unit: Unit, statement: st.Statement, room: int) -> list[st.Statement] | None:
    space = Space(unit, [statement])
    for join in (node for node in st.walk(statement.value) if isinstance(node, st.Join) and len(node.pieces) <= room):
        for axis in statement.axes:
            shift = join.position - symbol(axis.name)
            if unit.on_host(shift) and all(map(unit.on_host, join.ends)) and not _is_thin(space, join, axis):
                return _pieces(unit, statement, join, axis, _stops(space, [end - shift for end in join.ends], axis))
    return None


def _stops(space: Space, ends: list[Index], axis: st.Axis) -> list[Index]:
    """Where each piece ends on the axis. Asking first about their lengths, which are short formulas, saves time."""
    stops = [*ends, axis.extent]
    if all(space.scope.is_nonnegative(stop - start) for start, stop in zip([Index.of(0), *ends], stops)):
        return stops
    return [space.scope.simplify(minimum(maximum(stop, 0), axis.extent)) for stop in ends] + [axis.extent]


def _is_thin(space: Space, join: st.Join, axis: st.Axis) -> bool:
    fastest = space.slope(space.offset(space.target), Dim((axis,))) == 1
    widest = space.target.type.count_in(len(join.pieces) * _THIN_BYTES)
    return fastest and len(join.pieces) <= _FEW and space.is_large and space.unit.expects_at_most(axis.extent, widest)


def _pieces(
    unit: Unit, statement: st.Statement, join: st.Join, axis: st.Axis, stops: list[Index]
) -> list[st.Statement]:
    pieces, start, short = [], Index.of(0), Index.of(0)
    for stop, value in zip(stops, join.pieces):
        if stop != start:
            piece = _piece(statement, join, axis, start, stop, value)
            pieces.append(piece.map_indices(partial(_shortened, start, short)))
        start, short = stop, unit.abbreviate(short + stop - start) if len(stop.terms) > _FEW else stop
    target, shorten = unit.tensor(statement.target.buffer), partial(_shortened, start, short)
    unit.update_buffer(
        target.name, shape=tuple(map(shorten, target.shape)), strides=tuple(map(shorten, target.strides))
    )
    return pieces


def _shortened(long: Index, short: Index, index: Index) -> Index:
    """`index`, with `short` for the equal sum `long` wherever it has that as a factor or a part."""
    if short == long or len(index.terms) < len(long.terms):
        return index
    name = next((str(m[0]) for m, factor in long.terms.items() if factor == 1 and len(m) == 1 and not m[0].op), None)
    multiple = None if name is None else index.coefficient(name)
    return min(index, index + (short - long) * (multiple or 0), key=lambda each: len(each.terms))


def _piece(
    statement: st.Statement, join: st.Join, axis: st.Axis, start: Index, stop: Index, piece: st.Expr
) -> st.Statement:
    def choose(node: st.Expr) -> st.Expr:
        return piece if isinstance(node, st.Join) and node.position == join.position and node == join else node

    chosen = replace(statement, value=piece if statement.value is join else st.transform(statement.value, choose))
    axes = tuple(st.Axis(axis.name, stop - start) if each == axis else each for each in statement.axes)
    return replace(chosen.substitute({axis.name: symbol(axis.name) + start}), axes=axes)
