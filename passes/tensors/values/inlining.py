"""Works a value out again where it is read, in place of keeping it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from tilekernel.core import statements as st
from tilekernel.passes.ir.maps import replace_map
from tilekernel.passes.tensors.values.blocks import Block, positions_for

# Of one value, each in another statement or at another position. This bounds the growth of the code as a whole.
_MOST_COPIES = 4


def inline_values(block: Block) -> bool:
    """Says whether it changed the block. It decides from the last statement back, so each value's copies are known."""
    inliner = _Inliner(block)
    for number in reversed(block.statements):
        inliner.decide(number)
    for number, values in inliner.inlined.items():
        expanded: dict[st.Access, st.Expr] = {}
        for read, value in reversed(values.items()):
            expanded[read] = st.transform(value, partial(_expanded, expanded))
        replace_map(block.operations[number], block.statements[number].transform(partial(_expanded, expanded)))
    for number in inliner.removed:
        block.operations[number].erase()
        block.declarations[block.statements[number].target.buffer].erase()
    return bool(inliner.removed)


def _expanded(values: dict[st.Access, st.Expr], node: st.Expr) -> st.Expr:
    return values.get(node, node) if isinstance(node, st.Access) else node


class _Inliner:
    def __init__(self, block: Block) -> None:
        self.block = block
        # For each local tensor, the statements that stay and the elements that they read, if all so far is inlined.
        self.reads: dict[str, dict[tuple[int, st.Access], None]] = defaultdict(dict)
        self.inlined: dict[int, dict[st.Access, st.Expr]] = defaultdict(dict)
        self.removed: list[int] = []
        self._counting: set[int] = set()  # the statements in which it matters whether a read falls outside

    def decide(self, number: int) -> None:
        statement = self.block.statements[number]
        reads = self.reads[statement.target.buffer]
        if not self.block.defines(number) or (reads and not self._suits(number, reads)):
            self._note_reads(number, statement.nodes())
            self._counting |= {number} if statement.gathers else set()
            return
        self.removed.append(number)
        for reader, read in reads:
            self.inlined[reader][read] = value = st.substitute(statement.value, positions_for(statement, read))
            self._note_reads(reader, st.walk(value))
        name, value = statement.target.buffer.partition(".")[0], statement.value
        if reads and not (isinstance(value, st.Access) and value.buffer.partition(".")[0] == name):
            self.block.unit.note(f"{name} is worked out where it is read")

    def _note_reads(self, reader: int, nodes: Iterable[st.Expr]) -> None:
        for node in nodes:
            if isinstance(node, st.Access):
                self.reads[node.buffer][reader, node] = None
            elif isinstance(node, st.Pad):
                self._counting.add(reader)

    def _suits(self, number: int, reads: dict[tuple[int, st.Access], None]) -> bool:
        statement = self.block.statements[number]
        if len(reads) > _MOST_COPIES or statement.gathers or statement.reductions():
            return False
        reads_outside = any(own.limits for own in statement.reads())
        for reader, read in reads:
            gathered = any(gather.name in st.symbols_of(read) for gather in self.block.statements[reader].gathers)
            if read.limits or gathered or (reads_outside and reader in self._counting):
                return False
        return all(self.block.may_move(number, reader) for reader, _ in reads)
