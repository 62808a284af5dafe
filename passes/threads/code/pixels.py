"""The code of a map whose vectors run through small pixels, and may start in the middle of one.

A flipped row of RGB is read at `3 * (W - 1 - x // 3) + x % 3`, so neighbours in the target are none in the source. But
over whole pixels every position is linear. So a thread works out all the pixels that its vector touches, with wide
loads and fixed byte permutes, and then shifts the result by the channel that the vector starts at.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Index, minimum, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.limits import with_explicit_limits
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.blocks import STEP
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.lanes import Chunk, Lanes, raw_type
from tilekernel.passes.threads.code.map_code import MapCode, Step
from tilekernel.passes.threads.code.memory_access import shifted

_PIXEL, _CHANNEL = "pixel.id", "channel.id"


def code_for(scope: Scope, written: set[str], statement: st.Statement, head: ops.Map) -> MapCode:
    """By whole pixels, if the map has any and its layout allows that."""
    if head.channels and head.layout and head.layout.per_step == head.layout.sub[-1] > 1:
        explicit = with_explicit_limits(statement)
        in_memory = all(scope.unit.space(read.buffer) != "reg" for read in explicit.reads())
        place = next(_places_in_row(explicit, head.channels), None)
        if in_memory and place is not None and (parts := _periodic_parts(scope, written, explicit)):
            return _PixelCode(scope, written, explicit, head, place, parts)
    return MapCode(scope, written, statement, head)


def _places_in_row(statement: st.Statement, channels: int) -> Iterator[Index]:
    """The formulas that count elements along the last axis, and are cut into a pixel and a channel."""
    for node in [*statement.nodes(), statement.target]:
        for atom in (atom for index in st.own_indices(node) for atom in index.atoms()):
            divides = atom.op in ("div", "mod") and atom.args[1] == channels
            if divides and atom.args[0].coefficient(statement.axes[-1].name) == 1:
                yield atom.args[0]


def _periodic_parts(scope: Scope, written: set[str], statement: st.Statement) -> list[st.Expr]:
    """The largest parts of the value that are better worked out by pixels: those with no read that runs straight on.

    An update in place reads so, and must not look at its neighbours' elements.
    """
    scope, along = scope.within(statement.axes), statement.axes[-1].name
    gathers = {gather.name: gather.value for gather in statement.gathers}
    straight: set[st.Expr] = set()
    periodic: set[st.Expr] = set()
    for node in st.post_order(*statement.roots()):
        indices = st.own_indices(node)
        if isinstance(node, st.Access) and isinstance(tensor := scope.unit.buffer(node.buffer), ops.Tensor):
            may_be_target = tensor.volatile or tensor.name in written
            indices = (scope.simplify(tensor.offset(node.at)), *(() if may_be_target else node.limits))
        slopes = [index.coefficient(along) for index in indices]
        inputs = [*st.children(node), *(gathers[name] for index in indices for name in index.symbols & set(gathers))]
        if any(slope is None for slope in slopes) or not periodic.isdisjoint(inputs):
            periodic.add(node)
        elif isinstance(node, st.Access) and slopes and slopes[0] != 0:
            straight.add(node)
        if not straight.isdisjoint(inputs):
            straight.add(node)

    def is_whole(node: st.Expr) -> bool:
        """A pad must see the reads under it."""
        return node not in straight or isinstance(node, st.Pad)

    mixed = st.walk(statement.value, skip=is_whole)
    tops = [statement.value, *(child for node in mixed for child in st.children(node))]
    return list(dict.fromkeys(node for node in tops if node in periodic and node not in straight))


class _PixelCode(MapCode):
    """Its own statement has a stand-in for each of `parts`, which `self.pixels` works out."""

    def __init__(
        self,
        scope: Scope,
        written: set[str],
        statement: st.Statement,
        head: ops.Map,
        place: Index,
        parts: list[st.Expr],
    ) -> None:
        assert head.channels is not None
        self.channels, self.stand_ins = head.channels, [st.Scalar(f"part.{n}", p.type) for n, p in enumerate(parts)]
        value = _with_stand_ins(statement.value, dict(zip(parts, self.stand_ins)))
        super().__init__(scope, written, replace(statement, value=value).without_unused_gathers(), head)
        blocks, width = self.points.layout, self.points.layout.per_step
        start = self.points.general(place).substitute({self.points.names[-1]: 0})
        grain = math.gcd(width, self.channels)
        while not self.points.scope.divides(grain, start):
            grain //= 2
        self.first_channel, self.latest_start = start % self.channels, self.channels - grain
        count = -(-(self.latest_start + width) // self.channels)
        whole = _by_pixels(scope, statement, parts, place, count, self.channels)
        origin, sub = (*blocks.origin, Index.of(0), Index.of(0)), (*[1] * len(blocks.sub), count, self.channels)
        self.pixels = MapCode(scope, written, whole, head, replace(blocks, origin=origin, sub=sub))

    def _branches_whole_steps(self) -> bool:
        return not self.statement.reads() and self.pixels._branches_whole_steps()

    def _run(self, steps: list[Step]) -> None:
        wide = [_PixelStep(self.pixels, step.number) for step in steps]
        for step in [*wide, *steps]:
            step.gather()
        for step in [*wide, *steps]:
            step.issue(step.code.statement.value)
        for step, pixels in zip(steps, wide):
            for stand_in, lanes in zip(self.stand_ins, pixels.evaluate_all(st.children(self.pixels.statement.value))):
                step.give(stand_in, self._from_first_channel(lanes, step))
            step.write(step.evaluate(self.statement.value))

    def _from_first_channel(self, lanes: Lanes, step: Step) -> Lanes:
        if not self.latest_start:
            return lanes.pick(range(step.count))
        element, last = lanes.element, len(lanes.places) - 1
        have, wanted = (count + element.count_in(-element.nbytes(count) % 4) for count in (last + 1, step.count))
        packed = lanes.pick([min(n, last) for n in range(have)]).raw(self.chip)
        words = emit.elements(packed) if element.nbytes(have) > 4 else [packed]
        skew = element.nbytes(self.points.scope.simplify(self.first_channel.substitute({STEP: step.number})))
        value = shifted(words, skew, element.nbytes(self.latest_start), element.nbytes(wanted))
        return Lanes.of(value, element, wanted).pick(range(step.count))


def _with_stand_ins(value: st.Expr, stand_ins: dict[st.Expr, st.Scalar]) -> st.Expr:
    """From the top down, as one part may lie within another. What is under a pad that stays is left as it is."""
    rebuilt: dict[st.Expr, st.Expr] = dict(stand_ins)
    for node in st.post_order(value, skip=lambda node: node in stand_ins or isinstance(node, st.Pad)):
        rebuilt[node] = st.with_children(node, tuple(rebuilt.get(child, child) for child in st.children(node)))
    return rebuilt.get(value, value)


def _by_pixels(
    scope: Scope, statement: st.Statement, parts: Sequence[st.Expr], place: Index, count: int, channels: int
) -> st.Statement:
    """A statement with two more axes, for the pixels from that of `place` on. Its value's operands are `parts`."""
    along = statement.axes[-1].name
    axes = (*statement.axes, st.Axis(_PIXEL, Index.of(count)), st.Axis(_CHANNEL, Index.of(channels)))
    moved = symbol(along) - place + (place // channels + symbol(_PIXEL)) * channels + symbol(_CHANNEL)
    scope = scope.within(axes)

    def for_whole_pixel(limit: Index) -> Index:
        coarse = scope.simplify(limit // channels)
        return coarse if _CHANNEL in limit.symbols - coarse.symbols else limit

    def settled(node: st.Expr) -> st.Expr:
        if not isinstance(node, st.Access):
            return node
        at, buffer = node.at, scope.unit.buffer(node.buffer)
        if isinstance(buffer, ops.Tile):  # the last pixel may be one that the vector does not reach
            at = tuple(minimum(p, size - 1) if _PIXEL in p.symbols else p for p, size in zip(at, buffer.shape))
        return replace(node, at=at, limits=tuple(map(for_whole_pixel, node.limits)))

    together = replace(statement, value=st.Apply("parts", tuple(parts), Element.BOOL)).without_unused_gathers()
    whole = replace(together.substitute({along: moved}), axes=axes).map_indices(scope.simplify).transform(settled)
    return replace(whole, target=replace(whole.target, limits=tuple(map(for_whole_pixel, whole.target.limits))))


class _PixelStep(Step):
    """What depends on the channel alone is decided here, and costs no instruction."""

    def _at_each_point(self, index: Index) -> list[int] | None:
        if index.symbols <= {_CHANNEL}:
            return [index.evaluate({_CHANNEL: point[-1]}) for point in self.points.block]
        return None

    def _load(self, access: st.Access, exact: bool) -> Callable[[], Lanes]:
        code, fixed = self.code, {limit: self._at_each_point(limit) for limit in access.limits}
        inside = [n for n in range(self.count) if all(each[n] >= 0 for each in fixed.values() if each)]
        access = replace(access, limits=tuple(limit for limit, each in fixed.items() if not each))
        exact = exact or not (code.head.loose or set(access.limits) <= set(code.statement.target.limits))
        spots = self.spots(access)
        pending = replace(code.memory(access, "load"), rounds_up=True).load([spots[n] for n in inside], exact)

        def finish() -> Lanes:
            zero = Chunk(emit.constant(raw_type(access.type.whole_bytes), 0), access.type, 1)
            places = dict(zip(inside, pending().places))
            return Lanes(access.type, [places.get(n, (zero, 0)) for n in range(self.count)])

        return finish

    def _lanes(self, node: st.Expr) -> Lanes:
        match node:
            case st.Apply(op="where", operands=(st.Convert(operand=st.IndexValue(index=index)), then, otherwise)):
                if node not in self._values and (truths := self._at_each_point(index)):
                    arms = self._lanes(otherwise), self._lanes(then)
                    return Lanes(node.type, [arms[bool(truth)].places[n] for n, truth in enumerate(truths)])
        return super()._lanes(node)
