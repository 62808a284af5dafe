"""Warns of a large call that only a bundle's general variant can take, with the cause and the cure."""

import inspect
import math
import shlex
import warnings
from collections.abc import Mapping, Sequence

from tilekernel.bundling.request import shape_option
from tilekernel.core.index import Index
from tilekernel.core.launch_facts import SMALL_CALL
from tilekernel.core.records import Interface, Variant
from tilekernel.explain.guards import describe_guards
from tilekernel.runtime.bundle import Bundle
from tilekernel.runtime.device import Device
from tilekernel.shapes import lengths_of, shape_of, tensors_of

_MOST_CAUSES = 3


class WatchedKernel:
    """Finds the variants of one kernel of a bundle, and warns once."""

    def __init__(self, bundle: Bundle, name: str) -> None:
        self._bundle, self._interface = bundle, bundle.interfaces[name]
        self._has_warned = False

    def variant_for(self, device: Device, facts: Mapping[str, int]) -> Variant:
        bundle, interface = self._bundle, self._interface
        variant = bundle.variant_for(interface.name, device, facts)
        *special, general = (each for each in bundle.variants(interface.name) if each.target == device.target)
        if variant is general and special and not self._has_warned and _is_large(interface, facts):
            self._has_warned = True
            warnings.warn(
                f"{interface.name} runs the general variant of its bundle, which may be many times slower. "
                f"The nearest other needs: {_cause(interface, special, facts)}. To add one for this call:\n"
                f"  {_cure(bundle, interface, facts)}",
                stacklevel=_own_frames(),
            )
        return variant


def _is_large(interface: Interface, facts: Mapping[str, int]) -> bool:
    counts = [math.prod(lengths_of(tensor, facts)) for tensor in tensors_of(interface)]
    return all(counts) and sum(counts) > SMALL_CALL


def _cause(interface: Interface, variants: Sequence[Variant], facts: Mapping[str, int]) -> str:
    def broken_guards(variant: Variant) -> list[Index]:
        values = variant.completed(facts)
        return [guard for guard in variant.guards if not guard.evaluate(values)]

    nearest = min(variants, key=lambda variant: len(broken_guards(variant)))
    causes = describe_guards(nearest.in_full(broken_guards(nearest)), interface)
    return "; ".join(causes[:_MOST_CAUSES] + ["and more"] * (len(causes) > _MOST_CAUSES))


def _cure(bundle: Bundle, interface: Interface, facts: Mapping[str, int]) -> str:
    shape = shape_of(interface, facts)
    if bundle.filename.startswith("<"):  # the source was no file
        return f"tk.save(..., shapes={ ({interface.name: [shape]})!r})"
    targets = dict.fromkeys(variant.target for variant in bundle.variants(interface.name))
    options = bundle.options or [f"--target={','.join(targets)}"]
    words = [_as_path(bundle.filename), *options, shape_option(interface.name, shape), "-o", _as_path(bundle.path)]
    command = shlex.join(["tkc", "compile", *words])
    return command if bundle.options else f"{command}\n  with the -D, --with and --kernel that the bundle was made with"


def _as_path(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _own_frames() -> int:
    """The `stacklevel` of the user's call, for a warning from the function that calls this."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "tilekernel").partition(".")[0] == "tilekernel":
        frame, level = frame.f_back, level + 1
    return level
