"""A `tk.mma` on `wgmma`: each warpgroup multiplies 64 rows at a time by up to 256 columns.

The right operand is in LDS, and the left one there or in registers.
"""

import itertools
import math
from dataclasses import replace

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.blocks import WAVE
from tilekernel.passes.layout.codings import Coding
from tilekernel.passes.layout.registers import LANE, REGISTER, ThreadLayout
from tilekernel.passes.targets.instructions import COARSE_TERMS, COLUMN, ROW, TERM, MatrixInstruction
from tilekernel.passes.targets.nvidia import ptx, swizzles
from tilekernel.passes.targets.nvidia.ops import PassTurn, TakeTurn
from tilekernel.passes.targets.nvidia.ptx import WARP, WARPGROUP
from tilekernel.passes.targets.nvidia.warpgroups import ROWS, Warpgroups
from tilekernel.passes.targets.tilings import THIN
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.matrix.matrix_unit import Arrangement, Factor, Feed, MatrixUnit, Product
from tilekernel.passes.threads.matrix.promotion import Promoter
from tilekernel.passes.tiles.residency import SPARE_REGISTERS

_PAIR = 2  # of neighbouring sums, which make a fragment
_WORDS = 4  # of a left operand in registers, for one instruction
_SLAB_WORDS = 16  # of a left operand that is unpacked, for one group of instructions
_EARLY_BYTES = 256  # of codes, that a thread may hold at once

_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_ADDRESS_MASK = 0x3FFFF


class Wgmma(MatrixUnit):
    name = "wgmma"

    def fit(self, wanted: Product) -> Product | None:
        if all(factor.is_unpacked for factor in wanted.without_fp8().factors) and not wanted.native:
            return None  # its right operand cannot come from registers
        choices = [wanted.without_fp8(), replace(wanted.without_fp8(), promoted=False)]
        if wanted.native and wanted.lhs.element.is_fp8:
            choices.insert(0, replace(wanted, promoted=True))
        return next(filter(None, map(self._fit, choices)), None)

    def _fit(self, product: Product) -> Product | None:
        rows = self.instructions(product.lhs.element, product.rhs.element)
        if product.block % WARPGROUP or not rows:
            return None
        if product.lhs.element.bits == 8:  # only 16-bit operands can be read transposed
            product = replace(product, lhs=replace(product.lhs, k_last=True), rhs=replace(product.rhs, k_last=True))
        if (groups := self._cheapest(replace(product, whole_rows=False))) is None:
            return None
        whole = self._cheapest(product)
        if whole is None or whole.registers > groups.registers or (product.lhs.in_registers and rows[0].a is None):
            product, whole = product.through_lds(), groups
        return product.padded(*whole.shape, rows[0].k)

    def _cheapest(self, product: Product) -> Warpgroups | None:
        """The one with the least padding, and of those the one that reads LDS least."""
        count, (m, n) = product.block // WARPGROUP, (factor.rows for factor in product.factors)
        step = 8 if product.rhs.k_last and product.rhs.element.bits == 16 else 16
        choices = [
            Warpgroups(down, count // down, -(-m // (down * ROWS)), -(-n // (count // down * step)) * step)
            for down in range(count if product.whole_rows else 1, count + 1)
            if count % down == 0
        ]
        limit = self.target.register_limit(product.block) - SPARE_REGISTERS
        legal = [each for each in choices if self._row(product, each) and each.held(product.promoted) <= limit]
        return min(legal, key=lambda each: (each.registers, each.bands), default=None)

    def _row(self, product: Product, groups: Warpgroups) -> MatrixInstruction | None:
        rows = self.instructions(product.lhs.element, product.rhs.element)
        return next((row for row in rows if row.n == groups.columns), None)

    def arrange(self, product: Product) -> Arrangement:
        groups = self._cheapest(product)
        row = groups and self._row(product, groups)
        assert groups and row
        lhs, rhs = _from_lds(product.lhs, product.k, ROWS), _from_lds(product.rhs, product.k, row.n)
        if product.lhs.in_registers:
            assert row.a is not None
            held = row.a.tiled(REGISTER, groups.bands, ROW).tiled(LANE, groups.down, ROW)
            lhs = Feed(ThreadLayout.of(held.tiled(REGISTER, product.k // row.k, TERM), row.a.sizes[REGISTER]))
        depth = product.k
        if product.lhs.coding and row.a:
            depth = _slab_depth(product, groups, row)
            held = (
                row.a.tiled(REGISTER, groups.bands, ROW).tiled(LANE, groups.across, None).tiled(LANE, groups.down, ROW)
            )
            slab = ThreadLayout.of(held.tiled(REGISTER, depth // row.k, TERM), row.a.sizes[REGISTER])
            lhs = from_codes(Feed(slab, read_early=_reads_early(product, slab, groups)), product.lhs.coding)
        sums = row.c.tiled(REGISTER, groups.bands, ROW).tiled(LANE, groups.across, COLUMN).tiled(LANE, groups.down, ROW)
        description = f"wgmma {row.name.partition('aligned.')[2]}, on {groups.down} x {groups.across} warpgroups"
        return Arrangement(row.name, description, ThreadLayout.of(sums, _PAIR), depth, (lhs, rhs))

    def warpgroups(self, mma: ops.Mma) -> Warpgroups:
        layout, row = self.unit.tile(mma.acc).layout, self.instruction_of(mma)
        across, bands = layout.layout.extents[COLUMN] // row.n, layout.registers // row.c.sizes[REGISTER]
        return Warpgroups(layout.threads // WARPGROUP // across, across, bands, row.n)

    def lower(self, scope: Scope, mma: ops.Mma, fragments: Fragments) -> None:
        issuer = _Issuer(scope, mma, self.instruction_of(mma), self.warpgroups(mma), fragments)
        sums = _registers(fragments, mma.acc)
        if self.promotes(mma):
            _write_sums(fragments, mma.acc, issuer.promoted(sums, Promoter(mma, fragments)))
            return
        if mma.overwrites:  # what the registers held need not stay alive
            sums = [emit.op("mlir.undef", sums[0].type)] * len(sums)
        _write_sums(
            fragments, mma.acc, issuer.issue(sums, range(issuer.groups.bands), issuer.terms, not mma.overwrites)
        )
        if not mma.asynchronous:
            await_products(fragments, 0, (mma.acc,))

    def promotes(self, mma: ops.Mma) -> bool:
        """If so, it waits for its own instructions."""
        return bool(mma.sum_scales) or self.instruction_of(mma).is_coarse


class _Issuer:
    """Builds the instructions of one `tk.mma`."""

    def __init__(
        self, scope: Scope, mma: ops.Mma, row: MatrixInstruction, groups: Warpgroups, fragments: Fragments
    ) -> None:
        self.mma, self.row, self.groups, self.count = mma, row, groups, row.c.sizes[REGISTER]
        first_row, first_column = groups.corner(symbol(WAVE) // (WARPGROUP // WARP))
        self.lhs = _Matrix(scope, mma.lhs, first_row) if scope.unit.space(mma.lhs.tile) == "lds" else None
        self.rhs = _Matrix(scope, mma.rhs, first_column)
        self.words = [] if self.lhs else _registers(fragments, mma.lhs.tile)
        depth = self.rhs.tile.shape[-1 if mma.rhs.k_last else -2]
        self.terms = range(0, min(depth, len(self.words) // (_WORDS * groups.bands) * row.k or depth), row.k)

    def issue(self, sums: list[Value], bands: range, terms: range, adds: bool | Value) -> list[Value]:
        """One group, for some bands, whose `sums` it `adds` to or replaces. They may not be read before a wait."""
        # Naming the registers keeps whatever last set them ahead of the fence.
        named = ptx.update("wgmma.fence.sync.aligned;", sums + self.words)
        sums, self.words = named[: len(sums)], named[len(sums) :]
        for k, (number, band) in itertools.product(terms, enumerate(bands)):
            part = slice(number * self.count, (number + 1) * self.count)
            first = (k // self.row.k * self.groups.bands + band) * _WORDS
            a = [self.lhs.descriptor(band * ROWS, k)] if self.lhs else self.words[first : first + _WORDS]
            flag = k > terms[0] or adds
            text, given = _text(self.row, self.mma, bool(self.lhs), flag), [] if isinstance(flag, bool) else [flag]
            sums[part] = ptx.update(text, sums[part], *a, self.rhs.descriptor(0, self.mma.rhs.first_term + k), *given)
        emit.intrinsic("nvvm.wgmma.commit_group.sync.aligned", None)
        return sums

    def promoted(self, totals: list[Value], promoter: Promoter) -> list[Value]:
        """While one warpgroup adds a band's sums to its `totals`, another's instructions keep the tensor cores busy."""
        together, steps = self.groups.promoted_bands, len(self.terms)
        depth = COARSE_TERMS // self.row.k if self.row.is_coarse else steps
        kind = emit.storage(Element.I32 if self.row.elements[0].is_integer else Element.F32)
        blank, parts = [emit.op("mlir.undef", kind)] * (together * self.count), promoter.fragments.promoted
        for step, band in itertools.product(range(0, steps, depth), range(0, self.groups.bands, together)):
            # If the assembler knew that the last parts are not added to, it would start these elsewhere, and spill.
            follows = len(parts) == len(blank) and parts[0].type == kind
            parts, adds = (parts, ptx.hidden_false()) if follows else (blank, False)
            if self.mma.in_turns:
                TakeTurn().create()
            parts = self.issue(parts, range(band, band + together), self.terms[step : step + depth], adds)
            if self.mma.in_turns:
                PassTurn().create()
            parts = ptx.update("wgmma.wait_group.sync.aligned 0;", parts)
            own = range(band * self.count, (band + together) * self.count)
            # Naming the totals keeps the additions ahead of the next band, which needs the registers.
            totals[own.start : own.stop] = ptx.update("", [promoter.add(n, totals[n], p) for n, p in zip(own, parts)])
        promoter.fragments.promoted = parts
        return totals


def _slab_depth(product: Product, groups: Warpgroups, row: MatrixInstruction) -> int:
    """The terms that are unpacked together. With two slabs or more, one is unpacked while another is multiplied."""
    if product.promoted:
        return product.k
    steps = product.k // row.k
    return row.k * math.gcd(steps // 2 if steps % 2 == 0 else 1, max(_SLAB_WORDS // _WORDS // groups.bands, 1))


def _reads_early(product: Product, slab: ThreadLayout, groups: Warpgroups) -> bool:
    """No read of LDS moves above a wait for `wgmma`, and the instructions of a thin tile are too short to hide one."""
    coding = product.lhs.coding
    words = coding and coding.feeds(slab) and coding.words(coding.in_slabs(slab))
    return bool(coding and words and groups.columns <= THIN and coding.element.nbytes(words.registers) <= _EARLY_BYTES)


def from_codes(feed: Feed, coding: Coding) -> Feed:
    """With a layout for the box that TMA can fill."""
    layout = swizzles.preferred_layout(coding.shape, coding.element)
    return replace(feed, lds_layout=layout, alignment=swizzles.alignment(layout), past_lds=False)


def _from_lds(factor: Factor, k: int, rows: int) -> Feed:
    """Where the summed axis is strided, each instruction's `rows` start at a strip."""
    strip = swizzles.widest_strip(factor.element.nbytes(k if factor.k_last else rows))
    assert strip is not None
    layout = swizzles.swizzled(strip, factor.element)
    return Feed(lds_layout=layout, alignment=swizzles.alignment(layout))


def _text(row: MatrixInstruction, mma: ops.Mma, in_lds: bool, adds: bool | Value) -> str:
    """An `adds` that is a predicate comes after the descriptor of the right operand."""
    count, turns = row.c.sizes[REGISTER], [int(not each.k_last) for each in (mma.lhs, mma.rhs)[not in_lds :]]
    a, b = (f"${2 * count}", 1) if in_lds else (f"{{{ptx.numbered(2 * count, _WORDS)}}}", _WORDS)
    scale = int(adds) if isinstance(adds, bool) else f"${2 * count + b + 1}"
    flags = [scale, *[1, 1] * row.elements[0].is_float, *turns * (row.elements[0].bits == 16)]
    return f"{row.name} {{{ptx.numbered(0, count)}}}, {a}, ${2 * count + b}, {', '.join(map(str, flags))};"


class _Matrix:
    """An operand from the warpgroup's `first` row on."""

    def __init__(self, scope: Scope, operand: ops.Operand, first: Index) -> None:
        self.tile, self.order = scope.unit.tile(operand.tile), 1 if operand.k_last else -1
        assert self.tile.lds_layout is not None
        # The hardware swizzles the addresses that it works out, so a descriptor holds a plain one.
        self.layout, strip = replace(self.tile.lds_layout, phases=1), swizzles.swizzle_bytes(self.tile.lds_layout)
        start = self.layout.offset((*operand.at, *(first, Index.of(0))[:: self.order]), self.tile.shape)
        address = emit.binary("and", ptx.lds_address(operand.tile, scope.simplify(start)), _ADDRESS_MASK)
        next_strip = swizzles.GRANULE if operand.k_last else self.tile.shape[-2] * strip
        self.low = emit.binary("or", emit.binary("lshr", address, 4), next_strip >> 4 << 16)
        self.high = (swizzles.PATTERN_ROWS * strip >> 4) | _SWIZZLE_CODES[strip] << 30

    def descriptor(self, row: int, k: int) -> Value:
        offset = self.layout.offset([Index.of(row), Index.of(k)][:: self.order], self.tile.shape[-2:]).offset
        low = emit.binary("add", self.low, self.tile.element.nbytes(offset) >> 4)
        return emit.binary("or", emit.resize(low, 64), self.high << 32)


def _registers(fragments: Fragments, name: str) -> list[Value]:
    return [value for fragment in fragments.read(name) for value in emit.elements(fragment)]


def _write_sums(fragments: Fragments, name: str, sums: list[Value]) -> None:
    fragments.write(name, (emit.from_elements(sums[first : first + _PAIR]) for first in range(0, len(sums), _PAIR)))


def await_products(fragments: Fragments, pending: int, accumulators: tuple[str, ...]) -> None:
    """Naming the accumulators keeps their next use behind the wait."""
    text = f"wgmma.wait_group.sync.aligned {pending};"
    for name in accumulators:
        _write_sums(fragments, name, ptx.update(text, _registers(fragments, name)))
    if not accumulators:
        ptx.run(text)
