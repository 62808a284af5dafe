"""A `tk.mma` on `mma.sync`, for what `wgmma` cannot do: f64, and blocks that are not whole warpgroups.

One instruction multiplies 16 rows by 8. Lane `l` supplies two registers of terms for row `l // 4` of each 8. Which
terms those are does not matter if both operands agree, so it reads neighbours.
"""

import math
from dataclasses import dataclass
from functools import partial

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.forms import STEP, THREAD, ThreadLayout, digits
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.lanes import Lanes
from tilekernel.passes.threads.matrix.fragments import OperandReader, held_fragments
from tilekernel.passes.threads.matrix.matrix_unit import Accumulator, MatrixUnit, Product

_SIDES = (16, 8)
_BLOCK_ROWS = 8
_LANES_PER_ROW = 4


@dataclass(frozen=True)
class _Instruction:
    k: int
    types: str

    @property
    def name(self) -> str:
        return f"mma.sync.aligned.m16n8k{self.k}.row.col.{self.types}"


_INSTRUCTIONS = {
    Element.F64: _Instruction(8, "f64.f64.f64.f64"),
    Element.F16: _Instruction(16, "f32.f16.f16.f32"),
    Element.BF16: _Instruction(16, "f32.bf16.bf16.f32"),
    Element.I8: _Instruction(32, "s32.s8.s8.s32"),
}


@dataclass(frozen=True)
class _Plan:
    """`warps` that are not idle; each takes `rows` rows of the two factors, from `starts` on."""

    warps: int
    rows: tuple[int, ...]
    starts: tuple[Index, ...]

    @staticmethod
    def of(product: Product) -> "_Plan":
        m, n = (factor.rows for factor in product.factors)
        downs, acrosses = ([d for d in range(1, count + 1) if count % d == 0] for count in (m // 16, n // 8))
        # The most warps, and then the least that each must read.
        split = max(
            ((down, across) for down in downs for across in acrosses if down * across * ptx.WARP <= product.block),
            key=lambda pair: (pair[0] * pair[1], -(m // pair[0] + n // pair[1])),
        )
        rows, parts = (m // split[0], n // split[1]), digits(symbol(THREAD) // ptx.WARP % math.prod(split), split)
        return _Plan(math.prod(split), rows, tuple(part * size for part, size in zip(parts, rows)))


class MmaSync(MatrixUnit):
    def fit(self, wanted: Product) -> Product | None:
        product = wanted.without_fp8()
        if product.block % ptx.WARP or product.lhs.element not in _INSTRUCTIONS:
            return None
        return product.padded(*_SIDES, _INSTRUCTIONS[product.lhs.element].k)

    def describe(self, product: Product) -> str:
        plan = _Plan.of(product)
        name = _INSTRUCTIONS[product.lhs.element].name
        return f"{name}, {plan.rows[0]} x {plan.rows[1]} for each of {plan.warps} warps"

    def accumulator(self, product: Product) -> Accumulator:
        plan, lane = _Plan.of(product), symbol(THREAD) % ptx.WARP
        radices = [plan.rows[0] // _SIDES[0], plan.rows[1] // _SIDES[1], 2]
        band, block, half = digits(symbol(STEP), radices)
        origin = (
            plan.starts[0] + (band * 2 + half) * _BLOCK_ROWS + lane // _LANES_PER_ROW,
            plan.starts[1] + block * _SIDES[1] + lane % _LANES_PER_ROW * 2,
        )
        threads = plan.warps * ptx.WARP
        idle = (threads - 1 - symbol(THREAD),) if threads < product.block else ()
        return Accumulator(ThreadLayout(origin, (1, 2), math.prod(radices), idle), fragment=4)

    def reads(self, product: Product) -> tuple[ThreadLayout, ...]:
        """The steps count instructions along the summed axis, then blocks of 8 rows."""
        plan, lane, depth = _Plan.of(product), symbol(THREAD) % ptx.WARP, _INSTRUCTIONS[product.lhs.element].k
        terms, layouts = depth // _LANES_PER_ROW, []
        for factor, rows, start in zip(product.factors, plan.rows, plan.starts):
            radices, order = [product.k // depth, rows // _BLOCK_ROWS], 1 if factor.k_last else -1
            slab, block = digits(symbol(STEP), radices)
            origin = start + block * _BLOCK_ROWS + lane // _LANES_PER_ROW, slab * depth + lane % _LANES_PER_ROW * terms
            layouts.append(ThreadLayout(origin[::order], (1, terms)[::order], math.prod(radices)))
        return tuple(layouts)

    def lower(self, scope: Scope, product: Product, mma: ops.Mma) -> None:
        plan, chip, instruction = _Plan.of(product), Chip.of(scope.unit), _INSTRUCTIONS[product.lhs.element]
        readers = list(map(partial(OperandReader, scope), (mma.lhs, mma.rhs), self.reads(product)))
        blocks = [rows // _BLOCK_ROWS for rows in plan.rows]
        with held_fragments(scope.unit, mma.acc) as sums:
            for slab in range(product.k // instruction.k):
                lhs, rhs = (
                    [_registers(chip, reader.read(slab * count + block)) for block in range(count)]
                    for reader, count in zip(readers, blocks)
                )
                for band, (upper, lower) in enumerate(zip(lhs[::2], lhs[1::2])):
                    for block, columns in enumerate(rhs):
                        operands = [upper[0], lower[0], upper[1], lower[1], *columns]
                        number = band * len(rhs) + block
                        sums[number] = _add(instruction, operands, sums[number])


def _registers(chip: Chip, terms: Lanes) -> list[Value]:
    pair = terms.vector() if terms.element is Element.F64 else terms.raw(chip)
    return [emit.extract(pair, n) for n in (0, 1)]


def _add(instruction: _Instruction, operands: list[Value], sums: Value) -> Value:
    groups = ", ".join(f"{{{ptx.numbered(*each)}}}" for each in ((0, 4), (8, 4), (12, 2), (0, 4)))
    before = [emit.extract(sums, n) for n in range(4)]
    return emit.from_elements(ptx.update(f"{instruction.name} {groups};", before, *operands))
