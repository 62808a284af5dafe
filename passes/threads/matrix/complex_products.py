"""A complex product as four real ones, which is as accurate as the textbook's formula."""

from collections.abc import Callable

from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.conversions import interleave, parts_of

# Takes the fragments of two factors and of the sums, and gives those of the new sums.
AddProducts = Callable[[list[Value], list[Value], list[Value]], list[Value]]


def add_complex_products(add: AddProducts, left: list[Value], right: list[Value], sums: list[Value]) -> list[Value]:
    """`add` does the same for real numbers. It goes through all the sums, so no instruction waits for the last."""
    (a, b), (c, d), (real, imaginary) = (map(list, zip(*map(parts_of, each))) for each in (left, right, sums))
    real, imaginary = add(a, c, real), add(a, d, imaginary)
    real, imaginary = add([emit.unary("fneg", part) for part in b], d, real), add(b, c, imaginary)
    return list(map(interleave, real, imaginary))
