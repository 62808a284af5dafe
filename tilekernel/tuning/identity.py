"""What a winner belongs to: a kernel, a device and a class of arguments.

Files are named by this, so it is part of their format. It rests on the user's text alone, and on nothing that
an upgrade of the compiler changes.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tilekernel.core import launch_facts
from tilekernel.core.records import Interface, Parameter
from tilekernel.core.schedule import Schedule
from tilekernel.runtime.description import Description
from tilekernel.runtime.device import Device

_COMMENT = re.compile(r"#[^\r\n]*")
_TOKEN = re.compile(r"\w+|[^\s;]")
_ALIGNED_BYTES = 16


def identity(
    text: str,
    defines: Mapping[str, int | str],
    schedule: Schedule,
    interface: Interface,
    device: Device | Description,
    facts: Mapping[str, int],
) -> dict[str, Any]:
    return {
        "kernel": interface.name,
        "source": _kernel_digest(text, interface.name, tuple(defines.items())),
        "overrides": {key: re.sub(r"[\s\[\]()]", "", str(value)).rstrip(",") for key, value in schedule.items()},
        "device": {"model": getattr(device, "model", "simulator"), "target": device.target, "units": device.units},
        "tensors": {p.name: _class_of(p, facts) for p in interface.parameters if p.shape is not None},
    }


def file_name(owner: Mapping[str, Any]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]", "_", owner["kernel"])[:64]
    return f"{stem}-{_digest(owner)}.json"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _class_of(tensor: Parameter, facts: Mapping[str, int]) -> dict[str, Any]:
    shape = [int(length.evaluate(facts)) for length in tensor.shape or ()]
    strides = {a: facts[str(launch_facts.stride(tensor.name, a))] for a, length in enumerate(shape) if length > 1}
    dense = max((axis for axis, stride in strides.items() if stride == 1), default=None)
    starts = [facts[str(launch_facts.misalignment(tensor.name))], *(s for a, s in strides.items() if a != dense)]
    return {
        "up_to": [length and 1 << (length - 1).bit_length() for length in shape],
        "dense_axis": dense,
        "aligned": all(tensor.type.nbytes(start) % _ALIGNED_BYTES == 0 for start in starts),
    }


@lru_cache(maxsize=1024)
def _kernel_digest(text: str, name: str, defines: tuple[tuple[str, int | str], ...]) -> str:
    """Of the kernel's tokens and those of the constants that it uses. Comments and other kernels do not count."""
    items = _items(text)
    constants = {key: tokens for (kind, key), tokens in items.items() if kind == "const"}
    constants |= {key: ["=", *_TOKEN.findall(str(value))] for key, value in defines}
    used, pending = {}, list(items["kernel", name])
    while pending:
        if (token := pending.pop()) in constants and token not in used:
            used[token] = constants[token]
            pending += constants[token]
    return _digest([items["kernel", name], used])


@lru_cache(maxsize=16)
def _items(text: str) -> dict[tuple[str, str], list[str]]:
    """The tokens after each `const NAME` and `kernel NAME` of a source that is known to parse."""
    tokens = _TOKEN.findall(_COMMENT.sub("", text.removeprefix("\ufeff")))
    starts, depth = [], 0
    for at, (token, name, then) in enumerate(zip(tokens, tokens[1:], tokens[2:])):
        if depth == 0 and re.match(r"\w", name) and (token, then) in (("const", "="), ("kernel", "(")):
            starts.append(at)
        depth += (token in "([{") - (token in ")]}")
    return {(tokens[at], tokens[at + 1]): tokens[at + 2 : end] for at, end in zip(starts, [*starts[1:], len(tokens)])}
