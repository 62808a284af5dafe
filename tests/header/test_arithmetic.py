"""The C runtime's formulas, bounds checks, overlaps and roundings, against Python's."""

import ctypes
import itertools
import math
import random
import re
from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from header import kit
from tilekernel.core.conversion import convert_number
from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import OPERATORS, Index, call, symbol
from tilekernel.core.records import BoundsCheck, Interface, Parameter, Variant
from tilekernel.core.statements import Axis
from tilekernel.header import header_text
from tilekernel.runtime import overlap
from tilekernel.runtime.bundle import Bundle, BundledKernel

pytestmark = kit.needs_hip_headers
A, B, C, ROW, COLUMN = map(symbol, "abcij")
FLOATS = [element for element in Element if element.is_float and not element.is_narrow]
EDGES = [0, 1, -1, 2, -3, 7, 63, 64, 65, 1 << 31, -(1 << 31), (1 << 32) + 5, (1 << 63) - 1, -(1 << 63)]


def formula(rng, depth, leaves):
    if depth == 0:
        return Index.of(rng.choice(leaves))
    op = rng.choice(["+", "+", "-", "-", "*", "*", "div", "mod", *OPERATORS])
    left, right = formula(rng, depth - 1, leaves), formula(rng, rng.randrange(depth), leaves)
    if op in ("nonneg", "zero", "bit_length"):
        return call(op, left)
    return {"+": left + right, "-": left - right, "*": left * right}[op] if op in "+-*" else call(op, left, right)


def check(position, extent, lengths=(), where=()):
    axes = tuple(Axis(name, Index.of(length)) for name, length in zip("ij", lengths))
    return BoundsCheck("x", "p", position, Index.of(extent), axes, where, Span("k", 1, 1))


def random_checks():
    rng, leaves = random.Random(1), [ROW, ROW, COLUMN, COLUMN, C, -3, 2, 3, 5]
    for _ in range(150):
        where = tuple(formula(rng, 1, leaves) for _ in range(rng.randrange(2)))
        yield check(formula(rng, 3, leaves) + A, B, (rng.randint(0, 9), rng.randint(1, 9)), where)


_rng = random.Random(0)
FORMULAS = [formula(_rng, 3, [A, A, B, B, C, C, 3, -5, 1 << 40, -(1 << 70)]) for _ in range(150)]
CHECKS = list(random_checks())
# Intervals alone decide none of these, and they have too many points to visit.
TIGHT = [
    check(ROW - ROW // 7 * 7, B, [A]),
    check(ROW - ROW // C * C, C, [A]),
    check(ROW * C - ROW, A * C, [A]),
    check(ROW - COLUMN, A, [A, A], (ROW - COLUMN,)),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """A formula is a position in an axis of length 0, so the refusal gives its value."""
    integers = tuple(Parameter(name, Element.I64, "in", None) for name in "abc")
    groups = {"formula": [check(each, 0) for each in FORMULAS], "check": CHECKS, "tight": TIGHT}
    interfaces = [Interface(str(each), (Parameter("x", each, "in", None),), (), (), ()) for each in FLOATS]
    for name, checks in groups.items():
        interfaces += [Interface(f"{name}{n}", integers, (), (), (each,)) for n, each in enumerate(checks)]
    bundle = Bundle("k.tk", tuple(BundledKernel(each, (Variant("gfx942", (), (), b"", ""),)) for each in interfaces))
    folder = tmp_path_factory.mktemp("probes")
    (folder / "kernels.h").write_text(header_text(bundle, "kernels.h"))
    sources = kit.FOLDER / "probes.c", kit.STANDIN
    checked = "-fsanitize=undefined", "-fno-sanitize-recover", "-Wl,-Bsymbolic"
    options = "-shared", "-fPIC", *checked, "-I", folder, *kit.including(kit.HIP_INCLUDES[0])
    kit.run("gcc", *options, *sources, "-o", folder / "probes.so")
    return ctypes.CDLL(folder / "probes.so")


def message_of(library, kernel, *integers):
    function = library[f"kernels_{kernel}"]
    function.restype = kit.Status
    return function(None, *map(ctypes.c_int64, integers)).message.decode()


def test_formulas_have_the_value_of_python_or_overflow(library):
    rng, verdicts = random.Random(0), Counter()
    for number, each in enumerate(FORMULAS):
        for _ in range(30):
            values = {name: rng.choice([*EDGES, rng.randint(-99, 99), rng.randint(-99, 99)]) for name in "abc"}
            said = re.search(r" is (beyond|-?\d+)", message_of(library, f"formula{number}", *values.values()))[1]
            verdicts[said == "beyond"] += 1
            if said != "beyond":
                assert int(said) == each.evaluate(values), (each, values)
            else:
                parts = [each, *(operand for atom in each.atoms() for operand in atom.args)]
                terms = [Index({monomial: factor}) for part in parts for monomial, factor in part.terms.items()]
                assert max(abs(term.evaluate(values)) for term in terms) >> 120, (each, values)
    assert verdicts[False] > 3000 and verdicts[True] > 100


def test_bounds_agree_with_brute_force(library):
    rng, verdicts = random.Random(0), Counter()
    for (number, each), c in itertools.product(enumerate(CHECKS), (-2, 0, 3)):
        points = [{"i": i, "j": j, "c": c} for i, j in itertools.product(*(range(a.extent.offset) for a in each.axes))]
        points = [point for point in points if all(condition.evaluate(point) >= 0 for condition in each.where)]
        positions = [each.position.evaluate(point | {"a": 0}) for point in points] or [0]
        if max(map(abs, positions)) >> 60:
            continue
        a = -min(positions) - (rng.random() < 0.25)
        b = max(positions) + a + (rng.random() < 0.75)
        broken = [point for point in points if not 0 <= each.position.evaluate(point | {"a": a}) < b]
        said = message_of(library, f"check{number}", a, b, c)
        verdicts[bool(broken)] += 1
        found = {"i": 0, "j": 0, "c": c} | {name: int(value) for name, value in re.findall(r"\b([ij]) = (\d+)", said)}
        assert found in broken and "outside" in said if broken else not said, (each, a, b, c, said)
    assert min(verdicts[False], verdicts[True]) > 100


def test_tight_bounds_are_proved_on_long_axes(library):
    assert [message_of(library, f"tight{n}", 1 << 40, 7, 1000) for n in range(len(TIGHT))] == [""] * len(TIGHT)
    assert "is 6 at i = 6, outside an axis of length 6" in message_of(library, "tight0", 1 << 40, 6, 0)


def random_view(rng, size):
    rank = rng.randrange(4)
    extents, strides = [rng.randrange(6) for _ in range(rank)], [rng.randint(-13, 13) for _ in range(rank)]
    return rng.randrange(20) * size, size, extents, strides


def in_c(address, size, extents, strides):
    return (ctypes.c_int64 * 99)(address, size, len(extents), *extents, *strides)


def in_python(address, size, extents, strides):
    return overlap.Footprint(address, size, tuple(extents), tuple(stride * size for stride in strides))


def test_overlaps_are_those_that_python_finds(library):
    rng, verdicts = random.Random(0), Counter()
    large = [
        (offset, 4, extents, strides)
        for offset in (0, 4, 4 * 2048, 4 * 4096 * 2048)
        for extents, strides in [([4096, 2048], [4096, 1]), ([4096, 2048], [4096, 2]), ([2048, 4096], [1, 4096])]
    ]
    small = [(random_view(rng, rng.choice([1, 4])), random_view(rng, rng.choice([1, 2, 8]))) for _ in range(4000)]
    for a, b in [*small, *itertools.product(large, large)]:
        shared, itself = overlap.may_share(in_python(*a), in_python(*b)), overlap.may_overlap_itself(in_python(*a))
        assert (library.may_share(in_c(*a), in_c(*b)), library.may_overlap_itself(in_c(*a))) == (shared, itself), (a, b)
        verdicts[shared, itself] += 1
    assert len(verdicts) == 4 and min(verdicts.values()) > 100


@pytest.mark.parametrize("element", FLOATS, ids=str)
def test_scalars_round_as_in_python(library, element):
    library.encode_float.restype, rng, facts = ctypes.c_uint64, np.random.default_rng(0), ml_dtypes.finfo(element.dtype)
    with np.errstate(all="ignore"):
        exact = rng.integers(0, 256, 128 * element.whole_bytes, np.uint8).view(element.dtype).astype(np.float64)
        exact = [*exact[np.isfinite(exact)], float(facts.max), float(facts.smallest_normal), 0.0]
    numbers = [math.inf, math.nan, 1e300, 5e-324]
    for number in map(float, exact):
        tie = number + math.ldexp(
            1, max(math.frexp(number)[1] - 1 if number else -9999, facts.minexp) - facts.nmant - 1
        )
        numbers += [number, tie, math.nextafter(tie, 0), math.nextafter(tie, math.inf)]
    for number in (*numbers, *(-number for number in numbers)):
        got = library.encode_float(ctypes.c_double(number), FLOATS.index(element))
        assert got == int.from_bytes(convert_number(number, element).tobytes(), "little"), number
