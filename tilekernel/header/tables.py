"""A bundle's records, as rows of the tables that `c/tables.h` declares. Each row lists its struct's fields in order."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from tilekernel.core import launch_facts
from tilekernel.core.elements import Element
from tilekernel.core.errors import Error
from tilekernel.core.index import Index
from tilekernel.core.records import (
    Argument,
    ArgumentTable,
    BoundsCheck,
    EdgeMapArgument,
    IndexArgument,
    Interface,
    Launch,
    Parameter,
    PointerArgument,
    Region,
    ScalarArgument,
    Scratch,
    Snapshot,
    Step,
    Variant,
    WindowMapArgument,
)
from tilekernel.header.formulas import BoxScope, Nodes, Scope
from tilekernel.header.names import table_name
from tilekernel.header.text import array, filled, literal
from tilekernel.runtime.arguments import place_arguments, size_of
from tilekernel.runtime.binding import declaration

Range = tuple[int, int]

# In the order of `tk_tables`.
_ROW_TYPES = {
    "kernels": "tk_kernel",
    "nodes": "tk_node",
    "lists": "int",
    "parameters": "tk_parameter",
    "requirements": "tk_requirement",
    "bounds": "tk_bounds_check",
    "axes": "tk_axis",
    "variants": "tk_variant",
    "steps": "tk_step",
    "snapshots": "tk_snapshot",
    "launches": "tk_launch",
    "arguments": "tk_argument",
    "maps": "tk_tensor_map",
}
_MOST_AXES = 64
_EMPTY: Range = (0, 0)
_NO_FORMAT = (0, 0, 0)
_FP8_STYLES = {
    Element.F8E5M2: "TK_SATURATING",
    Element.F8E4M3FN: "TK_FINITE",
    Element.F8E4M3FNUZ: "TK_FINITE_UNSIGNED_ZERO",
    Element.F8E5M2FNUZ: "TK_FINITE_UNSIGNED_ZERO",
}


class Tables:
    """Those of one header, whose functions' names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._name_of = partial(table_name, prefix=prefix)
        self._rows: dict[str, list[Any]] = {table: [] for table in _ROW_TYPES}
        self._codes: dict[bytes, str] = {}

    def add(self, table: str, rows: Iterable[Any]) -> Range:
        added = list(rows)  # making them may add to this table
        self._rows[table] += added
        return len(self._rows[table]) - len(added), len(added)

    def add_row(self, table: str, *fields: Any) -> int:
        return self.add(table, [fields])[0]

    def add_code(self, code: bytes) -> str:
        return self._codes.setdefault(code, self._name_of(f"code{len(self._codes)}"))

    def add_kernel(self, interface: Interface, variants: Sequence[Variant], targets: Sequence[str]) -> None:
        """`targets` are all that the header holds, for a message."""
        kernel = _KernelRows(self, interface)
        ranges = (
            self.add("parameters", kernel.parameters()),
            self.add("requirements", kernel.requirements()),
            self.add("bounds", map(kernel.bounds_check, interface.bounds)),
            self.add("variants", map(kernel.variant, variants)),
        )
        names = literal(interface.name), literal(", ".join(targets))
        self.add_row("kernels", *names, kernel.fact_count, self.add("nodes", kernel.nodes.numbers), *ranges)

    def definitions(self) -> list[str]:
        """The code objects, the tables, and the `tk_tables` that is called `all`."""
        parts = [array(f"static const uint64_t {name}", _words(code)) for code, name in self._codes.items()]
        fields = [str(len(self._rows[table])) for table in ("kernels", "variants", "launches")]
        for table, rows in self._rows.items():
            fields.append(self._name_of(table) if rows else "NULL")
            if rows:
                parts.append(array(f"static const {_ROW_TYPES[table]} {self._name_of(table)}", rows))
        listed = filled([f"{field}," for field in fields], "  ", "  ")
        return [*parts, f"static const tk_tables {self._name_of('all')} = {{\n{listed}\n}};"]


class _KernelRows:
    def __init__(self, tables: Tables, interface: Interface) -> None:
        self._tables, self._interface, self.nodes = tables, interface, Nodes()
        self._numbers = {name: n for n, name in enumerate([*(p.name for p in interface.parameters), *interface.sizes])}
        tensors = {p.name: p.shape for p in interface.parameters if p.shape is not None}
        facts = [str(launch_facts.misalignment(name)) if name in tensors else name for name in self._numbers]
        facts += [str(launch_facts.UNITS), str(launch_facts.ALIASED)]
        self._first_facts = {}
        for name, shape in tensors.items():
            self._first_facts[name] = len(facts)
            facts += map(str, [launch_facts.memory(name), *(launch_facts.stride(name, a) for a in range(len(shape)))])
        self.fact_count = len(facts)
        self._names = {name: self.nodes.node("fact", number) for number, name in enumerate(facts)}
        self._scope = Scope(self.nodes, self._names)

    def _list(self, scope: Scope, formulas: Iterable[Index]) -> Range:
        return self._tables.add("lists", map(scope.formula, formulas))

    def _require_few(self, axes: Sequence[Any]) -> None:
        if len(axes) > _MOST_AXES:
            raise Error(f"{self._interface.name} has {len(axes)} axes in one place, and a header takes {_MOST_AXES}")

    def parameters(self) -> list[tuple[Any, ...]]:
        size = 8, False, False, _EMPTY, 0, 0, "INT64_MAX", _NO_FORMAT, 0
        sizes = [("TK_SIZE", literal(name), "NULL", *size) for name in self._interface.sizes]
        return [*map(self._parameter, self._interface.parameters), *sizes]

    def _parameter(self, parameter: Parameter) -> tuple[Any, ...]:
        element = parameter.type
        common = literal(parameter.name), literal(declaration(parameter)), element.whole_bytes
        if parameter.shape is not None:
            self._require_few(parameter.shape)
            shape, facts = self._list(self._scope, parameter.shape), self._first_facts[parameter.name]
            return (
                "TK_TENSOR",
                *common,
                parameter.mode != "in",
                parameter.atomic_target,
                shape,
                facts,
                0,
                0,
                _NO_FORMAT,
                parameter.dense_axes,
            )
        scalar = *common, False, False, _EMPTY, 0
        if element.is_float or element.is_complex:
            return "TK_COMPLEX" if element.is_complex else "TK_REAL", *scalar, 0, 0, _float_format(element.part), 0
        # In a formula, a u64 is the i64 with its bits.
        ends = ("INT64_MIN", "INT64_MAX") if element.bits == 64 else (element.integers[0], element.integers[-1])
        return "TK_INTEGER", *scalar, *ends, _NO_FORMAT, 0

    def requirements(self) -> list[tuple[Any, ...]]:
        listed = self._interface.requirements
        return [(self._scope.formula(each.condition), literal(f"{each.span}: {each.message}")) for each in listed]

    def bounds_check(self, check: BoundsCheck) -> tuple[Any, ...]:
        self._require_few(check.axes)
        scope = BoxScope(self.nodes, self._names, [axis.name for axis in check.axes])
        used = check.position.symbols.union(*(condition.symbols for condition in check.where))
        axes = [
            (literal(None if "." in axis.name else axis.name), self._scope.formula(axis.extent), axis.name in used)
            for axis in check.axes
        ]
        margins = check.position, check.extent - 1 - check.position
        return (
            literal(f"{check.span}: the position `{check.subscript}` in {check.tensor}"),
            scope.formula(check.position),
            self._scope.formula(check.extent),
            self._tables.add("axes", axes),
            self._list(scope, check.where),
            tuple(self._tables.add("lists", scope.witnesses(margin, check.where)) for margin in margins),
        )

    def variant(self, variant: Variant) -> tuple[Any, ...]:
        scope, buffers, steps = Scope(self.nodes, self._names, variant.abbreviations), dict(self._numbers), []
        for number, step in enumerate(variant.steps, len(self._numbers)):
            steps.append(self._step(step, scope, buffers))
            if not isinstance(step, Launch):
                buffers[step.name] = number
        guards, penalty = self._list(scope, variant.guards), scope.formula(variant.penalty)
        code = self._tables.add_code(variant.code)
        return literal(variant.target), code, guards, penalty, self._tables.add("steps", steps)

    def _step(self, step: Step, scope: Scope, buffers: dict[str, int]) -> tuple[Any, ...]:
        if isinstance(step, Scratch):
            return "TK_ZEROED_SCRATCH" if step.zeroed else "TK_SCRATCH", scope.formula(step.nbytes), _EMPTY, 0
        if isinstance(step, Snapshot):
            regions = self._region(step.read, scope), self._region(step.written, scope)
            return "TK_SNAPSHOT", self._tables.add_row("snapshots", *regions, step.in_step, step.may_copy), _EMPTY, 0
        offsets, nbytes = place_arguments(step.arguments)
        rows = [self._argument(*placed, scope, buffers) for placed in zip(step.arguments, offsets)]
        arguments = self._tables.add("arguments", rows)
        if isinstance(step, ArgumentTable):
            return "TK_ARGUMENT_TABLE", 0, arguments, nbytes
        launch = literal(step.symbol), scope.formula(step.groups), step.block, step.lds_bytes, step.cluster, step.early
        return "TK_LAUNCH", self._tables.add_row("launches", *launch), arguments, nbytes

    def _region(self, region: Region, scope: Scope) -> tuple[Any, ...]:
        self._require_few(region.extents)
        lists = self._list(scope, region.extents), self._list(scope, region.strides)
        return self._numbers[region.tensor], scope.formula(region.offset), *lists

    def _argument(self, argument: Argument, offset: int, scope: Scope, buffers: dict[str, int]) -> tuple[Any, ...]:
        place = offset, size_of(argument)
        if isinstance(argument, PointerArgument):
            return "TK_POINTER_ARGUMENT", *place, buffers[argument.buffer], 0
        if isinstance(argument, IndexArgument):
            return "TK_INDEX_ARGUMENT", *place, scope.formula(argument.value), 0
        if isinstance(argument, ScalarArgument):
            return "TK_SCALAR_ARGUMENT", *place, self._numbers[argument.name], 0
        lists = self._list(scope, argument.extents), self._list(scope, argument.strides)
        fields = argument.element_size, argument.swizzle, scope.formula(argument.offset), *lists
        window = (*argument.lower, *argument.upper, *argument.steps) if isinstance(argument, WindowMapArgument) else ()
        box = list(map(Index.of, argument.box))
        if isinstance(argument, EdgeMapArgument):
            box[1] = argument.rows
        tensor_map = self._tables.add_row("maps", *fields, self._list(scope, box), self._list(scope, window))
        return "TK_TENSOR_MAP_ARGUMENT", *place, buffers[argument.buffer], tensor_map


def _float_format(element: Element) -> tuple[int, int, str]:
    facts = ml_dtypes.finfo(element.dtype)
    return facts.nexp, facts.nmant, _FP8_STYLES[element] if element.is_fp8 else "TK_IEEE"


def _words(code: bytes) -> list[str]:
    """Compilers read these much faster than bytes. At least one zero follows, which ends PTX."""
    return [hex(word) if word else "0" for word in np.frombuffer(code + bytes(8 - len(code) % 8), "<u8").tolist()]
