"""Runs checked programs on a device against the reference. It builds by hand those that no source can say."""

from dataclasses import replace

import numpy as np

from tilekernel.compiler import frontend, pipeline, program
from tilekernel.compiler.reference import run_reference
from tilekernel.core import combiners
from tilekernel.core import statements as st
from tilekernel.core.elements import Element
from tilekernel.core.errors import Span
from tilekernel.core.index import Index
from tilekernel.core.operators import operator_type
from tilekernel.core.records import Launch, Scratch
from tilekernel.kernel import Kernel
from tilekernel.runtime.binding import bind

F16, F32, I32, I64 = Element.F16, Element.F32, Element.I32, Element.I64
SPAN = Span("built.tk", 1, 1)


def formulas(text):
    return tuple(Index.parse(part) for part in text.split(";") if part)


def axes(**extents):
    return tuple(st.Axis(name, Index.parse(str(extent))) for name, extent in extents.items())


def at(buffer, positions, element=F32, limits=""):
    """Formulas are separated by `;`."""
    return st.Access(buffer, formulas(positions), formulas(limits), element)


def apply(op, *operands):
    """A number takes the type of the first operand."""
    parts = tuple(st.Constant(each, operands[0].type) if isinstance(each, int | float) else each for each in operands)
    return st.Apply(op, parts, operator_type(op, [part.type for part in parts]))


def dot(lhs, rhs, **extents):
    return st.Dot(lhs, rhs, axes(**extents), F32)


def total(term, **extents):
    return st.Reduce((term,), axes(**extents), combiners.summing(term.type))


def largest(term, **extents):
    return st.Reduce((term,), axes(**extents), combiners.extreme("max", term.type))


def position_of(op, term, **extent):
    (axis,) = axes(**extent)
    position = st.IndexValue(Index.parse(axis.name))
    return st.Reduce((term, position), (axis,), combiners.first_extreme(op, term.type), 1)


def top_and_mass(term, **extents):
    top = st.Reduce((term, st.Constant(1, F32)), axes(**extents), combiners.online_softmax(F32))
    return top, replace(top, part=1)


def assign(target, value, gathers=(), combine=None, schedule=None, **extents):
    return st.Statement(axes(**extents), target, value, gathers, combine, schedule or {}, SPAN)


def define(name, value, gathers=(), **extents):
    target = at(name, ";".join(extents) or "0", value.type)
    return program.Definition(axes(**extents), target, value, gathers, span=SPAN)


def counted(name, count):
    return program.Range(name, Index.of(0), Index.of(1), Index.parse(str(count)))


def grid(*body, count=1):
    """Its variable is `g`."""
    return program.Grid((counted("g", count),), body, {}, SPAN)


def written(parameters, body, declarations=""):
    return frontend.check_source(f"{declarations} kernel built({parameters}) {{ {body} }}", SPAN.file).kernels["built"]


def kernel(parameters, *body):
    empty = written(parameters, "")
    atomic = {each.target.buffer for each in program.within(body) if getattr(each, "combine", None)}
    declared = tuple(replace(each, atomic_target=each.name in atomic) for each in empty.interface.parameters)
    return replace(empty, interface=replace(empty.interface, parameters=declared), body=body)


class Compiled:
    """Stands where a `Source` does. With `general`, it gives the variant that assumes nothing."""

    def __init__(self, checked, general):
        self.checked, self.general, self.interfaces = checked, general, {"built": checked.interface}

    def variant_for(self, name, device, facts):
        self.variant = pipeline.compile_variant(self.checked, device.target, None if self.general else dict(facts))
        return self.variant

    @property
    def launches(self):
        return sum(isinstance(step, Launch) for step in self.variant.steps)

    @property
    def scratch(self):
        """What is kept in scratch memory, without the numbers that make the names unique."""
        return [step.name.partition(".")[0] for step in self.variant.steps if isinstance(step, Scratch)]


def expected(checked, arguments):
    copies = {id(array): array.copy() for array in arguments.values()}  # an array that is passed twice stays one
    want = {name: copies[id(array)] for name, array in arguments.items()}
    run_reference(checked, want, bind(checked.interface, want).values)
    return want


def run(checked, device, general=False, rtol=0, **arguments):
    """Runs the kernel on `arguments` in place, and asserts that each ends up as the reference leaves it."""
    want, compiled = expected(checked, arguments), Compiled(checked, general)
    Kernel(compiled, "built", device)(**arguments)
    for name, array in arguments.items():
        np.testing.assert_allclose(array, want[name], rtol=rtol, atol=rtol, err_msg=name)
    return compiled


def numbers(*shape, element=F32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(element.dtype)


def blank(*shape, element=F32):
    return np.full(shape, 77, element.dtype)
