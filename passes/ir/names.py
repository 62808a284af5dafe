"""The scalars that ops declare and use."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilekernel.core.index import Index, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.attributes import indices_in
from tilekernel.passes.ir.dialect import (
    Operation,
    children,
    find,
    read,
    substitute,
)


def names_used(root: Operation) -> set[str]:
    """The symbols and scalars that anything at or under `root` refers to."""
    names: set[str] = set()
    for op in map(read, find(root)):
        names.update(*(index.symbols for index in indices_in(op)))
        if isinstance(op, ops.Named):
            names.add(op.name)
    return names


def name_declared(operation: Operation) -> str | None:
    """The name that a `tk.define`, `tk.tally` or `tk.let` gives."""
    if ops.Define.matches(operation) or ops.Tally.matches(operation):
        return str(operation.attributes["name"].value)
    return ops.Bind.of(children(operation)[-1]).name if ops.Let.matches(operation) else None


def scalars_for(operations: Iterable[Operation], siblings: Sequence[Operation]) -> list[Operation]:
    """The `tk.let`s and `tk.define`s among `siblings` that the ops depend on, in order."""
    wanted, found = set[str]().union(*map(names_used, operations)), []
    for operation in reversed(siblings):
        if name_declared(operation) in wanted:
            wanted |= names_used(operation)
            found.append(operation)
    return found[::-1]


def rename(root: Operation, names: dict[str, str]) -> None:
    """Renames scalars, both where they are declared and where they are used."""
    substitute(root, {old: symbol(new) for old, new in names.items()})
    for operation in find(root, ops.Define.OP_NAME, ops.Bind.OP_NAME, ops.Named.OP_NAME):
        op = read(operation)
        assert isinstance(op, ops.Define | ops.Bind | ops.Named)
        if op.name in names:
            replace(op, name=names[op.name]).store(operation)


def define(name: str, value: Index, bound: Index, tabulated: bool = False) -> Index:
    ops.Define(name, value, bound, tabulated).create()
    return symbol(name)
