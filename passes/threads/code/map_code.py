"""The code of one thread for a map: its loads, its arithmetic and its stores, a step at a time."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.ir.limits import Inside, stored_where_updated, with_explicit_limits
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import integer_range
from tilekernel.passes.layout.blocks import STEP, Blocks
from tilekernel.passes.layout.conversions import registers_read
from tilekernel.passes.threads.atomic.writer import AtomicWriter
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Chip, Place
from tilekernel.passes.threads.code.conversions import convert, interleave
from tilekernel.passes.threads.code.fragments import Fragments
from tilekernel.passes.threads.code.groups import Groups
from tilekernel.passes.threads.code.lanes import Lanes, vector_type
from tilekernel.passes.threads.code.map_arithmetic import MapArithmetic
from tilekernel.passes.threads.code.memory_access import MemoryAccess, funnel
from tilekernel.passes.threads.code.nibbles import NibbleAccess
from tilekernel.passes.threads.code.points import Points
from tilekernel.passes.threads.code.runs import Spot


class MapCode:
    """What the steps of one map share."""

    def __init__(
        self, scope: Scope, written: set[str], statement: st.Statement, head: ops.Map, blocks: Blocks | None = None
    ) -> None:
        """`blocks` take the place of the map's layout."""
        self.unit, self.written, self.head = scope.unit, written, head
        self.chip = Chip.of(self.unit)
        self.statement = with_explicit_limits(statement)
        if blocks is None:
            assert head.layout is not None
            blocks = head.layout.blocks(leaders=self._writes_memory())
        self.points = Points(scope, self.statement, blocks)
        all_steps = Groups(blocks.steps * blocks.per_step, self._registers_of_all_steps)
        self.arithmetic = MapArithmetic(self.unit, self.statement, all_steps)

    def _registers_of_all_steps(self, node: st.Expr) -> list[int] | None:
        if isinstance(node, st.Access) and self.unit.space(node.buffer) == "reg":
            return [register for step in range(self.points.layout.steps) for register in self.registers(node, step)]
        return None

    def _writes_memory(self) -> bool:
        """Then only one of the threads that hold copies of a point takes it."""
        return self.unit.space(self.statement.target.buffer) != "reg"

    def run_steps(self, numbers: list[Index]) -> None:
        if not self._branches_whole_steps():
            return self._run([Step(self, number) for number in numbers])
        per_point = tuple(limit for limit in self.points.active if self.points.varies(limit))
        for number in numbers:
            whole = (
                self.points.general(limit).substitute({STEP: number})
                for limit in self.points.active
                if limit not in per_point
            )
            with emit.where(self.points.scope.needed(whole)):
                self._run([Step(self, number, per_point)])

    def _branches_whole_steps(self) -> bool:
        """An idle thread skips a step at once where that holds up no load from global memory."""
        spaces = [self.unit.space(access.buffer) for access in [self.statement.target, *self.statement.reads()]]
        idles = self.points.scope.needed(map(self.points.general, self.points.active))
        return bool(idles) and spaces[0] != "reg" and set(spaces[1:]) == {"lds"} and not self.statement.combine

    def _run(self, steps: list["Step"]) -> None:
        for step in steps:
            step.gather()
        for step in steps:
            step.issue(self.statement.value)
        target, value = self.statement.target, self.statement.value
        if self.statement.combine:
            updates = [(step.spots(target), step.evaluate(value)) for step in steps]
            writer = AtomicWriter(self.memory(target, "store"), self.statement)
            if self.statement.into:
                self._store_old_values(steps, writer.fetch(updates))
            else:
                writer.write(updates)
        else:
            for step in steps:
                step.write(step.evaluate(value))

    def _store_old_values(self, steps: list["Step"], found: list[Value]) -> None:
        into = stored_where_updated(self.statement)
        for step, old in zip(steps, found):
            stored = convert(old, self.statement.target.type, into.type, self.arithmetic.floats)
            self.memory(into, "store").store(step.spots(into), Lanes.of(stored, into.type, step.count))

    def memory(self, access: st.Access, side: str) -> MemoryAccess:
        """`side` is `load` or `store`."""
        buffer, schedule = self.unit.buffer(access.buffer), self.statement.schedule
        place = Place(self.unit.space(access.buffer), access.buffer, Index.of(0), buffer.element.whole_bytes)
        if isinstance(buffer, ops.Tensor):
            constant = not (buffer.name in self.written or buffer.volatile or self.unit.may_alias())
            cache, reach = str(schedule.get(f"{side}_cache", "default")), schedule.get("scope")
            unordered = self.head.unordered and side == "store"
            place = Place(
                "global",
                buffer.name,
                place.offset,
                place.alignment,
                cache,
                str(reach) if reach else None,
                constant,
                unordered,
            )
        widest = schedule.get("read" if side == "load" else "write", MAX_ACCESS_BYTES)
        assert isinstance(widest, int)
        if isinstance(buffer, ops.Tensor) and buffer.packed:
            is_written = buffer.name in self.written
            return NibbleAccess(self.chip, self.points.scope, buffer, place, widest, is_written=is_written)
        return MemoryAccess(self.chip, self.points.scope, buffer, place, widest)

    def registers(self, access: st.Access, step: int) -> tuple[int, ...]:
        """For each point of a step's block, which of the thread's registers holds what it reads of a register tile."""
        tile, axes, count = self.unit.tile(access.buffer), self.statement.axes, self.points.layout.per_step
        found = registers_read(tile.layout, tile.shape, access.at, axes, self.head.layout, self._writes_memory())
        assert found is not None, f"a thread reads elements of {tile.name} that it does not hold"
        return found[step * count : (step + 1) * count]


class Step:
    """One step of one thread."""

    def __init__(self, code: MapCode, number: Index, active: tuple[Index, ...] | None = None) -> None:
        """`active` holds the limits that keep idle threads out, if a branch has dealt with some."""
        self.code, self.number, self.active = code, number, code.points.active if active is None else active
        self.points, self.count = code.points, code.points.layout.per_step
        self.gathered: dict[str, dict[tuple[int, ...], Index]] = {}
        self._issued: dict[st.Access, Callable[[], Lanes]] = {}
        self._values: dict[st.Expr, Lanes] = {}
        self._groups = Groups(self.count, self._sources)
        self._inside = Inside(self._holds, emit.binary, self._choose_mask)

    def spots(self, access: st.Access) -> list[Spot]:
        limits = (*access.limits, *self.active)
        return self.points.spots(self.points.offset(access), limits, self.number, self.gathered)

    def gather(self) -> None:
        for gather in self.code.statement.gathers:
            lanes, symbols = self.evaluate(gather.value), {}
            for number, point in enumerate(self.points.block):
                if (key := self.points.gather_key(gather.name, point)) not in symbols:
                    name = self.code.unit.fresh(gather.name)
                    ops.Bind(name, lanes.element).create([lanes.scalar(number)])
                    self.points.scope.ranges[name], symbols[key] = integer_range(lanes.element), symbol(name)
            self.gathered[gather.name] = symbols

    def issue(self, node: st.Expr, exact: bool = False) -> None:
        for access in st.walk(node):
            if isinstance(access, st.Access) and access not in self._issued:
                self._issued[access] = self._load(access, exact)

    def _load(self, access: st.Access, exact: bool) -> Callable[[], Lanes]:
        code = self.code
        exact = exact or not (code.head.loose or set(access.limits) <= set(code.statement.target.limits))
        if code.unit.space(access.buffer) == "reg":
            lanes = Fragments(code.unit).pick(access.buffer, code.registers(access, self.number.offset))
            return lambda: self._zero_outside(lanes, access.limits if exact else ())
        if straddled := self.points.straddled(access):
            return self._load_straddled(*straddled)
        return code.memory(access, "load").load(self.spots(access), exact)

    def _zero_outside(self, lanes: Lanes, limits: tuple[Index, ...]) -> Lanes:
        if not self.points.scope.needed(map(self.points.general, limits)):
            return lanes
        mask = self._holds(limits)
        value = emit.select(interleave(mask, mask) if lanes.element.is_complex else mask, lanes.vector(), 0)
        return Lanes.of(value, lanes.element, self.count)

    def _load_straddled(self, first: st.Access, second: st.Access, skew: Index) -> Callable[[], Lanes]:
        halves = [self.code.memory(half, "load").load(self.spots(half), exact=False) for half in (first, second)]
        skew_bytes = first.type.nbytes(self.points.scope.simplify(skew.substitute({STEP: self.number})))

        def finish() -> Lanes:
            pieces = [half().raw(self.code.chip) for half in halves]
            return Lanes.of(funnel(pieces, skew_bytes, MAX_ACCESS_BYTES), first.type, self.count)

        return finish

    def write(self, lanes: Lanes) -> None:
        code, target = self.code, self.code.statement.target
        if code.unit.space(target.buffer) == "reg":
            fragments = Fragments(code.unit)
            fragments.fill(target.buffer, lanes, self.number.offset)
            fragments.store()
        else:
            code.memory(target, "store").store(self.spots(target), lanes)

    def give(self, node: st.Expr, lanes: Lanes) -> None:
        """Has `node` stand for values that the caller holds."""
        self._values[node] = lanes
        self._groups.give(node, lanes.places)

    def evaluate(self, root: st.Expr) -> Lanes:
        return self.evaluate_all([root])[0]

    def evaluate_all(self, roots: Sequence[st.Expr]) -> list[Lanes]:
        for node in st.landmarks(*roots):
            if node not in self._values:
                self._values[node] = self._lanes(node)
        return list(map(self._lanes, roots))

    def _lanes(self, node: st.Expr) -> Lanes:
        if node in self._values:
            return self._values[node]
        if isinstance(node, st.Access):
            self.issue(node, exact=True)
            return self._values.setdefault(node, self._issued[node]())
        if isinstance(node, st.Apply) and node.op not in ("where", "bitcast"):
            return self.code.arithmetic.apply(node, self._lanes, self._groups, self._values)
        value = self._constant(node) if isinstance(node, st.Constant) else self._compute(node)
        return Lanes.of(value, node.type, self.count)

    def _vector(self, node: st.Expr) -> Value:
        return self._lanes(node).vector()

    def _constant(self, node: st.Constant) -> Value:
        kind = emit.vector(self.count, emit.storage(node.type))
        if node.type.is_complex:
            return interleave(emit.constant(kind, node.value), emit.constant(kind, 0))
        return emit.constant(
            kind, int(np.array(node.value, node.type.dtype).view("u1")) if node.type.is_fp8 else node.value
        )

    def _compute(self, node: st.Expr) -> Value:
        match node:
            case st.Scalar() if node.type.is_complex:
                pair = ops.Named(node.name).create(result=vector_type(node.type, 1)).result
                return emit.shuffle(pair, pair, [0, 1] * self.count)
            case st.Scalar():
                return emit.splat(ops.Named(node.name).create(result=emit.storage(node.type)).result, self.count)
            case st.IndexValue():
                return self._index(node.index, 64)
            case st.Convert(operand=st.IndexValue(index=index)) if self.points.scope.fits_i32(
                self.points.general(index)
            ):
                return convert(self._index(index, 32), Element.I32, node.type, self.code.arithmetic.floats)
            case st.Convert() if node.operand.type is Element.BF16:
                return convert(self._lanes(node.operand).widened(), Element.F32, node.type, self.code.arithmetic.floats)
            case st.Convert():
                return convert(self._vector(node.operand), node.operand.type, node.type, self.code.arithmetic.floats)
            case st.Apply(op="where", operands=(condition, then, otherwise)):
                return self._select(emit.compare("ne", self._vector(condition), 0), then, otherwise)
            case st.Apply(op="bitcast", operands=(operand,)):
                return emit.bitcast(self._vector(operand), vector_type(node.type, self.count))
            case st.Pad():
                return self._select(self._inside.kept(node), node.operand, node.fill)
        raise ValueError(f"a {type(node).__name__} must be lowered before lower-maps")

    def _sources(self, node: st.Expr) -> Sequence[Hashable] | None:
        if isinstance(node, st.IndexValue) and not self.points.varies(node.index):
            return [0] * self.count
        return self._lanes(node).places if isinstance(node, st.Access) else None

    def _index(self, index: Index, bits: int) -> Value:
        spots = self.points.spots(index, (), self.number, self.gathered)
        return emit.from_elements([emit.index(spot.position, bits) for spot in spots])

    def _select(self, mask: Value, then: st.Expr, otherwise: st.Expr) -> Value:
        """Selects integers, so that no float instruction can quieten a NaN."""
        if then.type.is_complex:
            mask = interleave(mask, mask)
        first, second = self._vector(then), self._vector(otherwise)
        word = emit.integer(emit.storage(then.type).width)
        return emit.bitcast(
            emit.select(mask, emit.cast("bitcast", first, word), emit.cast("bitcast", second, word)), first.type
        )

    def _holds(self, limits: tuple[Index, ...]) -> Value:
        if not limits:
            return emit.constant(emit.vector(self.count, emit.integer(1)), 1)
        spots = self.points.spots(Index.of(0), limits, self.number, self.gathered)
        return emit.from_elements([emit.test(spot.conditions) for spot in spots])

    def _choose_mask(self, condition: st.Expr, then: Value, otherwise: Value) -> Value:
        return emit.select(emit.compare("ne", self._vector(condition), 0), then, otherwise)
