"""`cache` and `scope` reach the instructions in each chip's own spelling."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline

SOURCE = """
kernel k(x: T[16, 256], out y: T[16, 256]) {
  grid z in 0:1 with block = 64 { lds t: T[16, 256]  copy t = x  copy y = t }
}"""
MODIFIERS = r"\b(?:glc|slc|dlc|sc0|sc1|nt|th:\w+|scope:\w+)\b|\.(?:cs|cg|lu|cv|wt|L[12]::\w+)\b"
LOADS = r"(?:global_load|buffer_load|tensor_load|ld\.global|cp\.async\.c|createpolicy).*"
STORES = r"(?:global_store|buffer_store|tensor_store|st\.global).*"


def assembly(target, element="f32", source=SOURCE, **schedule):
    kernel = frontend.check_source(f"const T = {element}{source}", "k.tk", {}, schedule).kernels["k"]
    return pipeline.emit_stage(kernel, target, pipeline.typical_example(kernel.interface, target), "asm")


def modifiers(text, instructions):
    lines = re.findall(instructions, text)
    assert lines
    return " ".join(dict.fromkeys(word for line in lines for word in re.findall(MODIFIERS, line)))


@pytest.mark.parametrize(
    ("target", "via", "cache", "scope", "load", "store"),
    [
        ("gfx90a", "vector", "stream", None, "glc slc", "glc slc"),
        ("gfx90a", "buffer", "bypass", None, "glc", "glc slc"),
        ("gfx942", "vector", "stream", "agent", "nt sc1", "nt sc1"),
        ("gfx942", "vector", "keep", "agent", "", ""),
        ("gfx950", "async", "bypass", None, "sc0 nt sc1", "sc0 nt sc1"),
        ("gfx1100", "vector", "stream", None, "slc dlc", "glc slc dlc"),
        ("gfx1100", "vector", "bypass", None, "glc dlc", "glc dlc"),
        ("gfx1201", "vector", "last_use", None, "th:TH_LOAD_LU", ""),
        ("gfx1201", "vector", "default", "system", "", ""),
        ("gfx1250", "vector", "keep", None, "th:TH_LOAD_HT", "th:TH_STORE_HT"),
        ("gfx1250", "async", "stream", "agent", "th:TH_LOAD_NT scope:SCOPE_DEV", "th:TH_STORE_NT scope:SCOPE_DEV"),
        ("gfx1250", "tdm", "bypass", None, "th:TH_LOAD_BYPASS scope:SCOPE_SYS", "th:TH_STORE_BYPASS scope:SCOPE_SYS"),
        ("sm_90", "vector", "stream", None, ".cs", ".cs"),
        ("sm_90", "vector", "bypass", "system", ".cv", ".wt"),
        ("sm_90", "async", "keep", None, ".cg", ".L1::evict_last"),
    ],
)
def test_spelling(target, via, cache, scope, load, store):
    text = assembly(target, via=via, cache=cache, **({"scope": scope} if scope else {}))
    assert (modifiers(text, LOADS), modifiers(text, STORES)) == (load, store)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs NVIDIA's assembler")
@pytest.mark.parametrize(
    ("element", "width", "via", "cache"),
    [("u8", 3, "vector", "last_use"), ("f16", 3, "vector", "keep"), ("f32", 6, "async", "stream")],
)
def test_ptxas_takes_narrow_accesses(tmp_path, element, width, via, cache):
    source = SOURCE.replace("256", str(width)).replace("x: T[16, ", "x: T[16, 2 + ").replace("= x", f"= x[:, :{width}]")
    (tmp_path / "k.ptx").write_text(assembly("sm_90", element, source, via=via, cache=cache))
    done = subprocess.run(["ptxas", "-arch", "sm_90a", "k.ptx"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("channels", [3, 5])
def test_mirrored_pixels_that_take_more_than_four_words(some_device, channels):
    text = f"""kernel k(x: u8[H, W, {channels}], out y: u8[H + 8, W + 8, {channels}]) {{
      reorder y[i, j, c] = pad(x[i - 4, W + 3 - j, c], 128) with via = vector, cache = bypass
    }}"""
    x = np.random.default_rng(0).integers(0, 256, (24, 512, channels), np.uint8)
    want = np.pad(x[:, ::-1], [(4, 4), (4, 4), (0, 0)], constant_values=128)
    np.testing.assert_array_equal(tk.loads(text, device=some_device).k(x), want)
