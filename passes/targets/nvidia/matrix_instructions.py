"""Hopper's matrix instructions. Each is one row of data."""

from collections.abc import Iterator

from tilekernel.core.elements import Element
from tilekernel.passes.layout.algebra import Digit, Layout
from tilekernel.passes.targets.instructions import COLUMN, ROW, TERM, MatrixInstruction

F16, BF16, F64, I8, U8 = map(Element, ("f16", "bf16", "f64", "i8", "u8"))


def _eight_rows(run: int) -> Layout:
    """Lane `l` has `run` neighbours in row `l // 4`. All of the operands and sums are made of such blocks."""
    return Layout(2, ((Digit(run, COLUMN, 1),), (Digit(4, COLUMN, run), Digit(8, ROW, 1))))


def _mma_sync(element: Element, types: str, right: Element | None = None) -> MatrixInstruction:
    block = _eight_rows(max(element.count_in(4), 1))
    a, b, c = block.tiled(0, 2, ROW).tiled(0, 2, TERM), block.tiled(0, 2, TERM), _eight_rows(2).tiled(0, 2, ROW)
    k, elements = b.extents[TERM], (element, right or element)
    return MatrixInstruction(f"mma.sync.aligned.m16n8k{k}.row.col.{types}", "mma.sync", elements, k, a, b, c)


def _wgmma(element: Element, types: str, right: Element | None = None) -> Iterator[MatrixInstruction]:
    """Four warps take 16 rows each. Only a 16-bit A lies in registers as sums do, so only that has a layout here."""
    rows, k = _eight_rows(2).tiled(0, 2, ROW).tiled(1, 4, ROW), element.count_in(32)
    a = rows.tiled(0, 2, TERM) if element.bits == 16 else None
    for n in range(8, 257, 8):
        name = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}"
        sums = rows.tiled(0, n // 8, COLUMN)
        yield MatrixInstruction(name, "wgmma", (element, right or element), k, a, None, sums, is_coarse=element.is_fp8)


_FP8 = {Element.F8E4M3FN: "e4m3", Element.F8E5M2: "e5m2"}
_BYTES = {I8: "s8", U8: "u8"}

HOPPER = (
    *_wgmma(F16, "f32.f16.f16"),
    *_wgmma(BF16, "f32.bf16.bf16"),
    *(row for a, name in _BYTES.items() for row in _wgmma(a, f"s32.{name}.{name}")),  # mixed ones need PTX 8.4
    *(row for a in _FP8 for b in _FP8 for row in _wgmma(a, f"f32.{_FP8[a]}.{_FP8[b]}", b)),
    _mma_sync(F64, "f64.f64.f64.f64"),
    _mma_sync(F16, "f32.f16.f16.f32"),
    _mma_sync(BF16, "f32.bf16.bf16.f32"),
    *(_mma_sync(a, f"s32.{_BYTES[a]}.{_BYTES[b]}.s32", b) for a in _BYTES for b in _BYTES),
)
