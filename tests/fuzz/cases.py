"""Runs one random kernel against the reference: one variant, on several sets of arguments that it claims to serve."""

import random

import numpy as np

import tilekernel as tk
from fuzz.arguments import Arguments, Draw
from fuzz.kernels import random_kernel
from tilekernel.compiler.reference import run_reference
from tilekernel.kernel import Kernel
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.binding import bind
from tilekernel.runtime.devices import open_device
from tilekernel.source import Source

_CALLS = 3
_DRAWS = 12
# Limits that the language states, and that a random kernel may pass.
_LIMITS = ("bytes of LDS", "registers in each", "its size is not constant", "must have a constant size")


class NotServed(Exception):
    """The variant's guards turn these arguments away."""


class OneVariant:
    """Stands where a `Source` does, and compiles only for the first call, or with `general` for none."""

    def __init__(self, source, general=False):
        self.source, self.interfaces, self.general, self.variant = source, source.interfaces, general, None

    def variant_for(self, name, device, facts):
        if self.variant is None:
            self.variant = self.source.compile(name, device.target, None if self.general else facts)
            assert self.variant.serves(facts), "a variant must serve its own example"
        if not self.variant.is_right_for(facts):
            raise NotServed
        return self.variant


def run_case(seed, device, height):
    """Gives the number of calls that were compared."""
    rng, kernel = random.Random(seed), random_kernel(seed, TARGETS[open_device(device).target].engines, height)
    draw, calls = None, 0
    try:
        origin = OneVariant(Source.of(kernel.source, "fuzzed.tk"), general=rng.random() < 0.12)
        interface = origin.interfaces["fuzzed"]
        for _ in range(_DRAWS):
            if origin.variant is None or origin.general:
                draw = first = Draw.first(rng, interface, kernel)
            else:
                draw = first.varied(rng)
            calls += compare(origin, device, Arguments(interface, kernel.roles, draw))
            if calls == _CALLS:
                break
    except Exception as error:
        if not (isinstance(error, tk.CompileError) and any(limit in str(error) for limit in _LIMITS)):
            error.add_note(f"seed {seed!r} on {device}, call {calls}, {draw}\n{kernel.source}")
            raise
    return calls


def compare(origin, device, arguments):
    kernel = origin.source.program.kernels["fuzzed"]
    got, given = arguments.copy()
    try:
        bind(kernel.interface, given)
    except tk.LaunchError:  # such as a position on an empty axis
        return False
    try:
        Kernel(origin, "fuzzed", device)(**given)
    except NotServed:
        return False
    except tk.LaunchError as error:
        if "whose size is not constant" in str(error):
            return False
        raise
    want, given = arguments.copy()
    run_reference(kernel, given, {size: given[size] for size in kernel.interface.sizes})
    for name in want:
        wrong = np.flatnonzero((got[name] != want[name]) & ((got[name] == got[name]) | (want[name] == want[name])))
        assert not wrong.size, (
            f"{wrong.size} wrong in the arena {name}, general {origin.general}: "
            f"at {wrong[:6]} it has {got[name][wrong[:6]]}, not {want[name][wrong[:6]]}"
        )
    return True
