"""Builders for per-thread code: `llvm` ops for data, `scf` for control, and the `tk` ops that name indices.

Arithmetic works on scalars and vectors alike, and a Python number stands for a constant of the other operand's type.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any

from mlir import ir
from mlir.dialects import llvm, scf

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, IndexLike
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Type, Value

RARE = "tk.rare"
ADDRESS_SPACES = {"global": 1, "lds": 3, "reg": 0}

Binary = Callable[[str, Value, Value], Value]


@cache
def integer(bits: int) -> Type:
    return ir.IntegerType.get_signless(bits)


@cache
def pointer(address_space: int) -> Type:
    return llvm.PointerType.get(address_space)


@cache
def vector(count: int, element: Type) -> Type:
    return ir.VectorType.get([count], element)


@cache
def storage(element: Element) -> Type:
    """What holds an element in a register: i8 for bool and fp8, and for a complex number each of its two parts."""
    if element.is_complex:
        return storage(element.part)
    return ir.Type.parse(str(element)) if element.is_float and not element.is_fp8 else integer(element.bits)


def register_type(element: Element, count: int) -> Type:
    """What holds `count` elements of a register tile. Narrow ones are packed in words, which LLVM leaves whole."""
    if element.bits < 32 and element.nbytes(count) % 4 == 0:
        return vector(element.nbytes(count) // 4, integer(32))
    return vector(count * (1 + element.is_complex), storage(element))


def scalar_type(kind: Type) -> Type:
    return kind.element_type if isinstance(kind, ir.VectorType) else kind


def like(value: Value, element: Type) -> Type:
    """`element`, in a vector as long as `value` if that is one."""
    kind = value.type
    return vector(kind.shape[0], element) if isinstance(kind, ir.VectorType) else element


def constant(kind: Type, number: float) -> Value:
    element = scalar_type(kind)
    if isinstance(element, ir.IntegerType):
        half = 1 << element.width - 1
        attribute = ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
    else:
        attribute = ir.FloatAttr.get(element, number)
    if element is not kind:
        attribute = ir.DenseElementsAttr.get_splat(kind, attribute)
    return op("mlir.constant", kind, value=attribute)


def i32(number: int) -> Value:
    return constant(integer(32), number)


def op(name: str, result: Type, *operands: Value, **attributes: Any) -> Value:
    """Any op of the `llvm` dialect with one result. The generic builder costs a third of the generated ones."""
    if name != "shufflevector" and _all_single(result, operands):
        return from_elements([op(name, result.element_type, *(extract(each, 0) for each in operands), **attributes)])
    return ir.Operation.create(f"llvm.{name}", [result], list(operands), attributes or None).result


def _all_single(result: Type | None, operands: Sequence[Value]) -> bool:
    """Whether it is an op on vectors of one element. Those become scalars, as LLVM aborts or never ends on some."""

    def is_single(kind: Type) -> bool:
        return isinstance(kind, ir.VectorType) and kind.shape == [1]

    return bool(operands) and is_single(result) and all(is_single(each.type) for each in operands)


def _operand(value: Value, other: Value) -> Value:
    return constant(other.type, value) if isinstance(value, int | float) else value


def binary(name: str, left: Value, right: Value) -> Value:
    """`add`, `lshr`, `fmul`, `intr.smin` and their like."""
    left, right = _operand(left, right), _operand(right, left)
    return op(name, left.type, left, right)


def flagged(flag: str, name: str, left: Value, right: Value) -> Value:
    """As `binary`, with one of LLVM's fast-math flags."""
    left, right = _operand(left, right), _operand(right, left)
    return op(name, left.type, left, right, fastmathFlags=ir.Attribute.parse(f"#llvm.fastmath<{flag}>"))


def unary(name: str, value: Value) -> Value:
    return op(name, value.type, value)


def fma(a: Value, b: Value, c: Value) -> Value:
    return op("intr.fma", a.type, a, _operand(b, a), _operand(c, a))


def cast(name: str, value: Value, element: Type) -> Value:
    """`zext`, `fptrunc`, `bitcast` and their like, element by element."""
    kind = like(value, element)
    return value if value.type == kind else op(name, kind, value)


def bitcast(value: Value, kind: Type) -> Value:
    return value if value.type == kind else op("bitcast", kind, value)


def resize(value: Value, bits: int, signed: bool = False) -> Value:
    wider = bits > scalar_type(value.type).width
    return cast(("sext" if signed else "zext") if wider else "trunc", value, integer(bits))


def compare(predicate: str, left: Value, right: Value) -> Value:
    """`predicate` is LLVM's: `slt`, `uge`, `oeq`, `une`..."""
    is_integer = isinstance(scalar_type(left.type), ir.IntegerType)
    name, predicates = ("icmp", llvm.ICmpPredicate) if is_integer else ("fcmp", llvm.FCmpPredicate)
    code = ir.IntegerAttr.get(integer(64), int(predicates[predicate]))
    return op(name, like(left, integer(1)), left, _operand(right, left), predicate=code)


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    then, otherwise = _operand(then, otherwise), _operand(otherwise, then)
    return op("select", then.type, condition, then, otherwise)


def extract(source: Value, position: int) -> Value:
    return op("extractelement", source.type.element_type, source, i32(position))


def elements(source: Value) -> list[Value]:
    return [extract(source, position) for position in range(source.type.shape[0])]


def any_of(conditions: Value) -> Value:
    """Whether any element of a vector of i1 is set."""
    return reduce(partial(binary, "or"), elements(conditions))


def any_nan(values: Sequence[Value]) -> Value:
    """One comparison tests two values."""
    pairs = zip(values[::2], [*values[1::2], values[-1]])
    return reduce(partial(binary, "or"), (compare("uno", a, b) for a, b in pairs))


def from_elements(values: Sequence[Value]) -> Value:
    kind = vector(len(values), values[0].type)
    result = op("mlir.poison", kind)
    for position, value in enumerate(values):
        result = op("insertelement", kind, result, value, i32(position))
    return result


def shuffle(first: Value, second: Value, picks: Sequence[int]) -> Value:
    kind = vector(len(picks), first.type.element_type)
    return op("shufflevector", kind, first, second, mask=ir.DenseI32ArrayAttr.get(list(picks)))


def splat(value: Value, count: int) -> Value:
    single = from_elements([value])
    return single if count == 1 else shuffle(single, single, [0] * count)


def intrinsic(name: str, result: Type | None, *arguments: Value) -> Value:
    """LLVM aborts on a wrong signature or on an intrinsic that the chip lacks: check before calling."""
    if result is not None and _all_single(result, arguments):
        return from_elements([intrinsic(name, result.element_type, *(extract(each, 0) for each in arguments))])
    call = llvm.CallIntrinsicOp(result, f"llvm.{name}", list(arguments), [], ir.DenseI32ArrayAttr.get([]))
    return None if result is None else call.result


def intrinsic_of_each(name: str, *vectors: Value) -> Value:
    """For an intrinsic that takes only scalars, and gives one of their type."""
    return from_elements([intrinsic(name, each[0].type, *each) for each in zip(*map(elements, vectors))])


def byte_offset(base: Value, offset: Value) -> Value:
    """`offset` is a value or a Python integer."""
    dynamic = -(2**31)
    values, numbers = ([], [offset]) if isinstance(offset, int) else ([offset], [dynamic])
    indices = ir.DenseI32ArrayAttr.get(numbers)
    return op(
        "getelementptr", base.type, base, *values, rawConstantIndices=indices, elem_type=ir.TypeAttr.get(integer(8))
    )


def index(value: IndexLike, bits: int = 32) -> Value:
    return ops.Eval(Index.of(value)).create(result=integer(bits)).result


def test(limits: Sequence[Index]) -> Value:
    return ops.Test(tuple(limits)).create(result=integer(1)).result


def address(space: str, buffer: str, offset: IndexLike) -> Value:
    return ops.Address(buffer, Index.of(offset)).create(result=pointer(ADDRESS_SPACES[space])).result


def choose(
    condition: Value,
    then: Callable[[], Sequence[Value]],
    otherwise: Callable[[], Sequence[Value]],
    kinds: Sequence[Type] = (),
) -> list[Value]:
    """A branch whose arms give values of `kinds`."""
    branch = scf.IfOp(condition, list(kinds), has_else=True)
    for block, arm in ((branch.then_block, then), (branch.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.YieldOp(list(arm()))
    return list(branch.results)


def seldom(condition: Value, exact: Callable[[], Sequence[Value]], usual: Sequence[Value]) -> list[Value]:
    """The `usual` values, unless `condition` holds. It may come from registers that hold nothing defined."""
    unlikely = intrinsic("expect", condition.type, unary("freeze", condition), constant(condition.type, 0))
    return choose(unlikely, exact, lambda: usual, [value.type for value in usual])


def set_unrolling(loop: Any, unrolled: bool) -> None:
    how = "full" if unrolled else "disable"
    loop.attributes["loop_annotation"] = ir.Attribute.parse(f"#llvm.loop_annotation<unroll = <{how} = true>>")


def mark_rare(branch: Any) -> None:
    """Keeps the index arithmetic of an `scf.if` inside it, where it takes no registers from the usual path."""
    branch.attributes[RARE] = ir.UnitAttr.get()


@contextmanager
def when(condition: Value, rare: bool = False) -> Iterator[None]:
    branch = scf.IfOp(condition)
    if rare:
        mark_rare(branch)
    with ir.InsertionPoint(branch.then_block):
        yield
        scf.YieldOp([])


@contextmanager
def where(limits: Sequence[Index]) -> Iterator[None]:
    """What the block builds runs in the threads where all of `limits` are >= 0."""
    if limits:
        with when(test(limits)):
            yield
    else:
        yield
