"""Gives any kind of random kernel narrow types and layouts."""

from fuzz.expressions import Buffer, formula

_PACKED = ["f4e2m1fn", "i4", "u4"]


class Narrow:
    """A tensor is declared in whole blocks and bytes, and statements get a window of the shape that they asked for."""

    def __init__(self, rng, engines):
        super().__init__(rng, engines)
        self.types = [*rng.choices([*_PACKED, "f8e8m0fnu"], [3, 3, 3, 1], k=2), *self.types[:1]]

    def tensor(self, shape, type=None, writable=False, role=None):
        if type in ("f16", "bf16", "i8") and role == "small" and not writable and not self.shape and self.chance(0.5):
            type = self.rng.choice(_PACKED[type == "i8" :])  # an operand of a product
        buffer = super().tensor(shape, type, writable, role)
        blocks, name = [1] * len(shape), buffer.text
        layout = self.layout(name, blocks) if shape and self.chance(0.25) else ""
        if buffer.type in _PACKED:
            if not shape:
                buffer.type = "i8"
            blocks = [block * 2 for block in blocks] if layout else [*blocks[:-1], 2][: len(shape)]
        lengths = [n if b == 1 else formula(f"({n} + {b - 1}) // {b} * {b}") for n, b in zip(shape, blocks)]
        self.parameters[-1] = Buffer(name, buffer.type, lengths, writable, layout)
        if lengths != list(shape):
            buffer.text += f"[{', '.join(f'0:+{length}' for length in shape)}]"
        return buffer

    def old_values(self, extents):
        """No narrow type can take an atomic's."""
        return self.indexed(extents, type="i32", writable=True, role="small")[0]

    def layout(self, name, blocks):
        """Declares one for some last axes, and notes their blocks."""
        axes, digits = range(max(len(blocks) - self.rng.randint(1, 2), 0), len(blocks)), []
        for axis in axes:
            for _ in range(self.rng.randrange(3)):
                low, blocks[axis] = blocks[axis], blocks[axis] * self.rng.choice([2, 2, 4])
                digits.append(f"v{axis} % {blocks[axis]} // {low}")
            digits.append(f"v{axis} // {blocks[axis]}")
        variables = ", ".join(f"v{axis}" for axis in axes)
        self.layouts.append(f"layout {name}[{variables}] = [{', '.join(self.shuffled(digits))}]\n")
        return f" as {name}"
