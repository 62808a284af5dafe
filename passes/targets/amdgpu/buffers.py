"""Accesses through a buffer descriptor, where masking a lane takes no branch and moving on takes a scalar add."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from mlir.dialects import rocdl

from tilekernel.core import statements as st
from tilekernel.core.index import Index, IndexLike, at_least, total
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.targets.amdgpu.cache_policy import policy_bits
from tilekernel.passes.targets.target import Target
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.lanes import raw_type
from tilekernel.passes.threads.code.memory_access import MemoryAccess
from tilekernel.passes.threads.code.runs import Run

# Every offset that is meant stays below the range, whether or not the chip's check counts the scalar offset.
RANGE = 2**31 - 1
_OUT_OF_RANGE = 2**31


def descriptor(target: Target, base: Value) -> Value:
    assert target.buffer_flags is not None
    stride, size = emit.constant(emit.integer(16), 0), emit.constant(emit.integer(64), RANGE)
    return rocdl.MakeBufferRsrcOp(emit.pointer(8), base, stride, size, emit.i32(target.buffer_flags)).result


@dataclass(frozen=True)
class BufferRange:
    """The elements of a tensor from the offset `origin`, which all threads share, to at most `reach` past it."""

    scope: Scope
    tensor: ops.Tensor
    origin: Index
    reach: Index
    rows_alike: bool = False  # a lane is masked in all of its rows or in none, so they can share its offset

    @staticmethod
    def over(
        scope: Scope, tensor: ops.Tensor, origin: Index, axes: Iterable[tuple[IndexLike, Index]]
    ) -> "BufferRange | None":
        """`axes` are lengths and strides. `None` if a descriptor cannot cover them. May add guards."""
        axes = list(axes)
        reach = total(stride * length for length, stride in axes)
        truths = [*(at_least(stride, 0) for _, stride in axes), at_least(RANGE, tensor.element.nbytes(reach))]
        return BufferRange(scope, tensor, origin, reach) if scope.unit.holds(*truths) else None

    def operands(self, offset: Index, limits: Sequence[Index]) -> tuple[Value, Value, Value]:
        """The descriptor, the lane's offset and the scalar offset. Where a limit is negative, a load gives zeros."""
        size, base = self.tensor.element.whole_bytes, emit.address("global", self.tensor.name, 0)
        within, origin = self.scope.simplify(offset - self.origin), self.origin
        if self.rows_alike:
            rows = self.scope.split_host(within - within.offset).get((), Index.of(0))
            if all(factor > 0 for factor in rows.terms.values()) and self.scope.is_nonnegative(within - rows):
                within, origin = within - rows, origin + rows
        lane = emit.index(within * size)
        if limits:
            lane = emit.select(emit.test(limits), lane, _OUT_OF_RANGE)
        if self._origin_is_small():
            return descriptor(self.scope.unit.target, base), lane, emit.index(origin * size)
        return (
            descriptor(self.scope.unit.target, emit.byte_offset(base, emit.index(origin * size, 64))),
            lane,
            emit.i32(0),
        )

    def _origin_is_small(self) -> bool:
        parts = self.scope.split_host(self.origin)
        top = self.tensor.element.nbytes(self.scope.magnitude(self.origin) + self.reach)
        return all(self.scope.is_nonnegative(Index({part: 1})) for part in parts) and self.scope.unit.holds(
            *(at_least(factor, 0) for factor in parts.values()), at_least(RANGE, top)
        )


@dataclass(frozen=True)
class BufferAccess(MemoryAccess):
    """Loads the runs that no edge cuts through `covered`."""

    covered: BufferRange | None = None

    def _issue(self, run: Run, exact: bool) -> Callable[[], Value]:
        if run.ragged or self.covered is None:
            return super()._issue(run, exact)
        policy = emit.i32(policy_bits(self.chip.target, True, self.place.cache, self.place.scope))
        operands = self.covered.operands(run.offset, self.scope.needed(run.limits))
        value = rocdl.RawPtrBufferLoadOp(raw_type(self.element.nbytes(len(run.points))), *operands, policy).result
        return lambda: value

    @classmethod
    def masking(cls, memory: MemoryAccess, access: st.Access, statement: st.Statement) -> MemoryAccess:
        """`memory`, loading through a descriptor if the access is a box that one can cover."""
        tensor, axes = memory.buffer, statement.axes
        if not isinstance(tensor, ops.Tensor):
            return memory
        offset = memory.scope.within(axes).simplify(tensor.offset(access.at))
        origin = offset.substitute(dict.fromkeys((axis.name for axis in axes), 0))
        steps = [(axis.extent, stride) for axis in axes if (stride := offset.coefficient(axis.name)) is not None]
        if len(steps) < len(axes) or any(gather.name in origin.symbols for gather in statement.gathers):
            return memory
        covered = BufferRange.over(memory.scope, tensor, origin, steps)
        masked = {name for limit in memory.scope.within(axes).needed(access.limits) for name in limit.symbols}
        if covered and all(stride == 1 or axis.name not in masked for axis, (_, stride) in zip(axes, steps)):
            covered = replace(covered, rows_alike=True)
        return cls(memory.chip, memory.scope, tensor, memory.place, memory.widest, covered)
