"""Makes each grid an `llvm.func` and a launch of it, resolving every name and formula.

    tk.grid {axes = [group.id < div(N + 255, 256)]} {       llvm.func @move(%src: !llvm.ptr<1>, %N: i32) {
      %p = tk.address {buffer = "src", offset = "..."}   ->    %p = llvm.getelementptr %src[...]
    }                                                       }
                                                            tk.host_step {step = {kind = "Launch", ...}}

Whatever the host can compute becomes an argument. The most used come first, as only the first few are preloaded.
Those that a launch has no room for are read from a table in device memory.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from mlir import ir
from mlir.dialects import llvm, scf

from tilekernel.core import records
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index, at_least
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import (
    DECLARED,
    Operation,
    Type,
    Value,
    before,
    children,
    replacing,
    span_of,
)
from tilekernel.passes.ir.scope import Scope, block_size
from tilekernel.passes.ir.tiles import lds_footprint, tile_bytes
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.blocks import CLUSTERED, GROUP, THREAD, WAVE
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip
from tilekernel.passes.threads.code.index_code import IndexCode

_MAX_IMMEDIATE = 2**23


def run(unit: Unit) -> None:
    grids = unit.steps(ops.Grid)
    stem = re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):x}", ops.Kernel.of(unit.kernel).name)
    parameters = {each.name: each for each in map(ops.Parameter.of, unit.steps(ops.Parameter))}
    for number, grid in enumerate(grids):
        with replacing(grid):
            # The prefix keeps a kernel's name from being a keyword of PTX or of the assembler.
            symbol = f"tk_{stem}" + f"_{number}" * (len(grids) > 1)
            launch = _Outliner(unit, grid, symbol, parameters).outline()
            ops.HostStep(launch).create()


def _argument_type(argument: records.Argument) -> Type:
    match argument:
        case records.PointerArgument():
            return emit.pointer(emit.ADDRESS_SPACES["global"])
        case records.IndexArgument():
            return emit.integer(argument.bits)
        case records.ScalarArgument() if argument.type.is_complex:
            return emit.vector(2, emit.storage(argument.type))
        case records.ScalarArgument():
            return emit.integer(max(argument.type.bits, 32))
    return emit.pointer(0)


def _argument_size(argument: records.Argument) -> int:
    match argument:
        case records.PointerArgument():
            return 8
        case records.IndexArgument():
            return argument.bits // 8
        case records.ScalarArgument():
            return max(argument.type.whole_bytes, 4)
    return 128


def _offsets(arguments: Sequence[records.Argument]) -> list[int]:
    """The offset in bytes of each argument, and then of their end."""
    offsets = [0]
    for size in map(_argument_size, arguments):
        offsets[-1] += -offsets[-1] % min(size, 64)
        offsets.append(offsets[-1] + size)
    return offsets


def _common_block(users: Sequence[Operation], entry: Any) -> Any:
    """The innermost block that holds all of `users`."""
    paths = [[user.operation.block] for user in users] or [[entry]]
    for path in paths:
        while path[0] != entry:
            path.insert(0, path[0].owner.operation.block)
    return [blocks[0] for blocks in zip(*paths) if all(block == blocks[0] for block in blocks)][-1]


def _stretches(loop: Operation) -> Sequence[int]:
    """In a loop over tiles, where the code before a scheduled main loop starts, and the code after it.

    Each works out its addresses from the thread's number afresh. LLVM would otherwise do so once for all tiles, and
    keep them in registers that the main loop needs.
    """
    body = children(loop) if ops.For.of(loop).independent else ()
    inner = [number for number, each in enumerate(body) if any(map(ops.PinOrder.within, ops.For.within(each)))]
    return [0, inner[-1] + 1] if inner else []


class _Outliner:
    def __init__(self, unit: Unit, grid: Operation, symbol: str, parameters: Mapping[str, ops.Parameter]) -> None:
        self.unit, self.grid, self.symbol, self.parameters = unit, grid, symbol, parameters
        self.chip = Chip.of(unit)
        self.scope = Scope.of_grid(unit, grid)
        self.code = IndexCode(self.scope, self._argument)
        self.entry = grid.regions[0].blocks[0]
        self.arguments: dict[records.Argument, Value] = {}
        self.tiles: dict[str, ops.Tile] = {}
        self.rules: dict[type, Callable[[Any, Operation], Value]] = {
            ops.Eval: lambda op, operation: self.code.value(op.value, operation.result.type.width),
            ops.Uniform: lambda op, _: self.code.shared(
                op, op.value, lambda: self.chip.uniform(self.code.value(op.value, 32))
            ),
            ops.Test: lambda op, _: self.code.all_nonnegative(op.limits),
            ops.Argument: lambda op, _: self._argument(op.argument),
            ops.Barrier: lambda op, _: self._barrier(op),
            ops.PinOrder: lambda op, _: self.chip.pin_order(),
            ops.Among: lambda op, _: None,  # without `deal-accesses`, the accesses just come first
            ops.HandOver: lambda op, _: self.chip.hand_over(),
            ops.ClusterSignal: lambda op, _: self.chip.signal_cluster(self.code.named(WAVE)),
            ops.ClusterWait: lambda op, _: self.chip.wait_for_cluster(),
            ops.Priority: lambda op, _: self.chip.set_priority(op.level),
            ops.Bind: lambda op, operation: self.code.define(op.name, operation.operands[0], op.element.is_signed),
            ops.Tile: lambda op, _: self.tiles.update({op.name: op}),
            ops.Named: self._named,
            ops.Address: self._address,
            ops.Define: self._define,
            ops.For: self._for,
            ops.If: self._if,
        }

    def _barrier(self, op: ops.Barrier) -> None:
        if op.signals and op.waits:
            self.chip.barrier(op.global_memory)
        else:
            (self.chip.signal_barrier if op.signals else self.chip.wait_at_barrier)(op.global_memory)

    def outline(self) -> records.Launch:
        lds_bytes, lds_alignment = lds_footprint(self.grid)
        body, cluster = len(self.entry.operations), ops.Grid.of(self.grid).cluster
        with ir.InsertionPoint.at_block_begin(self.entry):
            self._thread = self.chip.thread_id()
            ids = {THREAD: self._thread, GROUP: self.chip.group_id()}
            if cluster > 1:
                ids[GROUP], ids[CLUSTERED] = self.chip.place_in_clusters(ids[GROUP])
            ids[WAVE] = self.chip.uniform(emit.binary("udiv", ids[THREAD], self.unit.target.wave))
        self._lower_block(self.entry, ids, skip=len(self.entry.operations) - body)
        uses = Counter({argument: sum(1 for _ in value.uses) for argument, value in self.arguments.items()})
        # Pointers lead: no access can start without them, and they need no padding there.
        order = sorted(uses, key=lambda a: (not isinstance(a, records.PointerArgument), -uses[a], -_argument_size(a)))
        order = self._within_limit(order)
        with before(self.unit.kernel), self.grid.location:
            if lds_bytes:
                self.chip.declare_lds(f"{self.symbol}_lds", lds_bytes, lds_alignment)
            self._build_function(order)
        grid = ops.Grid.of(self.grid)
        threads = block_size(self.grid) + grid.producers
        return records.Launch(self.symbol, grid.axes[0].extent, threads, lds_bytes, tuple(order), cluster, grid.early)

    def _within_limit(self, order: list[records.Argument]) -> list[records.Argument]:
        """The arguments that are passed directly. The others are loaded where they are needed."""
        room = self.unit.target.argument_bytes
        if _offsets(order)[-1] <= room:
            return order
        name = f"{self.symbol}.table"
        direct: list[records.Argument] = [a for a in order if isinstance(a, records.TensorMapArgument)]
        direct.append(records.PointerArgument(name))
        if (nbytes := _offsets(direct)[-1]) > room:
            raise CompileError(
                f"the tensor maps of this launch need {nbytes} bytes of arguments, and it takes {room}; "
                "use another `via`, or fewer tensors",
                span_of(self.grid),
            )
        tabled = [argument for argument in order if not isinstance(argument, records.TensorMapArgument)]
        table = self._argument(direct[-1])
        for argument, offset in zip(tabled, _offsets(tabled)):
            value = self.arguments[argument]
            with ir.InsertionPoint.at_block_begin(_common_block([use.owner for use in value.uses], self.entry)):
                address, size = emit.byte_offset(table, offset), _argument_size(argument)
                value.replace_all_uses_with(llvm.LoadOp(value.type, address, alignment=size, invariant=True).result)
        ops.HostStep(records.ArgumentTable(name, tuple(tabled))).create()
        return direct

    def _build_function(self, order: list[records.Argument]) -> None:
        kinds = [_argument_type(argument) for argument in order]
        signature = ir.Type.parse(f"!llvm.func<void ({', '.join(map(str, kinds))})>")
        function = llvm.LLVMFuncOp(self.symbol, ir.TypeAttr.get(signature))
        body = function.regions[0].blocks.append(*kinds)
        with ir.InsertionPoint(body):
            end = llvm.ReturnOp()
        for operation in children(self.grid):
            operation.move_before(end)
        for argument, value in zip(order, body.arguments):
            self.arguments[argument].replace_all_uses_with(value)
        self.chip.mark_kernel(function, self.grid, order)

    def _argument(self, argument: records.Argument) -> Value:
        if argument not in self.arguments:
            self.arguments[argument] = self.entry.add_argument(_argument_type(argument), self.grid.location)
        return self.arguments[argument]

    def _lower_block(
        self, block: Any, names: dict[str, Value], skip: int = 0, conditional: bool = False, starts: Sequence[int] = ()
    ) -> None:
        operations = [view.operation for view in list(block.operations)[skip:]]
        with ExitStack() as stack:
            state = stack.enter_context(self.code.block(conditional))
            for name, value in names.items():
                self.code.define(name, value, signed=False)
            for number, operation in enumerate(operations):
                if number in starts and (thread := self._thread_afresh(operation)):
                    state.cursor = thread.owner
                    state = stack.enter_context(self.code.redefined(THREAD, thread))
                state.cursor = operation
                if declared := DECLARED.get(operation.name):
                    self._lower(declared, operation)
                else:
                    for region in operation.regions:
                        for inner in region.blocks:
                            self._lower_block(inner, {}, conditional=emit.RARE in operation.attributes)

    def _thread_afresh(self, operation: Operation) -> Value | None:
        with before(operation):
            if (thread := self.chip.disguise(self._thread)) == self._thread:
                return None
            return emit.binary("and", thread, (1 << (block_size(self.grid) - 1).bit_length()) - 1)

    def _lower(self, declared: Any, operation: Operation) -> None:
        if declared not in self.rules:
            raise CompileError(f"{operation.name} must be lowered before outline-launches", span_of(operation))
        with replacing(operation):
            result = self.rules[declared](declared.of(operation), operation)
            if result is not None:
                operation.result.replace_all_uses_with(result)

    def _adopt(self, operation: Operation, region: int, block: Any) -> None:
        """Moves a `tk` op's lowered region into a block of the `scf` op that replaces it."""
        with ir.InsertionPoint(block):
            end = scf.YieldOp([])
        for child in children(operation, region):
            child.move_before(end)

    def _for(self, op: ops.For, operation: Operation) -> None:
        bits = self.code.width(op.count)
        count, body = self.code.value(op.count, bits), operation.regions[0].blocks[0]
        counter = body.add_argument(count.type, operation.location)
        self._lower_block(body, {op.name: counter}, starts=_stretches(operation))
        loop = scf.ForOp(emit.constant(count.type, 0), count, emit.constant(count.type, 1))
        emit.set_unrolling(loop, op.unrolled)
        self._adopt(operation, 0, loop.body)
        counter.replace_all_uses_with(loop.induction_variable)

    def _if(self, op: ops.If, operation: Operation) -> None:
        condition = self.code.nonzero(op.condition)
        for region in operation.regions:
            self._lower_block(region.blocks[0], {}, conditional=not op.likely)
        branch = scf.IfOp(condition, [], has_else=True)
        self._adopt(operation, 0, branch.then_block)
        self._adopt(operation, 1, branch.else_block)

    def _define(self, op: ops.Define, operation: Operation) -> None:
        self.code.define(op.name, self.code.value(op.value, self.code.width(op.bound)), signed=False)
        if op.tabulated:
            self.code.tabulated[op.name] = op.bound.offset

    def _named(self, op: ops.Named, operation: Operation) -> Value:
        if (value := self.code.named(op.name)) is not None:
            return value
        element = self.parameters[op.name].element
        value = self._argument(records.ScalarArgument(op.name, element))
        return value if element.is_complex else emit.bitcast(emit.resize(value, element.bits), emit.storage(element))

    def _address(self, op: ops.Address, operation: Operation) -> Value:
        buffer = self.tiles.get(op.buffer) or self.unit.buffer(op.buffer)
        if isinstance(buffer, ops.Tile) and buffer.space == "reg":
            return self._register_address(buffer, op.offset.offset)
        offset = buffer.element.nbytes(op.offset)
        if isinstance(buffer, ops.Tile):
            (base, start), bits = self._lds_base(buffer, operation.result.type), 32
            offset += start
        else:
            base, bits = self._argument(records.PointerArgument(buffer.memory)), self._offset_bits(buffer)
        # The constant goes last, where it becomes the instruction's immediate offset.
        immediate = offset.offset if abs(offset.offset) < _MAX_IMMEDIATE else 0
        variable = offset - immediate

        def build() -> Value:
            value = self.code.value(variable, bits)
            if isinstance(buffer, ops.Tensor):
                # AMD adds a 32-bit offset to a scalar base for free, but only an unsigned one.
                value = emit.resize(value, 64, signed=not self.scope.is_nonnegative(variable))
            return emit.byte_offset(base, value)

        pointer = self.code.shared((base, variable), variable, build)
        return emit.byte_offset(pointer, immediate) if immediate else pointer

    def _lds_base(self, tile: ops.Tile, kind: Type) -> tuple[Value, int]:
        """A pointer, and how many bytes past it the tile starts."""
        base = self.code.shared("lds", Index.of(0), lambda: llvm.AddressOfOp(kind, f"{self.symbol}_lds").result)
        start, reach = tile.lds_address, self.chip.lds_immediate_bytes
        assert start is not None
        if not (start and reach and start + tile_bytes(tile) > reach):
            return base, start
        # LLVM would add a constant to each access's offset, which then no longer fits and costs an instruction.
        hidden = self._argument(records.IndexArgument(Index.of(start), 32))
        return self.code.shared(("lds", start), Index.of(0), lambda: emit.byte_offset(base, hidden)), 0

    def _offset_bits(self, tensor: ops.Tensor) -> int:
        low, high = tensor.span()
        return 32 if self.unit.holds(at_least(2**31 - 2 * _MAX_IMMEDIATE, tensor.element.nbytes(high - low))) else 64

    def _register_address(self, tile: ops.Tile, position: int) -> Value:
        """Each fragment is a variable of its own, which LLVM then keeps in registers."""
        length = tile.layout.per_step
        fragment, within = divmod(position, length)

        def allocate() -> Value:
            kind = emit.register_type(tile.element, length)
            # After any loop or branch it would no longer be in the first block, and would stay in scratch memory.
            with ir.InsertionPoint.at_block_begin(self.entry):
                variable = llvm.AllocaOp(emit.pointer(self.chip.register_address_space), emit.i32(1), kind).result
            return variable if variable.type == emit.pointer(0) else emit.op("addrspacecast", emit.pointer(0), variable)

        return emit.byte_offset(self.code.at_entry((tile.name, fragment), allocate), tile.element.nbytes(within))
