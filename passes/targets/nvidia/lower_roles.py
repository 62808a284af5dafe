"""Lowers `tk.roles` to a branch on the warp's number, and its rings to mbarriers.

    tk.roles                        init the mbarriers;  barrier
      produce { take_stage }   ->   if warp >= block / 32 { setmaxnreg.dec;  if one thread { wait empty[s] ... } }
      consume { take_stage          else { setmaxnreg.inc;  wait full[s] ...  arrive empty[s] }
                release_stage }

The consumers' barriers become named ones that leave the producer out.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.core.records import TensorMapArgument
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, Value, children, find, inside, move_into, read, replacing
from tilekernel.passes.ir.scope import block_size
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import WAVE
from tilekernel.passes.targets.nvidia import ptx
from tilekernel.passes.targets.nvidia.ops import AwaitMma, PassTurn, ReleaseStage, TakeStage, TakeTurn
from tilekernel.passes.targets.nvidia.wgmma import await_products
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.fragments import Fragments

_CONSUMERS_BARRIER = 1
_FIRST_TURN_BARRIER = 2  # each warpgroup waits for its turn at a barrier of its own


def run(unit: Unit) -> None:
    for grid in unit.steps(ops.Grid):
        for roles in ops.Roles.within(grid):
            with replacing(roles):
                _Lowering(unit, grid, roles).run()


class _Cursor:
    """One role's place in a ring: the stage that it took last, and the parity that it waited for there."""

    def __init__(self, ring: ops.BarrierRing, produces: bool) -> None:
        self.ring, self.produces = ring, produces
        # A new mbarrier counts as having finished an odd phase, so the producer's first lap does not wait.
        self.stage, self.parity = ptx.Variable(ring.stages - 1), ptx.Variable(int(not produces))

    def barrier(self, stage: Value, empty: bool) -> Value:
        first = ptx.lds_address(self.ring.barriers, self.ring.stages * empty)
        return emit.binary("add", first, emit.binary("mul", stage, ptx.BARRIER_BYTES))

    def take(self) -> Value:
        following = emit.binary("add", self.stage.get(), 1)
        wraps = emit.compare("eq", following, self.ring.stages)
        stage, parity = emit.select(wraps, 0, following), emit.binary("xor", self.parity.get(), emit.resize(wraps, 32))
        self.stage.set(stage)
        self.parity.set(parity)
        ptx.wait_for_phase(self.barrier(stage, empty=self.produces), parity)
        return stage

    def release(self, behind: int, when: Value, lane: Value) -> None:
        """Lane `n` of each warp tells workgroup `n` of the cluster."""
        stage = emit.binary("sub", self.stage.get(), behind)
        if behind:
            stage = emit.select(emit.compare("slt", stage, 0), emit.binary("add", stage, self.ring.stages), stage)
        when = emit.binary("and", when, emit.compare("ult", lane, self.ring.cluster))
        ptx.sync_warp()
        ptx.arrive(self.barrier(stage, empty=True), when, lane if self.ring.cluster > 1 else None)


class _Lowering:
    def __init__(self, unit: Unit, grid: Operation, roles: Operation) -> None:
        self.unit, self.roles, self.head = unit, roles, ops.Roles.of(roles)
        self.chip, self.block = Chip.of(unit), block_size(grid)

    def run(self) -> None:
        warps, thread = self.block // ptx.WARP, self.chip.thread_id()
        producing, consuming = ({r.barriers: _Cursor(r, role == 0) for r in self.head.rings} for role in (0, 1))
        self._set_up(thread)
        warp = ops.Named(WAVE).create(result=thread.type).result
        with self._when(emit.compare("uge", warp, warps)) as branch:
            self._set_registers("dec", 0)
            with self._when(emit.compare("eq", warp, warps)), self._when(ptx.elect()) as producer:
                self._adopt(0, producer, 0, producing, thread)
                for cursor in producing.values():
                    # The other workgroups must be done with these mbarriers before this one ends.
                    for _ in range(cursor.ring.stages * (cursor.ring.cluster > 1)):
                        cursor.take()
        with inside(branch, 1):
            self._set_registers("inc", 1)
        self._adopt(1, branch, 1, consuming, thread)

    def _set_up(self, thread: Value) -> None:
        first, second = (emit.compare("eq", thread, n) for n in (self.block, 0))
        for argument in dict.fromkeys(ops.Argument.of(op).argument for op in ops.Argument.within(self.roles)):
            if isinstance(argument, TensorMapArgument):
                address = ops.Argument(argument).create(result=emit.pointer(0)).result
                ptx.run("prefetch.tensormap [$0];", address, when=first)
        for ring in self.head.rings:
            arrivals = [1] * ring.stages + [self.block // ptx.WARP * ring.cluster] * ring.stages
            ptx.init_barriers(ptx.lds_address(ring.barriers, 0), arrivals, second)
        ptx.sync_warp()
        self.chip.barrier(global_memory=False)
        if any(ring.cluster > 1 for ring in self.head.rings):
            emit.intrinsic("nvvm.barrier.cluster.arrive.relaxed.aligned", None)
            emit.intrinsic("nvvm.barrier.cluster.wait.aligned", None)

    @contextmanager
    def _when(self, condition: Value) -> Iterator[Operation]:
        """A `tk.if`, as index arithmetic stays inside one."""
        name = self.unit.fresh("chosen")
        ops.Bind(name, Element.U32, Index.of(2)).create([emit.resize(condition, 32)])
        with ops.If(symbol(name)).build() as branch:
            yield branch

    def _set_registers(self, change: str, role: int) -> None:
        if self.head.registers:
            emit.intrinsic(f"nvvm.setmaxnreg.{change}.sync.aligned.u32", None, emit.i32(self.head.registers[role]))

    def _turn_barrier(self, later: int) -> Value:
        warpgroup = symbol(WAVE) // (ptx.WARPGROUP // ptx.WARP) + later
        return emit.index(_FIRST_TURN_BARRIER + warpgroup % (self.block // ptx.WARPGROUP))

    def _adopt(self, role: int, parent: Operation, region: int, cursors: dict[str, _Cursor], thread: Value) -> None:
        body = children(self.roles, role)
        move_into(body, parent, region)
        kinds = (TakeStage, ReleaseStage, AwaitMma, TakeTurn, PassTurn, ops.Barrier)
        for operation in [found for child in body for found in find(child, *(kind.OP_NAME for kind in kinds))]:
            with replacing(operation):
                match read(operation):
                    case TakeStage(barriers=barriers, name=name):
                        cursor = cursors[barriers]
                        ops.Bind(name, Element.U32, Index.of(cursor.ring.stages)).create([cursor.take()])
                    case ReleaseStage(barriers=barriers, behind=behind, limits=limits, fenced=fenced):
                        if fenced:
                            ptx.fence_proxy()
                        cursors[barriers].release(behind, emit.test(limits), emit.binary("and", thread, ptx.WARP - 1))
                    case AwaitMma(pending=pending, accumulators=accumulators):
                        await_products(fragments := Fragments(self.unit), pending, accumulators)
                        fragments.store()
                    case TakeTurn():
                        ptx.run(f"bar.sync $0, {2 * ptx.WARPGROUP};", self._turn_barrier(0))
                    case PassTurn(limits=limits):
                        when = emit.test(limits) if limits else None
                        ptx.run(f"bar.arrive $0, {2 * ptx.WARPGROUP};", self._turn_barrier(1), when=when)
                    case _:
                        barrier, threads = emit.i32(_CONSUMERS_BARRIER), emit.i32(self.block)
                        emit.intrinsic("nvvm.barrier.cta.sync.aligned.count", None, barrier, threads)
