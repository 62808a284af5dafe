"""Steps the waves of one compute unit round a loop, and counts what keeps the matrix units idle.

Each wave issues in order. Of the waves that could issue, the one with the highest priority goes first, and then the
oldest. SIMDs take turns. Every shared part is a queue that serves in order of issue.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tilekernel.compiler.codegen.timing.rates import SIMDS, Rates
from tilekernel.compiler.codegen.timing.steps import Kind, Step

_WARM_UP, _COUNTED = 4, 8  # iterations of each wave


class Cause(StrEnum):
    """Why a matrix unit is idle: what held up the wave that issued its next instruction."""

    LOAD_DATA = "waiting for global loads"
    LOAD_QUEUE = "issuing global loads"
    LDS_DATA = "waiting for LDS"
    LDS_QUEUE = "issuing LDS accesses"
    BARRIER = "barriers"
    VECTOR = "vector instructions"
    SCALAR = "scalar instructions"
    MATRIX = "matrix instructions below the full rate"
    EMPTY = "SIMDs with no wave"


_CAUSES = {
    Kind.MATRIX: Cause.MATRIX,
    Kind.VECTOR: Cause.VECTOR,
    Kind.LDS: Cause.LDS_QUEUE,
    **dict.fromkeys((Kind.GLOBAL, Kind.TENSOR), Cause.LOAD_QUEUE),
    **dict.fromkeys((Kind.SCALAR, Kind.WAIT, Kind.PRIORITY), Cause.SCALAR),
    **dict.fromkeys((Kind.SIGNAL, Kind.MEET), Cause.BARRIER),
}


@dataclass
class _Simd:
    matrix_free: float = 0
    vector_free: float = 0


@dataclass
class _Pair:
    """Two SIMDs, which share a way to LDS."""

    queue: deque[float]  # when each of its latest accesses ends
    bus_free: float = 0


@dataclass
class _Group:
    waves: int
    signals: Counter[int] = field(default_factory=Counter)  # by the barrier's number
    waiting: list["_Wave"] = field(default_factory=list)


@dataclass
class _Wave:
    number: int
    group: _Group
    barrier: int  # the number of the last that it has signalled
    issued: int = 0
    priority: int = 0
    counters: dict[str, deque[float]] = field(default_factory=lambda: defaultdict(lambda: deque(maxlen=64)))
    results: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=4))  # registers, and when ready
    history: list[tuple[float, Cause]] = field(default_factory=lambda: [(0, Cause.BARRIER)])  # until when, and why

    def since(self, start: float) -> list[tuple[float, Cause]]:
        first = len(self.history)
        while first and self.history[first - 1][0] > start:
            first -= 1
        return self.history[first:]


class ComputeUnit:
    def __init__(self, rates: Rates, steps: Sequence[Step], lds_slowdown: float) -> None:
        self._rates, self._steps, self._lds_slowdown = rates, steps, lds_slowdown
        self._simds = [_Simd() for _ in range(SIMDS)]
        self._pairs = [_Pair(deque([0] * rates.lds_queue, rates.lds_queue)) for _ in range(SIMDS // 2)]
        self._lds_free = self._path_free = 0.0
        self._load_starts: deque[float] = deque([0] * rates.load_queue, rates.load_queue)
        self._in_flight: deque[tuple[float, int]] = deque()  # when each access ends, and its bytes
        self._bytes_in_flight = 0
        self._ready: list[tuple[float, int, int, int, int, _Wave]] = []
        self._idle: dict[Cause, float] = defaultdict(float)

    def run(self, groups: int, waves: int, staggered: bool) -> tuple[float, dict[Cause, float]]:
        """Gives the clocks in which every wave does an iteration, and how many of a SIMD's are idle for each cause."""
        for first in range(0, groups * waves, waves):
            late = range(waves // 2 if staggered else waves, waves)
            group = _Group(waves, Counter({0: waves, 1: len(late)}))
            for number in range(waves):
                wave = _Wave(first + number, group, barrier=int(number in late))
                if number in late:
                    group.waiting.append(wave)
                else:
                    self._resume(wave, 0)
        iteration = groups * waves * sum(step.kind is Kind.MATRIX for step in self._steps)
        start = self._run_for(_WARM_UP * iteration)
        self._idle.clear()
        clocks = (self._run_for(_COUNTED * iteration) - start) / _COUNTED
        idle = {cause: lost / (_COUNTED * SIMDS) for cause, lost in self._idle.items()}
        return clocks, idle | {Cause.EMPTY: clocks * max(SIMDS - groups * waves, 0) / SIMDS}

    def _run_for(self, products: int) -> float:
        """Until so many more matrix instructions have issued. Gives the time."""
        while products:
            now, _, _, _, _, wave = heapq.heappop(self._ready)
            step = self._steps[wave.issued % len(self._steps)]
            start, cause = self._earliest(wave, step)
            if start > now:
                wave.history.append((start, cause))
                self._resume(wave, start)
                continue
            wave.issued += 1
            products -= step.kind is Kind.MATRIX
            self._issue(wave, step, now)
            wave.history.append((now + step.issue, _CAUSES[step.kind]))
            if step.kind is Kind.MEET and wave.group.signals[wave.barrier] < wave.group.waves:
                wave.group.waiting.append(wave)
            else:
                self._resume(wave, now + step.issue)
        return now

    def _resume(self, wave: _Wave, time: float) -> None:
        heapq.heappush(self._ready, (time, -wave.priority, wave.number // SIMDS, wave.issued, wave.number, wave))

    def _earliest(self, wave: _Wave, step: Step) -> tuple[float, Cause]:
        """When a step could issue as things stand, and what it waits for until then."""
        simd, time, cause = self._simds[wave.number % SIMDS], 0.0, _CAUSES[step.kind]
        match step.kind:
            case Kind.MATRIX:
                time, cause = max((simd.matrix_free, Cause.MATRIX), (simd.vector_free, Cause.VECTOR))
            case Kind.VECTOR:
                time = simd.vector_free
            case Kind.LDS:
                time = self._pairs[wave.number % SIMDS // 2].queue[0]
            case Kind.GLOBAL:
                time = self._load_starts[0]
            case Kind.WAIT:
                for counter, left in step.waits:
                    if len(ends := wave.counters[counter]) > left and ends[-1 - left] > time:
                        time, cause = ends[-1 - left], Cause.LDS_DATA if counter == "lds" else Cause.LOAD_DATA
        for registers, ready in wave.results:
            if registers & step.reads and ready > time:
                time, cause = ready, Cause.VECTOR
        return time, cause

    def _issue(self, wave: _Wave, step: Step, now: float) -> None:
        rates, simd = self._rates, self._simds[wave.number % SIMDS]
        match step.kind:
            case Kind.MATRIX:
                self._blame(wave, simd.matrix_free, now)
                self._idle[Cause.MATRIX] += step.clocks - step.amount
                simd.matrix_free, simd.vector_free = now + step.clocks, now + (rates.matrix_reading or step.clocks)
                wave.results.append((step.writes, simd.matrix_free))
            case Kind.VECTOR:
                simd.vector_free = now + step.clocks
                wave.results.append((step.writes, now + max(step.clocks, rates.vector_latency)))
            case Kind.LDS:
                wave.counters[step.counter].append(self._access_lds(wave, step, now))
            case Kind.GLOBAL:
                wave.counters[step.counter].append(self._access_global(step, now))
            case Kind.TENSOR:
                wave.counters[step.counter].append(now + rates.load_latency)
            case Kind.PRIORITY:
                wave.priority = step.amount
            case Kind.SIGNAL:
                self._signal(wave, now)

    def _blame(self, wave: _Wave, start: float, stop: float) -> None:
        for end, cause in wave.since(start):
            self._idle[cause] += min(end, stop) - start
            start = min(end, stop)

    def _access_lds(self, wave: _Wave, step: Step, now: float) -> float:
        pair, clocks = self._pairs[wave.number % SIMDS // 2], step.amount / self._rates.lds_bytes
        self._lds_free = max(now, self._lds_free) + clocks * self._lds_slowdown
        pair.bus_free = max(max(now, pair.bus_free) + 2 * clocks, self._lds_free + clocks)
        pair.queue.append(max(now + self._rates.lds_latency, pair.bus_free))
        return pair.queue[-1]

    def _access_global(self, step: Step, now: float) -> float:
        rates, start = self._rates, max(now, self._path_free)
        self._bytes_in_flight += step.amount
        while self._bytes_in_flight > rates.bytes_in_flight:
            end, nbytes = self._in_flight.popleft()
            start, self._bytes_in_flight = max(start, end), self._bytes_in_flight - nbytes
        self._path_free = start + step.clocks
        self._load_starts.append(start)
        self._in_flight.append((start + rates.load_latency, step.amount))
        if step.to_lds:  # its data comes later, but in a loop an earlier load's comes about now
            self._lds_free = max(now, self._lds_free) + step.amount / rates.lds_bytes
        return start + rates.load_latency

    def _signal(self, wave: _Wave, now: float) -> None:
        """The waves that were waiting were held up by whatever held up the last."""
        wave.barrier += 1
        group = wave.group
        group.signals[wave.barrier] += 1
        if group.signals[wave.barrier] == group.waves:
            for other in group.waiting:
                behind = wave.since(other.history[-1][0])
                other.history += [(end, Cause.BARRIER if cause is Cause.MATRIX else cause) for end, cause in behind]
                other.history.append((now + self._rates.issue, Cause.BARRIER))
                self._resume(other, now + self._rates.issue)
            group.waiting.clear()
