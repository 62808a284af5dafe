"""What the loads of a grid's TMA pipelines depend on, which is all that a producer warp has to work out."""

from collections.abc import Iterable
from functools import cached_property

from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, children, find, read, uses_within
from tilekernel.passes.ir.names import name_declared, names_used
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.forms import GROUP
from tilekernel.passes.targets.nvidia.ops import Copy, TensorLoad
from tilekernel.passes.targets.nvidia.tensor_maps import cut_boxes
from tilekernel.passes.targets.nvidia.tma import copied_shape


def load_of(pipeline: Operation) -> Operation | None:
    """The `tk.tensor_load` that is a pipeline's `produce` region."""
    return next(filter(TensorLoad.matches, children(pipeline)), None)


class Producers:
    def __init__(self, unit: Unit, grid: Operation) -> None:
        self.unit, self.grid = unit, grid
        self.pipelines = [pipeline for pipeline in ops.Pipeline.within(grid) if load_of(pipeline) is not None]
        self.copies = [copy for pipeline in self.pipelines for copy in TensorLoad.of(load_of(pipeline)).copies]

    @cached_property
    def _scalars(self) -> dict[str, Operation]:
        return {str(name_declared(op)): op for op in find(self.grid, ops.Define.OP_NAME, ops.Let.OP_NAME)}

    @cached_property
    def _enclosing(self) -> list[Operation]:
        """The pipelines, and the ops between them and the grid."""
        found = []
        for operation in self.pipelines:
            while operation != self.grid:
                found.append(operation)
                operation = operation.parent
        return found

    def _sources(self, names: Iterable[str]) -> set[str]:
        """`names`, and all that they are worked out from."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += names_used(self._scalars[name]) if name in self._scalars else ()
        return found

    @cached_property
    def control(self) -> set[str]:
        """The names that decide which loads are made."""
        names: set[str] = set()
        for op in map(read, self._enclosing):
            if isinstance(op, ops.For | ops.Pipeline | ops.If):
                names |= (op.condition if isinstance(op, ops.If) else op.count).symbols
        return self._sources(names)

    def position_names(self, copy: Copy) -> set[str]:
        """The names that decide what a copy loads."""
        return self._sources(name for start in copy.view.start for name in start.symbols)

    @cached_property
    def needed(self) -> set[str]:
        return self.control.union(*map(self.position_names, self.copies))

    @property
    def reads_data(self) -> bool:
        return any(ops.Let.matches(self._scalars[name]) for name in self.needed & self._scalars.keys())

    def can_share(self, copy: Copy, name: str, cluster: int) -> bool:
        """Whether workgroups that differ only in `name` can each fetch a part of `copy` for all."""
        tile = self.unit.tile(copy.tile)
        assert tile.lds_layout is not None
        boxes = cut_boxes(copied_shape(self.unit, copy), tile.element, tile.lds_layout, cluster)
        return boxes is not None and name not in self.control | self.position_names(copy)

    def obstacle(self) -> str | None:
        """Why a producer could not run ahead of everything else that the workgroup does."""
        unit, head = self.unit, ops.Grid.of(self.grid)
        known = {GROUP, *(axis.name for axis in head.axes), *self._scalars}
        for operation in self._enclosing:
            if ops.For.matches(operation) or operation in self.pipelines:
                known.add(operation.attributes["name"].value)
            elif not ops.If.matches(operation):
                return "it is inside a pipeline of another engine"
        lets = [self._scalars[name] for name in self.needed & self._scalars.keys()]
        sources = {name for let in lets for name, _ in uses_within(let)} | {c.view.buffer for c in self.copies}
        if any(unit.space(name) != "global" for name in sources) or not all(map(unit.on_host, self.needed - known)):
            return "its loads depend on what the workgroup has computed"
        written = {name for name, how in uses_within(self.grid) if how != "read" and unit.space(name) == "global"}
        if head.independent or not written:
            return None
        overwrites = written & sources or any(unit.tensor(name).volatile for name in sources) or unit.may_alias()
        return "the grid may write what it loads" if overwrites else None
