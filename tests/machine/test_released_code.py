"""The checker on the assembly of commit 6b335c5, which is kept in `released/` and never regenerated."""

import lzma
from pathlib import Path

import pytest

from machine.kit import problems
from tilekernel.compiler.codegen.workarounds import mend_assembly

# Each file, the arguments of `tkc compile` that gave it, what mending its assembly cures, and what only a compile does.
FAULTS = {
    "split.gfx950": ("linear.tk M=64 N=4096 K=4096", ["before the write-back"], []),
    "split.gfx942": ("linear.tk M=1024 N=1024 K=8192", [], ["releases for other waves"]),
    "async.gfx942": ("tiled_gemm.tk --kernel grouped --with via=async", ["before the load into it"], []),
    "bypass.gfx942": ("image_layout.tk --kernel normalize --with cache=bypass", ["follows `buffer_store"], []),
    "bypass.gfx1100": ("image_layout.tk --kernel normalize --with cache=bypass", ["of one parity"], []),
    "product.gfx1100": ("gemm.tk --kernel nt M=4096 N=4096 K=4096", [], ["before a store to LDS is waited for"]),
    "grouped.gfx1100": ("tiled_gemm.tk --kernel grouped", [], ["stores were not waited for"]),
    "bypass.gfx1201": ("image_layout.tk --kernel nchw_to_nhwc --with cache=bypass", ["with system scope"], []),
    "int8.gfx1250": ("quantised_gemm.tk --kernel int8", ["entry sequence", "follows `v_wmma"], ["11 TDM instructions"]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_its_faults_are_found_and_mended(name):
    _, in_assembly, in_ir = FAULTS[name]
    assembly = lzma.decompress((Path(__file__).parent / "released" / f"{name}.s.xz").read_bytes()).decode()
    found, left = problems(assembly), problems(mend_assembly(assembly, name.split(".")[1]))
    assert all(fault in found for fault in in_assembly + in_ir), found
    assert not any(fault in left for fault in in_assembly), left
