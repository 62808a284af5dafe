"""The table of each AMD chip's 16 x 16 matrix instructions, and of its LDS reads that transpose."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mlir import ir

from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.passes.ir.dialect import Type, Value
from tilekernel.passes.targets.target import Target
from tilekernel.passes.threads.code import emit

SIDE = 16

F16, BF16, F32, F64, I8, I16, I32, I64 = map(Element, ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64"))


@dataclass(frozen=True)
class Instruction:
    """`D = A B + C`. The groups of 16 lanes split `k` into `shares`; any further groups repeat them."""

    name: str
    k: int
    shares: int
    elements: tuple[Element, Element]
    entry: Element  # what LLVM wants A and B to be vectors of
    call: tuple[str, ...]  # the intrinsic's arguments: `a`, `b`, `c`, or a constant as `bits:value`
    deals_rows: bool = False  # the groups hold D's rows in turn, not a run of rows each

    @property
    def terms(self) -> int:
        """Of one operand, in one lane."""
        return self.k // self.shares

    def pack(self, operand: Value) -> Value:
        return emit.bitcast(operand, _packed(self.entry, self.elements[0].nbytes(self.terms)))

    def builder(self) -> Callable[[Value, Value, Value], Value]:
        """Builds the constants, and gives what builds the instruction from A and B, both packed, and C."""
        numbers = {argument: argument.split(":") for argument in self.call if ":" in argument}
        constants = {key: emit.constant(emit.integer(int(bits)), int(n)) for key, (bits, n) in numbers.items()}

        def build(a: Value, b: Value, c: Value) -> Value:
            values = {"a": a, "b": b, "c": c, **constants}
            return emit.intrinsic(f"amdgcn.{self.name}", c.type, *(values[argument] for argument in self.call))

        return build


def _packed(entry: Element, nbytes: int) -> Type:
    return (
        emit.storage(entry) if nbytes == entry.whole_bytes else emit.vector(entry.count_in(nbytes), emit.storage(entry))
    )


def _mfma(result: str, k: int, suffix: str, a: Element, entry: Element, b: Element | None = None) -> Instruction:
    call = ("a", "b", "c", "32:0", "32:0", "32:0")
    return Instruction(f"mfma.{result}.16x16x{k}{suffix}", k, 4, (a, b or a), entry, call, deals_rows=a is F64)


def _fp8_pairs(e4m3: Element, e5m2: Element) -> list[tuple[Element, Element, str]]:
    names = {e4m3: "fp8", e5m2: "bf8"}
    return [(a, b, f".{names[a]}.{names[b]}") for a in names for b in names]


_OCP = _fp8_pairs(Element.F8E4M3FN, Element.F8E5M2)
_FNUZ = _fp8_pairs(Element.F8E4M3FNUZ, Element.F8E5M2FNUZ)
_CDNA = (
    _mfma("f32", 16, "f16", F16, F16),
    _mfma("f32", 16, "bf16.1k", BF16, I16),
    _mfma("f32", 4, "f32", F32, F32),
    _mfma("f64", 4, "f64", F64, F64),
)


def _cdna3(fp8: list[tuple[Element, Element, str]]) -> Iterator[Instruction]:
    yield from _CDNA
    yield _mfma("i32", 32, ".i8", I8, I64)
    for a, b, suffix in fp8:
        yield _mfma("f32", 32, suffix, a, I64, b)


def _cdna4() -> Iterator[Instruction]:
    yield from _cdna3(_OCP)
    yield _mfma("f32", 32, ".f16", F16, F16)
    yield _mfma("f32", 32, ".bf16", BF16, BF16)
    yield _mfma("i32", 64, ".i8", I8, I32)
    for a, b, _ in _OCP:
        # With both scales 0, LLVM selects the form that has none.
        formats = (f"32:{int(element is Element.F8E5M2)}" for element in (a, b))
        call = ("a", "b", "c", *formats, *["32:0"] * 4)
        yield Instruction("mfma.scale.f32.16x16x128.f8f6f4", 128, 4, (a, b), I32, call)


_PLAIN = ("a", "b", "c")
_SIGNED = ("1:1", "a", "1:1", "b", "c", "1:0")
_NO_REUSE = ("1:0", "1:0")


def _rdna(shares: int) -> Iterator[Instruction]:
    deals_rows = shares == 1
    yield Instruction("wmma.f32.16x16x16.f16", 16, shares, (F16, F16), F16, _PLAIN, deals_rows)
    yield Instruction("wmma.f32.16x16x16.bf16", 16, shares, (BF16, BF16), I16, _PLAIN, deals_rows)
    yield Instruction("wmma.i32.16x16x16.iu8", 16, shares, (I8, I8), I32, _SIGNED, deals_rows)


def _rdna4() -> Iterator[Instruction]:
    yield from _rdna(shares=2)
    for a, b, suffix in _OCP:
        yield Instruction(f"wmma.f32.16x16x16{suffix}", 16, 2, (a, b), I32, _PLAIN)


def _gfx1250() -> Iterator[Instruction]:
    unmodified = ("1:0", "a", "1:0", "b", "16:0", "c", *_NO_REUSE)
    for element, k in ((F16, 32), (BF16, 32), (F32, 4)):
        yield Instruction(f"wmma.f32.16x16x{k}.{element}", k, 2, (element, element), element, unmodified)
    yield Instruction("wmma.i32.16x16x64.iu8", 64, 2, (I8, I8), I32, (*_SIGNED, *_NO_REUSE))
    for a, b, suffix in _OCP:
        for k in (64, 128):
            yield Instruction(f"wmma.f32.16x16x{k}{suffix}", k, 2, (a, b), I32, ("a", "b", "16:0", "c", *_NO_REUSE))


_INSTRUCTIONS = {
    "CDNA2": (*_CDNA, _mfma("i32", 16, "i8", I8, I32)),
    "CDNA3": tuple(_cdna3(_FNUZ)),
    "CDNA4": tuple(_cdna4()),
    "RDNA3": tuple(_rdna(shares=1)),
    "RDNA4": tuple(_rdna4()),
    "CDNA5": tuple(_gfx1250()),
}


def instructions(target: Target, a: Element, b: Element) -> list[Instruction]:
    return [instruction for instruction in _INSTRUCTIONS[target.family] if instruction.elements == (a, b)]


@dataclass(frozen=True)
class TransposingRead:
    """Sixteen lanes read a block of `terms` lines of 16 elements, and lane `l` receives column `l`.

    Each lane gives the address of `terms` elements. Stepping `lanes_apart` lanes moves to the next piece of a line.
    """

    name: str
    size: int  # of an element
    terms: int
    entry: Element
    lanes_apart: int

    def source(self, lane: Index) -> tuple[Index, Index]:
        """The line and the column that one of the 16 lanes points to."""
        pieces, apart = SIDE // self.terms, self.lanes_apart
        return lane // (apart * pieces) * apart + lane % apart, lane // apart % pieces * self.terms

    def build(self, address: Value) -> Value:
        return ir.Operation.create(
            f"rocdl.{self.name}", [_packed(self.entry, self.terms * self.size)], [address]
        ).result


_TRANSPOSING_READS = {
    "CDNA4": (TransposingRead("ds.read.tr16.b64", 2, 4, I16, 1), TransposingRead("ds.read.tr8.b64", 1, 8, I32, 1)),
    "CDNA5": (TransposingRead("ds.load.tr16.b128", 2, 8, I16, 8), TransposingRead("ds.load.tr8.b64", 1, 8, I32, 4)),
}


def transposing_read(target: Target, size: int) -> TransposingRead | None:
    return next((read for read in _TRANSPOSING_READS.get(target.family, ()) if read.size == size), None)
