"""Replaces the narrow types, which no chip computes in, by the bytes that carry them through the passes.

    f32(q[m, k])   ->   from_f4e2m1fn(q[m, k]), with q a packed tensor of u8

An integer's byte holds its value, and a float's its code. Only a parameter's memory holds two to a byte.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from tilekernel.compiler.program import Kernel, rewritten
from tilekernel.core import statements as st
from tilekernel.core.elements import Element

_CARRIERS = {Element.I4: Element.I8, **dict.fromkeys((Element.U4, Element.F4E2M1FN, Element.F8E8M0FNU), Element.U8)}


def carrier_of(element: Element) -> Element:
    return _CARRIERS.get(element, element)


def in_carriers(kernel: Kernel) -> Kernel:
    return replace(kernel, body=rewritten(kernel.body, _carried, carrier_of))


def _carried(roots: Sequence[st.Expr]) -> list[st.Expr]:
    found: dict[int, st.Expr] = {}
    for node in st.post_order(*roots):
        found[id(node)] = _carry(node, tuple(found[id(child)] for child in st.children(node)))
    return [found[id(root)] for root in roots]


def _carry(node: Any, parts: tuple[st.Expr, ...]) -> st.Expr:
    """`parts` are the node's operands, already carried."""
    if isinstance(node, st.Convert) and not _CARRIERS.keys().isdisjoint((node.operand.type, node.type)):
        return _converted(parts[0], node.operand.type, node.type)
    if node.type not in _CARRIERS:
        return st.with_children(node, parts)
    if isinstance(node, st.Constant) and node.type.is_float:
        return st.Constant(int(np.array(node.value).astype(node.type.dtype).view(np.uint8)), Element.U8)
    if isinstance(node, st.Apply) and node.op == "bitcast":
        if node.type.is_packed:
            return _low_nibble(parts[0], node.type) if Element.I4 in (node.type, node.operands[0].type) else parts[0]
        if parts[0].type is Element.U8:
            return parts[0]
    rebuilt: Any = st.with_children(node, parts)
    return cast(st.Expr, replace(rebuilt, type=_CARRIERS[node.type]))


def _converted(value: st.Expr, source: Element, target: Element) -> st.Expr:
    if source in _CARRIERS and source.is_float:
        value = st.Apply(f"from_{source}", (value,), Element.F32)
    if target not in _CARRIERS:
        return st.as_type(value, target)
    if target.is_float:
        return st.Apply(f"to_{target}", (value,), Element.U8)
    if not value.type.is_float:
        return _low_nibble(value, target)
    byte = st.as_type(st.as_type(value, _CARRIERS[target]), Element.I32)
    return st.as_type(_with("min", _with("max", byte, target.integers[0]), target.integers[-1]), _CARRIERS[target])


def _low_nibble(value: st.Expr, target: Element) -> st.Expr:
    word = st.as_type(value, Element.I32)
    kept = _with("shr", _with("shl", word, 28), 28) if target.is_signed else _with("and", word, 15)
    return st.as_type(kept, _CARRIERS[target])


def _with(op: str, value: st.Expr, number: int) -> st.Expr:
    return st.Apply(op, (value, st.Constant(number, value.type)), value.type)
