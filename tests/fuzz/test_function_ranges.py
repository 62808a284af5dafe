"""Each function over the whole range of its type, on a device and in the reference, against mpmath and NumPy."""

import math

import mpmath
import numpy as np
import pytest

import tilekernel as tk
from frontend.reference_module import run
from fuzz.test_operators import mismatches, run_both
from tilekernel.core.elements import Element

mp = mpmath.mp.clone()
mp.prec = 100
ULPS = 4


def exp(x):
    return mp.exp(max(min(x, 3000), -3000))  # beyond, it only takes longer


def complex_log(z):
    with mp.workprec(2200):
        return mp.mpc(mp.log(z.real**2 + z.imag**2) / 2, 0) + 1j * mp.arg(z) if abs(abs(z) - 1) < 0.1 else mp.log(z)


def complex_tanh(z):
    x, sine, cosine = max(min(z.real, 999), -999), mp.sin(z.imag), mp.cos(z.imag)
    return mp.mpc(mp.sinh(x) * mp.cosh(x), sine * cosine) / (mp.sinh(x) ** 2 + cosine**2)


REAL = {
    "exp(a)": exp,
    "log(abs(a))": lambda x: mp.log(abs(x)),
    "sqrt(abs(a))": lambda x: mp.sqrt(abs(x)),
    "tanh(a)": lambda x: complex_tanh(mp.mpc(x)).real,
    "exp2(a)": lambda x: exp(x * mp.ln2),
    "log2(abs(a))": lambda x: mp.log(abs(x), 2),
    "rsqrt(abs(a))": lambda x: 1 / mp.sqrt(abs(x)),
    "sigmoid(a)": lambda x: 1 / (1 + exp(-x)),
    "erf(a)": lambda x: mp.erf(max(min(x, 99), -99)),
    "sin(a)": mp.sin,
    "cos(a)": mp.cos,
    "silu(a)": lambda x: x / (1 + exp(-x)),
    "gelu(a)": lambda x: x * mp.ncdf(max(min(x, 99), -99)),
}
COMPLEX = {
    "exp(a)": (lambda z: exp(z.real) * mp.expj(z.imag), np.exp),
    "log(a)": (complex_log, np.log),
    "sqrt(a)": (mp.sqrt, np.sqrt),
    "tanh(a)": (complex_tanh, np.tanh),
    "abs(a)": (abs, np.abs),
    "sin(a)": (lambda z: mp.sin(mp.mpc(z.real, max(min(z.imag, 3000), -3000))), np.sin),
    "cos(a)": (lambda z: mp.cos(mp.mpc(z.real, max(min(z.imag, 3000), -3000))), np.cos),
}


def edges(element):
    facts = np.finfo(element.dtype)
    top, overflow = float(facts.max), math.log(facts.max)
    sizes = [0, 3 * facts.smallest_subnormal, facts.tiny, 1e-10, 1, math.pi / 2, 25, overflow + 0.2, overflow + 30]
    sizes += [1.5e17, 0.8 * top, top, math.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), math.nan], element.part.dtype)


def any_floats(rng, element, count):
    bits = element.part.bits
    return rng.integers(0, 2**bits, count, f"u{bits // 8}").view(element.part.dtype)


def pairs(x, y, element):
    return np.stack([np.ravel(x), np.ravel(y)], axis=1).astype(element.part.dtype).view(element.dtype).ravel()


def evaluated(forms, device, element, a, b=None):
    """Yields each form with the device's results, and again with the reference's."""
    lines = " ".join(f"copy y[{row}, i:+64] = {form}" for row, form in enumerate(forms))
    source = f"""kernel edges(first: {element}[N], second: {element}[N], inout y: {element}[{len(forms)}, N]) {{
      grid i in 0:N:64 with block = 32 {{
        reg a: {element}[64] = first[i:+64]  reg b: {element}[64] = second[i:+64]  {lines} }} }}"""
    both = run_both(source, device, first=a, second=a if b is None else b, y=np.zeros((len(forms), len(a)), a.dtype))
    for row, form in enumerate(forms):
        yield form, [results["y"][row] for results in both]


def is_near(got, want, element, ulps=ULPS, size=None):
    """Each part is compared with its own size, or with `size`."""
    facts = np.finfo(element.dtype)
    for mine, right in ((float(got.real), want.real), (float(got.imag), want.imag)):
        allowed = ulps * max((size or abs(right)) * float(facts.eps), float(facts.smallest_subnormal))
        overflows = abs(right) + allowed > float(facts.max) and mine == math.copysign(math.inf, mp.sign(right))
        if not (overflows or abs(mine - right) <= allowed):
            return False
    return True


@pytest.mark.parametrize("element", [Element.F32, Element.F64], ids=str)
def test_real_functions(one_device, element):
    rng, overflow = np.random.default_rng(0), math.log(np.finfo(element.dtype).max)
    tails = [rng.uniform(-1.2, -0.95, 30) * overflow, -np.sqrt(rng.uniform(1.9, 2.4, 30) * overflow)]
    with np.errstate(all="ignore"):
        a = np.concatenate([edges(element), any_floats(rng, element, 40), rng.normal(0, 4, 100), *tails])
    a = a[np.isfinite(a) & (a != 0)].astype(element.dtype)
    for form, (on_device, in_reference) in evaluated(REAL, one_device, element, a):
        for x, mine, theirs in zip(a.tolist(), on_device, in_reference):
            want, condition = REAL[form](mp.mpf(x)), min(x, 0) ** 2 if form == "gelu(a)" and x > -40 else 0
            assert is_near(mine, want, element, max(ULPS, condition * (element is Element.F32))), (form, x)
            assert is_near(theirs, want, element, ULPS + 2 * condition), (form, x)


@pytest.mark.parametrize("element", [Element.F32, Element.F64], ids=str)
def test_activations_have_their_limits(one_device, element):
    a = np.array([-math.inf, math.inf, math.nan, 0], element.dtype)
    for form, results in evaluated(["gelu(a)", "silu(a)"], one_device, element, a):
        assert np.array_equal(results, [[0, math.inf, math.nan, 0]] * 2, equal_nan=True), form


@pytest.mark.parametrize("element", [Element.F32, Element.F64], ids=str)
def test_real_functions_at_zeros_infinities_and_nan(one_device, element):
    a = np.array([0, -0.0, -1, math.inf, -math.inf, math.nan], element.dtype)
    forms = [f"{name}(a)" for name in ("exp", "exp2", "log", "log2", "rsqrt", "sigmoid", "erf", "tanh", "sin", "cos")]
    for form, (got, want) in evaluated(forms, one_device, element, a):
        assert not mismatches(got, want, ULPS).any(), form


@pytest.mark.parametrize("element", [Element.F32, Element.F64], ids=str)
def test_pow_and_atan2(one_device, element):
    """Exponents that take a base near 1, or any other, to the ends of the range."""
    rng, reach = np.random.default_rng(0), math.log(np.finfo(element.dtype).max)
    x = np.exp(rng.normal(size=300) * rng.choice([1e-5, 0.3, reach / 4], 300)).astype(element.dtype)
    special = np.meshgrid(*[np.append(edges(element), np.array([0.5, -0.5, 2, -2, 3, -3], element.dtype))] * 2)
    y = (rng.uniform(-1.1, 1, 300) * reach / np.log(x + (x == 1))).astype(element.dtype)
    a, b = np.append(x, special[0]), np.append(y, special[1])
    exact = {"pow(a, b)": mp.power, "atan2(a, b)": mp.atan2}
    for form, (got, in_reference) in evaluated(exact, one_device, element, a, b):
        assert all(is_near(z, exact[form](*map(mp.mpf, xy)), element) for z, *xy in zip(got, x.tolist(), y.tolist()))
        assert not mismatches(got, in_reference, ULPS).any(), form


def test_complex_powers(one_device):
    a, b = (grid.ravel() for grid in np.meshgrid([0, 1, -2, 0.3 + 2j, -1e3j], [0, 2, 0.5, -1 + 0j, 1 - 2j]))
    ((_, (got, _)),) = evaluated(["pow(a, b)"], one_device, Element.C128, a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, np.power(a, b), rtol=1e-14)


def test_fast_math_is_near_on_usual_arguments(some_device):
    forms = {
        "x / y": np.divide, "pow(x, y)": np.power, "atan2(x, y)": np.arctan2, "sqrt(x)": lambda x, _: x**0.5,
        "rsqrt(x)": lambda x, _: x**-0.5, "exp(y)": lambda _, y: np.exp(y), "exp2(y)": lambda _, y: 2**y,
        "log(x)": lambda x, _: np.log(x), "log2(x)": lambda x, _: np.log2(x), "sin(y)": lambda _, y: np.sin(y),
        "cos(y)": lambda _, y: np.cos(y), "sigmoid(y)": lambda _, y: 1 / (1 + np.exp(-y)),
        "silu(y)": lambda _, y: y / (1 + np.exp(-y)),
    }  # fmt: skip
    lines = " ".join(f"copy z[{row}] = {form}" for row, form in enumerate(forms))
    source = f"""kernel k(x: f32[64], y: f32[64], out z: f32[{len(forms)}, 64]) {{
      grid once in 0:1 with math = fast, block = 64 {{ {lines} }} }}"""
    x, y = np.linspace(0.01, 9, 64, dtype=np.float32), np.linspace(-3, 3, 64, dtype=np.float32)
    want = [exact(x.astype(np.float64), y.astype(np.float64)) for exact in forms.values()]
    np.testing.assert_allclose(tk.loads(source, some_device).k(x, y), want, rtol=4e-6, atol=1e-6)


def test_fast_math_stays_with_its_own_operators(one_device):
    """The `let` is worked out inside the fast statement, and still keeps its denormal."""
    source = """kernel k(x: f32[N], out y: f32[2, N]) {
      let e[i] = exp(x[i])
      compute y[0, i] = e[i] with math = fast
      compute y[1, i] = exp(x[i]) with math = fast }"""
    precise, fast = tk.loads(source, one_device).k(np.float32([-95]))
    assert precise == np.float32(math.exp(-95)) and fast == 0


@pytest.mark.parametrize("element", [Element.C64, Element.C128], ids=str)
def test_complex_functions(one_device, element):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, 20)
    nearest_to_a_quarter_turn = 6381956970095103 * 2.0**797 if element is Element.C128 else 16367173 * 2.0**72
    with np.errstate(all="ignore"):
        parts = [np.meshgrid(edges(element), edges(element)), (np.cos(angles), np.sin(angles))]
        parts += [(rng.normal(size=80), any_floats(rng, element, 80)), (0.5, nearest_to_a_quarter_turn)]
        a = np.concatenate([pairs(x, y, element) for x, y in parts])
        usual = np.isfinite(a) & (a.real != 0) & (a.imag != 0)
        for form, (on_device, _) in evaluated(COMPLEX, one_device, element, a):
            exact, numpys = COMPLEX[form]
            wrong = [
                z for z, got in zip(a[usual].tolist(), on_device[usual]) if not is_near(got, exact(mp.mpc(z)), element)
            ]
            assert not wrong, form
            want = numpys(a[~usual].astype(np.complex128)).astype(element.dtype)
            got, want = (values.view(element.part.dtype) for values in (on_device[~usual], want))
            facts = np.finfo(element.dtype)
            np.testing.assert_allclose(got, want, 2 * ULPS * facts.eps, ULPS * facts.smallest_subnormal, err_msg=form)
            is_specified = np.repeat(np.isfinite(a[~usual]), 2) & (want == 0)
            assert np.array_equal(np.signbit(got[is_specified]), np.signbit(want[is_specified])), form


@pytest.mark.parametrize("element", [Element.C64, Element.C128], ids=str)
def test_complex_division(one_device, element):
    sizes = edges(element)[np.isfinite(edges(element))]
    a, b = (pairs(*np.random.default_rng(seed).choice(sizes, (2, 600)), element) for seed in (0, 1))
    ((_, (got, _)),) = evaluated(["a / b"], one_device, element, a, b)
    for x, y, quotient in zip(a.tolist(), b.tolist(), got):
        if y:
            want = mp.mpc(x) / mp.mpc(y)
            assert is_near(quotient, want, element, size=abs(want)), (x, y)


@pytest.mark.parametrize(
    ("expression", "want"),
    [("0.7 % 0.2", 0.7 % 0.2), ("1e300 // 1e299", 1e300 // 1e299), ("1e300 > 1e299", 1), ("relu(0.1)", 0.1)],
)
def test_real_literals_are_worked_out_in_f64(expression, want):
    assert run(f"kernel k(out y: f64[1]) {{ copy y = {expression} }}")[0] == want
