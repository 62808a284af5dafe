"""How a `tk` op is declared, built, read and rewritten. The ops themselves are in `ops.py`.

An op is declared as a frozen dataclass of its attributes. That gives its IRDL definition, a builder
(`For(...).create()`) and a typed view of an existing op (`For.of(operation)`).
"""

import dataclasses
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self

from mlir import ir
from mlir.dialects import irdl

from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index, IndexLike
from tilekernel.passes.ir.attributes import decode_fields, encode_fields, field_types, is_required, map_indices
from tilekernel.passes.ir.rules import Site, Stage, Within

Operation = Any
Value = Any
Type = Any

# IRDL cannot declare a terminator, so regions end in an upstream one that accepts any parent.
TERMINATOR = "gpu.yield"

DECLARED: dict[str, type["Op"]] = {}
_listeners: list[Callable[["Op", Operation], None]] = []


@typing.dataclass_transform(frozen_default=True)
class Op:
    """Subclass it to declare an op. `operands=None` means one or more.

    The op may stand at `stages`, and `within` a kernel, a grid or a map. `body` says which of those its regions are.
    """

    OP_NAME: ClassVar[str]
    OPERANDS: ClassVar[int | None]
    RESULTS: ClassVar[int]
    REGIONS: ClassVar[tuple[str, ...]]
    STAGES: ClassVar[Stage]
    WITHIN: ClassVar[Within]
    BODY: ClassVar[Within | None]

    def __init_subclass__(
        cls,
        operands: int | None = 0,
        results: int = 0,
        regions: tuple[str, ...] = (),
        stages: Stage = Stage.ANY,
        within: Within = Within.GRID,
        body: Within | None = None,
    ) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        cls.OP_NAME = "tk." + re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.OPERANDS, cls.RESULTS, cls.REGIONS = operands, results, regions
        cls.STAGES, cls.WITHIN, cls.BODY = stages, within, body
        DECLARED[cls.OP_NAME] = cls

    def create(self, operands: Sequence[Value] = (), result: Type | None = None) -> Operation:
        """Builds the op at the insertion point, with empty regions."""
        results = [] if result is None else [result]
        operation = ir.Operation.create(
            self.OP_NAME, results, list(operands), encode_fields(self), regions=len(self.REGIONS)
        )
        for region in operation.regions:
            ir.Operation.create(TERMINATOR, ip=ir.InsertionPoint(region.blocks.append()))
        for listener in _listeners:
            listener(self, operation)
        return operation

    @contextmanager
    def build(self) -> Iterator[Operation]:
        """Builds the op, and what the `with` block builds goes in its first region."""
        operation = self.create()
        with inside(operation):
            yield operation

    @classmethod
    def of(cls, operation: Operation) -> Self:
        return typing.cast(Self, decode_fields(operation.attributes, cls))

    @classmethod
    def matches(cls, operation: Operation) -> bool:
        return bool(name_of(operation) == cls.OP_NAME)

    @classmethod
    def within(cls, root: Operation) -> list[Operation]:
        """Every op of this kind under `root`, in program order."""
        return find(root, cls.OP_NAME)

    @classmethod
    def update(cls, operation: Operation, **changes: Any) -> None:
        dataclasses.replace(cls.of(operation), **changes).store(operation)  # type: ignore[type-var]

    def uses(self) -> Sequence[tuple[str, str]]:
        """The buffers that the op touches, and how: `read`, `write` or an atomic's operator."""
        return ()

    def verify(self, site: Site) -> None:
        """Checks the op's own rules, and tells `site` of the names that it declares. See `verifier.py`."""

    def verify_body(self, site: Site, body: Sequence["Op"]) -> None:
        """Checks the rules about the ops in the body of a map, after each of them has been verified."""

    def store(self, operation: Operation) -> None:
        encoded = encode_fields(self)
        for name in field_types(type(self)):
            if name in encoded:
                operation.attributes[name] = encoded[name]
            elif name in operation.attributes:
                del operation.attributes[name]


@cache
def context() -> Any:
    """The current context. Every op must have been declared by the first call."""
    # The bindings try to import a dialect's module each time they wrap one of its ops, until that succeeds.
    sys.modules["mlir.dialects.tk"] = sys.modules[__name__]
    made = ir.Context()
    made.enable_multithreading(False)
    with made, ir.Location.unknown():
        definitions = ir.Module.create()
        with ir.InsertionPoint(definitions.body), ir.InsertionPoint(irdl.dialect("tk").body):
            for declared in DECLARED.values():
                _define(declared)
        irdl.load_dialects(definitions)
    return made


def _define(declared: type[Op]) -> None:
    def constraint(hint: Any) -> Value:
        if hint in (str, Index, Element):
            return irdl.base(base_name="#builtin.string")
        return irdl.base(base_name="#builtin.array") if typing.get_origin(hint) is tuple else irdl.any()

    with ir.InsertionPoint(irdl.operation_(declared.OP_NAME.removeprefix("tk.")).body):
        for define, stem, count in (
            (irdl.operands_, "operand", declared.OPERANDS),
            (irdl.results_, "result", declared.RESULTS),
        ):
            # The operands of one variadic group must have one type, so the first, a `where`'s condition, stands apart.
            single, variadic = irdl.Variadicity.single, irdl.Variadicity.variadic
            kinds = [single, variadic] if count is None else [single] * count
            if kinds:
                define([irdl.any() for _ in kinds], [f"{stem}{n}" for n in range(len(kinds))], kinds)
        required = [field.name for field in dataclasses.fields(declared) if is_required(field)]  # type: ignore[arg-type]
        if required:
            irdl.attributes_([constraint(field_types(declared)[name]) for name in required], required)
        if declared.REGIONS:
            irdl.regions_([irdl.region([], number_of_blocks=1) for _ in declared.REGIONS], list(declared.REGIONS))


@contextmanager
def listening(listener: Callable[[Op, Operation], None]) -> Iterator[None]:
    """Tells `listener` of each op that the block creates."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def name_of(operation: Operation) -> str:
    return str(operation.operation.name)


def read(operation: Operation) -> Op | None:
    """The typed view of any `tk` op."""
    declared = DECLARED.get(name_of(operation))
    return declared.of(operation) if declared else None


def children(operation: Operation, region: int = 0) -> list[Operation]:
    """The ops directly in a region, without its terminator."""
    return [child.operation for child in operation.regions[region].blocks[0].operations][:-1]


def later_siblings(operation: Operation) -> list[Operation]:
    """The ops that follow one in its block, with the terminator."""
    siblings = [sibling.operation for sibling in operation.block.operations]
    return siblings[siblings.index(operation) + 1 :]


def find(root: Operation, *names: str) -> list[Operation]:
    """The ops at or under `root` with one of `names`, in program order; with none, every `tk` op."""
    wanted, found, advance = names or DECLARED, [], ir.WalkResult.ADVANCE

    def visit(operation: Operation) -> Any:
        if operation.name in wanted:
            found.append(operation)
        return advance

    root.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def written_within(root: Operation) -> set[str]:
    """The buffers that anything at or under `root` writes or updates."""
    return {name for name, how in uses_within(root) if how != "read"}


def uses_within(root: Operation) -> list[tuple[str, str]]:
    """`Op.uses` of everything at or under `root`."""
    users = [name for name, declared in DECLARED.items() if declared.uses is not Op.uses]
    return list(dict.fromkeys(use for op in find(root, *users) for use in DECLARED[op.name].of(op).uses()))


def inside(operation: Operation, region: int = 0) -> Any:
    """An insertion point at the end of a region."""
    return ir.InsertionPoint.at_block_terminator(operation.regions[region].blocks[0])


@contextmanager
def before(operation: Operation) -> Iterator[None]:
    """What the block builds goes before `operation`, at its location."""
    with ir.InsertionPoint(operation), operation.location:
        yield


@contextmanager
def after(operation: Operation) -> Iterator[None]:
    with ir.InsertionPoint.after(operation), operation.location:
        yield


@contextmanager
def replacing(operation: Operation) -> Iterator[None]:
    """What the block builds takes the place of `operation`."""
    with before(operation):
        yield
    operation.erase()


def move_into(operations: Sequence[Operation], parent: Operation, region: int = 0) -> None:
    block = parent.regions[region].blocks[0]
    terminator = block.operations[len(block.operations) - 1]
    for operation in operations:
        operation.move_before(terminator)


def inline(operation: Operation) -> None:
    """Puts the ops of an op's first region in its place."""
    for child in children(operation):
        child.move_before(operation)
    operation.erase()


def rewrite_indices(root: Operation, rule: Callable[[Index], Index]) -> None:
    """Applies `rule` to every formula at or under `root`."""
    for operation in find(root):
        old = DECLARED[operation.name].of(operation)
        if (new := map_indices(old, rule)) != old:
            new.store(operation)


def substitute(root: Operation, values: Mapping[str, IndexLike]) -> None:
    rewrite_indices(root, lambda index: index.substitute(values))


def location(span: Span | None) -> Any:
    return ir.Location.file(span.file, span.line, span.column) if span else ir.Location.current


def span_of(operation: Operation) -> Span | None:
    place = operation.location
    return Span(place.filename, place.start_line, place.start_col) if place.is_a_file() else None
