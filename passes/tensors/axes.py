"""Several axes seen as one, and how an access moves along an axis."""

from collections.abc import Iterable

from tilekernel.core import statements as st
from tilekernel.core.index import Index, equal, product, symbol
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import substitute
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import digits, row_major
from tilekernel.passes.targets.target import SECTOR_BYTES

Axes = tuple[st.Axis, ...]


def length(axes: Iterable[st.Axis]) -> Index:
    return product(axis.extent for axis in axes)


def unflattened(number: Index, axes: Axes) -> dict[str, Index]:
    """The position along each axis of the point with this number, counted in row-major order."""
    return dict(zip([axis.name for axis in axes], digits(number, [axis.extent for axis in axes])))


def offset_of(unit: Unit, access: st.Access) -> Index:
    buffer = unit.buffer(access.buffer)
    offset = buffer.offset(access.at) if isinstance(buffer, ops.Tensor) else row_major(access.at, buffer.shape)
    return Scope(unit).simplify(offset)


def is_dense(unit: Unit, access: st.Access, axis: st.Axis) -> bool:
    """Whether the first step along `axis` is one to the next element, which sees through `//` and `%` too."""
    offset = offset_of(unit, access)
    if (slope := offset.coefficient(axis.name)) is None:
        rest = {name: 0 for name in offset.symbols if not unit.on_host(name)}
        step = offset.substitute(rest | {axis.name: 1}) - offset.substitute(rest)
        return unit.hint(step) in (1, -1)
    return slope in (1, -1)


def straddles_sectors(unit: Unit, name: str) -> bool:
    """Whether a matrix's rows start within sectors of the cache, on a chip whose loads that slows."""
    tensor = unit.tensor(name)
    if not unit.target.gemm.straddling_percent or tensor.packed:
        return False
    sector = tensor.element.count_in(SECTOR_BYTES)
    return not unit.expects(*(equal(stride % sector, 0) for stride in tensor.strides if stride not in (1, -1)))


def pin_sizes(unit: Unit, names: Iterable[str]) -> None:
    """Makes them constants of the variant, with the values that they have in the example."""
    substitute(unit.kernel, {name: unit.pin(symbol(name)) or 0 for name in sorted(names)})
    unit.forget_buffers()
