"""Compiles the variants of a bundle."""

import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from tilekernel.bundling.family import usual_calls
from tilekernel.bundling.ranking import Member, ranked
from tilekernel.bundling.request import Request
from tilekernel.bundling.tuned import tuned_calls
from tilekernel.compiler.worker_pool import Mapper, usual_jobs, worker_pool
from tilekernel.core.errors import CompileError, LaunchError
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.records import Variant
from tilekernel.core.schedule import Clauses
from tilekernel.integers import choose_integers
from tilekernel.runtime.binding import integer_names
from tilekernel.runtime.bundle import Bundle, BundledKernel
from tilekernel.shapes import Shape, example_call
from tilekernel.source import Source


@dataclass(frozen=True)
class _Order:
    """A call to compile for."""

    reason: Literal["tuned", "listed", "usual"]
    facts: Mapping[str, int]
    clauses: Clauses = ()


def build_bundle(source: Source, request: Request, jobs: int | None = None) -> Bundle:
    """The result is the same for any number of `jobs`."""
    orders = {
        (name, target): list(_orders(source, name, target, request))
        for name in request.shapes
        for target in request.targets
    }
    jobs = max(
        min(jobs or usual_jobs(), max(map(len, orders.values()), default=0) // 3), 1
    )  # a process takes long to start
    variants: dict[str, list[Variant]] = {name: [] for name in request.shapes}
    with worker_pool(jobs) as mapper:
        for (name, target), wanted in orders.items():
            general = source.variant_like(name, target, None)
            members = _members(source, name, target, wanted, mapper, jobs)
            variants[name] += ranked(source.interfaces[name], members, general)
    kernels = tuple(BundledKernel(source.interfaces[name], tuple(found)) for name, found in variants.items())
    return Bundle(source.filename, kernels, request.options(source))


def listed_call(source: Source, name: str, target: str, shape: Shape) -> dict[str, int]:
    """All the facts of a call. The sizes that `shape` leaves open are large, as far as each `require` allows."""
    interface = source.interfaces[name]
    given = {each: int(shape[each]) for each in integer_names(interface) if each in shape}
    usual = source.typical_example(name, target, given)
    try:
        integers, _ = choose_integers(interface, given, {}, usual)
    except LaunchError:
        if given:
            raise
        integers = {each: usual[each] for each in integer_names(interface)}
    return example_call(source, interface, target, integers, shape)


def _orders(source: Source, name: str, target: str, request: Request) -> Iterator[_Order]:
    counts = [{str(UNITS): count} for count in request.units] or [{}]
    listed = [
        listed_call(source, name, target, {**units, **shape}) for shape in request.listed(name) for units in counts
    ]
    if request.tuned:
        yield from (_Order("tuned", *call) for call in tuned_calls(source, name, target, listed, request.units))
    yield from (_Order("listed", facts) for facts in listed)
    if request.family:
        yield from (_Order("usual", *call) for units in counts for call in usual_calls(source, name, target, units))


def _members(
    source: Source, name: str, target: str, orders: Sequence[_Order], mapper: Mapper, jobs: int
) -> list[Member]:
    roster, pending = _Roster(), deque(orders)
    while pending:
        batch: list[_Order] = []
        while pending and len(batch) < jobs:
            batch += [] if roster.meets(order := pending.popleft()) else [order]
        for order, outcome in zip(batch, mapper(partial(_compile, source, name, target), batch)):
            if roster.meets(order):
                continue
            if isinstance(outcome, Variant):
                roster.add(order, outcome)
            elif order.reason == "listed":
                raise outcome
            else:
                problem = f"does not compile: {outcome.diagnostics[0].message}"
                warnings.warn(f"{name} lacks a {order.reason} variant for {target}, which {problem}", stacklevel=1)
    return roster.members


def _compile(source: Source, name: str, target: str, order: _Order) -> Variant | CompileError:
    try:
        return source.tuned(name, order.clauses).variant_like(name, target, order.facts)
    except CompileError as error:
        return error


class _Roster:
    """What has been compiled of one kernel for one target."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self._compiled: list[tuple[_Order, Variant, Member]] = []

    def meets(self, order: _Order) -> bool:
        """Whether compiling it would give nothing new."""
        for earlier, variant, member in self._compiled:
            alike = earlier.clauses == order.clauses and member.tuned == (order.reason == "tuned")
            if alike and variant.serves(order.facts):
                member.homes += [order.facts] * (order.reason != "usual")
                return True
        return False

    def add(self, order: _Order, variant: Variant) -> None:
        """Different answers to the planners' questions often end in the same code."""
        tuned = order.reason == "tuned"
        same = (
            each for each in self.members if each.tuned == tuned and _essence(each.variants[0]) == _essence(variant)
        )
        if (member := next(same, None)) is None:
            self.members.append(member := Member([], tuned))
        member.variants.append(variant)
        member.homes += [order.facts] * (order.reason != "usual")
        self._compiled.append((order, variant, member))


def _essence(variant: Variant) -> object:
    return variant.code, variant.steps, set(variant.guards), variant.abbreviations
