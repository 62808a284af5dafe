"""Reads one instruction, as LLVM prints it."""

import re
import struct
from functools import lru_cache

import numpy as np

from tilekernel.runtime.sim.faults import Unsupported
from tilekernel.runtime.sim.ir.records import Instruction, Operand
from tilekernel.runtime.sim.ir.types import JUNK, LDS, PRIVATE, VOID, Array, Type

NAME = r'(?:"[^"]*"|[-\w.$]+)'

# Vectors, address spaces and attributes with their arguments are single tokens. Commas carry nothing.
_TOKEN = re.compile(rf'[%@]{NAME}|ptr addrspace\(\d+\)|<[^<>]*>|\w+\([^()]*\)|[-+\w.#!]+|"[^"]*"|[^\s,]')
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_LITERALS = {"true", "false", "null", "zeroinitializer", "undef", "poison"}
_EXPRESSIONS = {"getelementptr", "ptrtoint", "inttoptr", "bitcast", "addrspacecast", "trunc", "add", "sub", "xor"}
_CALLS = {"call", "tail", "notail", "musttail"}
_UNDEFINED_BITS = int.from_bytes(bytes([JUNK]) * 256, "little")


def parse_instruction(text: str) -> Instruction:
    """`text` has no result name and no metadata."""
    return _Tokens(text).instruction()


def parse_operands(text: str) -> list[Operand]:
    return _Tokens(text).rest(Instruction("")).operands


def parse_type(text: str) -> Type:
    """The first type in `text`."""
    return _Tokens(text).first_type()


class _Tokens:
    def __init__(self, text: str) -> None:
        self.ahead = [")", *reversed(_TOKEN.findall(text))]

    def instruction(self) -> Instruction:
        op = Instruction(self.ahead.pop())
        if op.opcode in _CALLS:
            op.type = self.first_type()
            if self.ahead[-1] == "(":  # the signature of a function that takes any arguments
                while self.ahead.pop() != ")":
                    pass
            if self.ahead[-1][0] != "@":
                raise Unsupported("only intrinsics can be called")
            op.opcode = self.ahead.pop()[1:]
        elif op.opcode == "phi":
            op.type = self.first_type()
            while self.ahead.pop() == "[":
                op.operands.append(self.value(op.type))
                op.labels.append(self.ahead.pop()[1:])
                self.ahead.pop()
            return op
        return self.rest(op)

    def rest(self, op: Instruction) -> Instruction:
        """Sorts the tokens up to a closing parenthesis into the fields of `op`."""
        ahead = self.ahead
        bare: Type | None = None  # a type that no value has followed yet
        while ahead[-1] != ")":
            token = ahead[-1]
            if token == "label":
                ahead.pop()
                op.labels.append(ahead.pop()[1:])
            elif token == "align":
                ahead.pop()
                op.align = int(ahead.pop())
            elif token == "[" and op.opcode == "switch":
                ahead.pop()
            elif bare is not None and _starts_value(token):
                op.operands.append(self.value(bare))
                bare = None
            elif (found := self.type()) is not None:
                op.type, bare = bare or op.type, found
            elif op.operands and _starts_value(token) and op.operands[0].type.kind != "struct":
                op.operands.append(self.value(op.operands[-1].type))
            else:
                op.words.append(ahead.pop())
        ahead.pop()
        op.type = bare or op.type
        return op

    def first_type(self) -> Type:
        while (found := self.type()) is None:
            self.ahead.pop()
        return found

    def type(self) -> Type | None:
        token = self.ahead[-1]
        if token == "[":
            _, count, _ = self.ahead.pop(), self.ahead.pop(), self.ahead.pop()
            member = self.first_type()
            self.ahead.pop()
            return Type("array", count=int(count), members=(member,))
        if token == "{":
            self.ahead.pop()
            members = tuple(iter(self.type, None))
            self.ahead.pop()
            return Type("struct", members=members)
        found = None if token[0] == "%" else _simple_type(token)
        if found is not None:
            self.ahead.pop()
        return found

    def value(self, type: Type) -> Operand:
        token = self.ahead.pop()
        if token[0] in "%@":
            return Operand(type, token)
        if token in _EXPRESSIONS:
            return Operand(type, expression=self.rest(Instruction(token)))
        if token == "splat":
            _, _, element, _ = (self.ahead.pop() for _ in range(4))
            return Operand(type, constant=_constant(type, element))
        if token[0] == "<" and "(" in token:  # some of its elements are expressions
            vector = Operand(type, constant=_constant(type, "poison"))
            for number, element in enumerate(parse_operands(token[1:-1])):
                position = Operand(Type("int", 32), constant=_constant(Type("int", 32), str(number)))
                vector = Operand(type, expression=Instruction("insertelement", operands=[vector, element, position]))
            return vector
        if type.kind == "struct":
            if token not in _LITERALS:
                raise Unsupported("a constant struct")
            return Operand(type, constant=tuple(_constant(member, token) for member in type.members))
        return Operand(type, constant=_constant(type, token))


def _starts_value(token: str) -> bool:
    first = token[0]
    if first == "<":
        return not token[1].isdigit()
    return first in "%@-0123456789" or token in _LITERALS or token in _EXPRESSIONS or token == "splat"


@lru_cache(maxsize=4096)
def _simple_type(token: str) -> Type | None:
    if match := re.fullmatch(r"<(\d+) x (.*)>", token):
        element = _simple_type(match[2])
        return element and Type(element.kind, element.bits, int(match[1]), element.space)
    if match := re.fullmatch(r"i(\d+)", token):
        return Type("int", int(match[1]))
    if match := re.fullmatch(r"ptr(?: addrspace\((\d+)\))?", token):
        space = int(match[1] or 0)
        return Type("ptr", 32 if space in (LDS, PRIVATE) else 64, space=space)
    if token in _FLOAT_BITS:
        return Type(token, _FLOAT_BITS[token])  # type: ignore[arg-type]
    return VOID if token == "void" else None


@lru_cache(maxsize=16384)
def _constant(type: Type, token: str) -> Array:
    if token[0] == "<":
        value = np.stack([_constant(type.scalar, item.split()[-1]) for item in token[1:-1].split(",")])
    elif type.count:
        value = np.tile(_constant(type.scalar, token), (type.count, 1))
    elif not type.is_float or token in _LITERALS or token[:3] in ("0xH", "0xR"):
        bits = _bits(token) & type.mask
        value = np.array([bits], f"u{type.size}").view(type.dtype) if type.is_float else np.array([bits], type.dtype)
    else:
        number = struct.unpack(">d", bytes.fromhex(token[2:].zfill(16)))[0] if token[:2] == "0x" else float(token)
        value = np.array([number], type.dtype)
    value.flags.writeable = False
    return value


def _bits(token: str) -> int:
    if token in _LITERALS:
        return _UNDEFINED_BITS if token in ("undef", "poison") else int(token == "true")
    return int(token[3:], 16) if token[:2] == "0x" else int(token)
