"""Checks that a module is IR that passes can rely on.

Of every op it checks the attributes, the stage, the place, and that each symbol of a formula and each buffer in
`Op.uses` is declared. The rest is in the op's own `Op.verify`.
"""

import io
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from mlir import ir

from tilekernel.core import launch_facts
from tilekernel.core.elements import Element
from tilekernel.core.errors import CompileError
from tilekernel.core.index import Index
from tilekernel.core.records import Abbreviation
from tilekernel.core.spelling import one_of
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.attributes import decode, decode_record, indices_in
from tilekernel.passes.ir.dialect import DECLARED, TERMINATOR, Op, Operation, Value, children, span_of
from tilekernel.passes.ir.maps import element_of
from tilekernel.passes.ir.rules import BrokenRule, Names, Number, Site, Stage, Within, require
from tilekernel.passes.ir.unit import Unit, stages_of

Unbound = dict[str, Operation]
_PLACES = {
    Within.MODULE: "outside a kernel",
    Within.KERNEL: "directly in a kernel",
    Within.GRID: "in a grid",
    Within.MAP: "in the body of a map",
}


def verify(module: Operation, guards: Iterable[Index] | None = None) -> None:
    """Raises an `MLIRError` or a `CompileError` at the first op that breaks a rule.

    Giving the module's `guards`, with its preferences and estimates, spares parsing them.
    """
    module.verify()
    verifier = _Verifier(module)
    try:
        verifier.run(guards)
    except (BrokenRule, ValueError) as problem:
        raise CompileError(f"{verifier.current.name}: {problem}", span_of(verifier.current)) from None


class StepVerifier:
    """Verifies a unit between the steps of one compilation. Most passes change nothing, and then it does no work."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._verified: tuple[Stage, bytes] | None = None

    def check(self, step: str) -> None:
        self._unit.kernel.write_bytecode(code := io.BytesIO())
        state = stages_of(self._unit.module), code.getvalue()
        if state != self._verified:
            try:
                verify(self._unit.module, [*self._unit.guards, *self._unit.preferences, *self._unit.estimates])
            except (CompileError, ir.MLIRError) as error:
                raise AssertionError(f"{step} left IR that does not verify: {error}") from error
        self._verified = state


@lru_cache(maxsize=1 << 13)
def _decoded(name: str, attributes: tuple[tuple[str, Any], ...]) -> tuple[Op, frozenset[str]]:
    """An op and the symbols of its formulas. Most ops are the same from one pass to the next."""
    op = decode_record(dict(attributes), DECLARED[name])
    return op, frozenset().union(*(index.symbols for index in indices_in(op)))


def _overlaps_in(guard: Index, names: Names) -> set[str]:
    """The symbols of `launch_facts.overlap`, of which there are too many to declare."""
    parts = {name: name.split(".") for name in guard.symbols if name.endswith(".overlap")}
    return {name for name, (*pair, _) in parts.items() if all(f"{tensor}.misalignment" in names for tensor in pair)}


class _Value(NamedTuple):
    element: Element
    source: type[Op]
    unbound: Unbound


class _Verifier:
    def __init__(self, module: Operation) -> None:
        self.module = self.current = module
        self.stages = Stage.ANY
        self.tiles: set[str] = set()  # all so far, as the wait for a transfer may come after the block of its tile

    def run(self, guards: Iterable[Index] | None) -> None:
        self.stages = stages_of(self.module)
        top = [view.operation for view in self.module.regions[0].blocks[0]]
        kernels = list(filter(ops.Kernel.matches, top))
        require(len(kernels) == 1, f"it must hold one tk.kernel, not {len(kernels)}")
        names = self._host_names(kernels[0])
        self.current = self.module
        for each in self._stored("abbreviations", Abbreviation):
            self._require_declared(_missing(each.value.symbols, names))
            names[each.name] = Number()
        if guards is None:
            guards = [each for name in ("guards", "preferences", "estimates") for each in self._stored(name, Index)]
        for guard in guards:
            self._require_declared(_missing(guard.symbols - _overlaps_in(guard, names), names))
        for operation in top:
            if operation.name in DECLARED:
                self._check(operation, Within.MODULE, names)

    def _host_names(self, kernel: Operation) -> Names:
        """The scalars that a launch binds. A shape may use one that is declared after it."""
        head = self._read(kernel)[0]
        assert isinstance(head, ops.Kernel)
        names: Names = dict.fromkeys([*head.sizes, str(launch_facts.UNITS), str(launch_facts.ALIASED)], Number())
        for operation in children(kernel):
            match self._read(operation)[0] if operation.name in DECLARED else None:
                case ops.Parameter(name=name, element=element):
                    Site(self.stages, Within.KERNEL, names).declare(name, Number(element))
                case ops.Tensor(name=name, shape=shape):
                    facts = [launch_facts.stride(name, axis) for axis in range(len(shape))]
                    facts += [launch_facts.misalignment(name), launch_facts.memory(name)]
                    names.update(dict.fromkeys(map(str, facts), Number()))
        return names

    def _stored(self, name: str, item: Any) -> Any:
        attributes = self.module.attributes
        return decode(attributes[f"tk.{name}"], tuple[item, ...]) if f"tk.{name}" in attributes else ()

    def _read(self, operation: Operation) -> tuple[Op, frozenset[str]]:
        self.current, attributes = operation, operation.attributes
        entries = map(attributes.__getitem__, range(len(attributes)))
        return _decoded(operation.name, tuple((entry.name, entry.attr) for entry in entries))

    def _check_regions(self, operation: Operation, within: Within, names: Names) -> None:
        for region in operation.regions:
            for block in region:
                outer = len(names)
                for view in block:
                    child = view.operation
                    if (name := child.name) in DECLARED:
                        self._check(child, within, names)
                    elif name != TERMINATOR:
                        self._check_foreign(child, within, names)
                _forget(names, outer)

    def _check_foreign(self, operation: Operation, within: Within, names: Names) -> None:
        if within is not Within.GRID or Stage.THREADS not in self.stages:
            self.current = operation
            raise BrokenRule("an op of another dialect can stand only in a grid, at the stage threads")
        if len(operation.regions):
            self._check_regions(operation, within, names)

    def _enter(self, operation: Operation, within: Within, names: Names) -> tuple[Op, frozenset[str], Site]:
        """Checks what holds for an op wherever it stands."""
        op, symbols = self._read(operation)
        if not op.STAGES & self.stages:
            raise BrokenRule(f"it cannot stand at the stage {one_of(self.stages.names)}")
        if within not in op.WITHIN:
            raise BrokenRule(f"it cannot stand {_PLACES[within]}")
        site = Site(self.stages, within, names)
        for buffer, _ in op.uses():
            if buffer not in self.tiles:
                site.buffer(buffer)
        return op, symbols, site

    def _check(self, operation: Operation, within: Within, names: Names) -> None:
        op, symbols, site = self._enter(operation, within, names)
        self._require_declared(_missing(symbols, names))
        op.verify(site)
        if isinstance(op, ops.Tile):
            self.tiles.add(op.name)
        if not op.REGIONS:
            return
        outer = len(names)
        names.update(dict.fromkeys(site.bound, Number()))
        if op.BODY is Within.MAP:
            body = self._check_map_body(operation, names)
            _forget(names, outer)
            self.current = operation
            op.verify_body(site, body)
        else:
            self._check_regions(operation, op.BODY or within, names)
            _forget(names, outer)

    def _check_map_body(self, operation: Operation, names: Names) -> list[Op]:
        """The axes of a product or a reduction are declared after the ops that use them.

        So each value and each gather carries the symbols that are yet to be bound, with the op that uses each.
        """
        body: list[Op] = []
        values: dict[Value, _Value] = {}
        gathers: dict[str, Unbound] = {}
        unbound: Unbound = {}
        for child in children(operation):
            if child.name not in DECLARED:
                self._check_foreign(child, Within.MAP, names)
            op, symbols, site = self._enter(child, Within.MAP, names)
            require(all(operand in values for operand in child.operands), "an operand comes from outside the map")
            operands = [values[operand] for operand in child.operands]
            site.operands, site.sources = [each.element for each in operands], [each.source for each in operands]
            site.result = element_of(child.result.type) if op.RESULTS and not isinstance(op, ops.State) else None
            unbound = dict.fromkeys(_missing(symbols, names), child)
            op.verify(site)
            unbound |= dict.fromkeys(site.free, child)
            for each in [*(each.unbound for each in operands), *(gathers[name] for name in symbols & gathers.keys())]:
                unbound |= {name: user for name, user in each.items() if name not in site.bound}
            if site.result:
                values[child.result] = _Value(site.result, type(op), unbound)
            elif isinstance(op, ops.Bind):
                gathers[op.name] = unbound
            body.append(op)
        if unbound:
            self.current = unbound[min(unbound)]
            self._require_declared(unbound)
        return body

    def _require_declared(self, missing: Iterable[str]) -> None:
        if name := min(missing, default=None):
            raise BrokenRule(f"it uses {name}, which is not a declared integer")


def _forget(names: Names, kept: int) -> None:
    """Ends a scope: no name shadows another, so those declared in it are the latest."""
    while len(names) > kept:
        names.popitem()


def _missing(symbols: Iterable[str], names: Names) -> set[str]:
    return {name for name in symbols if not (isinstance(found := names.get(name), Number) and found.is_symbol)}
