"""Global memory as one launch sees it: the allocations that its arguments point to, and the races on them."""

from collections.abc import Iterable, Iterator

import numpy as np

from tilekernel.runtime.sim.faults import Fault, Kind
from tilekernel.runtime.sim.ir.types import Array
from tilekernel.runtime.sim.memory.access import Access, Bytes, Mode
from tilekernel.runtime.sim.memory.allocations import ADDRESS_SPACE, Allocation
from tilekernel.runtime.sim.memory.history import GlobalHistory
from tilekernel.runtime.sim.memory.ordering import Knowledge, Ordering
from tilekernel.runtime.sim.roster import WAVE_MASK

# Planes of a history: the last write, and the copy from LDS that is on its way to a cell.
_WRITTEN, _FILLING = "written", "filling"

_EVERY_ROW = slice(None)

# A stray address this close to an argument was probably meant for it, if only by way of a wrapped 32-bit offset.
_NEARBY = 1 << 36


class Region:
    def __init__(self, allocation: Allocation, name: str, waves_per_group: int) -> None:
        self.allocation, self.name = allocation, name
        self.start, self.end = allocation.address, allocation.end
        self.bytes = Bytes(allocation.data)
        self.history = GlobalHistory(len(allocation.data), self.start, waves_per_group)

    def describe(self, address: int) -> str:
        return f"byte {address - self.start} of {self.name} (address {address:#x})"


class Arguments:
    """What the batches of one launch share."""

    def __init__(self, pointers: Iterable[tuple[int, str]], device: str, waves_per_group: int) -> None:
        self.device = device
        self.published: dict[int, Knowledge] = {}
        names: dict[Allocation, str] = {}
        for address, name in pointers:
            if allocation := ADDRESS_SPACE.near(address):
                names.setdefault(allocation, allocation.label or name or "an argument")
        self.regions = [Region(allocation, name, waves_per_group) for allocation, name in names.items()]


class GlobalMemory:
    def __init__(self, arguments: Arguments, ordering: Ordering) -> None:
        self.arguments, self._ordering, self._roster = arguments, ordering, ordering.roster

    def load(self, access: Access, mode: Mode = Mode.READ) -> Array:
        result = None
        for region, part, rows in self.parts(access):
            found = region.bytes.read(self.visit(region, part, mode), access.width)
            if part is access:
                return found
            result = np.empty((len(access.lanes), access.width), np.uint8) if result is None else result
            result[rows] = found
        assert result is not None
        return result

    def store(self, access: Access, rows: Array, mode: Mode = Mode.WRITE) -> None:
        for region, part, chosen in self.parts(access):
            offsets = self.visit(region, part, mode, rows[chosen])
            region.bytes.write(offsets, rows[chosen])
            if mode is Mode.WRITE:
                stamps = part.stamps[:, None]
                region.history.set(_WRITTEN, part, offsets, stamps)
                winners = region.history.get(_WRITTEN, part, offsets)
                if (lost := winners != stamps).any():
                    self._check_overwrite(region, part, lost, winners, rows[chosen])

    def begin_drain(self, access: Access) -> None:
        for region, part, _ in self.parts(access):
            self.visit(region, part, Mode.READ)

    def begin_fill(self, access: Access) -> None:
        for region, part, _ in self.parts(access):
            region.history.set(_FILLING, part, self.visit(region, part, Mode.WRITE), part.stamps[:, None])

    def end_fill(self, access: Access, issued: Array, rows: Array) -> None:
        for region, part, _ in self.parts(access):
            region.history.release(_FILLING, part, part.addresses - region.start, issued[0])
        self.store(access, rows)

    def parts(self, access: Access) -> Iterator[tuple[Region, Access, Array | slice]]:
        """Splits `access` by region, giving the rows of each part. All of it must be in bounds."""
        regions = self.arguments.regions
        for region in regions:
            if region.start <= access.low and access.high <= region.end:
                yield region, access, _EVERY_ROW
                return
        inside = [(access.addresses >= r.start) & (access.addresses <= r.end - access.width) for r in regions]
        covered = np.any([*inside, np.zeros(len(access.lanes), np.bool_)], axis=0)
        if not covered.all():
            raise self._out_of_bounds(access, int(covered.argmin()))
        yield from ((region, access.only(rows), rows) for region, rows in zip(regions, inside) if rows.any())

    def visit(self, region: Region, access: Access, mode: Mode, rows: Array | None = None) -> Array:
        """Checks an access against the earlier ones, and returns its offsets in the region."""
        offsets, history = access.addresses - region.start, region.history
        if (
            mode is not Mode.WRITE
            and history.has(_FILLING)
            and (copies := history.get(_FILLING, access, offsets)).any()
        ):
            if (self._is_foreign(copies, access) & (copies != 0)).any():
                raise self._race(region, access, copies != 0, copies)
            raise self._fault(Kind.NOT_WAITED, "the copy may still be on its way", region, access, copies != 0, copies)
        if history.has(_WRITTEN):
            writers = history.get(_WRITTEN, access, offsets)
            unordered = self._ordering.unordered_in_global(writers, access, are_writes=True, atomic=False)
            if unordered is not None:
                self._check_overwrite(region, access, unordered, writers, rows)
        for earlier in history.conflicts(mode):
            atomic = earlier is not Mode.READ
            for visitors in history.visitors(earlier, access, offsets):
                unordered = self._ordering.unordered_in_global(visitors, access, are_writes=False, atomic=atomic)
                if unordered is not None:
                    raise self._race(region, access, unordered, visitors)
        if mode is not Mode.WRITE:
            history.log(mode, access, offsets)
        if mode is Mode.NARROW_ATOMIC:
            self._check_scope(region, access, offsets, Mode.ATOMIC)
        if mode is Mode.NARROW_ATOMIC or mode is Mode.ATOMIC:
            self._check_scope(region, access, offsets, Mode.NARROW_ATOMIC)
        return offsets

    def _check_scope(self, region: Region, access: Access, offsets: Array, earlier: Mode) -> None:
        for visitors in region.history.visitors(earlier, access, offsets):
            unordered = self._ordering.unordered_in_global(visitors, access, are_writes=False, atomic=True)
            if unordered is not None and (foreign := unordered & self._is_foreign(visitors, access)).any():
                detail = "two workgroups update it, one with a scope narrower than `agent`"
                raise self._fault(Kind.NARROW_SCOPE, detail, region, access, foreign, visitors)

    def _check_overwrite(
        self, region: Region, access: Access, unordered: Array, writers: Array, rows: Array | None
    ) -> None:
        """Waves of one workgroup may write the same bytes to one place."""
        if rows is not None:
            differs = region.bytes.read(access.addresses - region.start, access.width) != rows
            unordered &= region.history.per_cell(differs) | self._is_foreign(writers, access)
        if unordered.any():
            raise self._race(region, access, unordered, writers)

    def _is_foreign(self, earlier: Array, access: Access) -> Array:
        per_group = self._ordering.per_group
        foreign: Array = (earlier & WAVE_MASK) // per_group != (access.stamps[:, None] & WAVE_MASK) // per_group
        return foreign

    def _race(self, region: Region, access: Access, unordered: Array, earlier: Array) -> Fault:
        if (foreign := unordered & self._is_foreign(earlier, access)).any():
            return self._fault(Kind.RACE, "nothing orders these two", region, access, foreign, earlier)
        detail = "no barrier with a fence on global memory orders these two"
        return self._fault(Kind.MISSING_BARRIER, detail, region, access, unordered, earlier)

    def _fault(self, kind: Kind, detail: str, region: Region, access: Access, wrong: Array, earlier: Array) -> Fault:
        row, column = np.argwhere(wrong)[0]
        place = region.describe(int(access.addresses[row]) + region.history.byte(column))
        sides = [self._roster.side(access.stamps[row]), self._roster.side(earlier[row, column])]
        return Fault(kind, f"at {place}, {detail}", sides)

    def _out_of_bounds(self, access: Access, row: int) -> Fault:
        address = int(access.addresses[row])
        detail = f"{access.width} bytes at address {address:#x}, far from every argument"
        distances = {region: max(region.start - address, address - region.end) for region in self.arguments.regions}
        if distances and distances[nearest := min(distances, key=distances.__getitem__)] < _NEARBY:
            detail = f"{access.width} bytes at {nearest.describe(address)}, which has {nearest.end - nearest.start}"
        return Fault(Kind.OUT_OF_BOUNDS, detail, [self._roster.side(access.stamps[row])])
