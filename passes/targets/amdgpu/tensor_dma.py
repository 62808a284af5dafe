"""gfx1250's tensor data mover. One instruction of a wave moves a box, so each wave takes a share of the tile.

The hardware clips a box at its high ends, and a load fills the rest with zeros. A bound or stride of 0 means different
things to different sources, so none is ever used: a wave with nothing to move issues a descriptor that is switched
off, and the wave before it fills the zeros.

A gather is sure to fill a row that is out of range only if its row numbers never decrease (CDNA5 ISA 10.11.3.2). So an
instruction with rows of both kinds is switched off too, and its rows go one to an instruction.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

from mlir.dialects import llvm

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike, at_least, equal, maximum, minimum, product, select, symbol, total
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.layout.blocks import CLUSTERED, RANK, STEP, WAVE, Blocks
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.layout.radix import digits
from tilekernel.passes.targets.amdgpu.cache_policy import policy_bits
from tilekernel.passes.targets.target import CACHE_LINE_BYTES
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.map_code import Step
from tilekernel.passes.threads.copies.engines import CountedEngine
from tilekernel.passes.threads.copies.lane_engine import transfer_code
from tilekernel.passes.threads.copies.transfers import Transfer
from tilekernel.passes.tiles.thread_choice import choose_layout

_MAX_RANK = 5
_MAX_LENGTH = 2**16 - 1
_MAX_ELEMENT_BYTES = 8
_MAX_PAD = 128  # elements after each row of a tile that it fills
_GATHERED_ROWS = 8

# Where each dimension's fields start, innermost first, with the bits of groups 1, 2 and 3 numbered on end.
_BOUND_BITS = (48, 80, 256, 288, 432)
_LENGTH_BITS = (112, 128, 144, 368, 464)
_STRIDE_BITS = (None, 160, 208, 320, 384)
_DATA_SIZE_BIT, _PAD_ENABLE_BIT, _PAD_INTERVAL_BIT, _PAD_AMOUNT_BIT = 16, 20, 22, 25
_GATHER_BY_32_BITS = 3 << 30
_IMAGE_TYPE = 2 << 30


@dataclass(frozen=True)
class _Dimension:
    """Of one wave's box: `length` positions from `start`, of which the first `bound` are in the tensor."""

    start: Index
    length: Index
    bound: Index
    stride: Index


@dataclass(frozen=True)
class _RowBatch:
    """The rows that one instruction of a gather names."""

    rows: _Dimension
    indices: list[Value]
    mixed: Index  # 1 where some are in range and some are not, else 0


class TensorDma(CountedEngine):
    name = "tdm"
    generation = 12
    stores = True
    multicasts = True
    row_alignment = 1
    most_in_flight = 10  # see `limit_tensor_dma`

    @property
    def _waves(self) -> int:
        return -(-self.block // self.target.wave)

    def refusal(self, transfer: Transfer) -> str | None:
        axes, rows = _used_axes(transfer), transfer.rows
        if len(axes) > _MAX_RANK:
            return f"it has more than {_MAX_RANK} axes"
        if max(*transfer.shape[:-1], (transfer.shape[-1] + _MAX_PAD) * _words(transfer), 1) > _MAX_LENGTH:
            return "an axis of the tile is too long for a descriptor"
        # No source says that an LDS address needs no alignment, so every share starts at a word.
        if transfer.tile.element.nbytes(transfer.shape[-1]) % 4 and math.prod(transfer.tile.shape[:-1]) > 1:
            return "its rows in LDS are not whole words"
        fields = [transfer.strides[axis] * _words(transfer) for axis in axes[:-1]]
        fields += [rows.count] if rows else []
        if not self.unit.holds(*(truth for each in fields for truth in (at_least(each, 1), at_least(2**31 - 1, each)))):
            return "a stride is not from 1 to 2^31 - 1"
        return None

    def fills(self, transfer: Transfer, layout: LdsLayout) -> bool:
        by_row = layout.pad_interval in (None, transfer.shape[-1]) and layout.pad <= _MAX_PAD
        return by_row and layout.phases == 1 and layout.panel in (None, transfer.shape[-1])

    def pays(self, transfer: Transfer, pipelined: bool) -> bool:
        if transfer.has_padded_rows:  # many instructions would have rows of both kinds
            return False
        # A gather names only a few rows in each instruction.
        return transfer.tile.element.nbytes(transfer.shape[-1]) >= (
            CACHE_LINE_BYTES if transfer.rows else MAX_ACCESS_BYTES
        )

    def needs(self, transfer: Transfer) -> tuple[Index, ...]:
        """No low end is cut off, and a load has something to load."""
        low_ends = [edge.whole for edge in transfer.edges if edge.axis is not None and edge.end is None]
        return *low_ends, *(_something_inside(transfer) if transfer.loads else ())

    def instructions(self, transfer: Transfer) -> int:
        return -(-transfer.shape[0] // (self._gathered_rows(transfer) * self._waves)) if transfer.rows else 1

    def issue(self, transfer: Transfer) -> None:
        _keep_order()
        (self._gather if transfer.rows else self._move)(transfer)
        _keep_order()

    def issue_at_edge(self, transfer: Transfer) -> None:
        layout = choose_layout(self.scope, transfer.statement, self.block).blocks()
        code, counter = transfer_code(self, transfer, layout), self.unit.fresh("step")
        code.points.scope.bounds[counter] = Index.of(layout.steps)
        with ops.For(counter, Index.of(layout.steps)).build():
            code.run_steps([symbol(counter)])

    def wait(self, left: int) -> None:
        wait_for_tensor_dma(left)

    def _shares(self, transfer: Transfer) -> dict[int, int]:
        """The length of a wave's share, on the outer axes that the waves divide."""
        shares, waves = {}, self._waves
        for axis in _used_axes(transfer):
            size, granule = transfer.shape[axis], 1
            if axis == len(transfer.shape) - 1:
                granule = size if _padding(transfer) else max(transfer.tile.element.count_in(CACHE_LINE_BYTES), 1)
            shares[axis] = min(-(-size // (waves * granule)) * granule, size)
            waves //= size
            # A share must be dense in LDS, also when it grows to fill zeros.
            if shares[axis] > 1 or waves < 2 or (transfer.loads and transfer.extent(axis) is not None):
                break
        return shares

    def _move(self, transfer: Transfer) -> None:
        shares = self._shares(transfer)
        parts = dict(zip(shares, digits(symbol(WAVE), [-(-transfer.shape[k] // n) for k, n in shares.items()])))
        dimensions, limits = {}, [] if transfer.loads else _something_inside(transfer)
        for axis in _used_axes(transfer):
            size, end = transfer.shape[axis], transfer.extent(axis)
            share = shares.get(axis, size)
            start, inside = parts.get(axis, Index.of(0)) * share, Index.of(size) if end is None else minimum(end, size)
            length = minimum(size - start, share)
            if axis in shares:
                limits.append(inside - 1 - start)
                if transfer.loads and end is not None:
                    length = select(at_least(start + share, inside), size - start, share)
            dimensions[axis] = _Dimension(start, length, minimum(inside - start, length), transfer.strides[axis])
        self._describe(transfer, dimensions, limits, [])

    def _gathered_rows(self, transfer: Transfer) -> int:
        """How many rows one instruction gathers."""
        return min(-(-transfer.shape[0] // self._waves), _GATHERED_ROWS)

    def _gather(self, transfer: Transfer) -> None:
        (_, width), end = transfer.shape, transfer.extent(1)
        columns = _Dimension(Index.of(0), Index.of(width), minimum(width if end is None else end, width), Index.of(1))
        batches = []
        for batch in self._row_batches(transfer):
            limits = [transfer.shape[0] - 1 - batch.rows.start, -batch.mixed]
            self._describe(transfer, {0: batch.rows, 1: columns}, limits, batch.indices)
            batches += [batch] * (batch.mixed != 0)
        if batches:  # behind one branch, so that the usual path stays straight
            with ops.If(total(batch.mixed for batch in batches)).build():
                for batch in batches:
                    self._gather_singly(transfer, batch, columns)

    def _row_batches(self, transfer: Transfer) -> Iterator[_RowBatch]:
        """Builds the row numbers of each of a wave's instructions."""
        assert transfer.rows is not None
        share, steps, outside = self._gathered_rows(transfer), self.instructions(transfer), transfer.rows.count
        first = (symbol(WAVE) + symbol(STEP) * self._waves) * share
        by_row = [axis.name == transfer.names[0] for axis in transfer.statement.axes]
        blocks = Blocks(tuple(first * n for n in by_row), tuple(share if n else 1 for n in by_row), steps)
        code = transfer_code(self, transfer, blocks)
        for number in range(steps):
            step, start = Step(code, Index.of(number)), first.substitute({STEP: number})
            step.gather()
            spots = code.points.spots(transfer.rows.position, transfer.rows.limits, step.number, step.gathered)
            inside, other = [emit.test(spot.conditions) for spot in spots], emit.index(0 if transfer.loose else outside)
            indices = [code.chip.uniform(emit.select(i, emit.index(s.position), other)) for i, s in zip(inside, spots)]
            mixed = Index.of(0)
            if share > 1 and not transfer.loose and any(spot.conditions for spot in spots):
                mixed = self._name_flag(code.chip.uniform(emit.resize(_differ(inside), 32)))
            rows = _Dimension(start, minimum(transfer.shape[0] - start, share), outside, transfer.strides[0])
            yield _RowBatch(rows, indices, mixed)

    def _name_flag(self, value: Value) -> Index:
        name = self.unit.fresh("mixed")
        self.scope.bounds[name] = Index.of(2)
        ops.Bind(name, Element.I32, Index.of(2)).create([value])
        return symbol(name)

    def _gather_singly(self, transfer: Transfer, batch: _RowBatch, columns: _Dimension) -> None:
        name = self.unit.fresh("row")
        self.scope.bounds[name] = Index.of(len(batch.indices))
        with ops.For(name, batch.rows.length * batch.mixed).build():
            index = batch.indices[0]
            for number, each in enumerate(batch.indices[1:], 1):
                index = emit.select(emit.test([symbol(name) - number]), each, index)
            row = replace(batch.rows, start=batch.rows.start + symbol(name), length=Index.of(1))
            self._describe(transfer, {0: row, 1: columns}, [], [index])

    def _describe(
        self, transfer: Transfer, dimensions: dict[int, _Dimension], limits: list[Index], indices: list[Value]
    ) -> None:
        """Builds one instruction, which moves nothing where one of `limits` is negative."""
        tile, scope = transfer.tile, self.scope
        assert tile.lds_layout is not None
        starts = [dimensions[k].start if k in dimensions else Index.of(0) for k in range(len(transfer.shape))]
        offset = transfer.offset + total(() if indices else map(Index.__mul__, starts, transfer.strides))
        lds = emit.address(
            "lds", tile.name, scope.simplify(tile.lds_layout.offset([*transfer.at, *starts], tile.shape))
        )
        address = emit.op("ptrtoint", emit.integer(64), emit.address("global", transfer.tensor.name, offset))
        enabled = product(at_least(limit, 0) for limit in scope.needed(limits))
        head = [
            _word(enabled + _GATHER_BY_32_BITS * bool(indices)),
            emit.op("ptrtoint", emit.integer(32), lds),
            emit.resize(address, 32),
            emit.binary("or", emit.resize(emit.binary("lshr", address, 32), 32), _IMAGE_TYPE),
        ]
        words = [_word(word) for word in self._shape_words(transfer, [*reversed(dimensions.values())], enabled)]
        words[8 : 8 + len(indices)] = indices
        short = len(dimensions) <= 2 and not indices
        groups = [head, words[:8]] if short else [head, words[:8], words[8:12], words[12:]]
        name = f"amdgcn.tensor.{'load.to' if transfer.loads else 'store.from'}.lds{'.d2' * short}"
        policy = emit.i32(policy_bits(self.target, transfer.loads, *transfer.policy))
        emit.intrinsic(name, None, *map(emit.from_elements, groups), policy)

    def _shape_words(self, transfer: Transfer, dimensions: list[_Dimension], enabled: Index) -> list[Index]:
        """Groups 1 to 3 of the descriptor. `dimensions` go from the innermost out."""
        words, size, scale = [Index.of(0)] * 16, transfer.tile.element.whole_bytes, _words(transfer)

        def put(bit: int, value: IndexLike) -> None:
            word, shift = divmod(bit, 32)
            value = self.scope.simplify(Index.of(value))
            words[word] += self.scope.simplify(value % 2 ** (32 - shift) if shift else value) * 2**shift
            if shift:
                words[word + 1] += self.scope.simplify(value // 2 ** (32 - shift))

        words[0] += _receivers(transfer)
        put(_DATA_SIZE_BIT, (size // scale).bit_length() - 1)
        row, pad, inner = transfer.shape[-1] * size, _padding(transfer) * size, dimensions[0]
        if pad and transfer.loads and pad % 4 == 0 and pad <= 512 and row in [8 << code for code in range(8)]:
            put(_PAD_ENABLE_BIT, 1)
            put(_PAD_INTERVAL_BIT, row.bit_length() - 4)
            put(_PAD_AMOUNT_BIT, pad // 4 - 1)
        else:  # the padding counts as a part of each row that is outside the tensor
            inner = replace(inner, length=inner.length + _padding(transfer))
        one = Index.of(1)
        outer = dimensions[1:] or [_Dimension(one, one, one, Index.of(transfer.shape[-1]))]
        for number, dimension in enumerate([inner, *outer]):
            factor = 1 if number else scale
            length = minimum(maximum(dimension.length, 1) * factor, _MAX_LENGTH)
            put(_LENGTH_BITS[number], length if number else length * enabled)
            put(_BOUND_BITS[number], maximum(dimension.bound, 1) * factor)
            if bit := _STRIDE_BITS[number]:
                put(bit, dimension.stride * scale)
        return words


def wait_for_tensor_dma(left: int) -> None:
    emit.intrinsic("amdgcn.s.wait.tensorcnt", None, emit.constant(emit.integer(16), left))


def _used_axes(transfer: Transfer) -> list[int]:
    last = len(transfer.shape) - 1
    return [k for k, size in enumerate(transfer.shape) if size > 1 or k == last or transfer.rows]


def _words(transfer: Transfer) -> int:
    """How many of the descriptor's elements make one of the tile's."""
    return max(transfer.tile.element.whole_bytes // _MAX_ELEMENT_BYTES, 1)


def _padding(transfer: Transfer) -> int:
    assert transfer.tile.lds_layout is not None
    return transfer.tile.lds_layout.pad


def _receivers(transfer: Transfer) -> Index:
    """The descriptor's first 16 bits, which must be 0 outside a cluster."""
    masks = (equal(symbol(RANK), rank) * mask for rank, mask in enumerate(transfer.receivers))
    return symbol(CLUSTERED) * total(masks)


def _something_inside(transfer: Transfer) -> list[Index]:
    predicates = [edge.whole for edge in transfer.edges if edge.axis is None]
    return predicates + [edge.end - 1 for edge in transfer.edges if edge.end is not None]


def _differ(truths: list[Value]) -> Value:
    some, every = (reduce(partial(emit.binary, operator), truths) for operator in ("or", "and"))
    return emit.binary("xor", some, every)


def _word(value: Index) -> Value:
    """One word computed in a vector register would take its whole group there, and back in every iteration."""
    return ops.Uniform(value).create(result=emit.integer(32)).result


def _keep_order() -> None:
    """LLVM does not know that the instruction touches LDS. This fence binds only the compiler."""
    llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="singlethread")
