"""A `.tk` text with its options. It asks the cache first, and imports the compiler only when it must compile."""

from __future__ import annotations

import hashlib
import numbers
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekernel.core.boxes import Box
from tilekernel.core.caching import cached_property
from tilekernel.core.errors import CompileError, Diagnostic
from tilekernel.core.records import Interface, Variant
from tilekernel.core.schedule import Clauses, ScheduleValue
from tilekernel.runtime.arrays.library import element_spelled
from tilekernel.runtime.cache import Shelf, digest
from tilekernel.runtime.description import Description
from tilekernel.runtime.device import Device
from tilekernel.runtime.devices import require_supported
from tilekernel.runtime.forking import EXCLUSIVE
from tilekernel.runtime.placement import VariantFinder
from tilekernel.runtime.staging import Cropping
from tilekernel.small_calls import SMALL_ENTRY, has_enough_small, is_small_call
from tilekernel.tuning.identity import identity
from tilekernel.tuning.winners import UnusableFile, path_of, read_winner

if TYPE_CHECKING:
    from tilekernel.compiler.program import Program

COMPILER_PACKAGES = ("lark", "xtc-mlir-python-bindings", "llvmlite", "ziglang")
_COMPILER_FOLDERS = ("core", "grammar", "compiler", "passes")
_VARIANTS_KEPT = 256  # in memory, of one kernel for one target


@dataclass(frozen=True)
class _Refusal:
    kernel: str
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class _Contents:
    interfaces: tuple[Interface, ...]
    refusals: tuple[_Refusal, ...]
    audited: tuple[str, ...]  # the kernels whose calls the simulator audits
    boxes: tuple[tuple[Box, ...], ...]  # for each interface, the parts of its tensors that the kernel can touch


def installed_version(package: str) -> str | None:
    with EXCLUSIVE:  # this imports a parser
        return next((found.version for found in metadata.distributions(name=package)), None)


def own_version() -> str:
    return installed_version("tilekernel") or "(not installed)"


@cache
def toolchain() -> str:
    """Changes whenever the code that a source compiles to could."""
    fingerprint = hashlib.sha256()
    for package in COMPILER_PACKAGES:
        fingerprint.update(f"{package} {installed_version(package)}\n".encode())
    for folder in _COMPILER_FOLDERS:
        for path in sorted((Path(__file__).parent / folder).rglob("*")):
            if path.suffix in (".py", ".lark", ".mlir"):
                fingerprint.update(path.read_bytes())
    return fingerprint.hexdigest()


@contextmanager
def using_compiler(filename: str, text: str) -> Iterator[None]:
    """Surrounds each use of the compiler, its import included. Its errors come out quoting their lines of `text`."""
    with EXCLUSIVE:
        try:
            yield
        except CompileError as error:
            own = all(diagnostic.span is None or diagnostic.span.file == filename for diagnostic in error.diagnostics)
            raise (error.quoting(text) if own else error) from error.__cause__
        except ModuleNotFoundError as error:
            raise missing_compiler(filename, error) from None
        except OSError as error:  # as when no process can be started
            raise CompileError(f"cannot compile {filename}: {error}") from None


def missing_compiler(needer: str, error: ModuleNotFoundError) -> Exception:
    """What to raise for an import that fails in an install for bundles alone. A module of our own is another matter."""
    package = (error.name or "").partition(".")[0]
    if package == __package__:
        return error
    return CompileError(
        f"{needer} needs the compiler, and its package {package} is not installed; without it only bundles can be "
        "loaded. Install tilekernel again, without --no-deps"
    )


class Source:
    """Make one with `Source.of`, so that equal sources share their compiled variants."""

    def __init__(
        self,
        text: str,
        filename: str,
        defines: Sequence[tuple[str, int | str]],
        schedule: Sequence[tuple[str, ScheduleValue]],
        preload: bool,
        checked: bool = False,
        tuned: tuple[str, Clauses] | None = None,
        crop: tuple[str, tuple[str, ...]] | None = None,  # a kernel, and the tensors of which it takes only a box
    ) -> None:
        self.text, self.filename, self.preload = text, filename, preload
        self.checked = checked  # whether its AMD machine code must pass the checker
        self.defines, self.schedule = dict(defines), dict(schedule)
        self._tuned, self._crop = tuned, crop
        self._unfit: dict[tuple[str, str, Clauses], str] = {}
        self._key = digest([text, filename, defines, schedule, preload, checked, tuned, crop, toolchain()])
        self._variants: dict[tuple[str, str], dict[str, Variant]] = {}
        self._general: dict[tuple[str, str], Variant] = {}

    @staticmethod
    def of(
        text: str,
        filename: str,
        defines: Mapping[str, Any] | None = None,
        schedule: Mapping[str, Any] | None = None,
        preload: bool = True,
    ) -> Source:
        plain_defines = tuple(sorted((str(name), _define(name, value)) for name, value in (defines or {}).items()))
        plain_schedule = tuple(sorted((str(key), _setting(key, value)) for key, value in (schedule or {}).items()))
        return _shared(text, filename, plain_defines, plain_schedule, bool(preload), False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Source.of, (self.text, self.filename, self.defines, self.schedule, self.preload)

    @cached_property
    def program(self) -> Program:
        with using_compiler(self.filename, self.text):
            from tilekernel.compiler.cropping import cropped
            from tilekernel.compiler.frontend import check_source

            program = check_source(self.text, self.filename, self.defines, self.schedule, self._tuned)
            if self._crop is None or self._crop[0] not in program.kernels:
                return program
            name, tensors = self._crop
            return replace(program, kernels={name: cropped(program.kernels[name], tensors)})

    @cached_property
    def _contents(self) -> _Contents:
        with using_compiler(self.filename, self.text):  # an install for bundles alone cannot even find the cache
            shelf = Shelf(self._key)
        contents = shelf.read("contents", _Contents)
        if contents is None:
            from tilekernel.compiler.audit.risks import needs_audit
            from tilekernel.compiler.cropping import touched_boxes

            contents = _Contents(
                tuple(kernel.interface for kernel in self.program.kernels.values()),
                tuple(_Refusal(name, error.diagnostics) for name, error in self.program.refused.items()),
                tuple(name for name, kernel in self.program.kernels.items() if needs_audit(kernel)),
                tuple(map(touched_boxes, self.program.kernels.values())),
            )
            shelf.write("contents", contents)
        return contents

    @cached_property
    def interfaces(self) -> dict[str, Interface]:
        return {interface.name: interface for interface in self._contents.interfaces}

    @property
    def refused(self) -> dict[str, CompileError]:
        """The kernels that are wrong only under these defines or this schedule."""
        return {refusal.kernel: CompileError(refusal.diagnostics) for refusal in self._contents.refusals}

    def tuned(self, name: str, clauses: Clauses) -> Source:
        """The kernel `name` alone, with `clauses` added where the source and the overrides leave room."""
        if not clauses:
            return self
        defines, schedule = tuple(self.defines.items()), tuple(self.schedule.items())
        return _shared(
            self.text, self.filename, defines, schedule, self.preload, self.checked, (name, clauses), self._crop
        )

    def cropping(self, name: str) -> Cropping | None:
        """`None` for a kernel that is audited, as an audit's reports name positions in whole tensors."""
        boxes = self._contents.boxes[list(self.interfaces).index(name)]
        if not boxes or name in self._contents.audited:
            return None
        options = tuple(self.defines.items()), tuple(self.schedule.items()), self.preload, self.checked, self._tuned

        def finder(tensors: tuple[str, ...]) -> VariantFinder:
            return partial(_shared(self.text, self.filename, *options, (name, tensors)).variant_for, name)

        return Cropping(boxes, finder)

    def with_checker(self) -> Source:
        defines, schedule = tuple(self.defines.items()), tuple(self.schedule.items())
        return _shared(self.text, self.filename, defines, schedule, self.preload, True)

    def tuning_identity(self, name: str, device: Device | Description, facts: Mapping[str, int]) -> dict[str, Any]:
        return identity(self.text, self.defines, self.schedule, self.interfaces[name], device, facts)

    def variant_for(self, name: str, device: Device, facts: Mapping[str, int]) -> Variant:
        require_supported(device)
        source = self.tuned(name, self.winner(name, device, facts))
        variant = source._cached_variant(name, device, facts)
        if not device.name.startswith("sim:") or name not in source._contents.audited:
            return variant
        from tilekernel.auditing import audited

        return audited(variant, source.program.kernels[name])

    def winner(self, name: str, device: Device | Description, facts: Mapping[str, int]) -> Clauses:
        """What `tkc tune` stored for this call. One that cannot be used gives a warning, and never fails a call."""
        owner = self.tuning_identity(name, device, facts)
        try:
            clauses = read_winner(owner) or ()
        except UnusableFile as problem:
            warnings.warn(f"{name} runs untuned, as {problem}", stacklevel=2)
            return ()
        key = name, device.target, clauses
        if clauses and key not in self._unfit:
            try:
                self.tuned(name, clauses)._cached_variant(name, device, facts)
            except CompileError as error:
                self._unfit[key] = error.diagnostics[0].message
        if key in self._unfit:
            problem_text = f"the schedule in {path_of(owner)} does not compile ({self._unfit[key]})"
            warnings.warn(f"{name} runs untuned, as {problem_text}: tune again or delete it", stacklevel=2)
            return ()
        return clauses

    def _cached_variant(self, name: str, device: Device | Description, facts: Mapping[str, int]) -> Variant:
        """From memory, else from disk, else from the compiler."""
        known = self._variants.setdefault((name, device.target), {})
        if variant := first_serving(list(known.values()), facts):
            return variant
        with EXCLUSIVE:
            if len(known) > _VARIANTS_KEPT:
                known.clear()
            shelf = Shelf(self._key, name, device.target)
            for entry in shelf.names():
                if entry not in known and (variant := shelf.read(entry, Variant)):
                    known[entry] = variant
                    if variant.serves(facts):
                        break
            if variant := first_serving(known.values(), facts):
                return variant
            is_small = is_small_call(self.interfaces[name], facts)
            if is_small and has_enough_small(known):
                return self._general_variant(name, device.target)
            variant = self.compile(name, device.target, facts)
            if not variant.serves(facts):
                raise CompileError(
                    f"{name} was compiled for other arguments than these, which is a fault in tilekernel"
                )
            entry = SMALL_ENTRY * is_small + digest([str(condition) for condition in variant.conditions])
            known[entry] = variant
            shelf.write(entry, variant)
            return variant

    def _general_variant(self, name: str, target: str) -> Variant:
        if (name, target) not in self._general:
            self._general[name, target] = self.variant_like(name, target, None)
        return self._general[name, target]

    def variant_like(self, name: str, target: str, example: Mapping[str, int] | None) -> Variant:
        """As `compile`, through the cache. Calls never find it there: it may be the general one."""
        shelf, entry = Shelf(self._key, name, target, "examples"), digest(example)
        if (variant := shelf.read(entry, Variant)) is None:
            shelf.write(entry, variant := self.compile(name, target, example))
        return variant

    def compile(self, name: str, target: str, example: Mapping[str, int] | None) -> Variant:
        """The variant for calls like `example`, or with `None` the general one. Uses no cache."""
        with using_compiler(self.filename, self.text):
            from tilekernel.compiler.isolation import call_pipeline

            kernel, facts = self.program.kernels[name], None if example is None else dict(example)
            variant: Variant = call_pipeline("compile_variant", kernel, target, facts, self.preload, self.checked)
            return variant

    def typical_example(self, name: str, target: str, given: Mapping[str, int]) -> dict[str, int]:
        """The facts of a call on dense, aligned tensors, large where `given` does not say."""
        with using_compiler(self.filename, self.text):
            from tilekernel.compiler.examples import typical_example

            return typical_example(self.interfaces[name], target, given)

    def stage(self, name: str, target: str, example: Mapping[str, int] | None, stage: str) -> str:
        with using_compiler(self.filename, self.text):
            from tilekernel.compiler.isolation import call_pipeline

            kernel, facts = self.program.kernels[name], None if example is None else dict(example)
            return str(call_pipeline("emit_stage", kernel, target, facts, stage, self.preload))


_shared = lru_cache(maxsize=256)(Source)


def first_serving(variants: Iterable[Variant], facts: Mapping[str, int]) -> Variant | None:
    return next((variant for variant in variants if variant.serves(facts)), None)


def _define(name: str, value: Any) -> int | str:
    if isinstance(value, str):
        return value
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, numbers.Real):
        return int(number) if isinstance(number, numbers.Integral) else repr(float(number))
    if element := element_spelled(value):
        return str(element)
    raise CompileError(f"the define {name} must be a number or a type, not {value!r}")


def _setting(key: str, value: Any) -> ScheduleValue:
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, list | tuple) and all(isinstance(item, int | np.integer) for item in value):
        return tuple(map(int, value))
    raise CompileError(f"the schedule's {key} must be a word, an integer or a list of integers, not {value!r}")
