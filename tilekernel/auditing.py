"""Audits a call on the simulator before it runs, and reports what is found as the simulator's own faults."""

import ctypes
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from tilekernel.compiler.audit.findings import Finding, Race
from tilekernel.compiler.audit.risks import may_read_unwritten
from tilekernel.compiler.audit.run import audit
from tilekernel.compiler.program import Kernel
from tilekernel.core.records import Variant
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.plan import AuditedVariant
from tilekernel.runtime.sim import Fault, Kind
from tilekernel.runtime.sim.faults import Side
from tilekernel.runtime.sim.memory.lds import unwritten_reads_allowed


def audited(variant: Variant, kernel: Kernel) -> AuditedVariant:
    parts = (getattr(variant, field.name) for field in fields(variant))
    return AuditedVariant(*parts, audit=partial(_run_audited, kernel))


def _run_audited(
    kernel: Kernel, words: Mapping[str, Any], layouts: Mapping[str, Layout], run: Callable[[], None]
) -> None:
    """`words` holds the value of each size and scalar, and the address of each tensor."""
    tensors = {name: _view(words[name], layout) for name, layout in layouts.items()}
    try:
        audit(kernel, {**words, **tensors}, {size: words[size] for size in kernel.interface.sizes})
    except Finding as finding:
        sides = [Side(f"{e.action} at {e.point}" if e.point else e.action, e.span) for e in finding.events]
        raise Fault(Kind.RACE if isinstance(finding, Race) else Kind.UNWRITTEN, finding.detail, sides) from None
    with unwritten_reads_allowed() if may_read_unwritten(kernel) else nullcontext():
        run()


def _view(address: int, layout: Layout) -> np.ndarray[Any, Any]:
    """A simulated device's addresses are the host's."""
    low, high = layout.span
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(address + low)) if high else None
    return np.ndarray(layout.shape, layout.element.dtype, memory, -low, layout.byte_strides)
