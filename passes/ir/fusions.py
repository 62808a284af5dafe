"""A `tk.fusion` op as data, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find
from tilekernel.passes.ir.maps import build_map, read_map


@dataclass(frozen=True)
class Fusion:
    """Statements over the same axes that are carried out together, point by point.

    The `producers` are the parts of one reduction, or products over the same terms, of which a grid has only one. Each
    writes a local tensor of rank 0, which stands for its result at the point. The `consumers` read those, and hold no
    reduction.
    """

    producers: tuple[st.Statement, ...]
    consumers: tuple[st.Statement, ...]

    @property
    def axes(self) -> tuple[st.Axis, ...]:
        return self.producers[0].axes

    @property
    def reduction(self) -> st.Reduction:
        value = self.producers[0].value
        assert isinstance(value, st.Reduction)
        return value

    def map_statements(self, rule: Callable[[st.Statement], st.Statement]) -> "Fusion":
        return Fusion(tuple(map(rule, self.producers)), tuple(map(rule, self.consumers)))


def fusions_of(kind: type[ops.Dot | ops.Reduce], operations: Sequence[Operation]) -> list[Operation]:
    """Those of some `tk.fusion`s whose producers are of this kind."""
    return [operation for operation in operations if find(operation, kind.OP_NAME)]


def read_fusion(operation: Operation) -> Fusion:
    statements = [read_map(child) for child in children(operation) if ops.Map.matches(child)]
    producers = tuple(each for each in statements if isinstance(each.value, st.Reduction))
    return Fusion(producers, tuple(statements[len(producers) :]))


def build_fusion(fusion: Fusion, unordered: bool = False) -> Operation:
    with ops.Fusion(unordered).build() as operation:
        for producer in fusion.producers:
            ops.Tensor.dense(producer.target.buffer, producer.target.type, (), local=True).create()
        for statement in fusion.producers + fusion.consumers:
            build_map(statement)
    return operation
