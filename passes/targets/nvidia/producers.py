"""What the loads of a grid's TMA pipelines depend on, which is all that a producer warp has to work out."""

from collections.abc import Iterator
from dataclasses import replace

from tilekernel.core.index import product
from tilekernel.passes.ir.dialect import Operation, children
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad
from tilekernel.passes.targets.nvidia.residency import residents_with_producer, wgmma_registers
from tilekernel.passes.targets.nvidia.tensor_maps import cut_boxes
from tilekernel.passes.targets.nvidia.tma import copied_bytes, copied_shape
from tilekernel.passes.tiles.pipeline_loads import Load, PipelineLoads


def load_of(pipeline: Operation) -> Operation | None:
    """The `tk.tensor_load` that is a pipeline's `produce` region."""
    return next(filter(TensorLoad.matches, children(pipeline)), None)


def _position_names(copy: Copy) -> frozenset[str]:
    return frozenset(name for start in copy.view.start for name in start.symbols)


def _copy_of(load: Load) -> Copy:
    return TensorLoad.of(load.operation).copies[load.number]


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
        return list(map(_copy_of, self.loads))

    def stream(self, load: Load) -> None:
        copies = list(TensorLoad.of(load.operation).copies)
        copies[load.number] = replace(copies[load.number], view=replace(copies[load.number].view, cache="stream"))
        TensorLoad.update(load.operation, copies=tuple(copies))

    def feed_products(self) -> bool:
        return super().feed_products() and not self.obstacle()

    def residents(self) -> int:
        return residents_with_producer(self.unit, self.grid)

    def sum_registers(self) -> int:
        return wgmma_registers(self.unit, self.grid)

    def stage_bytes(self, load: Load) -> int:
        return copied_bytes(self.unit, _copy_of(load))

    def can_multicast(self, load: Load, receivers: int) -> bool:
        """Each fetches a part for all."""
        tile = self.unit.tile((copy := _copy_of(load)).tile)
        assert tile.lds_layout is not None
        return cut_boxes(copied_shape(self.unit, copy), tile.element, tile.lds_layout, receivers) is not None

    def share(self, load: Load, receivers: tuple[int, ...]) -> None:
        """Left to `split-roles`, as only a producer can wait for the other workgroups."""
