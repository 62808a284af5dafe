"""The workarounds that come before LLVM. Each takes the text of a module and the name of its chip."""

import re
from itertools import count

_RELEASE = re.compile(r'^  fence syncscope\("workgroup"\) release(, !dbg !\d+)?(, !mmra)?.*\n', re.MULTILINE)
_ATOMIC_WITH_PROMISES = re.compile(r"^.* = atomicrmw .*, !amdgpu\..*$", re.MULTILINE)

# By chip, the waits of a release of LDS alone, and of global memory too. Waves of a gfx9 workgroup share their cache.
_WAITS = {
    "gfx9": (["waitcnt(i32 49279)"], ["waitcnt(i32 49279)"]),  # lgkmcnt(0)
    "gfx11": (["waitcnt(i32 64519)"], ["waitcnt(i32 0)"]),  # lgkmcnt(0), or all: see `wait_for_stores_too`
    "gfx12": (["wait.dscnt(i16 0)"], ["wait.storecnt(i16 0)", "wait.loadcnt(i16 0)", "wait.dscnt(i16 0)"]),
}


def keep_waits_of_fences(text: str, chip: str) -> str:
    """Spells out the waits of each workgroup release. LLVM drops its own before it has seen a loop's back edge."""
    for_lds, for_all = _WAITS[chip[:-2]]

    def followed_by_waits(fence: re.Match[str]) -> str:
        location, lds_only = fence.groups("")
        waits = for_lds if lds_only else for_all
        # Without `nomerge`, the waits of two branches would be hoisted out of them, away from their barriers.
        return fence[0] + "".join(f"  call void @llvm.amdgcn.s.{wait} nomerge{location}\n" for wait in waits)

    return _RELEASE.sub(followed_by_waits, text)


def keep_atomics_apart(text: str, chip: str) -> str:
    """Tags each atomic, so that LLVM merges no two. It would drop their promises, and then compare and swap instead.

    Tags with different prefixes say nothing about ordering.
    """
    numbers = count()
    return _ATOMIC_WITH_PROMISES.sub(lambda atomic: f'{atomic[0]}, !mmra !{{!"tk.{next(numbers)}", !"apart"}}', text)


def unpair_doubles(text: str, chip: str) -> str:
    """Gives the option that turns dual issue off beside f64 arithmetic, whose partner may read a wrong register."""
    unpairs = chip == "gfx1250" and re.search(r"\bdouble\b", text)
    return f"--amdgpu-enable-vopd={'false' if unpairs else 'true'}"
