"""Reads einsum's equations, and writes the one that a matrix product stands for.

Labels are numbered as they are read, so nothing that a user wrote can reach the text of a kernel.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_letters

from tilekernel.core.errors import LaunchError

Term = tuple[int, ...]  # a label for each axis of an array
Shape = tuple[int, ...]

_ELLIPSIS = "..."


@dataclass(frozen=True)
class Equation:
    """A letter's label is its code. Those under an ellipsis count down from -1 at its last axis."""

    inputs: tuple[Term, ...]
    output: Term

    @staticmethod
    def parse(text: str, ranks: Sequence[int]) -> "Equation":
        """Reads the equation for operands of these ranks, as `numpy.einsum` does."""
        if not isinstance(text, str):
            raise LaunchError(f"the equation must be a string, such as 'ij,jk->ik', not {type(text).__name__}")
        try:
            left, arrow, right = text.partition("->")
            terms = [_tokens(term) for term in left.split(",")]
            if len(terms) != len(ranks):
                raise ValueError(f"it has subscripts for {len(terms)} operands, and {len(ranks)} are given")
            inputs = tuple(_input(term, rank, number) for number, (term, rank) in enumerate(zip(terms, ranks)))
            counts = Counter(label for term in inputs for label in term)
            if arrow:
                return Equation(inputs, _output(_tokens(right), counts))
        except ValueError as problem:
            raise LaunchError(f"in the equation {text!r}, {problem}") from None
        return Equation(inputs, tuple(sorted(label for label, count in counts.items() if label < 0 or count == 1)))

    @staticmethod
    def of_matmul(a: Shape, b: Shape) -> "Equation":
        """What `a @ b` means for operands of these shapes, which it checks."""
        if not a or not b:
            raise LaunchError(f"matmul needs ranks of 1 or more, and the shapes are {a} and {b}")
        if a[-1] != b[-2 if len(b) > 1 else 0]:
            raise LaunchError(f"a has shape {a} and b has shape {b}, whose inner lengths differ")
        if any(left != 1 and right != 1 and left != right for left, right in zip(a[-3::-1], b[-3::-1])):
            raise LaunchError(f"a has shape {a} and b has shape {b}, whose batches do not broadcast")
        left, right = ("...mk" if len(a) > 1 else "k"), ("...kn" if len(b) > 1 else "k")
        return Equation.parse(f"{left},{right}->...{'m' * (len(a) > 1)}{'n' * (len(b) > 1)}", (len(a), len(b)))

    def __str__(self) -> str:
        labels = dict.fromkeys(label for term in self.inputs for label in term)
        if len(labels) > len(ascii_letters):
            raise LaunchError(f"an equation has too few letters for {len(labels)} axes")
        letters = dict(zip(labels, ascii_letters))
        *inputs, output = ("".join(letters[label] for label in term) for term in (*self.inputs, self.output))
        return f"{','.join(inputs)}->{output}"

    @property
    def only_moves(self) -> bool:
        """Whether it neither multiplies nor adds."""
        return len(self.inputs) == 1 and set(self.inputs[0]) == set(self.output)

    @property
    def has_rows_or_columns(self) -> bool:
        """Whether the output has a label that only one of two operands has."""
        return any((label in self.inputs[0]) != (label in self.inputs[-1]) for label in self.output)

    @property
    def multiplies_matrices(self) -> bool:
        """Whether it has rows or columns, and also sums over a label that both operands have."""
        return self.has_rows_or_columns and bool(set(self.inputs[0]) & set(self.inputs[-1]) - set(self.output))

    def lengths(self, shapes: Sequence[Shape]) -> dict[int, int]:
        """The length of each label. One of 1 broadcasts from operand to operand, but not along a diagonal."""
        lengths: dict[int, int] = {}
        origins: dict[int, int] = {}
        for number, (term, shape) in enumerate(zip(self.inputs, shapes)):
            for label, length in zip(term, shape):
                if length != shape[term.index(label)]:
                    raise LaunchError(f"operand {number} has shape {shape}, so it has no diagonal along {_name(label)}")
                if label not in lengths or lengths[label] == 1:
                    lengths[label], origins[label] = length, number
                elif length != 1 and length != lengths[label]:
                    first = origins[label]
                    raise LaunchError(
                        f"{_name(label)} has length {lengths[label]} in operand {first}, of shape {shapes[first]}, "
                        f"and {length} in operand {number}, of shape {shape}"
                    )
        return lengths

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        lengths = self.lengths(shapes)
        return tuple(lengths[label] for label in self.output)


def _name(label: int) -> str:
    return repr(chr(label)) if label > 0 else f"axis {label} of the ellipsis"


def _tokens(term: str) -> list[str]:
    tokens: list[str] = re.findall(r"\.\.\.|[^ ]", term)
    for token in tokens:
        if token != _ELLIPSIS and token not in ascii_letters:
            raise ValueError(f"{token!r} is no subscript: those are the letters a to z and A to Z, and '...'")
    if tokens.count(_ELLIPSIS) > 1:
        raise ValueError(f"{term!r} has more than one ellipsis")
    return tokens


def _labels(tokens: Sequence[str], unnamed: int) -> Term:
    return tuple(label for token in tokens for label in (range(-unnamed, 0) if token == _ELLIPSIS else [ord(token)]))


def _input(tokens: Sequence[str], rank: int, number: int) -> Term:
    term = _labels(tokens, rank - len(tokens) + 1)
    if len(term) != rank:
        raise ValueError(f"{''.join(tokens)!r} names {len(term)} axes, but operand {number} has rank {rank}")
    return term


def _output(tokens: Sequence[str], known: Mapping[int, int]) -> Term:
    unnamed = sum(label < 0 for label in known)
    if unnamed and _ELLIPSIS not in tokens:
        raise ValueError(f"the output has no '...' for the {unnamed} axes that the operands have under theirs")
    term = _labels(tokens, unnamed)
    for label in term:
        if label not in known:
            raise ValueError(f"the output has {_name(label)}, which no operand has")
        if term.count(label) > 1:
            raise ValueError(f"the output has {_name(label)} twice")
    return term
