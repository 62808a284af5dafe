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
from tilekernel.passes.threads.copies.transfers import is_affine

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
    is_window: bool = False  # its masks change in a loop, and even a masked lane's offset is within reach

    @staticmethod
    def over(
        scope: Scope, tensor: ops.Tensor, origin: Index, axes: Iterable[tuple[IndexLike, Index]]
    ) -> "BufferRange | None":
        """`axes` are lengths and strides. `None` if a descriptor cannot cover them. May add guards."""
        axes = list(axes)
        reach = total(stride * length for length, stride in axes)
        truths = [*(at_least(stride, 0) for _, stride in axes), at_least(RANGE, tensor.element.nbytes(reach))]
        return BufferRange(scope, tensor, origin, reach) if scope.unit.holds(*truths) else None

    @staticmethod
    def around(scope: Scope, tensor: ops.Tensor, access: st.Access, statement: st.Statement) -> "BufferRange | None":
        """For an access that is no box. Its origin is what no axis of the statement moves, such as a tap."""
        names, inner = {axis.name for axis in statement.axes}, scope.within(statement.axes)
        offset = inner.simplify(tensor.offset(access.at))
        within = Index({m: f for m, f in offset.terms.items() if any(names & atom.symbols for atom in m)})
        if any(gather.name in offset.symbols for gather in statement.gathers) or not _never_negative(inner, within):
            return None
        covered = BufferRange.over(scope, tensor, offset - within, [(inner.magnitude(within) + 1, Index.of(1))])
        return covered and replace(covered, is_window=True)

    def operands(self, offset: Index, limits: Sequence[Index]) -> tuple[Value, Value, Value]:
        """The descriptor, the lane's offset and the scalar offset. Where a limit is negative, a load gives zeros."""
        size, base = self.tensor.element.whole_bytes, emit.address("global", self.tensor.name, 0)
        within, origin = self.scope.simplify(offset - self.origin), self.origin
        if self.rows_alike:
            rows = self.scope.split_host(within - within.offset).get((), Index.of(0))
            if all(factor > 0 for factor in rows.terms.values()) and self.scope.is_nonnegative(within - rows):
                within, origin = within - rows, origin + rows
        lane = emit.index(within * size)
        if limits and self.is_window:  # two instructions with a tabulated test, where a choice takes four
            outside = emit.resize(emit.binary("xor", emit.test(limits), 1), 32)
            lane = emit.binary("or", lane, emit.binary("shl", outside, RANGE.bit_length()))
        elif limits:
            lane = emit.select(emit.test(limits), lane, _OUT_OF_RANGE)
        floor = self._floor()
        start = origin if floor is None else floor
        base = emit.byte_offset(base, emit.index(start * size, 64)) if start != 0 else base
        return descriptor(self.scope.unit.target, base), lane, emit.index((origin - start) * size)

    def _floor(self) -> Index | None:
        """Where a descriptor can start that serves every origin: at 0, or before it for a window's padding."""
        falling = Index({monomial: factor for monomial, factor in self.origin.terms.items() if factor < 0})
        if (span := self.scope.span(falling)) is None:
            falling, span = Index.of(0), (Index.of(0), Index.of(0))
        rising, (low, high) = self.origin - falling, span
        top = self.tensor.element.nbytes(self.scope.magnitude(rising) + high - low + self.reach)
        return low if _never_negative(self.scope, rising) and self.scope.unit.at_most(top, RANGE) else None


def _never_negative(scope: Scope, index: Index) -> bool:
    """May add guards."""
    parts = scope.split_host(index)
    return all(scope.is_nonnegative(Index({part: 1})) for part in parts) and scope.unit.holds(
        *(at_least(factor, 0) for factor in parts.values())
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
        """`memory`, loading through a descriptor if one can cover the access."""
        tensor, axes = memory.buffer, statement.axes
        if not isinstance(tensor, ops.Tensor):
            return memory
        offset = memory.scope.within(axes).simplify(tensor.offset(access.at))
        origin = offset.substitute(dict.fromkeys((axis.name for axis in axes), 0))
        steps = [(axis.extent, stride) for axis in axes if (stride := offset.coefficient(axis.name)) is not None]
        if any(gather.name in origin.symbols for gather in statement.gathers):
            return memory
        limits, names = memory.scope.within(axes).needed(access.limits), [axis.name for axis in axes]
        is_box = all(is_affine(index, names) for index in (offset, *limits))
        if not is_box and (covered := BufferRange.around(memory.scope, tensor, access, statement)):
            return cls(memory.chip, memory.scope, tensor, memory.place, memory.widest, covered)
        if len(steps) < len(axes):
            return memory
        covered = BufferRange.over(memory.scope, tensor, origin, steps)
        masked = {name for limit in limits for name in limit.symbols}
        if covered and all(stride == 1 or axis.name not in masked for axis, (_, stride) in zip(axes, steps)):
            covered = replace(covered, rows_alike=True)
        return cls(memory.chip, memory.scope, tensor, memory.place, memory.widest, covered)
