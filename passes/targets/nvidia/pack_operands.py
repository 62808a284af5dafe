"""Copies an operand that TMA cannot fetch into aligned scratch memory, if the product uses it often enough.

    gemm c = dot(a[m, k], f16(w[n, k] * s[n]))   ->   reorder packed[n, k] = f16(w[n, k] * s[n])
                                                      gemm c = dot(a[m, k], packed[n, k])

Left in place, it would be fetched, realigned and converted by the threads once for every tile that uses it.
"""

from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, at_least, ceildiv, product, symbol
from tilekernel.core.records import Scratch
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, before, replacing
from tilekernel.passes.ir.fusions import build_fusion, fusions_of, read_fusion
from tilekernel.passes.ir.maps import build_map
from tilekernel.passes.ir.scope import DEFAULT_BLOCK, Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import digits
from tilekernel.passes.targets.nvidia.tensor_maps import describe_view
from tilekernel.passes.targets.nvidia.wgmma import ROWS, Wgmma
from tilekernel.passes.tensors.axes import Axes, length
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product, fit_product

_LINE_BYTES = 128
# A copy reads and writes the operand once, which pays from about three tiles' use of it, and once the product takes
# much longer than the launch that the copy adds.
_LEAST_USES = 384
_LEAST_TERMS = 1 << 27
_MOST_BYTES = 1 << 31


def run(unit: Unit) -> None:
    for operation in fusions_of(ops.Dot, unit.steps(ops.Fusion)):
        found = Contraction.of(read_fusion(operation))
        if found.statement.schedule.get("via", "auto") in ("auto", "tdm"):
            _pack(unit, operation, found)


def _pack(unit: Unit, operation: Operation, found: Contraction) -> None:
    statement, sides = found.statement, ((found.lhs, found.rows), (found.rhs, found.columns))
    lhs, rhs = (Factor(operand.type, 2 * ROWS, found.is_k_last(unit, operand, rows)) for operand, rows in sides)
    matrix_unit, fitted = fit_product(unit, Product(lhs, rhs, ROWS, found.sum, DEFAULT_BLOCK))
    terms = length(statement.axes + found.depth)
    if not (isinstance(matrix_unit, Wgmma) and found.rows and found.columns and unit.at_most(_LEAST_TERMS, terms)):
        return
    copies: dict[int, tuple[st.Statement, ops.Tensor, Index]] = {}
    for side, ((operand, rows), factor) in enumerate(zip(sides, fitted.factors)):
        outer, inner = (rows, found.depth) if factor.k_last else (found.depth, rows)
        if operand.type is factor.element and _reachable(unit, found, operand, outer, inner):
            continue
        used = st.symbols_through(statement.gathers, operand)
        batch = tuple(axis for axis in found.batch if axis.name in used)
        tensor, nbytes = _aligned_tensor(unit, factor.element, batch + outer, inner)
        uses = length(axis for axis in statement.axes if axis not in batch + rows)
        if not unit.holds(at_least(uses, _LEAST_USES), at_least(_MOST_BYTES, nbytes)):
            return  # TMA feeds a pipeline only if it can fetch both
        axes = batch + outer + inner
        target = st.Access(tensor.name, tuple(symbol(axis.name) for axis in axes), (), tensor.element)
        value = operand if operand.type is tensor.element else st.Convert(operand, tensor.element)
        copy = st.Statement(axes, target, value, st.gathers_for(statement.gathers, operand), span=statement.span)
        copies[side] = copy, tensor, nbytes
    if not copies:
        return
    with before(operation):
        for _, tensor, nbytes in copies.values():
            ops.HostStep(Scratch(tensor.name, nbytes)).create()
            tensor.create()
        for side, (copy, _, _) in copies.items():
            build_map(copy)
            unit.note(f"the {('left', 'right')[side]} operand is first copied to aligned scratch memory, for TMA")
    operands = [copies[side][0].target if side in copies else operand for side, (operand, _) in enumerate(sides)]
    with replacing(operation):
        build_fusion(replace(found, lhs=operands[0], rhs=operands[1]).fusion())


def _reachable(unit: Unit, found: Contraction, operand: st.Expr, outer: Axes, inner: Axes) -> bool:
    if not isinstance(operand, st.Access) or st.gathers_for(found.statement.gathers, operand):
        return False
    flat = [st.Axis("outer.id", length(outer)), st.Axis("inner.id", length(inner))]
    positions: dict[str, Index] = {}
    for whole, axes in zip(flat, (outer, inner)):
        positions |= dict(zip([axis.name for axis in axes], digits(symbol(whole.name), [a.extent for a in axes])))
    moved = st.substitute(operand, positions)
    assert isinstance(moved, st.Access)
    # The limits that tiles will have. A scope that knew the extents would drop them.
    moved = replace(moved, limits=(*moved.limits, *(axis.extent - 1 - symbol(axis.name) for axis in flat)))
    scope = Scope(unit).within([*found.batch, *(st.Axis(axis.name, axis.extent + 1) for axis in flat)])
    return describe_view(scope, moved, flat, store=False) is not None


def _aligned_tensor(unit: Unit, element: Element, outer: Axes, inner: Axes) -> tuple[ops.Tensor, Index]:
    """And its size in bytes. The `inner` axes together make rows that start at cache lines."""
    per_line = element.count_in(_LINE_BYTES)
    pitch = ceildiv(length(inner), per_line) * per_line
    strides = [
        product([first, length(axes[k + 1 :])])
        for axes, first in ((outer, pitch), (inner, 1))
        for k in range(len(axes))
    ]
    shape = tuple(axis.extent for axis in outer + inner)
    tensor = ops.Tensor(unit.fresh("packed"), element, shape, tuple(strides), Index.of(0))
    return tensor, element.nbytes(length(outer) * pitch)
