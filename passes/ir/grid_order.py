"""The orders in which workgroups take the points of a grid."""

from tilekernel.core.index import Index, IndexLike, at_least, ceildiv, equal, maximum, minimum, product, select
from tilekernel.core.launch_facts import UNITS
from tilekernel.core.statements import Axis
from tilekernel.passes.ir.names import define
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.radix import digits

DIES = 8  # of most CDNA chips, to which consecutive workgroups go in turn
_BAND = 8  # rows of a grouped walk
_TALLEST_HALF_ROWS = 15  # of a band, where a die runs 32 to 38 tiles together
_PRIME = 4194301


def walk(unit: Unit, number: Index, axes: tuple[Axis, ...], order: str, products: int = 0) -> list[Index]:
    """The point that comes `number`th in `order`. May define names at the insertion point.

    If the points are tiles of a product, a compute unit works on `products` of them at once.
    """
    extents = [axis.extent for axis in axes]
    points = product(extents)
    if order == "interleaved":
        number = _in_shares(unit, number, points, DIES)
    elif order == "random":
        stride = select(equal(points % _PRIME, 0), 1, _PRIME)
        number = define(unit.fresh("point"), number * stride % points, points)
    elif order == "grouped" and len(axes) > 1:
        by_dies = products and unit.target.die_units
        if by_dies and points == extents[-2] * extents[-1]:
            return digits(_in_bands_of_dies(unit, number, extents[-2], extents[-1], products), extents)
        number = _in_shares(unit, number, points, _dies(unit)) if by_dies else number
        *outer, within = digits(number, [*extents[:-2], extents[-2] * extents[-1]])
        if by_dies:
            return [*outer, *_winding(unit, within, extents[-2], extents[-1], band=4 if products == 1 else 6)]
        band, rest = digits(within, [0, extents[-1] * _BAND])
        rows = define(unit.fresh("rows"), minimum(extents[-2] - band * _BAND, _BAND) - 1, Index.of(_BAND)) + 1
        return [*outer, band * _BAND + rest % rows, rest // rows]
    return digits(number, extents)


def die_by_die(unit: Unit, worker: Index, workers: Index) -> Index:
    """Renumbers workgroups that all run at once, so that those of one die are neighbours."""
    return _in_shares(unit, worker, workers, _dies(unit)) if unit.target.die_units else worker


def _dies(unit: Unit) -> IndexLike:
    dies = ceildiv(UNITS, unit.target.die_units or 1)
    return maximum(dies, 1) if unit.expects(equal(equal(dies, DIES), 0)) else DIES


def _in_shares(unit: Unit, number: Index, points: Index, shares: IndexLike) -> Index:
    """Renumbers the points, so that those `shares` apart become neighbours."""
    return define(unit.fresh("point"), _start(number % shares, points, shares) + number // shares, points)


def _start(share: Index, points: Index, shares: IndexLike) -> Index:
    return share * (points // shares) + minimum(share, points % shares)


def _in_bands_of_dies(unit: Unit, number: Index, rows: Index, columns: Index, products: int) -> Index:
    """Cuts a plane, in row-major order, into bands that end where a die's share does, and goes down their columns.

    So a band's first and last rows are ragged, but what a die runs together seldom lies in two bands.
    """

    def named(stem: str, value: Index, bound: Index) -> Index:
        return define(unit.fresh(stem), value, bound)

    dies, points = Index.of(_dies(unit)), rows * columns
    # A band is for as many dies as keep it within its height. One that is still a fifth taller is cut into several.
    half_rows = (_TALLEST_HALF_ROWS if products == 1 else _TALLEST_HALF_ROWS * 3 // 2) * dies
    most = maximum((half_rows - 1) // maximum(2 * rows, 1), 1)
    together = maximum(ceildiv(dies, maximum(ceildiv(dies, most), 1)), 1)
    cuts = maximum(ceildiv(5 * rows, 3 * half_rows), 1)
    length = maximum(ceildiv(ceildiv(points, dies) * together, cuts), 1)
    die = number % dies
    first = named("die", die - die % together, dies)
    start = named("point", _start(first, points, dies), points)
    place = named("point", _start(die, points, dies) + number // dies - start, points)
    start, place = named("point", start + place // length * length, points), place % length
    count = named("points", minimum(_start(minimum(first + together, dies), points, dies) - start, length), points + 1)
    # The band's first `count % columns` columns have one point more.
    is_tall = at_least(count % columns * (count // columns + 1), place + 1)
    height = maximum(named("rows", count // columns + is_tall, rows + 2), 1)
    place = named("point", place - select(is_tall, 0, count % columns), points)
    return named("point", start + place % height * columns + place // height, points)


def _winding(unit: Unit, number: Index, rows: Index, columns: Index, band: int) -> list[Index]:
    """Goes along bands of rows, to and fro, so that any stretch of the walk keeps to few rows and columns.

    The last band takes the rows that are left over, as a thin one would be a long one.
    """
    last = maximum(rows // band - 1, 0)
    current = define(unit.fresh("band"), minimum(number // (columns * band), last), last + 1)
    rest = define(unit.fresh("point"), number - current * band * columns, rows * columns)
    height = define(unit.fresh("rows"), select(equal(current, last), rows - last * band, band) - 1, Index.of(2 * band))
    column, row = rest // (height + 1), rest % (height + 1)
    return [current * band + row, select(current % 2, columns - 1 - column, column)]
