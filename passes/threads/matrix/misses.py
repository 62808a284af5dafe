"""Says why a product does not use the matrix instruction that the chip has for it."""

from tilekernel.core.elements import Element
from tilekernel.passes.ir.unit import Unit
from tilekernel.passes.layout.registers import LANE
from tilekernel.passes.threads.matrix.matrix_unit import Product


def note_widening(unit: Unit, elements: tuple[Element, ...], native: bool) -> bool:
    """For operands of fp8, whatever the tile. Gives whether they miss the chip's instructions for fp8."""
    target = unit.target
    rows = [row for row in target.matrix_instructions if row.elements[0].is_fp8 and not row.scales]
    if not (rows and all(element.is_fp8 for element in elements)):
        return False
    if not (own := [row for row in rows if row.elements[:: row.order] == elements]):
        reason = f"those of {target.name} take {' and '.join(map(str, target.fp8_types))}"
    elif own[0].is_coarse and not native:
        reason = "they sum in fewer bits than f32 has, which only `precision = native` allows"
    else:
        return False
    unit.note(f"a product misses the fp8 instructions, as {reason}")
    return True


def note_miss(unit: Unit, elements: tuple[Element, ...], fitted: Product, instruction: str) -> None:
    """For a product of `elements` that has become `fitted`, on `instruction`."""
    if fitted.scaled:
        return
    rows = [row for row in unit.target.matrix_instructions if not row.scales]
    widened = note_widening(unit, elements, fitted.native)
    for types in [elements] * (not widened) + [tuple(factor.element for factor in fitted.factors)]:
        if suited := [row for row in rows if row.elements[:: row.order] == tuple(each.part for each in types)]:
            break
    else:
        return
    best = max((row for row in suited if row.unit == suited[0].unit), key=lambda row: row.k)
    used = next((row for row in suited if row.name == instruction and row.unit == best.unit), None)
    if fitted.block % (threads := best.c.sizes[LANE]):
        unit.note(f"a product misses the matrix instructions of {threads} threads, as its block is {fitted.block}")
    elif used is None and not any(factor.is_unpacked for factor in fitted.factors):  # those have notes of their own
        unit.note(f"a product misses {best.unit} for {types[0]}, as its sums would not fit in this block's registers")
    elif used and used.k < best.k:
        unit.note(f"a product misses {best.name}, as {best.k} does not divide the {fitted.k} terms of a step")
