"""What a call refers to: a built-in function, a conversion, or a `fn`."""

from tilekernel.compiler.check import advice
from tilekernel.compiler.check.namespace import TYPES, Namespace
from tilekernel.compiler.check.outline import Buffer
from tilekernel.compiler.check.variables import is_reduction
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.spelling import counted
from tilekernel.grammar import limits, syntax

# The least and the most arguments of each built-in function.
FUNCTIONS = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "tanh", "relu", "gelu", "silu", "conj"), (1, 1)),
    **dict.fromkeys(("round", "floor", "ceil", "rsqrt", "exp2", "log2", "sigmoid", "erf", "sin", "cos"), (1, 1)),
    **dict.fromkeys(("real", "imag"), (1, 1)),
    **dict.fromkeys(("sum", "argmax", "argmin"), (1, 1)),
    **dict.fromkeys(("ceildiv", "pad", "dot", "pow", "atan2", "complex", "bitcast"), (2, 2)),
    **dict.fromkeys(("min", "max"), (1, limits.OPERATION_DEPTH)),
    **dict.fromkeys(("where", "clip"), (3, 3)),
    "join": (1, limits.INPUTS),
}

Callee = str | Element | syntax.Function


def takes(least: int, most: int) -> str:
    """How many arguments a function takes, in words."""
    return counted(least, "argument") if least == most else f"{least} to {most} arguments"


def callee(node: syntax.Call, names: Namespace) -> Callee:
    """What is called, once the arguments fit it."""
    function = _named(node, names)
    if isinstance(function, syntax.Function):
        least = most = len(function.parameters)
    else:
        least, most = (1, 1) if isinstance(function, Element) else FUNCTIONS[function]
    for number, setting in enumerate(node.settings):
        if function != "join" or setting.key != "axis" or number:
            known = "one keyword, `axis`" if function == "join" else "no keyword"
            hint = "; it runs over the index variables that the target lacks" if is_reduction(node, names) else ""
            raise CompileError(f"`{node.name}` takes {known}{hint}", setting.span)
    if not least <= len(node.arguments) <= most:
        raise CompileError(f"`{node.name}` takes {takes(least, most)}, not {len(node.arguments)}", node.span)
    return function


def _named(node: syntax.Call, names: Namespace) -> Callee:
    name_span = node.span.first(len(node.name))
    if node.name in names or node.name in TYPES:
        meaning = names.lookup(node.name, node.span)
        if not isinstance(meaning, Element | syntax.Function):
            hint = "; subscripts go in `[...]`" if isinstance(meaning, Buffer) else ""
            raise CompileError(f"`{node.name}` is not a function here{hint}", name_span)
        return meaning
    if node.name in FUNCTIONS:
        return node.name
    if later := names.hidden(node.name):
        message = f"`{node.name}` is declared on line {later.span.line}, and a `fn` can call only earlier ones"
        raise CompileError(message, name_span)
    hint = advice.for_unknown_function(node.name, [*FUNCTIONS, *names.of_kind("function")], TYPES)
    raise CompileError(f"there is no function `{node.name}`{hint}", name_span)


def type_named(node: syntax.Expr, names: Namespace) -> Element:
    """The first argument of `bitcast`."""
    if not isinstance(node, syntax.Read) or node.brackets:
        raise CompileError(f"`bitcast` takes a type first, as in `bitcast(u32, x)`, and `{node}` is none", node.span)
    return names.element(syntax.Word(node.span, node.name))


def check_function(node: syntax.Function, file: Namespace) -> None:
    """Checks what holds for every call of a `fn`. Its types are checked at each."""
    names = file.inside(node, file.outline)
    for parameter in node.parameters:
        names.declare(parameter.text, parameter.span, "argument")
    for part in node.value.walk():
        if isinstance(part, syntax.Read) and part.name not in names:
            names.lookup(part.name, part.span)
        if isinstance(part, syntax.Call) and part.name in names.of_kind("argument"):
            message = f"the arguments of a `fn` are single values, so `{part.name}` cannot be called"
            raise CompileError(message, part.span.first(len(part.name)))
        function = callee(part, names) if isinstance(part, syntax.Call) else None
        if isinstance(part, syntax.MatMul) or function in ("pad", "join") or is_reduction(part, names):
            message = f"the arguments of a `fn` are single values, so it cannot hold `{function or '@'}`"
            raise CompileError(f"{message}; write that in the statement", part.span)
