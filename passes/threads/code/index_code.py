"""Turns formulas into instructions: each part once, as far out of loops as it can go, in 32 bits where exact."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from mlir import ir

from tilekernel.core.index import Atom, Index, Monomial, at_least, call, ceildiv, product, total
from tilekernel.core.records import Argument, IndexArgument
from tilekernel.passes.ir.dialect import Operation, Value
from tilekernel.passes.ir.scope import Scope
from tilekernel.passes.layout.blocks import THREAD
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.limit_tables import LimitTable, tabulate

_SMALL = 1 << 20
_INSTRUCTIONS = {"min": "intr.smin", "max": "intr.smax", "and": "and", "or": "or", "xor": "xor"}


@dataclass
class _Block:
    """A block that the walk is in. `cursor` is its op that is being lowered or that holds the one that is."""

    conditional: bool
    cursor: Operation = None
    values: dict[Any, Value] = field(default_factory=dict)


class IndexCode:
    """Sums and products may wrap, as only their final value matters. Other operators get exact operands."""

    def __init__(self, scope: Scope, argument: Callable[[Argument], Value]) -> None:
        self.scope = scope
        self._argument = argument
        self._blocks: list[_Block] = []
        self._symbols: dict[str, tuple[int, Value, bool]] = {}
        self.tabulated: dict[str, int] = {}  # see `ops.Define`; each name has its bound

    @contextmanager
    def block(self, conditional: bool) -> Iterator[_Block]:
        """Nothing leaves a `conditional` block, or a workgroup would pay for branches that it never takes."""
        self._blocks.append(_Block(conditional))
        yield self._blocks[-1]
        self._blocks.pop()

    @contextmanager
    def redefined(self, name: str, value: Value) -> Iterator[_Block]:
        """For the rest of the innermost block. Nothing that was worked out from the name's old value is used there."""
        old = self._symbols[name]
        with self.block(conditional=False) as rest:
            self.define(name, value, old[2])
            yield rest
        self._symbols[name] = old

    def define(self, name: str, value: Value, signed: bool = True) -> None:
        """`value` must belong to the innermost block."""
        self._symbols[name] = len(self._blocks) - 1, value, signed

    def named(self, name: str) -> Value | None:
        return self._symbols[name][1] if name in self._symbols else None

    def shared(self, key: Any, index: Index | Atom, build: Callable[[], Value]) -> Value:
        """Runs `build` once for `key`, in the outermost block that knows all the symbols of `index`."""
        home = self._blocks[depth := self._depth(index)]
        for block in self._blocks[depth:]:
            if key in block.values:
                return block.values[key]
            home = block if block.conditional else home
        return self._build_in(home, key, build)

    def at_entry(self, key: Any, build: Callable[[], Value]) -> Value:
        return (
            self._blocks[0].values[key]
            if key in self._blocks[0].values
            else self._build_in(self._blocks[0], key, build)
        )

    def _build_in(self, block: _Block, key: Any, build: Callable[[], Value]) -> Value:
        with ir.InsertionPoint(block.cursor):
            block.values[key] = build()
        return block.values[key]

    def _depth(self, index: Index | Atom) -> int:
        return max([0] + [self._symbols[name][0] for name in index.symbols if name in self._symbols])

    def width(self, *indices: Index) -> int:
        return 32 if all(self.scope.fits_i32(index) for index in indices) else 64

    def value(self, index: Index, bits: int) -> Value:
        return self.shared((index, bits), index, lambda: self._sum(index, bits))

    def _sum(self, index: Index, bits: int) -> Value:
        """Groups the terms so that most partial sums are shared, leave loops, or are the same for the whole wave."""
        if index.constant is not None:
            return emit.constant(emit.integer(bits), index.offset)
        if index.offset:
            return emit.binary("add", self.value(index - index.offset, bits), index.offset)
        parts = self.scope.split_host(index)
        if list(parts) == [()]:
            return self._host_sum(index, bits)
        depths = {monomial: max(map(self._depth, monomial), default=0) for monomial in parts}
        last = [monomial for monomial in parts if depths[monomial] == max(depths.values())]
        if len(last) == len(parts):
            if (common := _content(index)) != 1:
                return emit.binary("mul", self.value(_divided(index, common), bits), common)
            varying = [monomial for monomial in parts if any(THREAD in atom.symbols for atom in monomial)]
            # The host's part is what differs between the steps of a map, so it comes last of all.
            last = [()] if () in parts else varying or last
        if len(last) == len(parts):
            strides = {monomial: _divided(part, _content(part)) for monomial, part in parts.items()}
            stride = max(strides.values(), key=lambda each: (each != 1, str(each)))
            last = [monomial for monomial in parts if strides[monomial] == stride]
            if len(last) == len(parts) and stride != 1:
                position = Index({monomial: _content(part) for monomial, part in parts.items()})
                return emit.binary("mul", self.value(position, bits), self.value(stride, bits))
        if len(parts) == 1:
            return self._product(last[0], bits)
        term = total(
            parts[monomial] * Index({monomial: 1}) for monomial in (last if len(last) < len(parts) else [max(last)])
        )
        return emit.binary("add", self.value(index - term, bits), self.value(term, bits))

    def _host_sum(self, index: Index, bits: int) -> Value:
        """Multiples of one argument share it."""
        if (common := _content(index)) != 1:
            return emit.binary("mul", self.value(_divided(index, common), bits), common)
        if all(abs(factor) == 1 for factor in index.terms.values()):
            return self._argument(IndexArgument(index, bits))
        terms = [self.value(Index({monomial: factor}), bits) for monomial, factor in index.terms.items()]
        return reduce(lambda a, b: emit.binary("add", a, b), terms)

    def _product(self, monomial: Monomial, bits: int) -> Value:
        if len(monomial) > 1:
            return emit.binary(
                "mul", self.value(Index({monomial[1:]: 1}), bits), self.value(monomial[0].as_index, bits)
            )
        (atom,) = monomial
        if not atom.op:
            _, value, signed = self._symbols[atom]
            return emit.resize(value, bits, signed)
        value = self.shared(atom, atom, lambda: self._operator(atom))
        return emit.resize(value, bits, signed=self.scope.interval(atom.as_index)[0] < 0)

    def all_nonnegative(self, limits: Sequence[Index]) -> Value:
        tables, left = self._tables(limits)
        tests = [*map(self._look_up, tables), *(self._compare("sge", limit) for limit in left)]
        return reduce(lambda a, b: emit.binary("and", a, b), tests or [emit.constant(emit.integer(1), 1)])

    def _tables(self, limits: Sequence[Index]) -> tuple[list[LimitTable], Sequence[Index]]:
        """For the limits whose other symbols are all known further out, if some differ between the threads."""
        used = {name for limit in limits if THREAD in limit.symbols for name in limit.symbols}
        if not (counts := {name: count for name, count in self.tabulated.items() if name in used}):
            return [], limits
        depth, zeros = min(self._symbols[name][0] for name in counts), dict.fromkeys(counts, 0)
        early = [limit for limit in limits if self._depth(limit.substitute(zeros)) < depth]
        tables, left = tabulate(self.scope, early, counts)
        return tables, [*left, *(limit for limit in limits if limit not in early)]

    def _look_up(self, table: LimitTable) -> Value:
        bits = emit.binary("lshr", self.value(table.failures, 32), self.value(table.position, 32))
        return emit.binary("xor", emit.resize(bits, 1), 1)

    def nonzero(self, index: Index) -> Value:
        return self._compare("ne", index)

    def _compare(self, predicate: str, index: Index) -> Value:
        def build() -> Value:
            variable = index - index.offset
            bits = self.width(variable, Index.of(-index.offset))
            host = self.scope.split_host(index).get((), Index.of(0))
            if bits == 64 and host != index and self.width(host - index, host) == 32:
                # An i32 from data and a size each fit, though their difference may not.
                return emit.compare(predicate, self.value(host, 32), self.value(host - index, 32))
            return emit.compare(predicate, self.value(variable, bits), -index.offset)

        return self.shared((predicate, index), index, build)

    def _operator(self, atom: Atom) -> Value:
        if atom.op in ("nonneg", "zero"):
            return self._compare("sge" if atom.op == "nonneg" else "eq", atom.args[0])
        if atom.op in ("div", "mod"):
            return self._divide(atom.op, *atom.args)
        bits = 64 if atom.op in ("shl", "shr") else self.width(*atom.args)
        if atom.op == "xor" and len(operands := _xor_operands(atom.as_index)) > 2:
            return self._long_xor(operands, bits)
        left, right = (self.value(arg, bits) for arg in atom.args)
        if atom.op in _INSTRUCTIONS:
            return emit.binary(_INSTRUCTIONS[atom.op], left, right)
        return shift(atom.op, left, right, signed=True)

    def _long_xor(self, operands: Sequence[Index], bits: int) -> Value:
        """Gathers their constants in one, so that the steps of a twisted swizzle come to share a few addresses."""
        constant, values = 0, []
        for operand in operands:
            variable = operand - operand.offset
            low, high = self.scope.interval(variable)
            if 0 <= low <= high < _SMALL and operand.offset > 0:
                step = math.gcd(*variable.terms.values())
                if not operand.offset & (1 << int(high).bit_length()) - (step & -step or 1):
                    constant, operand = constant ^ operand.offset, variable
            values.append(self.value(operand, bits))
        return emit.binary("xor", reduce(lambda a, b: emit.binary("xor", a, b), values), constant)

    def _divide(self, op: str, dividend: Index, divisor: Index) -> Value:
        bits, constant = self.width(dividend, divisor), divisor.constant
        left = self.value(dividend, bits)
        if constant and constant & (constant - 1) == 0:
            return emit.binary(
                *(("ashr", left, constant.bit_length() - 1) if op == "div" else ("and", left, constant - 1))
            )
        low, high = self.scope.interval(dividend)
        if constant and low > -_SMALL and high < _SMALL:
            quotient = self.shared(
                ("small", dividend, constant), dividend, lambda: _small_quotient(left, constant, int(low), int(high))
            )
            return quotient if op == "div" else emit.binary("sub", left, emit.binary("mul", quotient, constant))
        unit = self.scope.unit
        if not (self.scope.is_nonnegative(dividend) and (constant or unit.holds(at_least(divisor, 1)))):
            return floor_divide(left, self.value(divisor, bits), signed=True)[op == "mod"]
        if op == "mod":
            whole = emit.binary("mul", self.value(dividend // divisor, bits), self.value(divisor, bits))
            return emit.binary("sub", left, whole)
        if constant or bits == 64 or not unit.on_host(divisor):
            return emit.binary("udiv", left, self.value(divisor, bits))
        # For n < 2^31, n // d is (n * ceil(2^(31 + s) / d)) >> (31 + s), where s = ceil(log2(d)).
        exponent = call("bit_length", divisor - 1)
        multiplier = ceildiv(product([call("shl", 1, exponent), 2**31]), divisor)
        doubled = emit.resize(emit.binary("shl", left, 1), 64)
        wide = emit.binary("mul", doubled, emit.resize(self._argument(IndexArgument(multiplier, 32)), 64))
        return emit.binary("lshr", emit.resize(emit.binary("lshr", wide, 32), 32), self.value(exponent, 32))


def _xor_operands(index: Index) -> list[Index]:
    atoms = [atom for monomial in index.terms for atom in monomial]
    if len(atoms) == 1 and atoms[0].op == "xor" and atoms[0].as_index == index:
        return [operand for argument in atoms[0].args for operand in _xor_operands(argument)]
    return [index]


def _small_quotient(value: Value, divisor: int, low: int, high: int) -> Value:
    """`value // divisor` by one 32-bit multiplication if that is exact from `low` to `high`."""
    borrowed = max(-(low // divisor), 0)
    value, high = emit.binary("add", value, borrowed * divisor), high + borrowed * divisor
    for exponent in range(divisor.bit_length(), 32):
        multiplier = -(-(1 << exponent) // divisor)
        if high * (multiplier * divisor - (1 << exponent)) < 1 << exponent and high * multiplier < 2**32:
            return emit.binary("sub", emit.binary("lshr", emit.binary("mul", value, multiplier), exponent), borrowed)
    return emit.binary("sub", emit.binary("udiv", value, divisor), borrowed)


def _content(index: Index) -> int:
    """The common factor of the terms, with the sign that makes `x` and `-x` come out the same."""
    return math.gcd(*index.terms.values()) * (1 if index.terms[max(index.terms)] > 0 else -1)


def _divided(index: Index, factor: int) -> Index:
    return Index({monomial: each // factor for monomial, each in index.terms.items()})


def shift(op: str, value: Value, count: Value, signed: bool) -> Value:
    """`shl` or `shr`. A count that is negative, or the width or more, shifts everything out."""
    top = emit.scalar_type(value.type).width - 1
    clamped = emit.binary("intr.umin", count, top)
    if op == "shr" and signed:
        return emit.binary("ashr", value, clamped)
    return emit.select(
        emit.compare("ule", count, top), emit.binary("shl" if op == "shl" else "lshr", value, clamped), 0
    )


def floor_divide(dividend: Value, divisor: Value, signed: bool) -> tuple[Value, Value]:
    """The floored quotient and the remainder, both 0 for a zero divisor."""
    by_zero = emit.compare("eq", divisor, 0)
    if not signed:
        safe = emit.select(by_zero, 1, divisor)
        return emit.select(by_zero, 0, emit.binary("udiv", dividend, safe)), emit.binary("urem", dividend, safe)
    # Dividing the least integer by -1 is undefined in LLVM, so that is a multiplication, as is a zero divisor.
    trivial = emit.binary("or", by_zero, emit.compare("eq", divisor, -1))
    safe = emit.select(trivial, 1, divisor)
    quotient, remainder = emit.binary("sdiv", dividend, safe), emit.binary("srem", dividend, safe)
    signs_differ = emit.compare("slt", emit.binary("xor", remainder, safe), 0)
    borrow = emit.binary("and", emit.compare("ne", remainder, 0), signs_differ)
    quotient = emit.select(borrow, emit.binary("sub", quotient, 1), quotient)
    remainder = emit.select(borrow, emit.binary("add", remainder, safe), remainder)
    return emit.select(trivial, emit.binary("mul", dividend, divisor), quotient), remainder
