"""Values that stay in registers between statements: the right results, and no LDS but what the operands need."""

import dataclasses
import math
import random

import numpy as np
import pytest
from gemm.kit import load, whole_numbers

from frontend.reference_module import run
from tilekernel.compiler import frontend, pipeline
from tilekernel.compiler.examples import typical_example
from tilekernel.passes.layout.algebra import Digit, Layout
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.devices import open_device


def compiled(text, target, stage):
    kernel = frontend.check_source(text, "test.tk").kernels["k"]
    return pipeline.emit_stage(kernel, target, typical_example(kernel.interface, target), stage)


def check(text, device):
    """Gives how many LDS tiles the kernel has beyond those that it declares."""
    kernel, rng = frontend.check_source(text, "test.tk").kernels["k"], np.random.default_rng(0)
    *inputs, _ = kernel.interface.parameters
    arguments = {p.name: whole_numbers(rng, str(p.type), *(size.offset for size in p.shape)) for p in inputs}
    np.testing.assert_array_equal(load(text, device).k(**arguments), run(text, **arguments))
    code = compiled(text, open_device(device).target, "threads")
    return sum('"tk.tile"' in line and 'space = "lds"' in line for line in code.splitlines()) - text.count("lds ")


def chain(body, m=128, n=64, d=64, block=256):
    return f"""
    kernel k(q: f16[{m}, {d}], key: f16[{n}, {d}], v: f16[{n}, {d}], r: f32[{m}], c: f32[{n}], out y: f32[{m}, {d}]) {{
      grid z in 0:1 with block = {block} {{
        lds sq: f16[{m}, {d}] = q   lds sk: f16[{n}, {d}] = key   lds sv: f16[{n}, {d}] = v
        reg s: f32[{m}, {n}] = 0    reg p: f16[{m}, {n}]          reg o: f32[{m}, {d}] = 0
        reg row: f32[{m}] = r       reg column: f32[{n}] = c
        {body}
        copy y = o
      }}
    }}"""


SCORES = "gemm s[m, n] += dot(sq[m, e], sk[n, e])"
CHAIN = f"{SCORES}  copy p = f16(relu(s))  gemm o += p @ sv"
WITH_VECTORS = f"""{SCORES}
    reorder p[m, n] = f16(relu(s[m, n] - row[m]) + column[n])
    gemm o += p @ sv
    reorder o[m, e] = o[m, e] * row[m]"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_chain_of_products_takes_only_the_lds_of_its_operands(target):
    """TDM cannot swizzle, so the tiles that it fills on gfx1250 would be padded."""
    text = chain(CHAIN).replace("block = 256", "via = async" if target == "gfx1250" else "via = auto")
    kernel = frontend.check_source(text, "test.tk").kernels["k"]
    variant = pipeline.compile_variant(kernel, target, typical_example(kernel.interface, target))
    assert [step.lds_bytes for step in variant.steps] == [32 * 1024]


def test_a_chain_with_vectors(device):
    assert check(chain(WITH_VECTORS, n=32, d=32), device) == 0


TURNED = "reg t: f32[32, 128] = 0  gemm t[n, m] += dot(sk[n, e], sq[m, e])"
IN_REGISTERS = {
    "the operand is an expression": f"{SCORES}  gemm o += f16(s * 0.5) @ sv",
    "the first product is an expression": "gemm p[m, n] = f16(relu(dot(sq[m, e], sk[n, e])))  gemm o = p @ sv",
    "the sums are the right factor": f"{TURNED}  gemm o[m, e] += dot(sv[n, e], f16(t[n, m]))",
    "the first operand is in registers too": "reg held: f16[128, 32] = q  gemm s[m, n] += dot(held[m, e], sk[n, e])"
    "  gemm o += f16(s) @ sv",
    "the first right factor is strided": "gemm s += sq @ sk  gemm o[m, e] += dot(f16(s[m, n]), sv[e, n])",
    "round a loop": f"{SCORES}  for i in 0:2 {{ gemm s = f16(min(abs(s), 2)) @ sv }}  copy o = s",
    "a vector is updated and stored": f"{SCORES}  copy row = max(row, 1)  reorder o[m, e] = s[m, e] * row[m]"
    "  copy y[:, 0] = row",
}


@pytest.mark.parametrize("name", IN_REGISTERS)
def test_what_needs_no_lds(name, some_device):
    assert check(chain(IN_REGISTERS[name], n=32, d=32), some_device) == 0


@pytest.mark.parametrize(
    ("m", "n", "d", "block"), [(16, 64, 32, 256), (48, 40, 24, 192), (100, 7, 20, 128), (32, 16, 16, 64), (8, 8, 8, 40)]
)
def test_a_chain_of_any_shape(m, n, d, block, some_device):
    check(chain(WITH_VECTORS, m, n, d, block), some_device)


def moves(body, element="f32", block=64):
    return f"""
    kernel k(x: {element}[8, 16], u: {element}[8], out y: {element}[8, 16]) {{
      grid z in 0:1 with block = {block} {{
        reg a: {element}[8, 16]   reg b: {element}[8, 16]   reg top: {element}[8] = u
        {body}
      }}
    }}"""


@pytest.mark.parametrize("element", ["i8", "f16", "f32", "f64"])
def test_elements_that_stay_in_their_wave_are_shuffled(element, some_device):
    text = moves(
        """reorder a[r, c] = x[r, c] with sub = [1, 4], threads = [8, 4]
        reorder y[r, c] = a[r, c] with sub = [1, 4], threads = [8, 4], thread_order = [1, 0]""",
        element,
    )
    assert check(text, some_device) == 0
    assert any(name in compiled(text, open_device(some_device).target, "llvm") for name in ("bpermute", "shfl"))


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        ("copy a = x  reorder b[r, c] = a[r, c] - top[r]  copy y = b", 0),
        ("reg flat: f32[128]  copy a = x  reorder flat[r * 16 + c] = a[r, c] + 0 * x[r, c]"
         "  reorder y[r, c] = flat[r * 16 + c] + 0 * x[r, c]", 0),
        ("copy a = x  copy y[:, 0:+10] = a[:, 0:+10] + 1  copy y[:, 10:] = 0", 1),
        ("copy a = x  reorder y[r, c] = a[7 - r, c]", 1),
    ],
)  # fmt: skip
def test_views_of_a_register_tile(body, trips, some_device):
    assert check(moves(body, block=128), some_device) <= trips


def test_an_instruction_is_only_a_row_of_data(monkeypatch):
    """MFMA's 32 x 32 form, which no chip's record lists, from AMD's description of its registers."""
    chip = TARGETS["gfx942"]
    operand = Layout(2, ((Digit(4, 1, 1),), (Digit(32, 0, 1), Digit(2, 1, 4))))
    sums = Layout(2, ((Digit(4, 0, 1), Digit(4, 0, 8)), (Digit(32, 1, 1), Digit(2, 0, 4))))
    row = dataclasses.replace(
        chip.matrix_instructions[0], name="mfma.f32.32x32x8f16", k=8, a=operand, b=operand, c=sums
    )
    monkeypatch.setitem(TARGETS, "gfx942", dataclasses.replace(chip, matrix_instructions=(row,)))
    text = chain(WITH_VECTORS, d=32) + "# on a row of its own"
    assert check(text, "sim:gfx942") == 0
    assert "v_mfma_f32_32x32x8_f16" in compiled(text, "gfx942", "asm")


def random_program(rng):
    """Register tiles under random thread mappings, which broadcasts, windows, turns and products then join."""
    m, n = (rng.choice([1, 2, 5, 8, 16, 24, 32, 48]) for _ in range(2))
    block = rng.choice([size for size in (32, 64, 96, 128, 256) if 16 * size >= m * n])
    element = rng.choice(["f16", "f32", "f32", "i32", "i8", "f64"])
    narrow = {"i32": "i8", "f32": rng.choice(["f16", "bf16", "f32"])}.get(element, element)

    def mapping():
        sub = [math.gcd(length, rng.choice([1, 2, 3, 4])) for length in (m, n)]
        threads = [math.gcd(length // size, rng.choice([4, 8, 24])) for length, size in zip((m, n), sub)]
        keys = [f"sub = {sub}", f"thread_order = {rng.sample(range(2), 2)}"]
        keys += [f"threads = {threads}"] * (m * n // 24 <= math.prod(threads) <= block and rng.random() < 0.6)
        return f" with {', '.join(keys)}" * (rng.random() < 0.6)

    def statement():
        a, b = rng.choice("ab"), rng.choice("ab")
        return rng.choice([
            f"reorder {a}[i, j] = {b}[i, j] + x[i, j]{mapping()}",
            f"reorder {a}[i, j] = {b}[i, j] - row[i] + column[j]{mapping()}",
            f"reorder t[j, i] = {a}[i, j]{mapping()}  reorder {b}[i, j] = t[j, i] + row[i]",
            f"reorder flat[i * {n} + j] = {a}[i, j]{mapping()}  reorder {b}[i, j] = flat[i * {n} + j] + x[i, j]",
            f"reorder {a}[i, j] = x[i, j] + {b}[i, {rng.choice(['j // 2', '0', 'j + 1', 'j % 4', 'j - 16'])}]",
            f"copy row = row + {a}[:, {rng.randrange(n)}]",
            f"copy column = {a}[{rng.randrange(m)}]",
            f"gemm {a}[i, j] = dot({narrow}(min(max({b}[i, p], -2), 2)), {narrow}(w[{rng.choice(['p, j', 'j, p'])}]))",
            f"gemm t[j, i] = dot({narrow}(w[j, p]), {narrow}(min(max({b}[i, p], -2), 2)))  reorder {a}[i, j] = t[j, i]",
            f"gemm row[i] = dot({narrow}(min(max({a}[i, p], -2), 2)), {narrow}(w[0, p]))",
        ])  # fmt: skip

    body = "\n".join(statement() for _ in range(rng.randint(2, 5)))
    return f"""
    kernel k(x: {element}[{m}, {n}], w: {element}[{n}, {n}], out y: {element}[{m}, {n}]) {{
      grid z in 0:1 with block = {block} {{
        reg a: {element}[{m}, {n}] = x   reg b: {element}[{m}, {n}] = 1   reg t: {element}[{n}, {m}]
        reg flat: {element}[{m * n}]   reg row: {element}[{m}] = x[:, 0]   reg column: {element}[{n}] = w[0]
        {body}
        reorder y[i, j] = a[i, j] + b[i, j] + row[i] + column[j]{mapping()}
      }}
    }}"""


def test_random_programs(seed, some_device):
    text = random_program(random.Random(seed))
    print(text)
    check(text, some_device)
