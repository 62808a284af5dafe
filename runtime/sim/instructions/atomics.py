"""Atomic updates. Lanes that meet at one address take their turns in the order of their numbers."""

from collections.abc import Callable, Iterator

import numpy as np

from tilekernel.core.launch_facts import Memory
from tilekernel.runtime.sim.batch import Batch
from tilekernel.runtime.sim.chips import Chip, Has
from tilekernel.runtime.sim.faults import Fault, Kind, Unsupported
from tilekernel.runtime.sim.instructions import floats
from tilekernel.runtime.sim.instructions.loads import space_of
from tilekernel.runtime.sim.instructions.synchronization import Fences, Scope
from tilekernel.runtime.sim.instructions.waits import counted_access
from tilekernel.runtime.sim.ir.records import Instruction
from tilekernel.runtime.sim.ir.types import GLOBAL, LDS, Array, Type
from tilekernel.runtime.sim.memory.access import Access, Bytes, Mode
from tilekernel.runtime.sim.memory.global_memory import Region
from tilekernel.runtime.sim.rules import Compute, effect
from tilekernel.runtime.sim.values import from_bytes, to_bytes

Combine = Callable[[Array, Array], Array]

_COMBINE: dict[str, Combine] = {
    "xchg": lambda old, new: new,
    "add": np.add,
    "sub": np.subtract,
    "and": np.bitwise_and,
    "nand": lambda old, new: ~(old & new),
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "umin": np.minimum,
    "umax": np.maximum,
    "uinc_wrap": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "udec_wrap": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "usub_cond": lambda old, new: np.where(old >= new, old - new, old),
    "usub_sat": lambda old, new: np.maximum(old, new) - new,
    "fadd": np.add,
    "fsub": np.subtract,
    "fmin": floats.minnum,
    "fmax": floats.maxnum,
    "fminimum": floats.minimum,
    "fmaximum": floats.maximum,
}

# PCIe carries only these, so LLVM needs a promise before it uses the chip's own instruction for any other.
_SAFE_ANYWHERE = ("xchg", "add", "cmpxchg")
_FINE_GRAINED = (Memory.FINE_GRAINED, Memory.PINNED_HOST, Memory.MANAGED)
_REMOTE = (Memory.PINNED_HOST, Memory.MANAGED, Memory.PEER)


class _Site:
    """The part that `atomicrmw` and `cmpxchg` share: checks, fences, and finding the bytes."""

    def __init__(self, op: Instruction, name: str) -> None:
        self.op, self.name, self.fences = op, name, Fences(op)
        self.space, self.type = space_of(op.operands[0]), op.operands[1].type
        if self.space not in (GLOBAL, LDS) or not self.type.is_native:
            raise Unsupported("an atomic outside global memory and LDS, or of an odd width")
        if self.fences.scope < Scope.WORKGROUP:
            raise Unsupported("an atomic with a scope narrower than a workgroup")

    def visit(self, batch: Batch, pointer: Array) -> Iterator[tuple[Bytes, Array, Array | slice]]:
        """Yields the memory and offsets of each part of the access, and its rows."""
        self.fences.release(batch)
        access = batch.access(self.op, "atomic", batch.active(pointer), self.type.size, self.type.size)
        if self.space == LDS:
            yield batch.lds.bytes, batch.lds.update(access), slice(None)
        else:
            mode = Mode.ATOMIC if self.fences.scope >= Scope.AGENT else Mode.NARROW_ATOMIC
            for region, part, rows in batch.globals.parts(access):
                self._check_allocation(batch, region, part)
                yield region.bytes, batch.globals.visit(region, part, mode), rows
        batch.count(self.space, access, is_write=True)
        self.fences.exchange(batch, self.space, access, reads=True, writes=True)
        self.fences.acquire(batch)

    def _check_allocation(self, batch: Batch, region: Region, access: Access) -> None:
        device, promises = batch.globals.arguments.device, self.op.metadata
        kind = region.allocation.kind_for(device)
        broken = ("amdgpu.no.fine.grained.memory" in promises and kind in _FINE_GRAINED) or (
            "amdgpu.no.remote.memory" in promises and kind in _REMOTE
        )
        if broken and self.name not in _SAFE_ANYWHERE and (self.type.is_float or kind in _REMOTE):
            problem, detail = Kind.FINE_GRAINED, f"where the chip's own `{self.name}` may do nothing"
        elif region.allocation.is_shared(device) and self.fences.scope < Scope.SYSTEM:
            problem = Kind.NARROW_SCOPE
            detail = f"shared beyond this device, but the scope is `{self.fences.scope.name.lower()}`, not `system`"
        else:
            return
        place = f"{region.describe(int(access.addresses[0]))} is {kind.name.lower().replace('_', ' ')} memory"
        raise Fault(problem, f"{place}, {detail}", [batch.roster.side(access.stamps[0])])


def _elements(memory: Bytes, offsets: Array, type: Type, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    """The memory as an array of `dtype`, and the places in it of each row's elements."""
    size = dtype.itemsize
    skew = int(offsets[0]) % size
    cells = memory.data[skew : skew + (len(memory.data) - skew) // size * size].view(dtype)
    return cells, (offsets[:, None] // size + np.arange(max(type.count, 1))).ravel()


def _update_in_turn(cells: Array, places: Array, operands: Array, combine: Combine) -> Array:
    """Returns what each update found."""
    order = places.argsort(kind="stable")
    places, operands = places[order], operands[order]
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    ends = np.append(starts[1:], len(places))
    found = np.empty_like(operands)
    if combine is np.add and operands.dtype.kind == "u":
        before = operands.cumsum(dtype=operands.dtype) - operands
        found[order] = cells[places] + before - before[starts].repeat(ends - starts)
        np.add.at(cells, places, operands)
        return found
    while len(starts):
        found[order[starts]] = old = cells[places[starts]]
        cells[places[starts]] = combine(old, operands[starts])
        more = starts + 1 < ends
        starts, ends = starts[more] + 1, ends[more]
    return found


def _update_by_pairs(cells: Array, places: Array, operands: Array, combine: Combine) -> None:
    """For a `combine` whose order does not matter: halves the updates to each place until one is left."""
    order = places.argsort(kind="stable")
    places, operands = places[order], operands[order]
    parity = 0
    while (same := places[1:] == places[:-1]).any():
        left = same[parity::2].nonzero()[0] * 2 + parity
        operands[left] = combine(operands[left], operands[left + 1])
        places, operands, parity = np.delete(places, left + 1), np.delete(operands, left + 1), 1 - parity
    cells[places] = combine(cells[places], operands)


def _add_flushing(old: Array, new: Array) -> Array:
    return floats.flushed(floats.flushed(old) + floats.flushed(new))


@effect("atomicrmw")
def _read_modify_write(op: Instruction, chip: Chip) -> Compute:
    name = next((word for word in op.words if word in _COMBINE), None)
    if name is None:
        raise Unsupported("the simulator does not know this atomic operation")
    site, combine = _Site(op, name), _COMBINE[name]
    type = site.type
    # gfx90a's own f32 add flushes denormals in global memory, and this mark lets LLVM use it.
    if "amdgpu.ignore.denormal.mode" in op.metadata and Has.CDNA2_ONLY in chip.features and site.space == GLOBAL:
        combine = _add_flushing if name == "fadd" and type.dtype == np.float32 else combine
    dtype = np.dtype(f"i{type.size}") if name in ("min", "max") else type.dtype

    def update(batch: Batch, pointer: Array, value: Array) -> Array:
        operands = batch.active_rows(to_bytes(value, type)).view(dtype)
        found = np.zeros_like(operands)
        for memory, offsets, rows in site.visit(batch, pointer):
            cells, places = _elements(memory, offsets, type, dtype)
            if not op.is_used and isinstance(combine, np.ufunc):
                combine.at(cells, places, operands[rows].ravel())
            elif not op.is_used and name.startswith(("fmin", "fmax")):
                _update_by_pairs(cells, places, operands[rows].ravel(), combine)
            else:
                found[rows] = _update_in_turn(cells, places, operands[rows].ravel(), combine).reshape(len(offsets), -1)
        if op.is_used and np.array_equal(combine(found, operands).view(np.uint8), found.view(np.uint8)):
            batch.roster.changes -= 1  # it only polled
        return from_bytes(batch.all_rows(found).view(np.uint8), type)

    return counted_access(op, chip, site.space, type.size, update)


@effect("cmpxchg")
def _compare_and_swap(op: Instruction, chip: Chip) -> Compute:
    site = _Site(op, "cmpxchg")

    def swap(batch: Batch, pointer: Array, expected: Array, new: Array) -> tuple[Array, Array]:
        expected, new = batch.active(expected), batch.active(new)
        found = np.empty_like(expected)
        for memory, offsets, rows in site.visit(batch, pointer):
            cells, places = _elements(memory, offsets, site.type, site.type.dtype)
            found[rows] = _swap_matches_first(cells, places, expected[rows], new[rows])
        succeeded = found == expected
        batch.roster.changes -= not succeeded.any()
        return batch.all_rows(found), batch.all_rows(succeeded)

    return counted_access(op, chip, site.space, site.type.size, swap)


def _swap_matches_first(cells: Array, places: Array, expected: Array, new: Array) -> Array:
    """Lanes that can succeed go first, so the others fail all at once, and with the latest value."""
    found, left = expected.copy(), np.arange(len(places))
    while (matches := cells[places[left]] == expected[left]).any():
        changing = left[matches & (new[left] != expected[left])]
        winners = changing[np.unique(places[changing], return_index=True)[1]]
        cells[places[winners]] = new[winners]
        left = np.union1d(left[~matches], np.setdiff1d(changing, winners))
    found[left] = cells[places[left]]
    return found
