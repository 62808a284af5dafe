"""The matrix instructions of each AMD family, and its LDS reads that transpose. Each is one row of data."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilekernel.core.elements import Element
from tilekernel.passes.layout.algebra import Digit, Layout
from tilekernel.passes.targets.instructions import COLUMN, ROW, TERM, MatrixInstruction, TransposingRead

F16, BF16, F32, F64, I8, I16, I32, I64 = map(Element, ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64"))
_BYTES = tuple(itertools.product((I8, Element.U8), repeat=2))


def _operand(k: int, shares: int, copies: int = 1) -> Layout:
    """Lane `l` has row `l % 16`. The groups of 16 lanes split the terms into `shares`, and further groups repeat."""
    terms = k // shares
    return Layout(2, ((Digit(terms, TERM, 1),), (Digit(16, ROW, 1), Digit(shares, TERM, terms), Digit(copies))))


def _sums(groups: int, in_turn: bool = False) -> Layout:
    """Lane `l` has column `l % 16`. Each group of 16 lanes has a run of rows, or the groups take them `in_turn`."""
    rows = 16 // groups
    register, group = (groups, 1) if in_turn else (1, rows)
    return Layout(2, ((Digit(rows, ROW, register),), (Digit(16, COLUMN, 1), Digit(groups, ROW, group))))


def _mfma(result: str, k: int, suffix: str, a: Element, entry: Element, b: Element | None = None) -> MatrixInstruction:
    name, operand, sums = f"mfma.{result}.16x16x{k}{suffix}", _operand(k, 4), _sums(4, in_turn=a is F64)
    call = ("a", "b", "c", "32:0", "32:0", "32:0")
    return MatrixInstruction(name, "amdgcn", (a, b or a), k, operand, operand, sums, entry=entry, call=call)


def _scaled(name: str, a: Element, b: Element, groups: int, scales: Layout, call: tuple[str, ...]) -> MatrixInstruction:
    """The groups of 16 lanes take turns along the terms, 16 bytes at a time."""
    turn = 16 * groups
    left, right = (_operand(turn, groups).tiled(0, element.nbytes(128) // turn, TERM) for element in (a, b))
    name = f"{name}.scale.f32.16x16x128.f8f6f4"
    return MatrixInstruction(name, "amdgcn", (a, b), 128, left, right, _sums(groups), scales, call=call)


def _scaled_mfma(a: Element, b: Element) -> MatrixInstruction:
    call = ("a", "b", "c", _FORMATS[a], _FORMATS[b], "32:0", "scale a", "32:0", "scale b")
    return _scaled("mfma", a, b, 4, _operand(4, 4), call)


def _unscaled(row: MatrixInstruction) -> MatrixInstruction:
    """With both scales 0, LLVM selects the form of the MFMA that has none."""
    return replace(row, scales=None, call=tuple("32:0" if "scale" in each else each for each in row.call))


def _scaled_wmma(a: Element, b: Element) -> MatrixInstruction:
    scales = ("half a", "32:0", "scale a", "half b", "32:0", "scale b")
    call = (_FORMATS[a], "a", _FORMATS[b], "b", "16:0", "c", *scales, *_NO_REUSE)
    return _scaled("wmma", a, b, 2, _operand(4, 1, 2), call)


def _wmma(
    result: str, k: int, suffix: str, a: Element, entry: Element, call: tuple[str, ...], b: Element | None = None
) -> MatrixInstruction:
    name, operand = f"wmma.{result}.16x16x{k}{suffix}", _operand(k, 2)
    return MatrixInstruction(name, "amdgcn", (a, b or a), k, operand, operand, _sums(2), entry=entry, call=call)


def _byte_mfmas(k: int, suffix: str, entry: Element) -> list[MatrixInstruction]:
    return [replace(_mfma("i32", k, suffix, a, entry, b), is_signed=True) for a, b in _BYTES]


def _byte_wmmas(k: int, *last: str) -> list[MatrixInstruction]:
    """A bit before each operand says whether it is signed. The sums are not clamped."""
    calls = {(a, b): (f"1:{a is I8:d}", "a", f"1:{b is I8:d}", "b", "c", "1:0", *last) for a, b in _BYTES}
    return [_wmma("i32", k, ".iu8", a, I32, call, b) for (a, b), call in calls.items()]


def _fp8_pairs(e4m3: Element, e5m2: Element) -> list[tuple[Element, Element, str]]:
    names = {e4m3: "fp8", e5m2: "bf8"}
    return [(a, b, f".{names[a]}.{names[b]}") for a in names for b in names]


_OCP = _fp8_pairs(Element.F8E4M3FN, Element.F8E5M2)
_FNUZ = _fp8_pairs(Element.F8E4M3FNUZ, Element.F8E5M2FNUZ)
_FORMATS = {Element.F8E4M3FN: "32:0", Element.F8E5M2: "32:1", Element.F4E2M1FN: "32:4"}
_PLAIN = ("a", "b", "c")
_NO_REUSE = ("1:0", "1:0")

_CDNA = (
    _mfma("f32", 16, "f16", F16, F16),
    _mfma("f32", 16, "bf16.1k", BF16, I16),
    _mfma("f32", 4, "f32", F32, F32),
    _mfma("f64", 4, "f64", F64, F64),
)
_RDNA = (
    _wmma("f32", 16, ".f16", F16, F16, _PLAIN),
    _wmma("f32", 16, ".bf16", BF16, I16, _PLAIN),
    *_byte_wmmas(16),
)


def _cdna3(fp8: list[tuple[Element, Element, str]]) -> Iterator[MatrixInstruction]:
    yield from _CDNA
    yield from _byte_mfmas(32, ".i8", I64)
    for a, b, suffix in fp8:
        yield _mfma("f32", 32, suffix, a, I64, b)


def _cdna5() -> Iterator[MatrixInstruction]:
    unmodified = ("1:0", "a", "1:0", "b", "16:0", "c", *_NO_REUSE)
    for element, k in ((F16, 32), (BF16, 32), (F32, 4)):
        yield _wmma("f32", k, f".{element}", element, element, unmodified)
    yield from _byte_wmmas(64, *_NO_REUSE)
    for a, b, suffix in _OCP:
        for k in (64, 128):
            yield _wmma("f32", k, suffix, a, I32, ("a", "b", "16:0", "c", *_NO_REUSE), b)


CDNA2 = (*_CDNA, *_byte_mfmas(16, "i8", I32))
CDNA3 = tuple(_cdna3(_FNUZ))
CDNA4 = (
    *_cdna3(_OCP),
    _mfma("f32", 32, ".f16", F16, F16),
    _mfma("f32", 32, ".bf16", BF16, BF16),
    *_byte_mfmas(64, ".i8", I32),
    *(_unscaled(_scaled_mfma(a, b)) for a, b, _ in _OCP),
    *(_scaled_mfma(a, b) for a in _FORMATS for b in _FORMATS),
)
CDNA5 = (*_cdna5(), *(_scaled_wmma(a, b) for a in _FORMATS for b in _FORMATS))
RDNA3 = tuple(replace(row, a=_operand(16, 1, 2), b=_operand(16, 1, 2), c=_sums(2, in_turn=True)) for row in _RDNA)
RDNA4 = (*_RDNA, *(_wmma("f32", 16, suffix, a, I32, _PLAIN, b) for a, b, suffix in _OCP))

CDNA4_READS = (
    TransposingRead("rocdl.ds.read.tr16.b64", 16, 4, I16, (Digit(4, ROW, 4), Digit(4, TERM, 1))),
    TransposingRead("rocdl.ds.read.tr8.b64", 8, 8, I32, (Digit(2, ROW, 8), Digit(8, TERM, 1))),
)
CDNA5_READS = (
    TransposingRead("rocdl.ds.load.tr16.b128", 16, 8, I16, (Digit(8, TERM, 1), Digit(2, ROW, 8))),
    TransposingRead("rocdl.ds.load.tr8.b64", 8, 8, I32, (Digit(4, TERM, 1), Digit(2, ROW, 8), Digit(2, TERM, 4))),
)
