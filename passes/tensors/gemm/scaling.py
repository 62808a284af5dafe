"""An operand of a product as a narrow value and a scale, and for how many terms a scale stays the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.index import Atom, Index, symbol
from tilekernel.passes.tensors.axes import Axes, unflattened

LONGEST_RUN = 4096  # well within what an i32 holds of products of i8
FROM_FP4, FROM_E8M0 = "from_f4e2m1fn", "from_f8e8m0fnu"
_POSITION = "run.position"


@dataclass(frozen=True)
class Scaling:
    """How a value that is multiplied as `element` becomes an operand in f32. An fp4 value is its code, in a u8.

    `scale` is an f32, or the u8 code of an E8M0 number if it goes to a matrix instruction.
    """

    element: Element
    scale: st.Expr | None

    @property
    def is_coded(self) -> bool:
        """Whether it is for a block-scaled instruction. No other takes fp4."""
        return self.element.is_packed or (self.scale is not None and self.scale.type is Element.U8)

    def applied(self, value: st.Expr) -> st.Expr:
        f32 = Element.F32
        wide = st.Apply(FROM_FP4, (value,), f32) if self.element is Element.F4E2M1FN else st.Convert(value, f32)
        if self.scale is None:
            return wide
        return st.Apply("mul", (wide, st.Apply(FROM_E8M0, (self.scale,), f32) if self.is_coded else self.scale), f32)


def run_along(node: st.Expr, gathers: Sequence[st.Gather], axes: Axes) -> int:
    """A power of two: over the flattened `axes`, `node` is the same in each aligned run of that many positions.

    It goes by the formulas alone, so every variant of a kernel finds the same.
    """
    gathered = st.symbols_of(*(gather.value for gather in st.gathers_for(gathers, node)))
    if any(axis.name in gathered for axis in axes):
        return 1
    moved = st.substitute(node, unflattened(symbol(_POSITION), axes)) if axes else node
    return math.gcd(LONGEST_RUN, *(_run(index) for part in st.walk(moved) for index in st.own_indices(part)))


def _run(index: Index) -> int:
    """0 if it never changes."""
    return math.gcd(*(_run_of_atom(atom) for monomial in index.terms for atom in monomial if _POSITION in atom.symbols))


def _run_of_atom(atom: Atom) -> int:
    if not atom.op:
        return 1
    if atom.op == "div" and (divisor := atom.args[1].constant) and atom.args[0].coefficient(_POSITION) == 1:
        return math.gcd(divisor, *(atom.args[0] - symbol(_POSITION)).terms.values())
    return math.gcd(*map(_run, atom.args))


def paired(low: st.Expr, high: st.Expr) -> st.Expr:
    """The byte that holds two fp4 codes."""
    word = Element.U32
    shifted = st.Apply("shl", (st.Convert(high, word), st.Constant(4, word)), word)
    return st.Convert(st.Apply("or", (st.Convert(low, word), shifted), word), Element.U8)
