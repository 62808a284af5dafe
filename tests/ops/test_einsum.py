"""`ops.einsum` against NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_arrays import numbers, scattered

import tilekernel as tk
from tilekernel import ops
from tilekernel.ops import steps

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]


def random_einsum(rng):
    letters = list(rng.choice(list("abijkzAIZ"), rng.integers(1, 6), replace=False))
    lengths = {letter: rng.choice([0, 1, 2, 3, 5], p=[0.02, 0.13, 0.35, 0.3, 0.2]) for letter in letters}
    batch = list(rng.integers(1, 4, rng.choice([0, 0, 1, 2])))
    types = rng.choice(TYPES, rng.choice([1, 1, 2]))
    terms, operands = [], []
    for _ in range(rng.choice([1, 2, 2, 2, 3, 4])):
        term = list(rng.choice(letters, rng.integers(0, 4)))
        own = {letter: 1 if rng.random() < 0.1 else length for letter, length in lengths.items()}
        shape = [own[letter] for letter in term]
        if batch and rng.random() < 0.7:
            at = rng.integers(len(term) + 1)
            shape[at:at] = [1 if rng.random() < 0.3 else n for n in batch[rng.integers(len(batch) + 1) :]]
            term.insert(at, "...")
        terms.append(term)
        operands.append(scattered(rng, numbers(rng, shape, rng.choice(types))))
    equation = ",".join(map("".join, terms))
    if rng.random() < 0.7:
        used = sorted({token for term in terms for token in term})
        equation += " -> " + "".join(token for token in rng.permutation(used) if token == "..." or rng.random() < 0.6)
    return equation, operands


def test_random_equations(one_device, seed, call_size):
    rng = np.random.default_rng([seed, call_size == "small"])
    for _ in range(2):
        equation, operands = random_einsum(rng)
        want = np.asarray(np.einsum(equation, *operands))
        out = scattered(rng, np.ones_like(want)) if rng.random() < 0.3 else None
        got = ops.einsum(equation, *operands, out=out, device=one_device)
        assert out is None or got is out
        assert_array_equal(got, want, strict=True, err_msg=f"{equation} {[(a.dtype, a.shape) for a in operands]}")


@pytest.fixture
def statements(monkeypatch):
    """The first word and the result's shape of each kernel that is planned."""
    seen, prepare = [], steps.StepCall.__init__

    def recording(call, step, *arguments):
        seen.append((step.statement.split()[0], step.result.shape))
        prepare(call, step, *arguments)

    monkeypatch.setattr(steps.StepCall, "__init__", recording)
    return seen


@pytest.mark.parametrize(
    ("equation", "types", "statement"),
    [
        ("lik,jkl->ji", ["f2", "f2"], "gemm"),
        ("ij,jk", ["c8", "c8"], "gemm"),
        ("ij,jk", ["f8", "c8"], "gemm"),
        ("ij,jk", ["u1", "u1"], "gemm"),
        ("ij,jk", ["?", "?"], "gemm"),
        ("ij,jk", ["i8", "i8"], "compute"),
        ("bi,bi->b", ["c16", "c16"], "compute"),
        ("iij->ji", ["i2"], "copy"),
        ("i,j", ["i4", "f4"], "reorder"),
    ],
)
def test_a_contraction_is_one_statement(one_device, statements, equation, types, statement):
    rng = np.random.default_rng(0)
    terms = equation.partition("->")[0].split(",")
    operands = [numbers(rng, [4 + ord(letter) % 5 for letter in term], kind) for term, kind in zip(terms, types)]
    want = np.einsum(equation, *operands)
    assert_array_equal(ops.einsum(equation, *operands, device=one_device), want, strict=True)
    assert statements == [(statement, want.shape)]


@pytest.mark.parametrize("count", [3, 8])
def test_a_chain_that_ends_in_a_vector_makes_no_matrix(one_device, statements, count):
    rng = np.random.default_rng(0)
    operands = [*(numbers(rng, (n + 4, n + 5), "f8") for n in range(count - 1)), numbers(rng, [count + 3], "f8")]
    equation = ",".join("abcdefgh"[:count][n : n + 2] for n in range(count))
    assert_array_equal(ops.einsum(equation, *operands, device=one_device), np.linalg.multi_dot(operands))
    assert {len(shape) for _, shape in statements} == {1}


@pytest.mark.parametrize("kind", ["i1", "u1", "u2", "i8"])
def test_integers_wrap(one_device, kind):
    limits = np.iinfo(kind)
    a = np.random.default_rng(0).integers(limits.min, limits.max, (6, 6), kind)
    assert_array_equal(ops.einsum("ij,jk", a, a, device=one_device), np.einsum("ij,jk", a, a), strict=True)


def test_a_wider_result_widens_the_arithmetic(one_device):
    a = np.full((3, 4), 200, np.uint8)
    assert_array_equal(ops.einsum("ij,kj", a, a, dtype="i32", device=one_device), np.full((3, 3), 160000))
    assert ops.einsum("ij->", a > 0, out=np.zeros((), np.int32), device=one_device) == 12


@pytest.mark.parametrize(("equation", "values"), [("ij,kl->ik", [3e4, 1e-3]), ("ij,ij,ij->", [1e-3, 300, 300])])
def test_a_temporary_of_f16_does_not_overflow(one_device, equation, values):
    for order in (values, values[::-1]):
        operands = [np.full((3, 4), value, np.float16) for value in order]
        got = ops.einsum(equation, *operands, device=one_device)
        assert got.dtype == np.float16
        np.testing.assert_allclose(got, np.einsum(equation, *operands, dtype=np.float64), rtol=1e-3)


def test_narrow_floats_are_summed_in_f32(one_device):
    assert ops.einsum("i->", np.ones(3000, np.float16), device=one_device) == 3000


@pytest.mark.parametrize(
    ("types", "result"),
    [(("bfloat16", "int8"), "bfloat16"), (("bfloat16", "float16"), "float32"), (("float8_e5m2",) * 2, "float32")],
)
def test_types_that_numpy_lacks(one_device, types, result):
    a = numbers(np.random.default_rng(0), (4, 4))
    got = ops.einsum("ij,jk", *(a.astype(getattr(ml_dtypes, kind, kind)) for kind in types), device=one_device)
    assert got.dtype.name == result
    assert_array_equal(got.astype("f4"), a @ a)


def test_numbers_are_operands_of_rank_0(one_device):
    a = np.arange(3.0)
    assert_array_equal(ops.einsum(",i,", 3, a, a[2], device=one_device), 6 * a, strict=True)


@pytest.mark.parametrize("equation", ["ij,jk->ki", "ij,ik->ij"])
def test_out_may_be_an_operand(one_device, equation):
    a = numbers(np.random.default_rng(0), (5, 5))
    want = np.einsum(equation, a, a)
    assert_array_equal(ops.einsum(equation, a, a, out=a, device=one_device), want)


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "subscripts for 2 operands, and 1 are given"),
        ("", [], "subscripts for 1 operands, and 0 are given"),
        ("ijk", [(2, 3)], "'ijk' names 3 axes, but operand 0 has rank 2"),
        ("i...jk", [(2, 3)], "names 3 axes, but operand 0 has rank 2"),
        ("i1", [(2, 3)], "'1' is no subscript"),
        ("i..", [(2, 3)], "'.' is no subscript"),
        ("ij->i->i", [(2, 3)], "'-' is no subscript"),
        ("i]} kernel", [(2, 3)], "']' is no subscript"),
        ("...i...", [(2, 3)], "more than one ellipsis"),
        ("ij->k", [(2, 3)], "the output has 'k', which no operand has"),
        ("ij->ii", [(2, 3)], "the output has 'i' twice"),
        ("i...->i", [(2, 3)], "the output has no '...'"),
        ("ii", [(1, 3)], "operand 0 has shape (1, 3), so it has no diagonal along 'i'"),
        ("ij,jk", [(2, 3), (4, 5)], "'j' has length 3 in operand 0, of shape (2, 3), and 4 in operand 1"),
        ("...,...", [(2, 3), (2,)], "axis -1 of the ellipsis has length 3"),
        (["i"], [(2,)], "the equation must be a string"),
    ],
)
def test_wrong_equations(equation, shapes, message):
    with pytest.raises(tk.LaunchError, match=re.escape(message)):
        ops.einsum(equation, *map(np.zeros, shapes))
