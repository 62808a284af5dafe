"""Reads the patterns of `rearrange`.

Names are numbered as they are read, so nothing that a user wrote can reach the text of a kernel.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilekernel.core.errors import LaunchError
from tilekernel.ops.equations import Shape

Groups = tuple[tuple[int, ...], ...]  # for each axis of an array, the labels that it is split into, slowest first

_ELLIPSIS = "..."
_Side = list[str | list[str]]  # a name, or the names in a pair of brackets


@dataclass(frozen=True)
class Rearrangement:
    """Which labels each axis of a source and of its result is made of. A label is a position in `lengths`."""

    source: Groups
    result: Groups
    lengths: tuple[int, ...]

    @staticmethod
    def parse(pattern: str, shape: Shape, sizes: Mapping[str, int]) -> "Rearrangement":
        """Reads the pattern for a source of this shape, as `einops.rearrange` does."""
        if not isinstance(pattern, str):
            raise LaunchError(f"the pattern must be a string, such as 'h w -> w h', not {type(pattern).__name__}")
        try:
            if pattern.count("->") != 1:
                raise ValueError("there must be one '->'")
            left, right = map(_side, pattern.replace("…", _ELLIPSIS).split("->"))
            _check_names(left, right, sizes)
            unnamed = [f"{_ELLIPSIS}{number}" for number in range(len(shape) - len(left) + 1)]
            source, result = _expanded(left, unnamed), _expanded(right, unnamed)
            if len(source) != len(shape):
                raise ValueError(f"the left side has {len(source)} axes, but the source has shape {shape}")
            lengths: dict[str, int] = {}
            for group, length in zip(source, shape):
                lengths |= _split(group, length, sizes)
        except ValueError as problem:
            raise LaunchError(f"in the pattern {pattern!r}, {problem}") from None
        labels = {name: label for label, name in enumerate(lengths)}
        numbered = [tuple(tuple(labels[name] for name in group) for group in side) for side in (source, result)]
        return Rearrangement(numbered[0], numbered[1], tuple(lengths.values()))

    @property
    def result_shape(self) -> Shape:
        return tuple(math.prod(self.lengths[label] for label in group) for group in self.result)


def singles(labels: Sequence[int]) -> Groups:
    """The groups of an array none of whose axes is split."""
    return tuple((label,) for label in labels)


def _side(text: str) -> _Side:
    side: _Side = []
    group: list[str] | None = None
    for token in re.findall(r"[()]|[^()\s]+", text):
        if token == "(":
            if group is not None:
                raise ValueError("brackets cannot nest")
            side.append(group := [])
        elif token == ")":
            if group is None:
                raise ValueError("a ')' has no '('")
            group = None
        elif token.isdecimal():
            if int(token) != 1:
                raise ValueError(f"an axis of length {token} needs a name; only 1 can stand without")
            side += [[]] if group is None else []
        elif token == _ELLIPSIS or (token.isidentifier() and token.strip("_") == token):
            side.append(token) if group is None else group.append(token)
        else:
            raise ValueError(f"{token!r} is no name: that is an identifier which neither starts nor ends with '_'")
    if group is not None:
        raise ValueError("a '(' is not closed")
    return side


def _names(side: _Side) -> list[str]:
    names = [name for axis in side for name in ([axis] if isinstance(axis, str) else axis)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} stands twice on one side")
    return names


def _check_names(left: _Side, right: _Side, sizes: Mapping[str, int]) -> None:
    before, after = _names(left), _names(right)
    if lonely := [name for name in before + after if (name in before) != (name in after)]:
        raise ValueError(f"{lonely[0]!r} stands on one side only")
    if _ELLIPSIS in before and _ELLIPSIS not in left:
        raise ValueError("'...' cannot stand in brackets on the left side")
    for name, length in sizes.items():
        if name not in before or name == _ELLIPSIS:
            raise ValueError(f"there is no axis {name!r}, whose length is given")
        if not hasattr(length, "__index__") or length < 0:
            raise ValueError(f"the length of {name!r} cannot be {length!r}")


def _expanded(side: _Side, unnamed: Sequence[str]) -> list[list[str]]:
    """The names in each axis, with `unnamed` in the place of the ellipsis."""

    def spelled(name: str) -> Sequence[str]:
        return unnamed if name == _ELLIPSIS else [name]

    groups = []
    for axis in side:
        if isinstance(axis, str):
            groups += [[name] for name in spelled(axis)]
        else:
            groups.append([part for name in axis for part in spelled(name)])
    return groups


def _split(group: Sequence[str], length: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """The lengths of the names that one axis of the source is split into."""
    unknown = [name for name in group if name not in sizes]
    known, shown = math.prod(sizes[name] for name in group if name in sizes), f"({' '.join(group)})"
    if len(unknown) > 1 or (unknown and known == 0):
        raise ValueError(f"nothing settles {', '.join(map(repr, unknown))} in {shown}: pass lengths by keyword")
    if not unknown and known != length:
        raise ValueError(f"{shown} has length {known}, but the source's axis has {length}")
    if unknown and length % known != 0:
        raise ValueError(f"{shown} has length {length}, which is no multiple of {known}")
    return {name: sizes[name] if name in sizes else length // known for name in group}
