"""What drawing a kernel's inputs and judging its results need to know of its body."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilekernel.cli.effort import Effort, efforts
from tilekernel.compiler.program import Kernel, Let, within
from tilekernel.core.combiners import summing
from tilekernel.core.elements import Element
from tilekernel.core.index import Index
from tilekernel.core.statements import Access, Apply, Convert, Dot, Expr, Gather, Reduction, Statement, walk


@dataclass
class Traits:
    """The defaults stand for a kernel whose body is unknown."""

    rounds: bool = False  # it has floating-point arithmetic, whose last bits depend on the chip
    sums: bool = False  # in an order that the schedule chooses
    atomic_targets: set[str] = field(default_factory=set)
    # For each tensor of positions, the tensors and axes that they index.
    indexes: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    scatters: set[str] = field(default_factory=set)  # tensors of positions where a repeat makes the result a race
    steers: set[str] = field(default_factory=set)  # tensors that a `let` reads, such as the starts of groups
    multiply_adds: list[list[Index]] = field(default_factory=list)  # of whole-tensor products, each as its factors
    work: list[Effort] = field(default_factory=list)
    unordered: set[str] = field(default_factory=set)  # tensors whose values depend on the order of atomics
    narrowed: set[Element] = field(default_factory=set)  # the types that weights from `exp` are multiplied in


def traits_of(kernel: Kernel) -> Traits:
    traits = Traits(work=list(efforts(kernel.body)))
    leaves = [node for node in within(kernel.body) if isinstance(node, Statement | Let)]
    for node in leaves:
        parts = list(walk(node.value, *(gather.value for gather in node.gathers)))
        reductions = [part for part in parts if isinstance(part, Reduction)]
        computed = [part for part in parts if isinstance(part, Apply | Reduction)]
        traits.rounds |= any(part.type.is_float or part.type.is_complex for part in computed)
        traits.sums |= any(isinstance(each, Dot) or each.combiner == summing(each.type) for each in reductions)
        if isinstance(node, Let):
            traits.steers |= _tensors_read(node.value)
            continue
        if node.combine:
            traits.rounds |= node.target.type.is_float or node.target.type.is_complex
            traits.sums = True
            traits.atomic_targets.add(node.target.buffer)
        if any(node is statement for statement in kernel.body):
            dots = (each for each in reductions if isinstance(each, Dot))
            traits.multiply_adds += [[axis.extent for axis in node.axes + dot.axes] for dot in dots]
        for gather in node.gathers:
            _note_gather(traits, node, gather)
    traits.unordered, traits.narrowed = _unordered(leaves), _narrowed(leaves)
    return traits


def _unordered(leaves: Sequence[Statement | Let]) -> set[str]:
    """A scalar of a grid may steer whatever follows it."""
    found: set[str] = set()
    is_steered = False
    for node in leaves:
        is_unordered = is_steered or not found.isdisjoint(_tensors_read(node.value, *(g.value for g in node.gathers)))
        if isinstance(node, Let):
            is_steered = is_unordered
        else:
            found.update(access.buffer for access in node.writes() if is_unordered or access is node.into)
    return found


def _narrowed(leaves: Sequence[Statement | Let]) -> set[Element]:
    """A last bit of `exp`, which depends on the chip, can become a last bit of the narrow type."""
    parts = list(walk(*(node.value for node in leaves)))
    if not any(isinstance(part, Apply) and part.op in ("exp", "exp2") for part in parts):
        return set()
    operands = (operand for part in parts if isinstance(part, Dot) for operand in (part.lhs, part.rhs))
    return {each.type for each in operands if isinstance(each, Convert) and each.type.is_float}


def _note_gather(traits: Traits, statement: Statement, gather: Gather) -> None:
    for tensor in _tensors_read(gather.value):
        for access in (statement.target, *statement.reads()):
            axes = [axis for axis, position in enumerate(access.at) if gather.name in position.symbols]
            traits.indexes.setdefault(tensor, []).extend((access.buffer, axis) for axis in axes)
            if axes and access is statement.target and not statement.combine:
                traits.scatters.add(tensor)


def _tensors_read(*values: Expr) -> set[str]:
    return {part.buffer for part in walk(*values) if isinstance(part, Access)}
