"""Kernels compiled ahead of time, as a `.tkb` file holds them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tilekernel.core import launch_facts
from tilekernel.core.errors import CompileError, LaunchError
from tilekernel.core.records import (
    ArgumentTable,
    EdgeMapArgument,
    IndexArgument,
    Interface,
    Launch,
    PointerArgument,
    ScalarArgument,
    Snapshot,
    TensorMapArgument,
    Variant,
    WindowMapArgument,
    formulas_in,
)
from tilekernel.runtime import storage
from tilekernel.runtime.binding import integer_names
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import require_supported


def best_variant(variants: Iterable[Variant], facts: Mapping[str, int]) -> Variant | None:
    """Of those that are right for a call, the first with the least penalty."""
    right = (variant for variant in variants if variant.is_right_for(facts))
    return min(right, key=lambda variant: variant.penalty.evaluate(variant.completed(facts)), default=None)


@dataclass(frozen=True)
class BundledKernel:
    interface: Interface
    variants: tuple[Variant, ...]  # the last for each target is the general one


@dataclass(frozen=True)
class Bundle:
    filename: str  # of the source
    kernels: tuple[BundledKernel, ...]
    options: tuple[str, ...] = ()  # those of `tkc compile` that make it again; none in version 1
    path: str = field(default="", compare=False)  # that it was loaded from

    @staticmethod
    def from_bytes(data: bytes, name: str) -> "Bundle":
        try:
            bundle = storage.loads(Bundle, data)
            for kernel in bundle.kernels:
                _check_interface(kernel.interface)
                for variant in kernel.variants:
                    _check_variant(kernel.interface, variant)
        except storage.FormatError as reason:
            raise CompileError(f"{name} {reason}") from None
        return replace(bundle, path=name)

    def to_bytes(self) -> bytes:
        return storage.dumps(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bundle.from_bytes, (self.to_bytes(), self.path)

    @property
    def interfaces(self) -> dict[str, Interface]:
        return {kernel.interface.name: kernel.interface for kernel in self.kernels}

    def variants(self, name: str) -> tuple[Variant, ...]:
        return next(kernel.variants for kernel in self.kernels if kernel.interface.name == name)

    def variant_for(self, name: str, device: Device, facts: Mapping[str, int]) -> Variant:
        variants = self.variants(name)
        variant = best_variant((variant for variant in variants if variant.target == device.target), facts)
        if variant is None:
            require_supported(device)
            targets = ", ".join(dict.fromkeys(variant.target for variant in variants))
            raise LaunchError(
                f"the bundle holds {name} for {targets or 'no target'}, and none of it serves this call on "
                f"{device.name}: compile it with --target {device.target}"
            )
        return variant


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise storage.FormatError(f"is malformed: {fault}")


def _require_bound(records: Any, symbols: set[str]) -> None:
    for formula in formulas_in(records):
        _require(formula.symbols <= symbols, f"`{formula}` uses a name that nothing binds")


def _check_interface(interface: Interface) -> None:
    names = [*interface.sizes, *(parameter.name for parameter in interface.parameters)]
    _require(len(set(names)) == len(names), f"{interface.name} has two parameters of one name")
    scalars = (p for p in interface.parameters if p.shape is None)
    _require(all(p.mode == "in" for p in scalars), f"{interface.name} writes a scalar")
    integers = set(integer_names(interface))
    _require_bound((interface.parameters, interface.requirements), integers)
    for check in interface.bounds:
        _require_bound((check.axes, check.extent), integers)
        _require_bound((check.position, check.where), integers | {axis.name for axis in check.axes})


def _check_variant(interface: Interface, variant: Variant) -> None:
    """A file with a right checksum may still come from a faulty writer."""
    tensors = {p.name: p for p in interface.parameters if p.shape is not None}
    scalars = {p.name: p.type for p in interface.parameters if p.shape is None}
    facts = [launch_facts.UNITS, launch_facts.ALIASED, *map(launch_facts.misalignment, tensors)]
    facts += [launch_facts.memory(name) for name, p in tensors.items() if p.atomic_target]
    facts += [launch_facts.stride(name, axis) for name, p in tensors.items() for axis in range(len(p.shape or ()))]
    bound = set(integer_names(interface)) | set(map(str, facts))
    for abbreviation in variant.abbreviations:
        _require_bound(abbreviation, bound)
        bound.add(abbreviation.name)
    _require_bound((variant.conditions, variant.cycles, variant.penalty, variant.steps), bound)
    buffers = set(tensors)
    for step in variant.steps:
        if isinstance(step, Snapshot):
            for region in (step.read, step.written):
                fits = region.tensor in tensors and len(region.extents) == len(region.strides)
                _require(fits, f"the snapshot {step.name} has a region of no tensor")
        if not isinstance(step, Launch):
            _require(step.name not in tensors and step.name not in scalars, f"{step.name} hides a parameter")
            buffers.add(step.name)
        else:
            sane = 0 < step.block <= 1024 and 0 < step.cluster <= 16 and 0 <= step.lds_bytes < 1 << 31
            _require(sane, f"{step.symbol} has an impossible workgroup")
        for argument in step.arguments if isinstance(step, Launch | ArgumentTable) else ():
            match argument:
                case PointerArgument():
                    sane = argument.buffer in buffers
                case IndexArgument():
                    sane = argument.bits in (32, 64)
                case ScalarArgument():
                    sane = scalars.get(argument.name) is argument.type
                case TensorMapArgument():
                    sane = (
                        argument.buffer in buffers
                        and argument.element_size in (1, 2, 4, 8)
                        and argument.swizzle in (0, 32, 64, 128)
                        and _ranks_agree(argument)
                        and all(0 < extent <= 256 for extent in argument.box)
                    )
            _require(
                sane, f"{step.symbol if isinstance(step, Launch) else step.name} has an impossible argument, {argument}"
            )


def _ranks_agree(argument: TensorMapArgument) -> bool:
    rank = len(argument.extents)
    if isinstance(argument, WindowMapArgument):
        spatial = {len(argument.lower), len(argument.upper), len(argument.steps)}
        return len(argument.box) == 2 and spatial == {rank - 2} and 3 <= rank == len(argument.strides) + 1 <= 5
    return rank == len(argument.box) == len(argument.strides) + 1 > isinstance(argument, EdgeMapArgument)
