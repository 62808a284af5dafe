"""Finds the points of a thread at which an expression has one value, because it comes from the same registers."""

from collections.abc import Callable, Hashable, Sequence

from tilekernel.core import statements as st

_LEAST_SHARERS = 4  # of a value, for work on it alone to pay


def first_members(groups: Sequence[int]) -> list[int]:
    """The first point of each group."""
    return [groups.index(group) for group in range(max(groups) + 1)]


class Groups:
    def __init__(self, count: int, sources: Callable[[st.Expr], Sequence[Hashable] | None]) -> None:
        """For a read or an index, `sources` says where each point has it from, if that is known."""
        self._count, self._sources = count, sources
        self._known: dict[st.Expr, list[int]] = {}

    def of(self, root: st.Expr) -> list[int]:
        """A number for each point, from 0, which is the same for those that share the value."""
        for node in st.post_order(root, skip=self._known.__contains__):
            self.give(node, self._keys(node))
        return self._known[root]

    def give(self, node: st.Expr, sources: Sequence[Hashable]) -> None:
        numbers: dict[Hashable, int] = {}
        self._known[node] = [numbers.setdefault(source, len(numbers)) for source in sources]

    def is_shared(self, operand: st.Expr, user: st.Expr) -> bool:
        """Whether each value of `operand` goes into many of `user`."""
        return max(self.of(user)) + 1 >= _LEAST_SHARERS * (max(self.of(operand)) + 1)

    def _keys(self, node: st.Expr) -> Sequence[Hashable]:
        match node:
            case st.Constant() | st.Scalar():
                return [0] * self._count
            case st.Apply() | st.Convert():
                return list(zip(*(self._known[operand] for operand in st.children(node))))
        return self._sources(node) or range(self._count)
