"""What the loads of a grid's TMA pipelines depend on, which is all that a producer warp has to work out."""

from collections.abc import Iterator
from dataclasses import replace

from tilekernel.core.index import product
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, uses_within
from tilekernel.passes.layout.blocks import GROUP
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad
from tilekernel.passes.targets.nvidia.residency import residents_with_producer
from tilekernel.passes.targets.nvidia.tensor_maps import cut_boxes
from tilekernel.passes.targets.nvidia.tma import copied_shape
from tilekernel.passes.tiles.pipeline_loads import Load, PipelineLoads


def load_of(pipeline: Operation) -> Operation | None:
    """The `tk.tensor_load` that is a pipeline's `produce` region."""
    return next(filter(TensorLoad.matches, children(pipeline)), None)


def _position_names(copy: Copy) -> frozenset[str]:
    return frozenset(name for start in copy.view.start for name in start.symbols)


class Producers(PipelineLoads):
    """Only the pipelines that TMA feeds count."""

    def _loads_of(self, pipeline: Operation) -> Iterator[Load]:
        operation = load_of(pipeline)
        for number, copy in enumerate(() if operation is None else TensorLoad.of(operation).copies):
            yield self.load_for(operation, copy, number)

    def load_for(self, operation: Operation, copy: Copy, number: int = 0) -> Load:
        nbytes = self.unit.tile(copy.tile).element.nbytes(product(copy.view.extents))
        return Load(operation, copy.view.buffer, nbytes, _position_names(copy), bool(copy.view.cache), number)

    @property
    def copies(self) -> list[Copy]:
        return [TensorLoad.of(load.operation).copies[load.number] for load in self.loads]

    def stream(self, load: Load) -> None:
        copies = list(TensorLoad.of(load.operation).copies)
        copies[load.number] = replace(copies[load.number], view=replace(copies[load.number].view, cache="stream"))
        TensorLoad.update(load.operation, copies=tuple(copies))

    def feed_products(self) -> bool:
        return super().feed_products() and not self.obstacle()

    def residents(self) -> int:
        return residents_with_producer(self.unit, self.grid)

    def can_share(self, copy: Copy, name: str, cluster: int) -> bool:
        """Whether workgroups that differ only in `name` can each fetch a part of `copy` for all."""
        tile = self.unit.tile(copy.tile)
        assert tile.lds_layout is not None
        boxes = cut_boxes(copied_shape(self.unit, copy), tile.element, tile.lds_layout, cluster)
        return boxes is not None and name not in self.control | self.sources(_position_names(copy))

    def obstacle(self) -> str | None:
        """Why a producer could not run ahead of everything else that the workgroup does."""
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
        written = {name for name, how in uses_within(self.grid) if how != "read" and unit.space(name) == "global"}
        if head.independent or not written:
            return None
        overwrites = written & sources or any(unit.tensor(name).volatile for name in sources) or unit.may_alias()
        return "the grid may write what it loads" if overwrites else None
