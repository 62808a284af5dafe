"""The loads of a grid's pipelines, and what they depend on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilekernel.core.caching import cached_property
from tilekernel.core.index import Index, product
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find, read, uses_within, written_within
from tilekernel.passes.ir.names import name_declared, names_used
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import dense_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import GROUP
from tilekernel.passes.threads.copies.engines import Engine
from tilekernel.passes.threads.copies.transfers import transfer_of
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
                tensor, head = self.unit.tensor(*read_names), ops.Map.of(operation)
                names = names_used(operation) - {ops.Pipeline.of(pipeline).stage, *(axis.name for axis in head.axes)}
                nbytes = tensor.element.nbytes(product(tensor.shape))
                yield Load(operation, tensor.name, nbytes, frozenset(names), "load_cache" in head.schedule)

    def stream(self, load: Load) -> None:
        """Gives a load the policy `stream`."""
        ops.Map.update(load.operation, schedule={**ops.Map.of(load.operation).schedule, "load_cache": "stream"})

    def feed_products(self) -> bool:
        """Whether they run ahead of products."""
        return any(map(ops.Mma.within, self.pipelines))

    def residents(self) -> int:
        """How many of the grid's workgroups fit on one compute unit."""
        return residents(self.unit, self.grid, block_size(self.grid), self.sum_registers())

    def sum_registers(self) -> int:
        """Those that the sums of the products that they feed take in a thread."""
        return sum_registers(self.unit, ops.Mma.within(self.grid))

    def stage_bytes(self, load: Load) -> int:
        """What a load brings in each iteration."""
        tile = self.unit.tile(uses_within(load.operation)[-1][0])
        return dense_bytes(tile) // tile.shape[0]

    def can_share(self, load: Load, name: str, receivers: int) -> bool:
        """Whether so many workgroups that differ only in `name` can make a load together."""
        return name not in self.control | self.sources(load.names) and self.can_multicast(load, receivers)

    def can_multicast(self, load: Load, receivers: int) -> bool:
        """Only the innermost pipelines are paced, and no source shows a gather with several receivers."""
        pipeline, name = load.operation.parent, ops.Map.of(load.operation).engine
        if name not in self._multicasting or ops.Pipeline.within(pipeline) != [pipeline]:
            return False
        return transfer_of(self._scope, load.operation).rows is None

    def share(self, load: Load, receivers: tuple[int, ...]) -> None:
        """Makes it a load that workgroups make together. See `ops.Map`."""
        ops.Map.update(load.operation, receivers=receivers)

    @cached_property
    def _scope(self) -> Scope:
        return Scope.of_grid(self.unit, self.grid)

    @cached_property
    def _multicasting(self) -> set[str]:
        engines = Engine.of_grid(self._scope, block_size(self.grid))
        return {name for name, engine in engines.items() if engine.multicasts}

    @cached_property
    def scalars(self) -> dict[str, Operation]:
        """The grid's `tk.define`s, `tk.tally`s and `tk.let`s, by name."""
        found = find(self.grid, ops.Define.OP_NAME, ops.Tally.OP_NAME, ops.Let.OP_NAME)
        return {str(name_declared(operation)): operation for operation in found}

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

    def obstacle(self) -> str | None:
        """Why they could not run ahead of everything else that the workgroup does, or be made by another."""
        unit, head = self.unit, ops.Grid.of(self.grid)
        known = {GROUP, *(axis.name for axis in head.axes), *self.scalars}
        for operation in self.enclosing:
            if ops.For.matches(operation) or operation in self.pipelines:
                known.add(operation.attributes["name"].value)
            elif not ops.If.matches(operation):
                return "it is inside a pipeline of another engine"
        lets = [self.scalars[name] for name in self.needed & self.scalars.keys()]
        sources = {name for let in lets for name, _ in uses_within(let)} | {load.tensor for load in self.loads}
        if any(unit.space(name) != "global" for name in sources) or not all(map(unit.on_host, self.needed - known)):
            return "its loads depend on what the workgroup has computed"
        written = {name for name in written_within(self.grid) if unit.space(name) == "global"}
        if head.independent or not written:
            return None
        overwrites = written & sources or any(unit.tensor(name).volatile for name in sources) or unit.may_alias()
        return "the grid may write what it loads" if overwrites else None
