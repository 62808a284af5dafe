"""Decodes a line of assembly into what it is, what it reads and writes, and what it waits for.

A set of registers is an integer, with one bit for each.
"""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

_FIRST_BITS = {"s": 0, "v": 128, "a": 384}  # a chip with accumulator registers has only 256 vector ones
VCC, M0, EXEC = 3 << 106, 1 << 124, 3 << 126
SCALARS = (1 << 108) - 1  # with `vcc`, and without `m0` and `exec`
VECTORS = (1 << 1024) - 1 << _FIRST_BITS["v"]
REGISTER_BITS = VECTORS.bit_length()
_NAMED = {"vcc": VCC, "vcc_lo": 1 << 106, "vcc_hi": 1 << 107, "m0": M0, "exec": EXEC, "exec_lo": 1 << 126}
_REGISTER = re.compile(r"\b(?:([sva])(?:(\d+)|\[(\d+):(\d+)\])|(vcc(?:_lo|_hi)?|exec(?:_lo)?|m0)\b)")

# The first that matches the start of an instruction's name gives its traits.
_CLASSES = {
    r"s_waitcnt|s_wait_": "wait",
    r"s_barrier$|s_barrier_signal$": "barrier",
    r"s_barrier_wait$": "barrier_wait",
    r"s_barrier_signal_cluster": "cluster_signal",
    r"s_barrier_wait_cluster": "cluster_wait",
    r"s_c?branch|s_set_?pc|s_add_pc": "branch salu",
    r"s_endpgm": "end",
    r"s_(buffer_)?load": "smem",
    r"s_swap_?pc|s_call|s_(buffer_)?(store|atomic)|s_barrier_": "unknown",
    r"s_": "salu",
    r"v_mfma": "valu mfma",
    r"v_wmma": "valu wmma",
    r"v_smfmac|v_swmmac|v_perm_pk16|v_movrel": "unknown",
    r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_(?!f64)": "valu plain transcendental",
    r"v_(read|readfirst|write)lane": "valu plain lane",
    r"v_permlane": "valu plain permlane",
    r"v_": "valu plain",
    r"ds_(read|load)": "ds lds_read",
    r"ds_(b?permute|swizzle|nop)": "ds",
    r"ds_": "ds lds_write",
    r"tensor_load": "copy_in tensor",
    r"tensor_store": "copy_out tensor",
    r"global_load_async": "copy_in async",
    r"global_store_async": "copy_out async",
    r"(global|buffer)_load.*_lds": "vmem copy_in direct",
    r"(global|buffer)_load": "vmem load",
    r"(global|buffer)_store": "vmem store",
    r"(global|buffer)_atomic": "vmem store atomic",
    r"scratch_load": "vmem load scratch",
    r"scratch_store": "vmem store scratch",
    r"buffer_wbl2|global_wb$": "writeback",
    r"buffer_(inv|wbinvl1|gl[01]_inv|invl2)|global_inv": "invalidation",
    r"global_prefetch": "prefetch",
    r"": "unknown",
}
_WITHOUT_RESULT = re.compile(r"s_(cmp|bitcmp|setreg|set_?pc)|ds_(?!read|load|b?permute|swizzle|\w+_rtn)")
_TWO_RESULTS = re.compile(r"v_(\w+_co_|div_scale|mad_[iu]64_[iu]32|\w*swap)")
_READS_ITS_RESULT = re.compile(r"v_\w*(mac_|dot\d(c|acc)|writelane|swap)|s_(addk|mulk|cmov|bitset|fmac)|buffer_atomic")
_READS_VCC = re.compile(r"v_div_fmas|s_cbranch_vcc")
_RETURNS = re.compile(r" (glc|sc0)\b|_RETURN")


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    text: str
    name: str
    traits: frozenset[str]
    operands: tuple[int, ...]  # the registers of each, results first; of a dual instruction, its first half's
    reads: int
    writes: int
    waits: tuple[tuple[str, int], ...] = ()  # each counter, and how much it may still hold
    halves: tuple["Instruction", ...] = ()  # of a dual instruction


@lru_cache(maxsize=1 << 15)
def decode(text: str) -> Instruction:
    if " :: " in text:
        x, y = halves = tuple(map(decode, text.split(" :: ")))
        return Instruction(text, x.name, x.traits, x.operands, x.reads | y.reads, x.writes | y.writes, (), halves)
    name, _, rest = text.partition(" ")
    kind = name + "_lds" * (" lds" in rest) + "_cluster" * (name.startswith("s_barrier") and rest == "-3")
    traits, results, reads_result, reads, writes = _facts(kind)
    if "wait" in traits:
        return Instruction(text, name, traits, (), 0, 0, _waits(name, rest))
    if "atomic" in traits and _RETURNS.search(rest):
        traits, results = traits | {"load"}, 1
    elif name.startswith("v_cmpx") and rest.count(",") == 1:
        results = 0
    operands = tuple(map(_registers, rest.split(", ")))
    if name == "v_dual_cndmask_b32" and len(operands) == 3:
        reads |= _NAMED["vcc_lo"]
    for registers in operands[:results]:
        writes |= registers
    for registers in operands[0 if reads_result else results :]:
        reads |= registers
    return Instruction(text, name, traits, operands, reads, writes)


@cache
def _facts(name: str) -> tuple[frozenset[str], int, bool, int, int]:
    """Gives its traits, its number of results, whether it reads them too, and what it reads and writes unnamed."""
    traits = frozenset(next(traits for pattern, traits in _CLASSES.items() if re.match(pattern, name)).split())
    if name.endswith("_dpp"):
        traits |= {"dpp"}
    gives = not traits.isdisjoint(("salu", "smem", "valu", "ds", "load")) and not _WITHOUT_RESULT.match(name)
    reads = EXEC * (not traits.isdisjoint(("valu", "vmem"))) | M0 * ("direct" in traits)
    reads |= VCC * bool(_READS_VCC.match(name))
    writes = EXEC * ("saveexec" in name or name.startswith("v_cmpx"))
    return traits, 2 if _TWO_RESULTS.match(name) else int(gives), bool(_READS_ITS_RESULT.match(name)), reads, writes


@lru_cache(maxsize=1 << 14)
def _registers(operand: str) -> int:
    # LLVM gives the true number of a register above v255 in a comment.
    if not (found := _REGISTER.search(operand.rpartition("/*")[2])):
        return 0
    file, single, first, last, name = found.groups()
    if name:
        return _NAMED[name]
    return (2 << int(last or single)) - (1 << int(first or single)) << _FIRST_BITS[file]


def _waits(name: str, rest: str) -> tuple[tuple[str, int], ...]:
    if fields := re.findall(r"(?:depctr_)?(\w+)\((\d+)\)", rest):
        return tuple((counter, int(count)) for counter, count in fields)
    counters = name.split("_")[2:]
    count = int(rest.rpartition(" ")[2] or "0", 0)
    if len(counters) == 2:
        return (counters[0], count >> 8), (counters[1], count & 63)
    return tuple((counter, count) for counter in counters)


def last_vector_register(allocated: int, granule: int) -> int:
    """Gives the last register of a wave that asks for `allocated` of them."""
    return 1 << _FIRST_BITS["v"] + -(-allocated // granule) * granule - 1


def first_register(registers: int) -> str:
    """Names the lowest of a set, for a message."""
    bit = (registers & -registers).bit_length() - 1
    for name, named in _NAMED.items():
        if named >> bit & 1:
            return name
    return f"v{bit - _FIRST_BITS['v']}" if bit >= _FIRST_BITS["v"] else f"s{bit}"
