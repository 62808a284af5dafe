"""The loads of a grid's pipelines, and what they depend on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilekernel.core.caching import cached_property
from tilekernel.core.index import Index, product
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find, read
from tilekernel.passes.ir.names import name_declared, names_used
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.tiles.residency import residents, sum_registers


@dataclass(frozen=True)
class Load:
    """The tiles of an operand, which `operation` brings to LDS."""

    operation: Operation
    tensor: str
    nbytes: Index  # of the whole operand
    names: frozenset[str]  # that its position is written in
    has_policy: bool
    number: int = 0  # among those of the op


class PipelineLoads:
    """The loads are maps. A vendor that has ops of its own for them gives a subclass."""

    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit, self.grid = unit, grid
        found = {pipeline: list(self._loads_of(pipeline)) for pipeline in ops.Pipeline.within(grid)}
        self.pipelines = [pipeline for pipeline, loads in found.items() if loads]
        self.loads = [load for loads in found.values() for load in loads]

    def _loads_of(self, pipeline: Operation) -> Iterator[Load]:
        """Leaves out a map that reads several tensors, as a cache policy would be for all of them."""
        for operation in filter(ops.Map.matches, children(pipeline)):
            read_names = {ops.Read.of(each).buffer for each in ops.Read.within(operation)}
            if len(read_names) == 1:
                tensor, schedule = self.unit.tensor(*read_names), ops.Map.of(operation).schedule
                nbytes = tensor.element.nbytes(product(tensor.shape))
                yield Load(operation, tensor.name, nbytes, frozenset(names_used(operation)), "load_cache" in schedule)

    def stream(self, load: Load) -> None:
        """Gives a load the policy `stream`."""
        ops.Map.update(load.operation, schedule={**ops.Map.of(load.operation).schedule, "load_cache": "stream"})

    def feed_products(self) -> bool:
        """Whether they run ahead of products."""
        return any(map(ops.Mma.within, self.pipelines))

    def residents(self) -> int:
        """How many of the grid's workgroups fit on one compute unit."""
        sums = sum_registers(self.unit, ops.Mma.within(self.grid))
        return residents(self.unit, self.grid, block_size(self.grid), sums)

    @cached_property
    def scalars(self) -> dict[str, Operation]:
        """The grid's `tk.define`s and `tk.let`s, by name."""
        return {str(name_declared(op)): op for op in find(self.grid, ops.Define.OP_NAME, ops.Let.OP_NAME)}

    @cached_property
    def enclosing(self) -> list[Operation]:
        """The pipelines, and the ops between them and the grid."""
        found = []
        for operation in self.pipelines:
            while operation != self.grid:
                found.append(operation)
                operation = operation.parent
        return found

    def sources(self, names: Iterable[str]) -> set[str]:
        """`names`, and all that they are worked out from."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += names_used(self.scalars[name]) if name in self.scalars else ()
        return found

    @cached_property
    def control(self) -> set[str]:
        """The names that decide which loads are made."""
        names: set[str] = set()
        for op in map(read, self.enclosing):
            if isinstance(op, ops.For | ops.Pipeline | ops.If):
                names |= (op.condition if isinstance(op, ops.If) else op.count).symbols
        return self.sources(names)

    @cached_property
    def needed(self) -> set[str]:
        """The names that decide which loads are made, and what they load."""
        return self.control | self.sources(name for load in self.loads for name in load.names)

    @property
    def is_uneven(self) -> bool:
        """Whether the points differ in how long they take, as they may if any of those names comes from memory."""
        reads_data = any(ops.Let.matches(self.scalars[name]) for name in self.needed & self.scalars.keys())
        return reads_data or ops.Grid.of(self.grid).uneven
