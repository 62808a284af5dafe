"""`cache` and `scope` as PTX's cache operators. LLVM has no way to ask for them, so these accesses are inline PTX."""

from mlir import ir
from mlir.dialects import llvm

from tilekernel.passes.ir.dialect import Type, Value
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Place
from tilekernel.passes.threads.code.lanes import raw_type

_LOADS = {"stream": ".cs", "keep": ".L1::evict_last", "last_use": ".lu", "bypass": ".cg"}
_STORES = {"stream": ".cs", "keep": ".L1::evict_last", "bypass": ".cg"}


def operator(place: Place, loads: bool) -> str:
    """Empty for the default."""
    if place.cache == "bypass" and place.scope == "system":
        return ".cv" if loads else ".wt"
    return (_LOADS if loads else _STORES).get(place.cache, "")


def _form(kind: Type, first: int) -> tuple[str, int]:
    """For a `raw_type`: the instruction's type and data operand, and the number of registers."""
    if isinstance(kind, ir.VectorType):
        return f".v{kind.shape[0]}.b32 {{{ptx.numbered(first, kind.shape[0])}}}", kind.shape[0]
    return f".b{kind.width} ${first}", 1


def _address(place: Place) -> Value:
    return emit.op("ptrtoint", emit.integer(64), place.address())


def load(place: Place, kind: Type) -> Value:
    if isinstance(kind, ir.IntegerType) and kind.width > 32:  # one element at an edge, which comes in words too
        return emit.bitcast(load(place, raw_type(kind.width // 8)), kind)
    (form, count), word = _form(kind, 0), emit.integer(32)
    text, constraints = f"ld.global{operator(place, True)}{form}, [${count}];", "=r," * count + "l"
    result = word if count == 1 else llvm.StructType.get_literal([word] * count)
    # With no side effect LLVM could hoist it out of the branch that keeps it inside the tensor.
    clobbers = "" if place.constant else ",~{memory}"
    value = llvm.InlineAsmOp(result, [_address(place)], text, constraints + clobbers, has_side_effects=True).result
    if count == 1:
        return emit.resize(value, kind.width)
    positions = (ir.DenseI64ArrayAttr.get([n]) for n in range(count))
    return emit.from_elements([emit.op("extractvalue", word, value, position=position) for position in positions])


def store(place: Place, value: Value) -> None:
    form, count = _form(value.type, 1)
    words = [emit.resize(value, 32)] if count == 1 else [emit.extract(value, n) for n in range(count)]
    ptx.run(f"st.global{operator(place, False)}{form.replace(' ', ' [$0], ', 1)};", _address(place), *words)
