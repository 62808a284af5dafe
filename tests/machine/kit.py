"""Wraps a few instructions in as much of a module as the checker and the workarounds read."""

import re

from tilekernel.compiler.codegen.checker import check_assembly

REPLAY_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"
ENTRY = [REPLAY_MODE, "s_mov_b64 s[64:65], 0", "v_nop", "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE"]


def lines_of(text):
    """A bar separates instructions as a new line does."""
    return [line.strip() for line in re.split(r"[|\n]", text) if line.strip()]


def module(chip, lines, threads=256, entry=ENTRY, user_sgprs=16):
    body = [*entry * (chip == "gfx1250"), *lines, "s_endpgm"]
    return "\n".join(
        [
            "\t.text\nk:",
            *(line if line.endswith(":") else f"\t{line}" for line in body),
            f"\t.amdhsa_kernel k\n\t\t.amdhsa_user_sgpr_count {user_sgprs}\n\t\t.amdhsa_next_free_vgpr 32",
            "\t.end_amdhsa_kernel\n.Lfunc_end0:",
            f"    .max_flat_workgroup_size: {threads}\n    .name: k\namdhsa.target: amdgcn-amd-amdhsa--{chip}\n",
        ]
    )


def problems(assembly):
    return "\n".join(finding.problem for finding in check_assembly(assembly))
