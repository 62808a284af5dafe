"""Compiles the variants of a bundle."""

import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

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

    facts: Mapping[str, int]
    clauses: Clauses = ()
    listed: bool = False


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
    shapes = request.shapes[name] or [{}] * (not request.family)
    listed = [listed_call(source, name, target, {**units, **shape}) for shape in shapes for units in counts]
    if request.tuned:
        yield from (_Order(*call) for call in tuned_calls(source, name, target, listed, request.units))
    yield from (_Order(facts, listed=True) for facts in listed)
    if request.family:
        yield from (_Order(facts) for units in counts for facts in usual_calls(source, name, target, units))


def _members(
    source: Source, name: str, target: str, orders: Sequence[_Order], mapper: Mapper, jobs: int
) -> list[Member]:
    members: list[Member] = []

    def is_met(order: _Order) -> bool:
        for member in members:
            if member.clauses == order.clauses and any(variant.serves(order.facts) for variant in member.variants):
                member.homes += [order.facts] * bool(order.listed or order.clauses)
                return True
        return False

    pending = deque(orders)
    while pending:
        batch: list[_Order] = []
        while pending and len(batch) < jobs:
            batch += [] if is_met(order := pending.popleft()) else [order]
        for order, outcome in zip(batch, mapper(partial(_compile, source, name, target), batch)):
            if is_met(order):
                continue
            if isinstance(outcome, Variant):
                _admit(members, order, outcome)
            elif order.listed:
                raise outcome
            else:
                kind = "a tuned variant" if order.clauses else "one of its usual variants"
                reason = outcome.diagnostics[0].message
                warnings.warn(f"{name} lacks {kind} for {target}, which does not compile: {reason}", stacklevel=1)
    return members


def _compile(source: Source, name: str, target: str, order: _Order) -> Variant | CompileError:
    try:
        return source.tuned(name, order.clauses).variant_like(name, target, order.facts)
    except CompileError as error:
        return error


def _admit(members: list[Member], order: _Order, variant: Variant) -> None:
    """Different answers to the planners' questions often end in the same code."""

    def essence(each: Variant) -> object:
        return each.code, each.steps, set(each.guards), each.abbreviations

    same = (m for m in members if m.clauses == order.clauses and essence(m.variants[0]) == essence(variant))
    if (member := next(same, None)) is None:
        members.append(member := Member([], order.clauses))
    member.variants.append(variant)
    member.homes += [order.facts] * bool(order.listed or order.clauses)
