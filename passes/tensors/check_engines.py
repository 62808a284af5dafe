"""Refuses a `via` or `cluster` that the target lacks, while every statement still has its schedule."""

from tilekernel.core.errors import CompileError
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import find, read, span_of
from tilekernel.passes.ir.unit import Unit


def run(unit: Unit) -> None:
    target = unit.target
    for operation in find(unit.kernel, ops.Grid.OP_NAME, ops.For.OP_NAME, ops.Map.OP_NAME):
        head = read(operation)
        assert isinstance(head, ops.Grid | ops.For | ops.Map)
        if (via := head.schedule.get("via", "auto")) not in ("auto", *target.engines):
            raise CompileError(
                f"{target.name} cannot do via = {via}; it can do {', '.join(target.engines)} and auto",
                span_of(operation),
            )
        if (cluster := head.schedule.get("cluster", 1)) != 1:
            if not target.clusters:
                raise CompileError(f"{target.name} has no clusters; it can do only cluster = 1", span_of(operation))
            if cluster not in range(target.clusters.largest + 1):
                raise CompileError(
                    f"{target.name} cannot do cluster = {cluster}; it can do up to {target.clusters.largest}",
                    span_of(operation),
                )
