"""One statement's axes: the length of each index variable, and what each product and reduction runs over."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from tilekernel.compiler.check.facts import Facts
from tilekernel.compiler.check.namespace import Namespace
from tilekernel.compiler.check.outline import Symbol
from tilekernel.compiler.check.variables import Variable, Variables, check_count
from tilekernel.core.errors import CompileError, Span
from tilekernel.core.index import Index, symbol
from tilekernel.core.statements import Axis, IndexValue
from tilekernel.grammar import syntax


class Axes:
    def __init__(self, names: Namespace, facts: Facts, in_grid: bool, variables: Variables) -> None:
        self.names, self.facts, self.in_grid, self.variables = names, facts, in_grid, variables
        self.symbols: dict[Variable, str] = {}
        for variable in variables:
            name = names.axis(variable.name)
            self.symbols[variable] = names.generated(variable.name) if name in self.symbols.values() else name
            facts.add_axis(self.symbols[variable], None)
        self._extents: dict[Variable, tuple[Index, syntax.Node]] = {}
        self._padded: dict[Variable, list[tuple[Index, syntax.Read, Span]]] = defaultdict(list)
        self._reduced: dict[syntax.Expr, tuple[Axis, ...]] = {}
        self._matmul_axes: dict[tuple[int, Index], Axis] = {}
        self._gathered: set[str] = set()  # the symbols that come from data

    def give_length(self, variable: Variable, extent: Index, source: syntax.Node, span: Span | None = None) -> None:
        first, first_source = self._extents.setdefault(variable, (extent, source))
        if not self.facts.are_equal(first, extent):
            lengths = f"{first} in `{first_source}` and {extent} in `{source}`"
            message = f"`{variable.name}` must have one length, but has {lengths}"
            if first.symbols and first.symbols == extent.symbols:  # such as G and G + 1
                message += f" (slice the longer axis first, as in `t[:n][{variable.name}]`)"
            self.facts.require_equal(first, extent, message, span or source.span)

    def has_length(self, variable: Variable) -> bool:
        return variable in self._extents or variable in self._padded

    def own_axes(self, accumulates: bool = False) -> tuple[Axis, ...]:
        """The axes of the statement's own variables, once all of it has been seen."""
        axes = tuple(map(self._variable_axis, self.variables.by_reduction[None]))
        for variable in () if accumulates else self.variables.unwritten:
            reason = "only a reduction such as `sum`, a `dot` and `atomic` combine values over such a variable"
            if inner := [each.reduction for each in self.variables if each.name == variable.name and each.reduction]:
                reason = f"`{inner[0].name}` runs over it, so it can stand only inside that"
            raise CompileError(f"`{variable.name}` is missing from the target; {reason}", variable.span)
        return axes

    def reduced_axes(self, node: syntax.Call) -> tuple[Axis, ...]:
        """The axes that a reduction or a `dot` runs over, once all of it has been seen."""
        variables = self.variables.by_reduction[node]
        if not variables:
            what = "sums" if node.name in ("dot", "sum") else "runs"
            raise CompileError(f"this `{node.name}` {what} over nothing: {self._why_no_variable(node)}", node.span)
        self._reduced[node] = tuple(map(self._variable_axis, variables))
        if node.name in ("argmax", "argmin") and len(variables) > 1:
            listed = " and ".join(f"`{variable.name}`" for variable in variables)
            message = f"`{node.name}` gives a position along one variable, but the target lacks {listed}"
            raise CompileError(message, node.span)
        return self._reduced[node]

    def _why_no_variable(self, node: syntax.Call) -> str:
        reads = [part for part in node.walk() if isinstance(part, syntax.Read)]
        for variable in (self.variables.by_use[read] for read in reads if read in self.variables.by_use):
            if variable.reduction and variable.reduction in set(node.walk()):
                return f"`{variable.name}` belongs to the `{variable.reduction.name}` inside it; name that with `let`"
            if variable.reduction:
                return f"`{variable.name}` belongs to the `{variable.reduction.name}` around it; use another name here"
        for subscript in (subscript for read in reads if read.brackets for subscript in read.brackets[-1]):
            if isinstance(subscript, syntax.Read) and not subscript.brackets and subscript.name in self.names:
                return f"`{subscript}` is already declared, so it is not an index variable"
        hint = "; `a @ b` multiplies by position" if node.name == "dot" else f", as in `{node.name}(x[i, j])`"
        return f"it needs an index variable that the target lacks{'' if self.variables else hint}"

    def matmul_axis(self, node: syntax.MatMul, extent: Index, nesting: int) -> Axis:
        """The axis that an `@` sums over. Neighbours of one length, inside `nesting` others, share it."""
        key = nesting, extent
        if key not in self._matmul_axes:
            check_count(len(self._matmul_axes) + 1, node.span)
            self._matmul_axes[key] = self.axis(f"axis.k{len(self._matmul_axes) or ''}", extent, node.span)
        self._reduced[node] = (self._matmul_axes[key],)
        return self._matmul_axes[key]

    def _variable_axis(self, variable: Variable) -> Axis:
        if not self.has_length(variable):
            hint = self.names.suggestion(variable.name, self.variables.names)
            message = f"`{variable.name}` is not declared, and as an index variable it has no length"
            raise CompileError(f"{message}: it never stands alone in a subscript{hint}", variable.span)
        for padded in () if variable in self._extents else self._padded[variable]:
            self.give_length(variable, *padded)
        return self.axis(self.symbols[variable], self._extents[variable][0], variable.span)

    @contextmanager
    def outlined(self, statement: Span) -> Iterator[None]:
        """Notes each index variable for an editor after the block, with its length if that is known by then."""
        try:
            yield
        finally:
            for variable, name in self.symbols.items():
                length = self._extents[variable][0] if variable in self._extents else None
                visible = variable.reduction.span if variable.reduction else statement
                self.names.outline.symbols.append(
                    Symbol(variable.name, "index variable", variable.span, visible, IndexValue(symbol(name)), length)
                )

    def axis(self, name: str, extent: Index, span: Span) -> Axis:
        if not extent.symbols.isdisjoint([*self._gathered, *self.symbols.values()]):
            hint = "name it with `let` first" if self.in_grid else "inside a `grid`, it can come from a `let`"
            raise CompileError(f"the length of this axis depends on data or on an index variable; {hint}", span)
        self.facts.add_axis(name, extent)
        return Axis(name, extent)

    def _namesakes(self) -> dict[str, Index]:
        """Gives one symbol to the variables of one name and length, so that passes see what neighbours share."""
        first: dict[tuple[str, Index], str] = {}
        renamed = {}
        for variable, name in self.symbols.items():
            if (same := first.setdefault((variable.name, self._extents[variable][0]), name)) != name:
                renamed[name] = symbol(same)
            check_count(len(first), variable.span)
        return renamed
