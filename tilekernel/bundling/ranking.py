"""Turns what the planners preferred into one formula, the penalty, by which a call picks among a bundle's variants.

0                  for a call that was listed, or that the variant was tuned for
estimate x misfit  for any other, where the misfit grows with each preference that the call goes against
last but one       for a tuned variant outside its class
last               for the general variant
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tilekernel.core.index import Index, call, equal, maximum, minimum, symbol, total
from tilekernel.core.launch_facts import ALIASED, UNITS
from tilekernel.core.records import Interface, Variant, formulas_in

_LAST = 1 << 62
_LONGEST = 300  # characters of a preference. Longer ones are limits of the hardware, and not worth a call's time


@dataclass(frozen=True)
class _Weights:
    """A size that is twice or half what a planner wanted adds 1 to the misfit."""

    base: int
    strides: int  # the call is denser than the variant knows, or does not alias
    alignment: int  # it is better aligned


# A cost model knows what sizes do, so beside its estimate they count for little, and alignment for half as much again.
_WITH_ESTIMATES = _Weights(base=64, strides=1, alignment=32)
_WITHOUT = _Weights(base=1, strides=4, alignment=2)


@dataclass
class Member:
    """A bundle's piece of code, and all that led to it."""

    variants: list[Variant]  # they differ only in their preferences
    tuned: bool
    homes: list[Mapping[str, int]] = field(default_factory=list)  # the calls that it was asked for


def ranked(interface: Interface, members: Sequence[Member], general: Variant) -> list[Variant]:
    """One kernel's variants for one target, as a bundle holds them."""
    estimated = all(member.variants[0].cycles != 0 for member in members if not member.tuned)
    variants = [_stripped(member.variants[0], _penalty(interface, member, estimated)) for member in members]
    return [*variants, _stripped(general, Index.of(_LAST))]


def _penalty(interface: Interface, member: Member, estimated: bool) -> Index:
    first, weights = member.variants[0], _WITH_ESTIMATES if estimated else _WITHOUT
    if member.tuned:
        penalty = Index.of(_LAST - 1)
    else:
        misfit = _fold(minimum, [_misfit(variant, weights) for variant in member.variants])
        penalty = maximum(misfit, 1) * (maximum(first.cycles, 1) if estimated else 1)
    if not member.homes:
        return penalty
    same = _same_class if member.tuned else _same_sizes
    away = _fold(
        minimum, [_failures([*same(interface, home), equal(UNITS, home[str(UNITS)])]) for home in member.homes]
    )
    layout = _fold(
        minimum, [_failures([*_about(each, _is_stride), *_about(each, _is_start)]) for each in member.variants]
    )
    return maximum(away, layout) * penalty


def _same_sizes(interface: Interface, home: Mapping[str, int]) -> list[Index]:
    return [equal(symbol(size), home[size]) for size in interface.sizes]


def _same_class(interface: Interface, home: Mapping[str, int]) -> list[Index]:
    """As in `tuning.identity`, each axis rounds up to the same power of two."""
    lengths = dict.fromkeys(length for parameter in interface.parameters for length in parameter.shape or ())
    return [equal(bits := call("bit_length", length - 1), bits.evaluate(home)) for length in lengths]


def _misfit(variant: Variant, weights: _Weights) -> Index:
    strides, alignment = _about(variant, _is_stride), _about(variant, _is_start)
    distances = [_distance(each) for each in _usable(variant) if each not in strides and each not in alignment]
    worst = _fold(maximum, [each for each in dict.fromkeys(distances) if each != 0] or [Index.of(0)])
    return weights.base + weights.strides * _failures(strides) + weights.alignment * _failures(alignment) + worst


def _usable(variant: Variant) -> list[Index]:
    """One that needs abbreviations compares the costs of all plans, which the estimates do more finely."""
    names = {each.name for each in variant.abbreviations}
    return [each for each in variant.preferences if names.isdisjoint(each.symbols) and len(str(each)) <= _LONGEST]


def _is_start(preference: Index) -> bool:
    return any(name.endswith(".misalignment") for name in preference.symbols)


def _is_stride(preference: Index) -> bool:
    is_equality = all(atom.op in ("", "zero") for atom in preference.atoms())
    return is_equality and any(".stride" in name or name == str(ALIASED) for name in preference.symbols)


def _about(variant: Variant, kind: Callable[[Index], bool]) -> list[Index]:
    return list(filter(kind, _usable(variant)))


def _failures(truths: Iterable[Index]) -> Index:
    """1 where any is zero. Planners ask the same thing many times over, so the number says nothing."""
    return minimum(total(equal(truth, 0) for truth in truths), 1)


def _distance(preference: Index) -> Index:
    """For a comparison, or the denial of several: 0 where it holds, else 1, and 1 more for each factor of two."""
    test = preference.atom
    if test and test.op == "nonneg":
        more, less = _sides(test.args[0])
        return call("bit_length", (less - 1) // more)
    denied = next(iter(test.args[0].terms)) if test and test.op == "zero" and len(test.args[0].terms) == 1 else ()
    if not denied or any(atom.op != "nonneg" for atom in denied):
        return Index.of(0)
    return _fold(minimum, [call("bit_length", more // less) for more, less in (_sides(a.args[0]) for a in denied)])


def _sides(difference: Index) -> tuple[Index, Index]:
    more = Index({monomial: factor for monomial, factor in difference.terms.items() if factor > 0})
    return more, more - difference


def _fold(join: Callable[[Index, Index], Index], parts: Sequence[Index]) -> Index:
    half = len(parts) // 2
    return join(_fold(join, parts[:half]), _fold(join, parts[half:])) if half else parts[0]


def _stripped(variant: Variant, penalty: Index) -> Variant:
    """With only what a call needs."""
    used = {name for formula in formulas_in((variant.guards, variant.steps, penalty)) for name in formula.symbols}
    for each in reversed(variant.abbreviations):
        used |= each.value.symbols if each.name in used else set()
    abbreviations = tuple(each for each in variant.abbreviations if each.name in used)
    return replace(variant, abbreviations=abbreviations, preferences=(), cycles=Index.of(0), penalty=penalty)
