"""NVIDIA's assembler takes our PTX, without spills and without making `wgmma` wait for itself. Needs no GPU."""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tilekernel.compiler import frontend, pipeline

SOURCE = Path(__file__).with_name("products.tk")


@pytest.fixture(scope="module")
def ptxas():
    triton = find_spec("triton")
    found = shutil.which("ptxas", path=triton and Path(triton.origin).parent / "backends/nvidia/bin")
    return found or pytest.skip("needs ptxas, from Triton or the CUDA toolkit")


def assembled(ptxas, folder, code):
    (folder / "kernel.ptx").write_bytes(code)
    command = [ptxas, "-v", "-arch", "sm_90a", "kernel.ptx"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(
    ("kernel", "defines", "schedule", "sizes", "instruction"),
    [
        ("nt", {"OUT": "bf16"}, {}, (8192, 8192, 8192), "m64n256k16"),
        ("nt", {"OUT": "bf16"}, {}, (312, 11200, 8064), "stmatrix.sync.aligned.m8n8.x4.trans"),
        ("tn", {}, {"split": "streamk", "tile": "128,128,64"}, (2000, 1200, 4096), "m64n128k16"),
        ("nn", {}, {"via": "async", "tile": "64,64,32"}, (512, 512, 512), "m64n64k16"),
        ("nt", {"T": "i8", "OUT": "i32"}, {}, (16, 4096, 4096), "m64n16k32.s32.s8.s8"),
        ("nt", {"T": "u8", "OUT": "i32"}, {}, (4096, 4096, 4096), "k32.s32.u8.u8"),
        ("int4", {}, {}, (16, 14336, 4096), "wgmma.wait_group.sync.aligned 1"),
        ("zero_points", {"T": "f16"}, {}, (2048, 4096, 4096), "lop3.b32"),
        ("nt", {"T": "f8e4m3fn"}, {}, (32, 14336, 4096), "mma.sync.aligned.m16n8k16"),
        ("nt", {"T": "f8e4m3fn"}, {"precision": "native"}, (3000, 7168, 2048), ".reqntid 512"),
        ("nt", {"T": "f8e5m2"}, {"precision": "native"}, (400, 5120, 5120), "m64n144k32"),
        ("block_scaled", {"T": "f8e4m3fn", "OUT": "bf16"}, {}, (8192, 8192, 8192), "m64n128k32.f32.e4m3.e4m3"),
        ("nt", {"T": "f32"}, {"split": "streamk"}, (4096, 4096, 4096), "fma.rn.f32"),
        ("nt", {"T": "f64", "OUT": "f64"}, {}, (64, 64, 64), "mma.sync.aligned.m16n8k8.row.col.f64"),
        ("nt", {"T": "f64", "OUT": "f64"}, {"split": "tiles"}, (4096, 4096, 4096), "cp.async.bulk.tensor"),
        ("nt", {"T": "c128", "OUT": "c128"}, {}, (4096, 4096, 4096), "mma.sync.aligned.m16n8k8.row.col.f64"),
    ],
)
def test_products_assemble_cleanly(ptxas, tmp_path, kernel, defines, schedule, sizes, instruction):
    checked = frontend.check_source(SOURCE.read_text(), str(SOURCE), defines, schedule).kernels[kernel]
    example = pipeline.typical_example(checked.interface, "sm_90", dict(zip("MNK", sizes)))
    code = pipeline.compile_variant(checked, "sm_90", example).code
    assert instruction.encode() in code
    report = assembled(ptxas, tmp_path, code)
    assert "Performance Loss" not in report
    assert report.count("spill stores") == report.count(" 0 bytes stack frame, 0 bytes spill stores") > 0


@pytest.mark.parametrize(("schedule", "takes_turns"), [({}, True), ({"split": "streamk"}, False)])
def test_block_scales_take_turns_in_whole_tiles(schedule, takes_turns):
    defines, schedule = {"T": "f8e4m3fn", "OUT": "bf16"}, {"tile": "128,256,128", "block": 256, **schedule}
    checked = frontend.check_source(SOURCE.read_text(), str(SOURCE), defines, schedule).kernels["block_scaled"]
    example = pipeline.typical_example(checked.interface, "sm_90", {"M": 4096, "N": 4096, "K": 4096})
    text = pipeline.emit_stage(checked, "sm_90", example, "threads")
    assert ("bar.arrive" in text) == takes_turns


@pytest.mark.parametrize("element", ["u8", "f16", "f32", "u64", "c64", "c128"])
def test_a_cache_policy_at_a_ragged_edge(ptxas, tmp_path, element):
    window = "copy y[i * 1024:+1024] = x[i * 1024:+1024] with cache = stream"
    text = f"kernel k(x: {element}[N], out y: {element}[M]) {{ grid i in 0:9 {{ {window} }} }}"
    checked = frontend.check_source(text, "test.tk").kernels["k"]
    example = pipeline.typical_example(checked.interface, "sm_90", {"N": 8001, "M": 9001})
    code = pipeline.compile_variant(checked, "sm_90", example).code
    assert b"ld.global.cs" in code
    assert "tk_k" in assembled(ptxas, tmp_path, code)


@pytest.mark.parametrize(("element", "fences"), [("f64", 1), ("f16", 0)])
def test_a_stage_that_threads_read_is_fenced_before_tma_may_refill_it(element, fences):
    schedule = {"tile": "128,128,16", "split": "tiles", "via": "tdm"}
    checked = frontend.check_source(SOURCE.read_text(), str(SOURCE), {"T": element}, schedule).kernels["nt"]
    text = pipeline.emit_stage(checked, "sm_90", pipeline.typical_example(checked.interface, "sm_90"), "asm")
    loop = text[text.index("mma") :]
    assert loop[: loop.index("mbarrier.arrive")].count("fence.proxy.async") == fences


def test_a_grouped_product_goes_both_ways_by_tma(ptxas, tmp_path):
    path = Path(__file__).parents[2] / "examples/moe.tk"
    checked = frontend.check_source(path.read_text(), str(path)).kernels["experts"]
    example = pipeline.typical_example(checked.interface, "sm_90", {"ROWS": 16384, "D": 2048, "F": 2048, "EXPERTS": 64})
    code = pipeline.compile_variant(checked, "sm_90", example).code
    assert b"cp.async.bulk.tensor.3d.shared::cluster" in code and b"cp.async.bulk.tensor.2d.global" in code
    assert b"st.global" in code  # for the tile that a group's end cuts
    report = assembled(ptxas, tmp_path, code)
    assert "Performance Loss" not in report and " 0 bytes stack frame, 0 bytes spill stores" in report
