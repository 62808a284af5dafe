"""Which kernels need an audit. Most do not, which shows without running them."""

from collections.abc import Sequence

from tilekernel.compiler.program import For, Grid, If, Kernel, Let, Tile, TileNode, within
from tilekernel.core.index import Index
from tilekernel.core.statements import Access, Statement, walk


def needs_audit(kernel: Kernel) -> bool:
    """Whether one workgroup may run several points of a grid, or read a tile that it has not filled."""
    keys = {key for node in kernel.body if isinstance(node, Grid) for key in node.schedule}
    return "groups" in keys or "occupancy" in keys or may_read_unwritten(kernel)


def may_read_unwritten(kernel: Kernel) -> bool:
    """Whether some tile may be read before one statement has written all of it."""
    shapes = {node.name: node.shape for node in within(kernel.body) if isinstance(node, Tile)}
    return _reads_unfilled(kernel.body, {name: tuple(map(Index.of, shape)) for name, shape in shapes.items()})


def _reads_unfilled(body: Sequence[TileNode | Grid], unfilled: dict[str, tuple[Index, ...]]) -> bool:
    """`unfilled` has the shapes of the tiles that are not yet sure to be written. It loses those that `body` fills."""
    for node in body:
        match node:
            case Grid() | For():
                if _reads_unfilled(node.body, dict(unfilled)):
                    return True
            case If():
                then, otherwise = dict(unfilled), dict(unfilled)
                if _reads_unfilled(node.then, then) or _reads_unfilled(node.otherwise, otherwise):
                    return True
                for name in unfilled.keys() - then.keys() - otherwise.keys():
                    del unfilled[name]
            case Let() | Statement():
                if not unfilled.keys().isdisjoint(_buffers_read(node)):
                    return True
                if isinstance(node, Statement) and node.covers(unfilled.get(node.target.buffer, ())):
                    unfilled.pop(node.target.buffer, None)
    return False


def _buffers_read(node: Let | Statement) -> set[str]:
    parts = walk(node.value, *(gather.value for gather in node.gathers))
    updated = {node.target.buffer} if isinstance(node, Statement) and node.combine else set()
    return updated | {part.buffer for part in parts if isinstance(part, Access)}
