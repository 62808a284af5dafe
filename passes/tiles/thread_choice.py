"""The thread layout that suits one map: wide and coalesced in global memory, and in whole words in LDS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.folds import LANES_PER_LINE, layout_for_folding
from tilekernel.passes.layout.radix import row_major
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.threads.atomic.instructions import atomic_width


def is_blockwise(statement: st.Statement) -> bool:
    """Whether its schedule says which thread takes what."""
    return not statement.schedule.keys().isdisjoint(("sub", "threads"))


def choose_layout(scope: Scope, statement: st.Statement, block: int, reduced: Sequence[int] = ()) -> ThreadLayout:
    """`reduced` has the axes along which its points may go on to be folded."""
    extents = [axis.extent.offset for axis in statement.axes]
    if not extents:
        return ThreadLayout.dealt((), (), block)
    if is_blockwise(statement):
        return _blockwise(statement, extents, block)
    piece = _choose_piece(scope.within(statement.axes), statement, extents, block)
    if reduced and piece.crossing is None:
        return layout_for_folding(extents, reduced, piece.fastest, piece.sub[piece.fastest], block)
    return _deal(piece, extents, block)


@dataclass(frozen=True)
class _Piece:
    """What a thread takes at a step: a vector along `fastest`, in several rows if LDS is dense along `crossing`."""

    sub: list[int]
    fastest: int
    crossing: int | None = None
    crossing_bytes: int = MAX_ACCESS_BYTES


def _dense_axes(scope: Scope, statement: st.Statement) -> dict[st.Access, tuple[int, list[int | None]]]:
    """The accesses to memory that run along an axis, the most important first, each with that axis and its slopes."""
    accesses = [a for a in [statement.target, *statement.reads()] if scope.unit.space(a.buffer) != "reg"]
    accesses.sort(key=lambda access: scope.unit.space(access.buffer) != "global")
    slopes = {access: _slopes(scope, access, statement.axes) for access in accesses}
    dense = {a: (k, each) for a, each in slopes.items() for k, slope in enumerate(each) if slope in (1, -1)}
    if statement.combine and statement.target in dense and len(dense) > 1:
        # Wide loads matter more than coalesced updates if those stay in LDS, or are combined along the loads.
        combined = any(slopes[statement.target][axis] == 0 for axis, _ in dense.values())
        if combined or scope.unit.space(statement.target.buffer) == "lds":
            del dense[statement.target]
    return dense


def _choose_piece(scope: Scope, statement: st.Statement, extents: list[int], block: int) -> _Piece:
    sub, dense = [1] * len(extents), _dense_axes(scope, statement)
    if not dense:
        return _Piece(sub, max((k for k, extent in enumerate(extents) if extent > 1), default=0))
    lead, (fastest, _) = next(iter(dense.items()))
    sub[fastest] = _width(scope, statement, lead, fastest, block)
    for access, (axis, slopes) in dense.items():
        if axis != fastest and scope.unit.space(access.buffer) == "lds" and not statement.combine:
            share = max(4 * math.prod(extents) // (3 * block * sub[fastest]), access.type.count_in(4), 1)
            rows = math.gcd(extents[axis], 1 << share.bit_length() - 1, access.type.count_in(MAX_ACCESS_BYTES))
            packed = slopes[fastest] == extents[axis] <= access.type.count_in(MAX_ACCESS_BYTES)
            sub[axis] = extents[axis] if packed else rows
            return _Piece(sub, fastest, axis, lead.type.nbytes(sub[axis]))
    return _Piece(sub, fastest)


def _deal(piece: _Piece, extents: list[int], block: int) -> ThreadLayout:
    """Neighbouring threads take neighbouring pieces."""
    sub, fastest, crossing = piece.sub, piece.fastest, piece.crossing
    order = sorted(range(len(extents)), key=lambda k: (k == fastest, k == crossing))
    lanes = extents[fastest] // sub[fastest]
    if (
        crossing is not None
        and lanes > LANES_PER_LINE
        and extents[fastest] % (sub[fastest] * LANES_PER_LINE) == 0
        and sub[crossing] < extents[crossing]
        and piece.crossing_bytes < MAX_ACCESS_BYTES
    ):
        return _in_lines(extents, sub, order, block, MAX_ACCESS_BYTES // piece.crossing_bytes)
    layout, whole = ThreadLayout.cyclic(extents, sub, order, block), 1 << max(lanes - 1, 0).bit_length()
    if len(extents) == 1 or whole > block:
        return layout
    # Idle lanes that cost no step let each thread keep its column, so that its steps share their index arithmetic.
    widened = [whole * sub[k] if k == fastest else extent for k, extent in enumerate(extents)]
    padded = ThreadLayout.cyclic(widened, sub, order, block)
    return padded if padded.steps == layout.steps and 4 * lanes >= 3 * whole else layout


def _slopes(scope: Scope, access: st.Access, axes: tuple[st.Axis, ...]) -> list[int | None]:
    """How far each axis moves the access, where that is a constant."""
    buffer = scope.unit.buffer(access.buffer)
    offset = buffer.offset(access.at) if isinstance(buffer, ops.Tensor) else row_major(access.at, buffer.shape)
    offset = scope.simplify(offset)
    slopes = []
    for axis in axes:
        # Asking of a short run sees through a position that is linear only within one, as `(8*c + e) // 512`.
        run = math.gcd(axis.extent.offset, access.type.count_in(MAX_ACCESS_BYTES))
        inner = scope.within([st.Axis("run.id", Index.of(run)), st.Axis(axis.name, axis.extent // run)])
        slope = offset.coefficient(axis.name)
        if slope is None and run > 1:
            slope = inner.simplify(
                offset.substitute({axis.name: symbol(axis.name) * run + symbol("run.id")})
            ).coefficient("run.id")
        slopes.append(None if slope is None or axis.extent == 1 else slope.constant)
    return slopes


def _width(scope: Scope, statement: st.Statement, lead: st.Access, axis: int, block: int) -> int:
    """Elements for each thread along the fastest axis."""
    extents, buffer = [a.extent.offset for a in statement.axes], scope.unit.buffer(lead.buffer)
    width = lead.type.count_in(MAX_ACCESS_BYTES)
    if lead is statement.target and statement.combine:
        return math.gcd(extents[axis], atomic_width(scope, statement, statement.axes[axis].name))
    while width > 1 and (
        extents[axis] % width or (lead.type.nbytes(width) > 4 and math.prod(extents) * 2 <= block * width)
    ):
        width //= 2
    # A misaligned load of narrow elements is put right in registers.
    must_align = lead is statement.target or lead.type.bits > 32
    if must_align and isinstance(buffer, ops.Tensor) and not scope.unit.target.unaligned_access:
        name, offset = statement.axes[axis].name, buffer.misalignment + buffer.offset(lead.at)
        backwards = offset.coefficient(name) == -1
        while not scope.divides(
            width, scope.simplify(offset.substitute({name: symbol(name) * width + (width - 1) * backwards}))
        ):
            width //= 2
    return width


def _in_lines(extents: list[int], sub: list[int], order: list[int], block: int, rows: int) -> ThreadLayout:
    """Like `cyclic`, but neighbouring lanes cover one cache line of several rows, which spreads them over LDS banks."""
    *outer, crossing, fastest = order
    counts = [-(-extent // size) for extent, size in zip(extents, sub)]
    rows = math.gcd(rows, counts[crossing])
    lines = [(fastest, LANES_PER_LINE), (crossing, rows), (fastest, counts[fastest] // LANES_PER_LINE)]
    bands = [(crossing, counts[crossing] // rows), *((axis, counts[axis]) for axis in reversed(outer))]
    return ThreadLayout.dealt(sub, lines + bands, block)


def _blockwise(statement: st.Statement, extents: list[int], block: int) -> ThreadLayout:
    """The user's own mapping. Its lists follow the axes of the source."""
    schedule, axes = statement.schedule, [statement.axes.index(axis) for axis in statement.source_axes()]

    def listed(key: str, default: list[int]) -> list[int]:
        value = schedule.get(key, tuple(default))
        return list(value) if isinstance(value, tuple) else [int(value)]

    def by_axis(key: str) -> list[int]:
        values = listed(key, [1] * len(axes))
        return [values[axes.index(k)] for k in range(len(axes))]

    order = [axes[k] for k in listed("thread_order", list(range(len(axes))))]
    if "threads" not in schedule:
        return ThreadLayout.cyclic(extents, by_axis("sub"), order, block)
    if (needed := math.prod(by_axis("threads"))) > block:
        raise CompileError(
            f"threads = {listed('threads', [])} needs {needed} threads, and the block has {block}", statement.span
        )
    return ThreadLayout.blocked(extents, by_axis("sub"), by_axis("threads"), order)
