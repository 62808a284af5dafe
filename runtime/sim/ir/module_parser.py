"""Finds a kernel in a module's text, with its LDS variables, metadata and source positions."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tilekernel.core.errors import LaunchError, Span
from tilekernel.runtime.sim.faults import Fault, Kind, Side, Unsupported
from tilekernel.runtime.sim.ir.instruction_parser import NAME, parse_instruction, parse_operands, parse_type
from tilekernel.runtime.sim.ir.records import Block, Function, Instruction, SharedVariable

_KERNEL = re.compile(rf"^define [^@\n]*amdgpu_kernel [^@\n]*@({NAME})\((.*)\{{\n", re.MULTILINE)
_SHARED = re.compile(rf"^(@{NAME}) = [^\n]*?addrspace\(3\) global (.*)", re.MULTILINE)
_NODE = re.compile(r"^(!\d+) = (.*)", re.MULTILINE)
_ATTRIBUTES = re.compile(r"^attributes (#\d+) = (.*)", re.MULTILINE)
_LABEL = re.compile(rf"({NAME}):")
_ATTACHMENT = re.compile(r"!([\w.]+) (!\d+)")

# LLVM's ways to say that a kernel runs in no cluster, and in one of any size.
_CLUSTER_CODES: dict[tuple[int, ...] | None, tuple[int, ...] | None] = {(0, 0, 0): (1, 1, 1), (1024, 1024, 1024): None}


def parse_kernel(module: str, symbol: str) -> Function:
    contents = _contents(module)
    if (header := contents.kernels.get(symbol)) is None:
        raise LaunchError(f"the variant's LLVM IR has no kernel named {symbol}")
    body = module[header.end() : module.index("\n}", header.end())]
    parameters = parse_operands(header[2])
    blocks: list[Block] = []
    for line in _lines(body):
        if label := _LABEL.match(line):
            blocks.append(Block(label[1], []))
            continue
        if not blocks:  # an entry block with no label takes the next free number
            blocks.append(Block(str(sum(parameter.name[1:].isdigit() for parameter in parameters)), []))
        blocks[-1].instructions.append(_instruction(line.strip(), contents.metadata))
    used = sorted(set(re.findall(f"@{NAME}", body)) & contents.shared.keys(), key=lambda name: contents.shared[name])
    shared = {name: _shared_variable(contents.shared[name][1]) for name in used}
    max_block = (_numbers(contents, header[2], "amdgpu-flat-work-group-size") or (1024,))[-1]
    cluster = _numbers(contents, header[2], "amdgpu-cluster-dims")
    return Function(symbol, parameters, blocks, shared, max_block, _CLUSTER_CODES.get(cluster, cluster))


def _lines(body: str) -> Iterator[str]:
    lines = iter(body.split("\n"))
    for line in lines:
        if line.endswith("["):  # a switch has a line for each case
            while not (case := next(lines)).lstrip().startswith("]"):
                line += case
            line += case
        if line.strip() and not line.lstrip().startswith((";", "#dbg_")):
            yield line


def _instruction(line: str, metadata: "_Metadata") -> Instruction:
    text, _, attached = line.partition(", !")
    nodes = dict(_ATTACHMENT.findall("!" + attached))
    span = metadata.span(nodes.pop("dbg", ""))
    result, _, rest = text.partition(" = ") if text[0] == "%" else ("", "", text)
    try:
        op = parse_instruction(rest)
    except (Unsupported, ValueError, IndexError) as error:
        raise Fault(Kind.UNSUPPORTED, f"it cannot be read ({error})", [Side(text, span)]) from None
    op.text, op.result, op.span = text, result, span
    op.metadata = {name: metadata.expanded(node) for name, node in nodes.items()}
    return op


class _Metadata:
    def __init__(self, module: str) -> None:
        self.nodes: dict[str, str] = dict(_NODE.findall(module))
        self.spans: dict[str, Span | None] = {"": None}

    def expanded(self, node: str) -> str:
        return re.sub(r"!\d+", lambda inner: self.nodes.get(inner[0], ""), self.nodes.get(node, ""))

    def span(self, node: str) -> Span | None:
        if node not in self.spans:
            line, column = (int(self._field(node, name) or 0) for name in ("line", "column"))
            file = self._field(self._field(self._field(node, "scope"), "file"), "filename")
            self.spans[node] = Span(_unquote(file), line, column) if line else None
        return self.spans[node]

    def _field(self, node: str, name: str) -> str:
        match = re.search(rf'\b{name}: ("[^"]*"|[!\w]+)', self.nodes.get(node, ""))
        return match[1] if match else ""


class _Contents:
    """Where things are in a module. It is searched once, however many kernels it has."""

    def __init__(self, module: str) -> None:
        self.kernels = {_unquote(match[1]): match for match in _KERNEL.finditer(module)}
        self.shared = {match[1]: (match.start(), match[2]) for match in _SHARED.finditer(module)}
        self.attributes: dict[str, str] = dict(_ATTRIBUTES.findall(module))
        self.metadata = _Metadata(module)


_contents = lru_cache(maxsize=1)(_Contents)


def _shared_variable(definition: str) -> SharedVariable:
    type, align = parse_type(definition), re.search(r"align (\d+)", definition)
    return SharedVariable(type.size, int(align[1]) if align else type.alignment)


def _numbers(contents: _Contents, header: str, attribute: str) -> tuple[int, ...] | None:
    """The value of one of a function's attributes, if it has it."""
    group = re.search(r"#\d+", header)
    found = group and re.search(rf'"{attribute}"="([\d, ]+)"', contents.attributes.get(group[0], ""))
    return tuple(map(int, found[1].split(","))) if found else None


def _unquote(name: str) -> str:
    escaped = name.removeprefix('"').removesuffix('"').encode()
    raw = re.sub(rb"\\([0-9A-Fa-f]{2}|\\)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), escaped)
    return raw.decode(errors="replace")
