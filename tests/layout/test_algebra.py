"""The laws of the layout algebra, on seeded random layouts, against plain enumeration."""

import itertools
import math
import random

import numpy as np
import pytest

from tilekernel.core.index import symbol
from tilekernel.passes.layout import conversions
from tilekernel.passes.layout.algebra import Digit, Layout
from tilekernel.passes.layout.blocks import STEP, THREAD
from tilekernel.passes.layout.registers import ThreadLayout
from tilekernel.passes.targets.table import TARGETS

DRAWS = 200
WAVE = 4


def radices(rng, length):
    factors = []
    while length > 1:
        factors.append(rng.choice([n for n in range(2, length + 1) if length % n == 0]))
        length //= factors[-1]
    return factors


def random_layout(rng, shape, counters=2, copies=True):
    """Onto all of `shape`. Only the last counter has digits that repeat."""
    inputs = [[] for _ in range(counters)]
    for axis, length in enumerate(shape):
        sizes = radices(rng, length)
        for place, size in enumerate(sizes):
            rng.choice(inputs).append(Digit(size, axis, math.prod(sizes[:place])))
    inputs[-1] += [Digit(rng.choice([2, 3]))] * (copies and rng.random() < 0.4)
    return Layout(len(shape), tuple(tuple(rng.sample(digits, len(digits))) for digits in inputs))


def random_shape(rng):
    return tuple(rng.choice([1, 2, 3, 4, 6, 8, 12]) for _ in range(rng.choice([1, 2, 2, 3])))


def points(sizes):
    return list(itertools.product(*map(range, sizes)))


def draws(seed):
    return (random.Random(f"{seed} {number}") for number in range(DRAWS))


def test_layouts_are_equal_exactly_when_their_functions_are():
    seen = {}
    for rng in draws("normal form"):
        layout = random_layout(rng, (4, 6), copies=False)
        values = layout.sizes, tuple(tuple(layout(*point)) for point in points(layout.sizes))
        assert seen.setdefault(values, layout) == layout
    assert 20 < len(seen) < DRAWS


def test_compose_is_one_function_after_the_other():
    composed = 0
    for rng in draws("compose"):
        outer = random_layout(rng, random_shape(rng))
        inner = random_layout(rng, outer.sizes, counters=3)
        if both := outer.compose(inner):
            composed += 1
            assert both.sizes == inner.sizes
            assert all(both(*point) == outer(*inner(*point)) for point in points(inner.sizes))
    assert composed > DRAWS // 3


def test_compose_is_right_or_refuses_for_any_digits():
    """Strides that leave gaps and overlap included."""
    composed = 0
    for rng in (rng for seed in range(10) for rng in draws(seed)):
        outer = random_layout(rng, random_shape(rng), counters=1)
        digits = [(Digit(rng.randint(1, 4), 0, rng.randint(0, 8)),) for _ in range(2)]
        if both := outer.compose(inner := Layout(1, tuple(digits))):
            composed += 1
            assert all(both(*point) == outer(*inner(*point)) for point in points(inner.sizes))
    assert composed > DRAWS


def test_compose_is_associative_with_an_identity():
    for rng in draws("associative"):
        a = random_layout(rng, [2 ** rng.randint(0, 4) for _ in range(2)], copies=False)
        b = random_layout(rng, a.sizes, copies=False)
        c = random_layout(rng, b.sizes)
        assert a.compose(b).compose(c) == a.compose(b.compose(c))
        assert Layout.identity(a.extents).compose(a) == a == a.compose(Layout.identity(a.sizes))


def test_invert_finds_the_first_holder():
    for rng in draws("invert"):
        layout = random_layout(rng, shape := random_shape(rng))
        first = {tuple(layout(*point)): list(point) for point in reversed(points(layout.sizes))}
        assert {position: layout.invert()(*position) for position in points(shape)} == first
        assert layout.compose(layout.invert()) == Layout.identity(shape)
        assert layout.without_repeats().invert().invert() == layout.without_repeats()


@pytest.mark.parametrize("strides", [(1, 3), (1, 5), (2, 8)])
def test_gaps_and_overlaps_have_no_inverse(strides):
    assert Layout(1, tuple((Digit(4, 0, stride),) for stride in strides)).invert() is None


def test_slice_drops_an_axis_and_is_a_projection():
    for rng in draws("slice"):
        layout = random_layout(rng, shape := random_shape(rng))
        sliced = layout.slice(axis := rng.randrange(len(shape)))
        for point in points(layout.sizes):
            assert sliced(*point) == [at for k, at in enumerate(layout(*point)) if k != axis]
        assert sliced == Layout.identity(shape).slice(axis).compose(layout)


def test_tiled_and_interleaved_copies():
    for rng in draws("copies"):
        layout = random_layout(rng, shape := random_shape(rng))
        axis, times = rng.randrange(len(shape)), rng.randint(1, 3)
        for (register, thread), copy in itertools.product(points(layout.sizes), range(times)):
            at, later = layout(register, thread), register + copy * layout.sizes[0]
            assert layout.tiled(0, times, axis)(later, thread)[axis] == at[axis] + copy * shape[axis]
            assert layout.interleaved(0, times, axis)(later, thread)[axis] == at[axis] * times + copy


def random_thread_layout(rng, shape):
    """With padding, idle threads, copies, or rows that the threads do not divide."""
    padded = [length + rng.choice([0, 0, 0, 1, 2]) for length in shape]
    if rng.random() < 0.3:
        sub = [rng.choice([1, 2]) for _ in shape]
        return ThreadLayout.cyclic(padded, sub, rng.sample(range(len(shape)), len(shape)), rng.choice([4, 6, 8]))
    layout = random_layout(rng, padded)
    return ThreadLayout.of(layout, math.prod(digit.size for digit in layout.inputs[0][: rng.randint(0, 2)]))


def contents(layout, shape, leaders=False):
    """The element that each thread and register holds."""
    position, held = layout.table(shape, leaders)
    return {(t, r): tuple(int(along[t, r]) for along in position) for t, r in np.argwhere(held).tolist()}


def test_each_element_has_one_leader_and_is_found_where_it_is():
    for rng in draws("locate"):
        layout = random_thread_layout(rng, shape := random_shape(rng))
        assert ThreadLayout.parse(str(layout)) == layout
        assert sorted(contents(layout, shape, leaders=True).values()) == points(shape)
        for (thread, register), position in contents(layout, shape).items():
            assert layout.locate(position, thread) == (thread, register)


@pytest.mark.parametrize("leaders", [False, True])
def test_the_formulas_say_what_the_digits_do(leaders):
    for rng in draws("formulas"):
        layout = random_thread_layout(rng, shape := random_shape(rng)).in_blocks()
        blocks, taken = layout.blocks(leaders), {}
        for thread, step in points((layout.threads + 3, blocks.steps)):
            values = {THREAD: thread, STEP: step}
            for number, point in enumerate(blocks.points()):
                at = tuple(origin.evaluate(values) + offset for origin, offset in zip(blocks.origin, point))
                if all(limit.evaluate(values) >= 0 for limit in blocks.limits) and all(np.less(at, shape)):
                    taken[thread, step * blocks.per_step + number] = at
        assert taken == contents(layout, shape, leaders)


def test_a_layout_takes_formulas_as_it_takes_numbers():
    for rng in draws("symbols"):
        layout = random_layout(rng, random_shape(rng))
        formulas = [at + symbol("a") * 0 for at in layout(symbol("a"), symbol("b"))]
        for a, b in rng.choices(points(layout.sizes), k=5):
            assert [formula.evaluate({"a": a, "b": b}) for formula in formulas] == layout(a, b)


def test_blocks_only_renumber_registers():
    for rng in draws("blocks"):
        layout = random_thread_layout(rng, shape := random_shape(rng))
        assert conversions.permutation(layout, layout.in_blocks(), shape) is not None


def test_a_thread_holds_the_slice_that_it_broadcasts():
    sliced = 0
    for rng in draws("through"):
        layout = random_thread_layout(rng, shape := random_shape(rng))
        axis = rng.randrange(len(shape))
        if vector := layout.through(Layout.identity(shape).slice(axis)):
            sliced += 1
            held = [(t, at) for (t, _), at in contents(vector, shape[:axis] + shape[axis + 1 :]).items()]
            assert len(set(held)) == len(held)
            assert {(t, at[:axis] + at[axis + 1 :]) for (t, _), at in contents(layout, shape).items()} <= set(held)
    assert sliced > DRAWS // 2


def test_convert_brings_every_element_to_its_place():
    kinds = set()
    for rng in (rng for seed in range(4) for rng in draws(seed)):
        shape, bits = random_shape(rng)[:2], rng.choice([8, 16, 32, 64])
        source, result = random_thread_layout(rng, shape), random_thread_layout(rng, shape)
        before, after = contents(source, shape), contents(result, shape)
        if (order := conversions.permutation(source, result, shape)) is not None:
            kinds.add("nothing" if source == result else "permutation")
            assert {(t, r): before[t, order[r]] for t, r in after} == after
        elif plan := conversions.shuffles(source, result, shape, bits, WAVE):
            kinds.add("shuffles")
            for each, thread in itertools.product(plan, range(result.threads)):
                if (thread, each.results[0]) in after:
                    sender, first = source.locate(result.position(thread, each.results[0]), thread)
                    (choice,) = (choice for choice in each.choices if choice[0] == first)
                    assert sender // WAVE == thread // WAVE
                    assert [before[sender, r] for r in choice] == [after[thread, r] for r in each.results]
        else:
            kinds.add("lds")
    assert kinds == {"nothing", "permutation", "shuffles", "lds"}


@pytest.mark.parametrize("text", ["", "rank 1; points; dealt 4x1@1; to 4 threads", "rank 1; points; dealt 4x1; to 4"])
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError, match="malformed register layout"):
        ThreadLayout.parse(text)


@pytest.mark.parametrize("target", TARGETS)
def test_each_instruction_has_every_element_once(target):
    rows = TARGETS[target].matrix_instructions
    assert rows
    for row in rows:
        m, n = row.c.extents
        for layout, shape in (
            (row.a, (m, row.k // (1 + row.elements[0].is_packed))),
            (row.b, (n, row.k // (1 + row.elements[1].is_packed))),
            (row.c, (m, n)),
            (row.scales, (m, row.k // 32)),
        ):
            if layout:
                assert layout.extents == shape and layout.invert(), row.name
                assert layout.sizes[1] == row.c.sizes[1] and layout.sizes[1] % TARGETS[target].wave == 0, row.name
