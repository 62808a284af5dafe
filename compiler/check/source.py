"""A whole file: its constants, with the definitions that override them, its functions and its kernels."""

import numbers
import sys
from collections.abc import Callable, Mapping

from tilekernel.compiler.check import advice
from tilekernel.compiler.check.arithmetic import Value, converted, type_of
from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.functions import check_function
from tilekernel.compiler.check.kernels import check_kernel
from tilekernel.compiler.check.layouts import check_layout
from tilekernel.compiler.check.literals import Number
from tilekernel.compiler.check.namespace import TYPES, Namespace
from tilekernel.compiler.check.outline import Outline, Symbol
from tilekernel.compiler.check.report import Report
from tilekernel.compiler.check.scalars import Scalars
from tilekernel.compiler.check.schedules import check_overrides
from tilekernel.compiler.check.tables import Table, check_table
from tilekernel.compiler.program import Kernel, Program
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.schedule import Schedule
from tilekernel.core.spelling import suggestion
from tilekernel.core.statements import Constant
from tilekernel.grammar import limits, syntax
from tilekernel.grammar.builder import parse_number


def check(
    source: syntax.Source,
    filename: str,
    defines: Mapping[str, object],
    schedule: Mapping[str, object],
    report: Report,
    outline: Outline,
) -> Program:
    """Raises the errors in `report`. Whether or not there are any, `outline` gains what could be found out."""
    overrides: Schedule = {}
    with report.recovering():
        overrides = check_overrides(schedule)
    constants = _constants(source, filename, defines, report, outline)
    as_written = _constants(source, filename, {}, Report(), Outline()) if defines else constants
    kernels: dict[str, Kernel] = {}
    refused: dict[str, CompileError] = {}
    first: dict[str, syntax.Kernel] = {}
    for node in (node for node in source if isinstance(node, syntax.Kernel)):
        name = node.name.text
        if first.setdefault(name, node) is not node:
            message = f"there is already a kernel `{name}`, on line {first[name].span.line}"
            report.add(CompileError(message, node.name.span))
        outline.symbols.append(Symbol(name, "kernel", node.name.span, node.name.span))
        with report.recovering():
            try:
                kernels[name] = check_kernel(node, constants, overrides, Report(report.most))
            except CompileError as error:
                if not (defines or overrides) or not _is_right(node, as_written):
                    raise
                refused[name] = error
    for refusal in () if kernels else refused.values():
        report.add(refusal)
    report.raise_if_any()
    if not kernels:
        raise CompileError("the source has no kernel", Span(filename, 1, 1))
    return Program(kernels, refused)


def _is_right(node: syntax.Kernel, constants: Namespace) -> bool:
    try:
        check_kernel(node, constants, {}, Report())
    except CompileError:
        return False
    return True


def _constants(
    source: syntax.Source, filename: str, defines: Mapping[str, object], report: Report, outline: Outline
) -> Namespace:
    """They come before every kernel, so that a name in a shape means the same wherever its `const` stands."""
    constants = Namespace(Span(filename, 1, 1, sys.maxsize, 1), outline)
    declared = dict.fromkeys(node.name.text for node in source if isinstance(node, syntax.Const))
    for name in defines:
        if name not in declared:
            hint = suggestion(str(name), declared) or (f"; it has {', '.join(declared)}" if declared else "")
            report.add(CompileError(f"{filename} has no `const {name}` to define{hint}"))
    for node in source:
        if isinstance(node, syntax.Const):
            with report.recovering(), constants.declaring(node.name.text, node.name.span, "constant") as symbol:
                value = _constant(symbol.name, node.value, constants)
                symbol.meaning = _defined(node.name, value, defines[symbol.name]) if symbol.name in defines else value
        elif isinstance(node, syntax.Function):
            with report.recovering():
                constants.declare(node.name.text, node.name.span, "function").meaning = node
        elif isinstance(node, syntax.Broken):
            if node.keyword in ("const", "fn"):
                constants.declare_guesses(node.declared[:1], "constant" if node.keyword == "const" else "function")
            elif node.keyword == "layout":
                constants.layouts |= dict.fromkeys(word.text for word in node.declared[:1])
            report.add(CompileError([]))
    for node in source:
        if isinstance(node, syntax.Function) and constants.peek(node.name.text) is node:
            try:
                check_function(node, constants)
            except CompileError as error:
                constants.define(node.name.text, None)
                report.add(error)
    for layout in (node for node in source if isinstance(node, syntax.Layout)):
        with report.recovering():
            _declare_layout(layout, constants)
    return constants


def _declare_layout(node: syntax.Layout, constants: Namespace) -> None:
    name = node.name.text
    if name in constants.layouts:
        raise CompileError(f"there is already a layout `{name}`", node.name.span)
    constants.outline.symbols.append(Symbol(name, "layout", node.name.span, node.name.span))
    constants.layouts[name] = None
    constants.layouts[name] = check_layout(node, constants)


def _constant(name: str, node: syntax.Expr | syntax.Table, constants: Namespace) -> Element | Table | Value:
    if isinstance(node, syntax.Table):
        return check_table(name, node, lambda entry: Scalars(constants, Facts()).value(entry)[0])
    if isinstance(node, syntax.Read) and not node.brackets:
        meaning = constants.lookup(node.name, node.span, TYPES)
        if isinstance(meaning, Element | Table):
            return meaning
    value, _ = Scalars(constants, Facts()).value(node)
    if not isinstance(value, Number | Constant):
        raise CompileError("a `const` must be a type, a table, or a number that can be worked out now", node.span)
    return value


def _defined(name: syntax.Word, default: Element | Table | Value, given: object) -> Element | Value:
    """`given` in place of `default`, which it must be of a kind with."""
    if isinstance(default, Table):
        raise CompileError(f"`{name.text}` is a table, which cannot be defined from outside", name.span)
    if isinstance(default, Element):
        # NumPy's scalar types and dtypes are known by the names that they print.
        text = str(getattr(given, "__name__", given)).strip().rpartition(".")[2]
        for element in Element:
            if text in (str(element), element.dtype.name):
                return element
        hint = advice.for_unknown_type(text, TYPES)
        raise CompileError(f"`{name.text}` is a type, and cannot be defined as `{given}`{hint}", name.span)
    number = _defined_number(name, given, type_of(default))
    if not isinstance(default, Number):
        return converted(number, default.type, name.span)
    kind: Callable[..., Number] = type(default)
    return kind(number)


def _defined_number(name: syntax.Word, given: object, element: Element) -> Number:
    is_real = element.is_float or element.is_complex
    try:
        number = parse_number(given.strip()) if isinstance(given, str) else given
    except ValueError:
        number = None
    if isinstance(number, numbers.Integral):
        if (abs(int(number)) > sys.float_info.max) if is_real else (int(number) not in limits.INTEGERS):
            raise CompileError(f"the value defined for `{name.text}` does not fit in 64 bits", name.span)
        return int(number)
    if isinstance(number, numbers.Real) and is_real:
        return float(number)
    if isinstance(number, numbers.Complex) and element.is_complex:
        return complex(number)
    kind = "a complex number" if element.is_complex else "a real number" if is_real else "an integer"
    raise CompileError(f"`{name.text}` is {kind}, and cannot be defined as `{given}`", name.span)
