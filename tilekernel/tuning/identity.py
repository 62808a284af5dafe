"""What a winner belongs to: a kernel, a device and a class of arguments.

Files are named by this, so it is part of their format. It rests on the user's text alone, and on nothing that
an upgrade of the compiler changes.
"""

import hashlib
import json
import re
from collections import ChainMap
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
    return f"{file_stem(owner['kernel'])}-{_digest(owner)}.json"


def file_stem(kernel: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", kernel)[:64]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _class_of(tensor: Parameter, facts: Mapping[str, int]) -> dict[str, Any]:
    shape = [int(length.evaluate(facts)) for length in tensor.declared_shape]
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
    """Digests the tokens of a kernel, and of every declaration that it names, directly or through another.

    Comments, spacing, other kernels and the order of declarations do not count.
    """
    kernels, others = _declarations(text)
    usable = ChainMap({key: ["=", *_TOKEN.findall(str(value))] for key, value in defines}, others)
    used, pending = {}, list(kernels[name])
    while pending:
        if (token := pending.pop()) in usable and token not in used:
            used[token] = usable[token]
            pending += usable[token]
    return _digest([kernels[name], used])


@lru_cache(maxsize=16)
def _declarations(text: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The tokens after the name of each kernel, and of each other declaration, in a source that is known to parse.

    A declaration is a keyword, a name and then `=`, `(` or `[`, outside all brackets. No expression holds two words
    in a row, so this needs neither the parser, which a warm start does not import, nor a list of the keywords.
    """
    tokens = _TOKEN.findall(_COMMENT.sub("", text.removeprefix("\ufeff")))
    starts, depth = [], 0
    for at, (token, name, then) in enumerate(zip(tokens, tokens[1:], tokens[2:])):
        if depth == 0 and token.isidentifier() and name.isidentifier() and then in "=([":
            starts.append(at)
        depth += (token in "([{") - (token in ")]}")
    kernels: dict[str, list[str]] = {}
    others: dict[str, list[str]] = {}
    for at, end in zip(starts, [*starts[1:], len(tokens)]):
        (kernels if tokens[at] == "kernel" else others)[tokens[at + 1]] = tokens[at + 2 : end]
    return kernels, others
