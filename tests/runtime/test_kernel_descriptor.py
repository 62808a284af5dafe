"""The kernel descriptor, as the command processor reads it. Neither the simulator nor the assembly shows its bits."""

import struct

import pytest

from tilekernel.passes.targets.table import TARGETS
from tilekernel.source import Source

ARGUMENT_POINTER_DWORDS = 2


def descriptor(code):
    """It is the only thing in `.rodata`."""
    table, count, names = struct.unpack_from("<40xQ12xHH", code)
    sections = [struct.unpack_from("<I20xQQ", code, table + 64 * n) for n in range(count)]
    ((offset, size),) = [place for name, *place in sections if code[sections[names][1] + name :].startswith(b".rodata")]
    assert size == 64
    return code[offset : offset + size]


@pytest.mark.parametrize("target", [name for name, target in TARGETS.items() if target.preloaded_dwords])
@pytest.mark.parametrize("element", ["f32", "c64", "c128"])
def test_the_user_registers_hold_every_preloaded_argument(target, element):
    names = [f"a{n}" for n in range(40)]
    scalars = ", ".join(f"{name}: {element}" for name in names)
    source = Source.of(f"kernel k({scalars}, out y: {element}[1]) {{ copy y = {' + '.join(names)} }}", "k.tk")
    code = source.compile("k", target, source.typical_example("k", target, {})).code
    resources, preloaded = struct.unpack_from("<52xI2xH", descriptor(code))
    assert 0 < preloaded <= (resources >> 1 & 63) - ARGUMENT_POINTER_DWORDS
