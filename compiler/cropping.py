"""Crops a kernel's tensors to the parts that it can touch, so that only those need travel from the host."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tilekernel.compiler.program import For, Grid, If, Kernel, Let, Range, TileNode, transformed
from tilekernel.core.boxes import Box, Reach, reach_of
from tilekernel.core.index import Index, symbol
from tilekernel.core.statements import Access, Axis, Dot, Expr, Reduce, Statement, walk

_MOST_REACHES = 8  # on one axis; with more, all of the axis is kept


def touched_boxes(kernel: Kernel) -> tuple[Box, ...]:
    """Gives a box for each tensor of which the kernel may not touch all."""
    tensors = [each for each in kernel.interface.parameters if not (each.encoding and each.encoding.layout)]
    shapes = {each.name: each.shape for each in tensors if each.shape}
    at_launch = {*kernel.interface.sizes, *(each.name for each in kernel.interface.parameters)}
    reaches: dict[str, list[dict[Reach, None]]] = {name: [{} for _ in shape] for name, shape in shapes.items()}
    for packed in (each for each in tensors if each.is_packed):
        reaches[packed.name][-1][None] = None
    for access, axes, ranges in _accesses(kernel.body, ()):
        for position, length, found in zip(access.at, shapes.get(access.buffer, ()), reaches.get(access.buffer, ())):
            if None not in found:
                reach = reach_of(_in_steps(position, ranges), axes, lambda index: index.symbols <= at_launch)
                found[None if len(found) == _MOST_REACHES or _is_whole(reach, length) else reach] = None
    boxes = (Box.around(name, shape, reaches[name]) for name, shape in shapes.items())
    return tuple(box for box in boxes if box.lengths != shapes[box.tensor])


def _is_whole(reach: Reach, length: Index) -> bool:
    return reach == reach_of(symbol("each"), [Axis("each", length)], lambda _: True)


def _in_steps(position: Index, ranges: Sequence[Range]) -> Index:
    """The position, with each loop's name standing for its number of steps."""
    for each in reversed(ranges):
        if each.name in position.symbols:
            position = position.substitute({each.name: each.start + each.step * symbol(each.name)})
    return position


def _accesses(
    body: Sequence[TileNode | Grid], ranges: tuple[Range, ...]
) -> Iterator[tuple[Access, list[Axis], tuple[Range, ...]]]:
    """Gives each access, all the axes that it runs over, and the ranges among those."""
    for node in body:
        match node:
            case Grid() | For():
                yield from _accesses(node.body, ranges + (node.ranges if isinstance(node, Grid) else (node.range,)))
            case If():
                yield from _accesses(node.then + node.otherwise, ranges)
            case Statement() | Let():
                parts = list(walk(node.value, *(gather.value for gather in node.gathers)))
                axes = [Axis(each.name, each.count) for each in ranges]
                axes += [axis for part in parts if isinstance(part, Dot | Reduce) for axis in part.axes]
                if isinstance(node, Statement):
                    parts, axes = [*node.writes(), *parts], [*axes, *node.axes]
                yield from ((part, axes, ranges) for part in parts if isinstance(part, Access))


def cropped(kernel: Kernel, tensors: Collection[str]) -> Kernel:
    """The kernel that takes only the touched box of each of these tensors. Its sizes are still the whole ones'."""
    boxes = {box.tensor: box for box in touched_boxes(kernel) if box.tensor in tensors}
    parameters = (
        replace(p, shape=boxes[p.name].lengths) if p.name in boxes else p for p in kernel.interface.parameters
    )
    interface = replace(kernel.interface, parameters=tuple(parameters))

    def moved(part: Expr) -> Expr:
        if isinstance(part, Access) and part.buffer in boxes:
            return boxes[part.buffer].moved(part, part.buffer)
        return part

    return replace(kernel, interface=interface, body=transformed(kernel.body, moved))
