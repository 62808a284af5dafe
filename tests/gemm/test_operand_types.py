"""Every operand type on every chip: the right instruction, exact conversions, and rounding on random data."""

import itertools

import numpy as np
import pytest

import tilekernel as tk
from gemm.kit import SUMS, checked_example, empty_unit, exact, load, notes_of, whole_numbers
from tilekernel.compiler import frontend, pipeline
from tilekernel.core.elements import Element
from tilekernel.passes.targets.table import TARGETS
from tilekernel.passes.threads.matrix.matrix_unit import Factor, Product, fit_product
from tilekernel.runtime.devices import open_device

FP8 = [element for element in Element if element.is_fp8]
PAIRS = [(Element(name), Element(name)) for name in ("f16", "bf16", "f32", "f64", "i8")]
PAIRS += itertools.product(FP8, FP8)


def _draw(rng, element, *shape):
    if element.is_integer:
        return rng.integers(0, 256, shape, np.uint8).view(element.dtype)
    return rng.normal(size=shape).astype(element.dtype)


def test_every_instruction(device):
    """Each on a tile just deep enough for it, with one factor in each orientation. Of fp8, the mixed kinds."""
    target, rng = TARGETS[open_device(device).target], np.random.default_rng(1)
    if target.vendor != "amdgpu":
        pytest.skip("the table is of AMD's instructions")
    table = [row for row in target.matrix_instructions if not (row.elements[0].is_fp8 and len(set(row.elements)) == 1)]
    table = [row for row in table if not row.scales]
    parameters, bodies, arguments = [], [], {}
    for n, instruction in enumerate(table):
        (b, a), k = instruction.elements, instruction.k
        arguments |= {f"a{n}": _draw(rng, a, 16, k), f"b{n}": _draw(rng, b, k, 32)}
        parameters.append(f"a{n}: {a}[16, {k}], b{n}: {b}[{k}, 32], out c{n}: {SUMS.get(str(a), 'f32')}[16, 32]")
        bodies.append(f"lds x{n}: {a}[16, {k}] = a{n}  lds y{n}: {b}[{k}, 32] = b{n}  gemm c{n} = x{n} @ y{n}")
    text = f"kernel k({', '.join(parameters)}) {{ grid z in 0:1 with block = {target.wave} {{ {' '.join(bodies)} }} }}"
    kernel = frontend.check_source(text, "test.tk").kernels["k"]
    code = pipeline.emit_stage(kernel, target.name, None, "threads")
    for n, (instruction, got) in enumerate(zip(table, load(text, device).k(**arguments))):
        assert instruction.name in code
        a, b = exact(arguments[f"a{n}"]), exact(arguments[f"b{n}"])
        rounding = 0 if got.dtype == np.int32 else np.finfo(got.dtype).eps * instruction.k
        assert (abs(got - a @ b) <= rounding * (abs(a) @ abs(b))).all(), instruction.name


@pytest.mark.parametrize("kind", FP8, ids=str)
def test_every_fp8_value_is_kept(kind, some_device):
    codes = np.arange(256, dtype=np.uint8).view(kind.dtype).reshape(256, 1)
    text = f"kernel k(a: {kind}[M, K], b: {kind}[K, N], out c: f32[M, N]) {{ gemm c = a @ b }}"
    got = load(text, some_device).k(codes, np.ones((1, 1), kind.dtype))
    np.testing.assert_array_equal(got, codes.astype(np.float32))


@pytest.mark.parametrize("target", TARGETS)
def test_what_a_unit_asks_for_it_can_do(target):
    unit = empty_unit(target)
    for (a, b), size, block, k_last in itertools.product(PAIRS, (1, 24, 128), (32, 96, 256), (False, True)):
        total = Element(SUMS.get(str(a), "f32"))
        wanted = Product(Factor(a, size, k_last), Factor(b, size, True), size, total, block)
        matrix_unit, fitted = fit_product(unit, wanted)
        assert matrix_unit.fit(fitted) == fitted
        assert fitted.k >= size and all(f.rows >= size and f.element.bits >= a.bits for f in fitted.factors)


@pytest.mark.parametrize(("target", "left", "right"), [("gfx942", "u8", "u8"), ("gfx950", "i8", "u8")])
def test_unsigned_bytes_on_signed_instructions_at_ragged_edges(target, left, right):
    """The zeros past the end of a sum are biased like any other term."""
    text = f"kernel k(a: {left}[M, K], b: {right}[K, N], out c: i32[M, N]) {{ gemm c = a @ b }}"
    rng = np.random.default_rng(0)
    a, b = _draw(rng, Element(left), 35, 150), _draw(rng, Element(right), 150, 21)
    assert "use mfma.i32" in notes_of(text, target)
    np.testing.assert_array_equal(load(text, f"sim:{target}").k(a, b), exact(a) @ exact(b))


def test_a_large_tile_of_f32_is_turned_for_the_vector_units():
    source = """kernel k(a: f32[M, K], b: f32[N, K], out c: f32[M, N]) {
      gemm c[m, n] = dot(a[m, k], b[n, k]) with tile = [128, 128, 8], stages = 2
    }"""
    rng = np.random.default_rng(0)
    a, b = whole_numbers(rng, "f32", 130, 21), whole_numbers(rng, "f32", 70, 21)
    assert (tk.loads(source, device="sim:gfx1201").k(a, b) == a @ b.T).all()
    example = checked_example(source, "gfx1201", {})
    assert pipeline.emit_stage(*example, "tiles").count("shape = [2, 8, 128]") == 2
