"""A `Statement` as a `tk.map` op, and back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from mlir import ir

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Op, Operation, Type, Value, children, location, read, replacing, span_of


@cache
def element_type(element: Element) -> Type:
    """The builtin type that stands for `element` in a map's body."""
    if element.is_integer:
        return (ir.IntegerType.get_signed if element.is_signed else ir.IntegerType.get_unsigned)(element.bits)
    if element.is_complex:
        return ir.ComplexType.get(element_type(Element(f"f{element.bits // 2}")))
    return ir.Type.parse(
        "i1" if element is Element.BOOL else f"f8{str(element)[2:].upper()}" if element.is_fp8 else str(element)
    )


@cache
def _elements() -> dict[Type, Element]:
    return {element_type(element): element for element in Element if not element.is_narrow}


def element_of(kind: Type) -> Element:
    """The inverse of `element_type`."""
    if kind not in _elements():
        raise ValueError(f"{kind} is not the type of an element")
    return _elements()[kind]


def build_map(statement: st.Statement, **attributes: Any) -> Operation:
    """Builds a statement's map at the insertion point. `attributes` are the further fields of `ops.Map`."""
    with location(statement.span), ops.Map(statement.axes, statement.schedule, **attributes).build() as operation:
        value, target = _build_body(statement.gathers, statement.value), statement.target
        if into := statement.into:
            old = ops.OldValue().create(result=element_type(into.type)).result
            ops.Write(into.buffer, into.at, into.limits).create([old])
        ops.Write(target.buffer, target.at, target.limits, statement.combine).create([value])
    return operation


def build_let(name: str, value: st.Expr, gathers: Sequence[st.Gather] = ()) -> Operation:
    with ops.Let().build() as operation:
        ops.Bind(name, value.type).create([_build_body(gathers, value)])
    return operation


def build_fold(fold: ops.Fold, combiner: st.Combiner) -> None:
    with fold.build():
        _build_body((), st.Reduce(combiner.identity, (), combiner))


def replace_map(operation: Operation, statement: st.Statement) -> Operation:
    """Puts `statement` in the place of a map, and keeps the map's other attributes."""
    old = ops.Map.of(operation)
    with replacing(operation):
        new = build_map(statement)
        ops.Map.update(new, **{key: value for key, value in vars(old).items() if key not in ("axes", "schedule")})
    return new


def _build_body(gathers: Sequence[st.Gather], value: st.Expr) -> Value:
    built: dict[int, Value] = {}
    for gather in gathers:
        ops.Bind(gather.name, gather.value.type).create([_build_expr(gather.value, built)])
    return _build_expr(value, built)


def _build_expr(root: st.Expr, built: dict[int, Value]) -> Value:
    """Each node becomes one op, so a shared value is an SSA value with several uses."""
    for node in st.post_order(root, skip=lambda node: id(node) in built):
        operands = [built[id(child)] for child in st.children(node)]
        if isinstance(node, st.Reduce):
            parts = zip(node.terms, node.combiner.identity, node.combiner.combined)
            states = ([_build_expr(each, built) for each in part] for part in parts)
            operands = [ops.State().create(state, ir.NoneType.get()).result for state in states]
        built[id(node)] = _op_for(node).create(operands, element_type(node.type)).result
    return built[id(root)]


def _op_for(node: st.Expr) -> Op:
    match node:
        case st.Constant():
            return ops.Constant(
                repr(float(node.value) if node.type.is_float or node.type.is_complex else int(node.value))
            )
        case st.Scalar():
            return ops.Named(node.name)
        case st.IndexValue():
            return ops.Eval(node.index)
        case st.Access():
            return ops.Read(node.buffer, node.at, node.limits)
        case st.Partial():
            return ops.Partial(node.side, node.part)
        case st.Convert():
            return ops.Convert()
        case st.Apply():
            return ops.Apply(node.op, node.fast)
        case st.Pad():
            return ops.Pad(node.limits)
        case st.Join():
            return ops.Join(node.position, node.ends)
        case st.Dot():
            return ops.Dot(node.axes)
    return ops.Reduce(node.axes, node.part)


def read_map(operation: Operation) -> st.Statement:
    head = ops.Map.of(operation)
    gathers, last, value = _read_body(operation)
    write = ops.Write.of(last)
    target = st.Access(write.buffer, write.at, write.limits, value.type)
    statement = st.Statement(head.axes, target, value, gathers, write.combine, head.schedule, span_of(operation))
    if write.combine and len(stores := ops.Write.within(operation)) > 1:
        store, element = ops.Write.of(stores[0]), element_of(stores[0].operands[0].type)
        return replace(statement, into=st.Access(store.buffer, store.at, store.limits, element))
    return statement


def read_let(operation: Operation) -> tuple[str, st.Expr, tuple[st.Gather, ...]]:
    gathers, last, value = _read_body(operation)
    return ops.Bind.of(last).name, value, gathers


def read_combiner(fold: Operation) -> st.Combiner:
    nodes = _read_nodes(children(fold))[1]
    return next(node.combiner for node in nodes.values() if isinstance(node, st.Reduce))


def _read_body(operation: Operation) -> tuple[tuple[st.Gather, ...], Operation, st.Expr]:
    *body, last = children(operation)
    gathers, nodes = _read_nodes(body)
    return gathers, last, nodes[last.operands[0]]


def _read_nodes(body: Sequence[Operation]) -> tuple[tuple[st.Gather, ...], dict[Value, Any]]:
    nodes: dict[Value, Any] = {}  # an expression, or the three of a `tk.state`
    gathers = []
    for child in body:
        op, operands = read(child), tuple(nodes[operand] for operand in child.operands)
        if isinstance(op, ops.Bind):
            gathers.append(st.Gather(op.name, operands[0]))
        elif isinstance(op, ops.State):
            nodes[child.result] = operands
        elif isinstance(op, ops.Reduce):
            terms, identity, combined = zip(*operands)
            nodes[child.result] = st.Reduce(terms, op.axes, st.Combiner(identity, combined), op.part)
        elif isinstance(op, ops.OldValue):
            break
        else:
            nodes[child.result] = _read_expr(op, operands, element_of(child.result.type))
    return tuple(gathers), nodes


def _read_expr(op: object, operands: tuple[st.Expr, ...], element: Element) -> st.Expr:
    match op:
        case ops.Constant():
            return st.Constant(op.number(element), element)
        case ops.Named():
            return st.Scalar(op.name, element)
        case ops.Eval():
            return st.IndexValue(op.value)
        case ops.Read():
            return st.Access(op.buffer, op.at, op.limits, element)
        case ops.Partial():
            return st.Partial(op.side, op.part, element)
        case ops.Convert():
            return st.Convert(operands[0], element)
        case ops.Apply():
            return st.Apply(op.op, operands, element, op.fast)
        case ops.Pad():
            return st.Pad(operands[0], operands[1], op.limits, element)
        case ops.Join():
            return st.Join(op.position, op.ends, operands, element)
        case ops.Dot():
            return st.Dot(operands[0], operands[1], op.axes, element)
    raise ValueError(f"{op} cannot stand in the body of a map")
