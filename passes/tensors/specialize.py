"""Writes what the example launch shows about its arguments into the formulas, under guards.

    tk.tensor {shape = ["M", "N"], strides = ["a.stride0", "a.stride1"]}   ->   strides = ["N", "1"]

Once dense strides are products of sizes, axes that are contiguous together merge by plain algebra.

The lengths of a long or small join's pieces stay generic. With a guard on each, most calls would need a new variant.
"""

from tilekernel.core.index import Atom, Index, call, equal, product, symbol, total
from tilekernel.core.launch_facts import SMALL_CALL
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dialect import rewrite_indices, substitute
from tilekernel.passes.ir.unit import LARGE, Unit

_FEW_PIECES = 8


def run(unit: Unit) -> None:
    _make_packed_dense(unit)
    tensors = [ops.Tensor.of(operation) for operation in ops.Tensor.within(unit.kernel)]
    values: dict[str, Index] = {}
    for tensor in tensors:
        values |= _known_strides(unit, tensor)
    elements = total(product(tensor.shape) for tensor in tensors)
    is_small_join = bool(ops.Join.within(unit.kernel)) and unit.expects_at_most(elements, SMALL_CALL)
    lengths = _ragged_lengths(unit, 1 if is_small_join else _FEW_PIECES)
    ones = _sizes_of_one(unit, lengths) if unit.expects_at_most(LARGE, elements) else {}
    substitute(unit.kernel, {name: value.substitute(ones) for name, value in values.items()} | ones)

    def decide(atom: Atom) -> Index | None:
        if not atom.op:
            return None
        if (
            atom.op in ("zero", "nonneg")
            and unit.on_host(atom)
            and unit.example is not None
            and _only_sizes(unit, atom)
        ):
            return Index.of(unit.decides(atom.as_index))
        return call(atom.op, *(arg.rewrite(decide) for arg in atom.args))

    rewrite_indices(unit.kernel, lambda index: index.rewrite(decide))
    if lengths:  # only now, as a broadcast is decided by the lengths themselves
        unit.make_generic(lengths, _typical_lengths(unit, [symbol(name) for name in lengths], is_small_join))


def _ragged_lengths(unit: Unit, least: int) -> list[str]:
    """The sizes that tell apart the pieces of joins of more than `least`, unless all are equal."""
    joins = (ops.Join.of(operation).ends for operation in ops.Join.within(unit.kernel))
    names = {name for ends in joins if len(ends) >= least for name in ends[-1].symbols}
    sizes = [name for name in ops.Kernel.of(unit.kernel).sizes if name in names]
    if len(sizes) < least or unit.example is None:
        return []
    sizes += _last_lengths(unit, sizes, least)
    alike = total(equal(symbol(name), symbol(sizes[0])) for name in sizes)
    return [] if unit.expects(equal(alike, len(sizes))) else sizes


def _last_lengths(unit: Unit, others: list[str], least: int) -> list[str]:
    """A join has no end for its last piece, whose length shows only in the target's shape."""
    axes = (axis for operation in ops.Tensor.within(unit.kernel) for axis in ops.Tensor.of(operation).shape)
    names = {name for axis in axes if len(axis.symbols.intersection(others)) >= least for name in axis.symbols}
    return [name for name in ops.Kernel.of(unit.kernel).sizes if name in names and name not in others]


def _typical_lengths(unit: Unit, lengths: list[Index], is_small: bool) -> tuple[int, ...]:
    """A short and a long one, as aligned as all of `lengths` are; and 0 if any is, or the launch is small."""
    steps = (16, 1) if is_small else (16, 8, 4, 2, 1)
    step = next(step for step in steps if unit.expects(equal(total(length % step for length in lengths), 0)))
    none_empty = not is_small and unit.expects(equal(total(equal(length, 0) for length in lengths), 0))
    return (step, 1023 * step) if none_empty else (0, step, 1023 * step)


def _only_sizes(unit: Unit, atom: Atom) -> bool:
    """A test on sizes is a broadcast or the like. One on a scalar changes from call to call."""
    return atom.symbols <= set(ops.Kernel.of(unit.kernel).sizes)


def _sizes_of_one(unit: Unit, generic: list[str]) -> dict[str, Index]:
    sizes = (name for name in ops.Kernel.of(unit.kernel).sizes if name not in generic)
    return {name: Index.of(1) for name in sizes if unit.holds(equal(symbol(name), 1))}


def _make_packed_dense(unit: Unit) -> None:
    """Its strides are twice a launch's, and so no symbols that a formula could take the place of."""
    for tensor in map(ops.Tensor.of, ops.Tensor.within(unit.kernel)):
        if tensor.packed and unit.holds(*map(equal, tensor.strides, row_major := _row_major(tensor))):
            unit.update_buffer(tensor.name, strides=row_major)


def _row_major(tensor: ops.Tensor) -> tuple[Index, ...]:
    return tuple(product(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape)))


def _known_strides(unit: Unit, tensor: ops.Tensor) -> dict[str, Index]:
    if unit.example is None:
        return {}
    known: dict[str, Index] = {}
    dense = [Index.of(1)]  # the strides that would continue an axis already seen, the latest last
    row_major = _row_major(tensor)
    if unit.holds(*map(equal, tensor.strides, row_major)):
        return {str(stride): value for stride, value in zip(tensor.strides, row_major) if stride.atom}
    for axis in sorted(range(len(tensor.shape)), key=lambda k: (abs(unit.hint(tensor.strides[k]) or 0), -k)):
        stride = tensor.strides[axis]
        for guess in dict.fromkeys([dense[-1], Index.of(1), Index.of(0), -dense[-1], Index.of(-1)]):
            if stride.atom and unit.holds(equal(stride, guess)):
                known[str(stride)] = stride = guess
                break
        if stride != 0:
            dense.append(stride * tensor.shape[axis])
    return known
