"""Compiles a kernel once, watching the passes, and gathers all that there is to tell."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tilekernel.compiler.codegen.timing import LoopEstimate, estimate_main_loop
from tilekernel.compiler.pipeline import emit_stage
from tilekernel.core.index import Index
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.records import Interface, Launch, Step
from tilekernel.core.streamk import Partition
from tilekernel.explain import listings, tiles
from tilekernel.explain.guards import describe_guards
from tilekernel.explain.listings import Line
from tilekernel.explain.machine_code import Instruction, Registers, instructions_of, registers_of, resident_groups
from tilekernel.explain.pitfalls import pitfalls
from tilekernel.explain.work import Work, work_of
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import Operation, uses_within
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.targets.table import target_named
from tilekernel.passes.targets.target import Target
from tilekernel.source import Source, using_compiler


@dataclass(frozen=True)
class StreamK:
    """Share `n` does the iterations from `starts[n]` to below `starts[n + 1]`, counted over the first tiles."""

    tiles: int
    iterations: int
    starts: list[int]


@dataclass
class Body:
    """What the IR says of one launch's grid."""

    source: int
    moves: list[tiles.Move]
    accesses: dict[str, list[tiles.BankAccess]]
    stream_k: StreamK | None
    multiplies: bool
    reads: list[str]  # buffers in global memory, as are the `writes`
    writes: list[str]
    work: Work
    lds: list[tiles.LdsTile] = field(default_factory=list)


@dataclass(frozen=True)
class LaunchReport:
    symbol: str
    groups: int
    block: int
    lds_bytes: int
    registers: Registers | None
    room: dict[str, int]  # for workgroups on one unit, by resource
    instructions: list[Instruction]
    body: Body
    loop: LoopEstimate | None = None

    @property
    def limiter(self) -> str:
        return min(self.room, key=self.room.__getitem__)

    @property
    def residents(self) -> int:
        return max(self.room[self.limiter], 1)


@dataclass(frozen=True)
class Report:
    interface: Interface
    target: Target
    facts: Mapping[str, int]
    general: bool  # the variant assumes nothing, and `facts` only stand in for a call
    serves: list[str]
    notes: list[str]
    steps: list[Step]
    launches: list[LaunchReport]
    stages: dict[str, list[Line]]
    warnings: list[str]

    @property
    def units(self) -> int:
        return self.facts[str(UNITS)]

    def value(self, formula: Index) -> int:
        return int(formula.evaluate(self.facts))


class _Watcher:
    def __init__(self, facts: Mapping[str, int], keep_stages: bool) -> None:
        self.facts, self.keep_stages = facts, keep_stages
        self.stages: dict[str, list[Line]] = {}
        self.bodies: list[Body] = []
        self.steps: list[Step] = []
        self.guards: list[Index] = []
        self.notes: list[str] = []

    def __call__(self, reached: str, unit: Unit) -> None:
        if reached in ("tensors", "tiles", "threads") and self.keep_stages:
            self.stages[reached] = listings.mlir_lines(
                unit.module.get_asm(enable_debug_info=True, use_local_scope=True)
            )
        elif reached == "layout-lds":
            self.bodies += [self._body(unit, grid) for grid in unit.steps(ops.Grid)]
        elif reached == "allocate-lds":
            for body, grid in zip(self.bodies, unit.steps(ops.Grid), strict=True):
                body.lds += tiles.lds_tiles(grid, body.accesses)
        elif reached == "outline-launches":
            self.steps = [ops.HostStep.of(operation).step for operation in ops.HostStep.within(unit.kernel)]
            spelled_out: dict[str, Index] = {}
            for name, value in unit.abbreviations.items():
                spelled_out[name] = value.substitute(spelled_out)
            self.facts = {**self.facts, **{name: value.evaluate(self.facts) for name, value in spelled_out.items()}}
            self.guards = [guard.substitute(spelled_out) for guard in unit.guards | unit.preferences]
            self.notes = list(unit.notes)

    def _body(self, unit: Unit, grid: Operation) -> Body:
        used = [(name, how) for name, how in dict.fromkeys(uses_within(grid)) if unit.space(name) == "global"]
        return Body(
            tiles.line_of(grid),
            tiles.moves_of(unit, grid),
            tiles.bank_accesses(unit, grid),
            self._stream_k(ops.Grid.of(grid).partition),
            bool(ops.Mma.within(grid)),
            [name for name, how in used if how == "read"],
            [name for name, how in used if how != "read"],
            work_of(unit, grid, self.facts),
        )

    def _stream_k(self, partition: Partition | None) -> StreamK | None:
        if partition is None:
            return None
        known: dict[str, int] = {}
        tiles, iterations, shared, shares = (
            int(formula.evaluate(self.facts, known))
            for formula in (partition.tiles, partition.iterations, partition.shared, partition.shares)
        )
        numbers = Partition(*map(Index.of, (tiles, iterations, shared, shares)))
        return StreamK(tiles, iterations, [numbers.start(share).offset for share in range(shares + 1)])


def build_report(
    source: Source, name: str, target_name: str, facts: Mapping[str, int], general: bool, with_stages: bool
) -> Report:
    target, watcher = target_named(target_name), _Watcher(facts, with_stages)
    kernel, example = source.program.kernels[name], None if general else facts
    with using_compiler(source.filename, source.text):
        assembly = listings.assembly_lines(
            emit_stage(kernel, target_name, example, "asm", source.preload, True, watcher)
        )
    if with_stages:
        watcher.stages |= {
            "llvm": listings.llvm_lines(source.stage(name, target_name, example, "llvm")),
            "asm": assembly,
        }
    text = "\n".join(line.text for line in assembly)
    registers = registers_of(text, target)
    launches = [
        LaunchReport(
            launch.symbol,
            int(launch.groups.evaluate(watcher.facts)),
            launch.block,
            launch.lds_bytes,
            registers.get(launch.symbol),
            resident_groups(target, launch.block, launch.lds_bytes, registers.get(launch.symbol)),
            instructions_of(assembly, launch.symbol),
            body,
        )
        for launch, body in zip((s for s in watcher.steps if isinstance(s, Launch)), watcher.bodies, strict=True)
    ]
    if target.vendor == "amdgpu":
        launches = [_timed(launch, text, target, watcher.facts[str(UNITS)]) for launch in launches]
    serves = describe_guards(watcher.guards, kernel.interface)
    return Report(
        kernel.interface,
        target,
        watcher.facts,
        general,
        serves,
        watcher.notes,
        watcher.steps,
        launches,
        watcher.stages,
        list(pitfalls(kernel)),
    )


def _timed(launch: LaunchReport, assembly: str, target: Target, units: int) -> LaunchReport:
    residents = max(min(launch.residents, -(-launch.groups // units)), 1)
    slowdowns = [access.slowdown for tile in launch.body.lds for access in tile.accesses if "product" in access.what]
    loop = estimate_main_loop(assembly, launch.symbol, target.name, residents, statistics.mean(slowdowns or [1]))
    return replace(launch, loop=loop)
