"""Gives each workgroup several of a batch of tiny products, whose lengths become constants of the variant.

    gemm c = a @ b   ->   grid i in 0:B:16 { gemm c[i:+16] = a[i:+16] @ b[i:+16] }

`form-tiny-mmas` then shares those among its waves or threads.
"""

from tilekernel.core import statements as st
from tilekernel.core.index import Index, at_least, ceildiv, symbol
from tilekernel.core.launch_facts import UNITS
from tilekernel.passes.ir import ops
from tilekernel.passes.ir.dependences import writes_each_place_once
from tilekernel.passes.ir.dialect import Operation, replacing
from tilekernel.passes.ir.fusions import build_fusion, fusions_of, read_fusion
from tilekernel.passes.ir.scope import DEFAULT_BLOCK
from tilekernel.passes.ir.unit import LARGE, Unit
from tilekernel.passes.tensors.axes import length, pin_sizes, unflattened
from tilekernel.passes.tensors.gemm.contraction import Contraction
from tilekernel.passes.tensors.gemm.tiny import Tiny, is_tiny

_BYTES = 16 << 10  # of LDS. Several workgroups fit on a unit, and their loads together cover the latency
_GRANULE = 16  # so many products of any size end on a whole vector, and fill all the waves
_LEAST_WAVES = 4  # of a product to a workgroup, below which that is as fast
_GRID_KEYS = ("groups", "occupancy", "order")
_TILE_KEYS = ("tile", "stages", "split", "block", "via", "cluster", "reduce")


def run(unit: Unit) -> None:
    for operation in fusions_of(ops.Dot, unit.steps(ops.Fusion)):
        found, *others = Contraction.all_of(read_fusion(operation))
        sizes = length(found.rows + found.columns + found.depth).symbols
        if not others and not (sizes and unit.is_broad) and _pays(unit, found):
            pin_sizes(unit, sizes)
            with replacing(operation):
                _tile(unit, operation)


def _pays(unit: Unit, found: Contraction) -> bool:
    schedule, batch = found.statement.schedule, length(found.batch)
    if any(schedule.get(key, "auto") not in ("auto", "ordered") for key in _TILE_KEYS) or not is_tiny(unit, found):
        return False
    elements = length(found.statement.axes) + batch * length(found.depth) * (length(found.rows) + length(found.columns))
    return unit.expects(at_least(batch, _LEAST_WAVES * UNITS), at_least(elements, LARGE))


def _tile(unit: Unit, operation: Operation) -> None:
    found = Contraction.of(read_fusion(operation))
    tiny, batch, given = Tiny.of(unit, found), length(found.batch), found.statement.schedule
    most = max(_BYTES // tiny.nbytes, 1)
    count = most - most % _GRANULE or 1 << most.bit_length() - 1
    block = min(count * unit.target.wave, DEFAULT_BLOCK) if tiny.arrangement else DEFAULT_BLOCK
    chunk, member = st.Axis(unit.fresh("chunk"), ceildiv(batch, count)), st.Axis(unit.fresh("member"), Index.of(count))
    number = symbol(chunk.name) * count + symbol(member.name)
    piece = found.piece(unflattened(number, found.batch), (member, *found.rows, *found.columns), [batch - 1 - number])
    schedule = {"block": block, **{key: given[key] for key in _GRID_KEYS if key in given}}
    with ops.Grid((chunk,), schedule, independent=True).build():
        build_fusion(piece.fusion(), unordered=not writes_each_place_once(found.statement))
    unit.note(f"each workgroup does {count} of the products")
