"""Atomics on NVIDIA chips, as PTX `red` and `atom`: LLVM's choice drops the scope and has no vector form."""

from mlir import ir
from mlir.dialects import llvm

from tilekernel.core.elements import Element
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.atomic.instructions import AtomicInstructions
from tilekernel.passes.threads.atomic.policy import Policy
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Place

_SCOPES = {"workgroup": "cta", "agent": "gpu", "system": "sys"}
_SPACES = {"global": ("global", 64), "lds": ("shared", 32)}
_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}
_ALL_LANES = -1


class NvidiaAtomics(AtomicInstructions):
    def widest(self, combine: str, element: Element, space: str) -> int:
        if space == "global" and (element.bits == 16 or (element is Element.F32 and combine == "add")):
            return element.count_in(MAX_ACCESS_BYTES)
        return 2 if element.bits == 16 and combine == "add" else 1

    def update(self, combine: str, element: Element, place: Place, value: Value, policy: Policy) -> None:
        count = value.type.shape[0] if isinstance(value.type, ir.VectorType) else 1
        if element.is_float and combine != "add" and count == 1:
            self._read_modify_write(combine, element, place, value, policy.scope)
            return
        # A pair of 16-bit elements is one operand, but `min` and `max` exist only for vectors of operands.
        packed = element.bits == 16 and count >= (2 if combine == "add" else 4)
        bits, parts = element.bits << packed, count >> packed
        words = emit.bitcast(value, emit.vector(parts, emit.integer(bits)))
        name, address_bits = f"red.{_modifiers(combine, element, place, policy)}", _SPACES[place.space][1]
        name += f".v{parts}" * (parts > 1) + f".{_type_name(combine, element)}" + "x2" * packed
        operands = ", ".join(f"${part + 1}" for part in range(parts))
        address = emit.op("ptrtoint", emit.integer(address_bits), place.address())
        llvm.InlineAsmOp(
            None,
            [address, *(emit.extract(words, part) for part in range(parts))],
            f"{name} [$0], {f'{{{operands}}}' if parts > 1 else operands};",
            ",".join([_CONSTRAINTS[address_bits], *[_CONSTRAINTS[bits]] * parts, "~{memory}"]),
            has_side_effects=True,
        )

    def fetch(self, combine: str, element: Element, place: Place, value: Value, policy: Policy) -> Value:
        if element.is_float and combine != "add":
            return self._read_modify_write(combine, element, place, value, policy.scope).result
        word, address_bits = emit.integer(element.bits), _SPACES[place.space][1]
        found = llvm.InlineAsmOp(
            word,
            [emit.op("ptrtoint", emit.integer(address_bits), place.address()), emit.bitcast(value, word)],
            f"atom.{_modifiers(combine, element, place, policy)}.{_type_name(combine, element)} $0, [$1], $2;",
            f"={_CONSTRAINTS[element.bits]},{_CONSTRAINTS[address_bits]},{_CONSTRAINTS[element.bits]},~{{memory}}",
            has_side_effects=True,
        )
        return emit.bitcast(found.result, value.type)

    def ballot(self, condition: Value) -> Value:
        return emit.intrinsic("nvvm.vote.ballot.sync", emit.integer(32), emit.i32(_ALL_LANES), condition)


def _modifiers(combine: str, element: Element, place: Place, policy: Policy) -> str:
    return f"relaxed.{_SCOPES[policy.scope]}.{_SPACES[place.space][0]}.{combine}" + ".noftz" * (element.bits == 16)


def _type_name(combine: str, element: Element) -> str:
    if element.is_float:
        return str(element)
    letter = "b" if combine in ("and", "or", "xor") else "s" if element.is_signed and combine != "add" else "u"
    return f"{letter}{element.bits}"
