"""A `tk.mma` on `wgmma`: each warpgroup multiplies 64 rows at a time by up to 256 columns, straight from LDS."""

from dataclasses import dataclass, replace

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import STEP, THREAD, WAVE, LdsLayout, ThreadLayout, digits
from tilekernel.passes.targets.nvidia import ptx, swizzles
from tilekernel.passes.targets.nvidia.ptx import WARP, WARPGROUP
from tilekernel.passes.targets.nvidia.registers import SPARE_REGISTERS
from tilekernel.passes.targets.target import Target
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.matrix.matrix_unit import Accumulator, Factor, MatrixUnit, Product

ROWS = 64
WARP_ROWS = 16
MAX_COLUMNS = 256
DEPTH_BYTES = 32

# fp8 is left out: the hardware sums it in fewer bits than f32 has.
_TYPES = {Element.F16: "f32.f16.f16", Element.BF16: "f32.bf16.bf16", Element.I8: "s32.s8.s8"}
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_ADDRESS_MASK = 0x3FFFF


@dataclass(frozen=True)
class Arrangement:
    """`down` x `across` warpgroups, each with `bands` bands of 64 rows and `columns` columns."""

    down: int
    across: int
    bands: int
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.down * self.bands * ROWS, self.across * self.columns

    @property
    def registers(self) -> int:
        return self.bands * ROWS * self.columns // WARPGROUP

    def corner(self, warpgroup: Index) -> tuple[Index, Index]:
        down, across = digits(warpgroup, [self.down, self.across])
        return down * self.bands * ROWS, across * self.columns

    def warp_corner(self, warp: Index) -> tuple[Index, Index]:
        row, column = self.corner(warp // (WARPGROUP // WARP))
        return row + warp % (WARPGROUP // WARP) * WARP_ROWS, column

    def layout(self) -> ThreadLayout:
        """A lane holds two neighbours in each 8 x 8 block of its warp's rows."""
        (row, column), lane = self.warp_corner(symbol(THREAD) // WARP), symbol(THREAD) % WARP
        band, block, half = digits(symbol(STEP), [self.bands, self.columns // 8, 2])
        origin = row + band * ROWS + half * 8 + lane // 4, column + block * 8 + lane % 4 * 2
        return ThreadLayout(origin, (1, 2), self.registers // 2)


def _arrange(target: Target, product: Product) -> Arrangement | None:
    """The one with the least padding, and of those the one that reads LDS least."""
    groups, (m, n) = product.block // WARPGROUP, (factor.rows for factor in product.factors)
    step = 8 if product.rhs.k_last and product.rhs.element.bits == 16 else 16
    choices = [
        Arrangement(down, groups // down, -(-m // (down * ROWS)), -(-n // (groups // down * step)) * step)
        for down in range(1, groups + 1)
        if groups % down == 0
    ]
    limit = target.register_limit(product.block) - SPARE_REGISTERS
    legal = [each for each in choices if each.columns <= MAX_COLUMNS and each.registers <= limit]
    return min(legal, key=lambda each: (each.registers, each.bands), default=None)


class Wgmma(MatrixUnit):
    def fit(self, wanted: Product) -> Product | None:
        product = wanted.without_fp8()
        if product.block % WARPGROUP or product.lhs.element not in _TYPES:
            return None
        if product.lhs.element.bits == 8:  # only 16-bit operands can be read transposed
            product = replace(product, lhs=replace(product.lhs, k_last=True), rhs=replace(product.rhs, k_last=True))
        arrangement = _arrange(self.target, product)
        return product.padded(*arrangement.shape, product.lhs.element.count_in(DEPTH_BYTES)) if arrangement else None

    def arrangement(self, product: Product) -> Arrangement:
        arrangement = _arrange(self.target, product)
        assert arrangement is not None
        return arrangement

    def _instruction(self, product: Product) -> str:
        element = product.lhs.element
        return f"m{ROWS}n{self.arrangement(product).columns}k{element.count_in(DEPTH_BYTES)}.{_TYPES[element]}"

    def describe(self, product: Product) -> str:
        each = self.arrangement(product)
        return f"wgmma {self._instruction(product)}, on {each.down} x {each.across} warpgroups"

    def accumulator(self, product: Product) -> Accumulator:
        return Accumulator(self.arrangement(product).layout())

    def required_layout(self, product: Product, factor: Factor) -> tuple[LdsLayout, int]:
        """Where the summed axis is strided, each instruction's rows start at a strip."""
        rows = self.arrangement(product).columns if factor is product.rhs else ROWS
        strip = swizzles.widest_strip(factor.element.nbytes(product.k if factor.k_last else rows))
        assert strip is not None
        layout = swizzles.swizzled(strip, factor.element)
        return layout, swizzles.alignment(layout)

    def lower(self, scope: Scope, product: Product, mma: ops.Mma) -> None:
        unit, arrangement, element = scope.unit, self.arrangement(product), product.lhs.element
        row, column = arrangement.corner(symbol(WAVE) // (WARPGROUP // WARP))
        lhs, rhs = _Matrix(scope, mma.lhs, row), _Matrix(scope, mma.rhs, column)
        count, sums = arrangement.columns // 2, read_accumulator(unit, mma.acc)
        signs_and_turns = f", 1, 1, {int(not mma.lhs.k_last)}, {int(not mma.rhs.k_last)}" * element.is_float
        text = (
            f"wgmma.mma_async.sync.aligned.{self._instruction(product)} "
            f"{{{ptx.numbered(0, count)}}}, {ptx.numbered(2 * count, 2)}, 1{signs_and_turns};"
        )
        # Naming the sums keeps whatever last set them ahead of the fence.
        sums = ptx.update("wgmma.fence.sync.aligned;", sums)
        for k in range(0, product.k, element.count_in(DEPTH_BYTES)):
            for band in range(arrangement.bands):
                part = slice(band * count, (band + 1) * count)
                sums[part] = ptx.update(text, sums[part], lhs.descriptor(band * ROWS, k), rhs.descriptor(0, k))
        emit.intrinsic("nvvm.wgmma.commit_group.sync.aligned", None)
        write_accumulator(unit, mma.acc, sums)
        if not mma.asynchronous:
            await_products(unit, 0, (mma.acc,))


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


def _pairs(unit: Unit, name: str) -> list[Place]:
    layout = unit.tile(name).thread_layout
    assert layout is not None
    return [Place("reg", name, Index.of(2 * step), 4) for step in range(layout.steps)]


def read_accumulator(unit: Unit, name: str) -> list[Value]:
    chip, kind = Chip.of(unit), emit.register_type(unit.tile(name).element, 2)
    pairs = [chip.load(place, kind) for place in _pairs(unit, name)]
    return [emit.extract(pair, n) for pair in pairs for n in (0, 1)]


def write_accumulator(unit: Unit, name: str, sums: list[Value]) -> None:
    chip = Chip.of(unit)
    for step, place in enumerate(_pairs(unit, name)):
        chip.store(place, emit.from_elements(sums[2 * step : 2 * step + 2]))


def await_products(unit: Unit, pending: int, accumulators: tuple[str, ...]) -> None:
    """Naming the accumulators keeps their next use behind the wait."""
    text = f"wgmma.wait_group.sync.aligned {pending};"
    for name in accumulators:
        write_accumulator(unit, name, ptx.update(text, read_accumulator(unit, name)))
    if not accumulators:
        ptx.run(text)
