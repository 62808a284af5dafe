"""Whether a statement can take its schedule."""

import math

from tilekernel.compiler.check.schedules import Settings
from tilekernel.core.schedule import KEYS, MAX_ACCESS_BYTES, MAX_BLOCK, Place
from tilekernel.core.spelling import counted
from tilekernel.core.statements import Access, Apply, Axis, Dot, Statement, walk
from tilekernel.grammar import limits

_BLOCKWISE = ("sub", "threads", "thread_order", "read", "write")


def fit_schedule(statement: Statement, place: Place, target_kind: str, settings: Settings, block: int | None) -> None:
    """Raises if it cannot. An override that is meant for other statements is dropped from `settings` instead."""
    multiplies = place in Place.WHOLE_TENSOR and any(isinstance(node, Dot) for node in statement.nodes())
    for key in ("split", "cluster"):
        if key in settings.values and not multiplies:
            _refuse_unless_overriding(key, f"`{key}` belongs on {KEYS[key].places_in_words}", settings)
    if "precision" in settings.values and not any(isinstance(node, Dot) for node in statement.nodes()):
        _refuse_unless_overriding("precision", "`precision` belongs on a statement with a product", settings)
    if "tile" in settings.values:
        _fit_tile(statement, multiplies, settings)
    if "reduce" in settings.values:
        _fit_reduce(statement, place, settings)
    if settings.values.get("space") == "global" and target_kind == "lds":
        _refuse_unless_overriding("space", "`space` cannot be `global`, as the target is a tile in LDS", settings)
    if any(key in settings.values for key in _BLOCKWISE):
        _check_blockwise(statement, settings, block)


def _refuse_unless_overriding(key: str, message: str, settings: Settings) -> None:
    if key in settings.spans:
        raise settings.error(key, message)
    del settings.values[key]


def _fit_tile(statement: Statement, multiplies: bool, settings: Settings) -> None:
    tile, rank = settings.numbers("tile"), len(statement.axes)
    if multiplies and len(tile) != 3:
        _refuse_unless_overriding("tile", f"a product's `tile` is [M, N, K], not {list(tile)}", settings)
    elif not multiplies and len(tile) > rank:
        message = f"`tile` has {counted(len(tile), 'length')}, but the statement has {counted(rank, 'axis', 'axes')}"
        _refuse_unless_overriding("tile", message, settings)
    else:
        elements = math.prod(sorted(tile)[1:] if multiplies else tile)
        if elements > limits.TILE_ELEMENTS:
            raise settings.error("tile", f"this tile has {elements} elements; the limit is {limits.TILE_ELEMENTS}")


def _fit_reduce(statement: Statement, place: Place, settings: Settings) -> None:
    order = settings.values["reduce"]
    if not statement.reductions():
        _refuse_unless_overriding("reduce", "`reduce` belongs on the statement that holds the reduction", settings)
    elif order == "atomic" and place is not Place.GEMM:
        _refuse_unless_overriding("reduce", "`reduce = atomic` belongs on a `gemm` outside any `grid`", settings)
    elif order == "atomic":
        _check_atomic_reduction(statement, settings)
    elif order == "invariant" and settings.values.get("split") == "streamk":
        message = "`reduce = invariant` rules out `split = streamk`, which cuts each sum by the number of tiles"
        raise settings.error("split", message)


def _check_atomic_reduction(statement: Statement, settings: Settings) -> None:
    value, target = statement.value, statement.target
    product = next(node for node in walk(value) if isinstance(node, Dot))
    if target.type is not product.type:
        reason = f"the sum is {product.type} and the target is {target.type}, so each part would be rounded"
    elif value is not product and not (
        isinstance(value, Apply) and value.op == "add" and value.operands[0] == target and value.operands[1] is product
    ):
        reason = "the epilogue must run once, on the full sum"
    elif any(gather.name in index.symbols for gather in statement.gathers for index in target.at):
        reason = "the target is scattered, so two sums could meet"
    else:
        return
    raise settings.error("reduce", f"`reduce = atomic` is not possible: {reason}; use `reduce = ordered`")


def _check_blockwise(statement: Statement, settings: Settings, block: int | None) -> None:
    axes = statement.source_axes()
    for key in ("sub", "threads", "thread_order"):
        if (given := len(settings.numbers(key))) and given != len(axes):
            source = counted(len(axes), "axis", "axes")
            raise settings.error(key, f"`{key}` has {counted(given, 'entry', 'entries')}, but the source has {source}")
    order = settings.numbers("thread_order")
    if sorted(order) != list(range(len(order))):
        raise settings.error("thread_order", f"`thread_order` must list each of the axes 0 to {len(axes) - 1} once")
    sub, threads = (settings.numbers(key) or (1,) * len(axes) for key in ("sub", "threads"))
    blamed = next(key for key in ("threads", "sub", *_BLOCKWISE) if key in settings.values)
    for number, (axis, elements, count) in enumerate(zip(axes, sub, threads)):
        if axis.extent.constant is None:
            message = f"a thread mapping needs a tile of constant shape, but source axis {number} is {axis.extent} long"
            raise settings.error(blamed, message)
        if axis.extent.constant % (elements * count):
            covered = f"sub {elements} x threads {count} = {elements * count}"
            raise settings.error(blamed, f"on source axis {number}, {covered} does not divide the tile's {axis.extent}")
    if math.prod(threads) > (block or MAX_BLOCK):
        limit = f"`block` is {block}" if block else f"a workgroup has at most {MAX_BLOCK}"
        raise settings.error("threads", f"`threads` = {list(threads)} needs {math.prod(threads)} threads, but {limit}")
    reads = [node for node in walk(statement.value) if isinstance(node, Access)]
    if axes:
        _check_width("read", max((read.type.nbytes(1) for read in reads), default=1), axes[-1], axes, settings)
        _check_width("write", statement.target.type.nbytes(1), statement.axes[-1], axes, settings)


def _check_width(key: str, element_size: int, along: Axis, axes: tuple[Axis, ...], settings: Settings) -> None:
    (width,) = settings.numbers(key) or (1,)
    if width & (width - 1):
        raise settings.error(key, f"`{key}` must be a power of two, not {width}")
    if width * element_size > MAX_ACCESS_BYTES:
        size = f"{width} elements of {element_size} bytes are {width * element_size} bytes"
        raise settings.error(key, f"`{key}` is too wide: {size}, and the most is {MAX_ACCESS_BYTES}")
    number, sub = axes.index(along), settings.numbers("sub")
    what, length = ("`sub`", sub[number]) if sub else ("the tile", along.extent.offset)
    if length % width:
        raise settings.error(
            key, f"`{key}` = {width} does not divide {what}, which is {length} on source axis {number}"
        )
