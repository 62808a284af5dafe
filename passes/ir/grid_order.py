"""The orders in which workgroups take the points of a grid."""

from tilekernel.core.index import Index, equal, minimum, product, select
from tilekernel.core.statements import Axis
from tilekernel.passes.ir.names import define
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import digits

_SHARES = 8  # of an interleaved walk: consecutive workgroups go to the eight dies of a CDNA chip in turn


_BAND = 8  # rows of a grouped walk


_PRIME = 4194301


def walk(unit: Unit, number: Index, axes: tuple[Axis, ...], order: str) -> list[Index]:
    """The point that comes `number`th in `order`. May define names at the insertion point."""
    extents = [axis.extent for axis in axes]
    points = product(extents)
    if order == "interleaved":
        share = number % _SHARES
        start = share * (points // _SHARES) + minimum(share, points % _SHARES)
        number = define(unit.fresh("point"), start + number // _SHARES, points)
    elif order == "random":
        stride = select(equal(points % _PRIME, 0), 1, _PRIME)
        number = define(unit.fresh("point"), number * stride % points, points)
    elif order == "grouped" and len(axes) > 1:
        *outer, within = digits(number, [*extents[:-2], extents[-2] * extents[-1]])
        band, rest = digits(within, [0, extents[-1] * _BAND])
        rows = define(unit.fresh("rows"), minimum(extents[-2] - band * _BAND, _BAND) - 1, Index.of(_BAND)) + 1
        return [*outer, band * _BAND + rest % rows, rest // rows]
    return digits(number, extents)
