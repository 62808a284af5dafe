"""The chips that share a family with one that the other tests run on."""

import re

import pytest
from chips import SIBLINGS

import tilekernel as tk
from conformance.cases import labelled_cases, source_of
from conformance.harness import check
from tilekernel.explain.machine_code import Registers, resident_groups
from tilekernel.passes.targets.table import TARGETS
from tilekernel.source import Source

SAMPLE = 3  # cases for each chip


@pytest.mark.parametrize("target", SIBLINGS)
def test_a_sample_of_the_cases(target):
    cases = [each.values for each in labelled_cases()]
    for group, case in cases[SIBLINGS.index(target) * 7 :: len(cases) // SAMPLE + 1]:
        assert check(tk.load(source_of(group), device=f"sim:{target}", defines=case.defines), case) is None


@pytest.mark.parametrize("name", SIBLINGS)
def test_a_large_product_spills_nothing_and_has_room_for_its_workgroups(name):
    source = Source.of("kernel k(a: bf16[M, K], b: bf16[K, N], out c: bf16[M, N]) { gemm c = a @ b }", "k.tk")
    assembly = source.stage("k", name, source.typical_example("k", name, {}), "asm")
    used, block, lds, scratch = (
        int(re.search(rf"\.{field}: +(\d+)", assembly)[1])
        for field in ("vgpr_count", "max_flat_workgroup_size", "group_segment_fixed_size", "private_segment_fixed_size")
    )
    target = TARGETS[name]
    assert scratch == 0
    assert (
        min(resident_groups(target, block, lds, Registers(used, None, 0)).values()) >= target.gemm.tilings[0].occupancy
    )
