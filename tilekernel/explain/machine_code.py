"""What the assembly says of a function: its registers, and its memory and matrix instructions."""

import math
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilekernel.explain.listings import Line
from tilekernel.passes.targets.target import Target


@dataclass(frozen=True)
class Registers:
    vector: int  # of each thread, accumulators included
    scalar: int | None
    spilled_bytes: int  # of each thread, in scratch memory


@dataclass(frozen=True)
class Instruction:
    source: int
    kind: str
    mnemonic: str
    width: int | None  # bytes for each lane
    count: int  # in the code, not in a run


# The first that matches the start of an instruction counts.
_KINDS = {
    "copy engine": (
        r"tensor_(load|store)|\w+_async_(to|from)_lds|global_load_lds|buffer_load.* lds$"
        r"|cp\.async\.(bulk\.tensor|c[ag])"
    ),
    "compare-and-swap": r"\w+_(cmpswap|cmpst)|atom\.\S*cas",
    "atomic": r"(global|buffer)_atomic|ds_(pk_)?(add|sub|min|max|and|or|xor)|atom\.|red\.",
    "global load": r"(global|buffer)_load|ld\.(\w+\.)*global",
    "global store": r"(global|buffer)_store|st\.(\w+\.)*global",
    "LDS read": r"ds_(read|load)|ld\.(\w+\.)*shared|ldmatrix",
    "LDS write": r"ds_(write|store)|st\.(\w+\.)*shared|stmatrix",
    "matrix": r"v_mfma|v_wmma|wgmma\.mma|mma\.sync",
    "barrier": r"s_barrier(_wait\b|$)|bar(rier)?\.sync",
    "spill": r"scratch_",
}
_AMD_UNITS = {"dword": 4, "short": 2, "byte": 1}


def instructions_of(assembly: Sequence[Line], symbol: str) -> list[Instruction]:
    start = next(n for n, line in enumerate(assembly) if re.match(rf"{symbol}:|.*\.entry {symbol}\(", line.text))
    counts: Counter[tuple[int, str, str]] = Counter()
    for line in assembly[start:]:
        if "func_end" in line.text:
            break
        text = re.sub(r"^@\S+\s+", "", line.text.strip())
        if kind := next((kind for kind, pattern in _KINDS.items() if re.match(pattern, text)), None):
            counts[line.source, kind, text.split()[0].rstrip(";")] += 1
    found = [Instruction(line, kind, name, _width(kind, name), count) for (line, kind, name), count in counts.items()]
    return sorted(found, key=lambda each: (each.source, list(_KINDS).index(each.kind), -(each.width or 0)))


def _width(kind: str, mnemonic: str) -> int | None:
    if not kind.startswith(("global", "LDS")):
        return None
    if matrices := re.search(r"matrix.*\.x(\d)", mnemonic):
        return 4 * int(matrices[1])
    if named := re.search(r"(dword|short|byte)(?:x(\d))?", mnemonic):
        return _AMD_UNITS[named[1]] * int(named[2] or 1)
    bits = re.search(r"[._][bfius](\d+)(?=[._]|$)", mnemonic)
    lanes = re.search(r"\.v(\d)\.|(?:read|write|load_|store_)(2)", mnemonic)
    return int(bits[1]) // 8 * int(lanes[1] or lanes[2] if lanes else 1) if bits else None


def registers_of(assembly: str, target: Target) -> dict[str, Registers]:
    """By function. PTX has no registers until ptxas has seen it, so without ptxas there are none to report."""
    return _ask_ptxas(assembly, target) if target.vendor == "nvidia" else _read_metadata(assembly)


def _read_metadata(assembly: str) -> dict[str, Registers]:
    found = {}
    for entry in assembly.rpartition("amdhsa.kernels:")[2].split("\n  - ")[1:]:
        fields = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)$", entry, re.MULTILINE))
        if "vgpr_count" in fields:
            counts = (int(fields[key]) for key in ("vgpr_count", "sgpr_count", "private_segment_fixed_size"))
            found[fields["name"]] = Registers(*counts)
    return found


def _ask_ptxas(ptx: str, target: Target) -> dict[str, Registers]:
    if (ptxas := shutil.which("ptxas")) is None:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [ptxas, "-v", f"-arch={target.name}a", "kernel.ptx", "-o", "kernel.cubin"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stderr
    entries = re.findall(r"properties for (\w+)\s+(\d+) bytes stack frame.*?Used (\d+) registers", log, re.DOTALL)
    return {name: Registers(int(registers), None, int(stack)) for name, stack, registers in entries}


def resident_groups(target: Target, block: int, lds_bytes: int, registers: Registers | None) -> dict[str, int]:
    """How many workgroups each resource of a compute unit has room for. The least counts."""
    unit, waves = target.compute_unit, math.ceil(block / target.wave)
    room = {"wave slots": unit.waves * unit.simds // waves}
    if lds_bytes:
        room["LDS"] = unit.lds_bytes // (lds_bytes + -lds_bytes % unit.lds_granule + unit.reserved_bytes)
    if registers:
        allocated = math.ceil(max(registers.vector, 1) / unit.granule) * unit.granule
        room["registers"] = unit.registers // allocated * unit.simds // waves
    return room
