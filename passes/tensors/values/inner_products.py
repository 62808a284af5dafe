"""Takes a product whose factors share all their axes as the sum that it is: it has no use for a matrix instruction.

y[m] = dot(x[m, j], w[m, j])   ->   y[m] = sum(x[m, j] * w[m, j])
"""

from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation
from tilekernel.passes.ir.maps import read_map, replace_map
from tilekernel.passes.ir.unit import Unit

_PLANNED_AS_PRODUCT = ("tile", "stages", "split", "cluster", "via")


def as_sums(unit: Unit, operation: Operation) -> Operation:
    """Gives the map, which is a new one if it had such a product."""
    schedule = ops.Map.of(operation).schedule
    is_planned = any(key in schedule for key in _PLANNED_AS_PRODUCT) or schedule.get("reduce") == "atomic"
    if is_planned or not ops.Dot.within(operation):
        return operation
    statement = read_map(operation)
    gathered = {gather.name for gather in statement.gathers}

    def axes_of(factor: st.Expr) -> set[str]:
        return {name for name in st.symbols_through(statement.gathers, factor) - gathered if not unit.on_host(name)}

    def rewrite(node: st.Expr) -> st.Expr:
        if not (isinstance(node, st.Dot) and node.axes and axes_of(node.lhs) == axes_of(node.rhs)):
            return node
        factors = (st.as_type(each, node.type) for each in (node.lhs, node.rhs))
        return st.Reduce((st.Apply("mul", tuple(factors), node.type),), node.axes, combiners.summing(node.type))

    rewritten = statement.transform(rewrite)
    return operation if rewritten == statement else replace_map(operation, rewritten)
