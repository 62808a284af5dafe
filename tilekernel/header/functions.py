"""The C function of each kernel."""

import re
from collections import Counter
from dataclasses import dataclass

from tilekernel.core.elements import Element
from tilekernel.core.records import Interface, Parameter
from tilekernel.header.text import comment, filled
from tilekernel.runtime.binding import signature_text

_ELEMENT_TYPES = {Element.BOOL: "bool", Element.F32: "float", Element.F64: "double"}
_ADDRESS, _INTEGER, _REAL = "type(c_ptr), value", "integer(c_int64_t), value", "real(c_double), value"


@dataclass(frozen=True)
class Formal:
    """A parameter of the C function."""

    type: str  # with the space or star that a name follows
    label: str
    in_fortran: str


@dataclass(frozen=True)
class Passing:
    """How a parameter or size is passed. `value` makes its `tk_value`, given the names of `formals`."""

    formals: tuple[Formal, ...]
    value: str


def formals_of(interface: Interface) -> list[Formal]:
    stream = Formal("void *", "stream", _ADDRESS)
    return [stream, *(formal for passing in _passings(interface) for formal in passing.formals)]


def prototype(name: str, interface: Interface) -> str:
    """A user's name could be a keyword or a macro, so it gets an underscore, or where that is unsafe, a comment."""
    formals = formals_of(interface)
    uses = Counter(formal.label for formal in formals)

    def label(text: str) -> str:
        return f"{text}_" if uses[text] == 1 and re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", text) else comment(text)

    head = _head(f"TILEKERNEL_NODISCARD tilekernel_status {name}", [f"{f.type}{label(f.label)}" for f in formals])
    return f"{comment(signature_text(interface))}\n{head};"


def definition(name: str, interface: Interface, library: str, number: int) -> str:
    formals, values = ["void *stream"], []
    for passing in _passings(interface):
        names = [f"tk_{len(formals) + n}" for n in range(len(passing.formals))]
        formals += [formal.type + each for formal, each in zip(passing.formals, names)]
        values.append(f"{{{passing.value.format(*names)}}},")
    listed = f"  const tk_value values[] = {{\n{filled(values, '    ', '    ')}\n  }};\n" if values else ""
    call = f"tk_run(&{library}, {number}, stream, {'values' if values else 'NULL'})"
    return f"{_head(f'tilekernel_status {name}', formals)} {{\n{listed}  return {call};\n}}"


def _head(start: str, formals: list[str]) -> str:
    return filled([*(f"{formal}," for formal in formals[:-1]), f"{formals[-1]})"], f"{start}(", "    ")


def _passings(interface: Interface) -> list[Passing]:
    return [*map(_passing, interface.parameters), *map(_integer, interface.sizes)]


def _integer(name: str) -> Passing:
    return Passing((Formal("int64_t ", name, _INTEGER),), "NULL, NULL, {0}, {{0, 0}}")


def _passing(parameter: Parameter) -> Passing:
    """Scalars come in their widest type, so that C narrows none in silence and the runtime can check or round it."""
    name, element = parameter.name, parameter.type
    if parameter.shape is not None:
        pointer = Formal(f"{'const ' * (parameter.mode == 'in')}{_element_type(element)} *", name, _ADDRESS)
        if not parameter.shape:
            return Passing((pointer,), "{0}, NULL, 0, {{0, 0}}")
        in_fortran = f"integer(c_int64_t), dimension({len(parameter.shape)}), intent(in), optional"
        return Passing((pointer, Formal("const int64_t *", f"{name}_strides", in_fortran)), "{0}, {1}, 0, {{0, 0}}")
    if element.is_complex:
        parts = Formal("double ", f"{name}_real", _REAL), Formal("double ", f"{name}_imag", _REAL)
        return Passing(parts, "NULL, NULL, 0, {{{0}, {1}}}")
    if element.is_float:
        return Passing((Formal("double ", name, _REAL),), "NULL, NULL, 0, {{{0}, 0}}")
    if element is Element.U64:
        return Passing((Formal("uint64_t ", name, _INTEGER),), "NULL, NULL, (int64_t){0}, {{0, 0}}")
    return _integer(name)


def _element_type(element: Element) -> str:
    """`void` where C and C++ share no type, so that a pointer to any library's will do."""
    return f"{element.dtype.name}_t" if element.is_integer else _ELEMENT_TYPES.get(element, "void")
