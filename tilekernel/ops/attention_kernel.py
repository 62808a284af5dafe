"""The `.tk` of `attention`, and the tiles that suit each chip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.ops.axes import Tensor

THIN = 64  # rows, up to which the keys' loads bound the speed
STATE = 4  # columns after a part's sums, of which the first two hold its largest score and its mass

_LOG2_E = math.log2(math.e)
_HUGE = 2.0**24


@dataclass(frozen=True)
class Tiles:
    """A workgroup takes `rows` queries and `columns` of the result, and `keys` keys at a time."""

    rows: int
    keys: int
    columns: int
    block: int
    stages: int | None = None


def choose_tiles(target: str, element: Element, rows: int, depth: int, width: int, causal: bool) -> Tiles:
    """sm_90's are the fastest that were timed. AMD's are chosen to fit the registers and LDS."""
    longest, is_thin = max(depth, width), rows <= THIN
    if element.bits > 16:
        side = 32 if element.nbytes(longest) <= 512 else 16
        return Tiles(side, side, min(width, element.count_in(512)), 128)
    if target == "sm_90":
        if longest > 256 or is_thin:
            return Tiles(64, 64 if longest <= 256 else 32, min(width, 256), 128, 2 if longest <= 256 else None)
        if longest <= 64 and causal:  # several workgroups on an SM hide each other's starts
            return Tiles(64, 128, width, 128, 2)
        if longest <= 64 and -rows % 192 * 8 <= rows:
            return Tiles(192, 128, width, 384)
        return Tiles(128, 128 if longest <= 128 else 64, width, 256)
    if target.startswith("gfx9"):
        return Tiles(64 if is_thin or longest > 128 else 128, 64 if longest <= 128 else 32, min(width, 256), 256)
    if is_thin or longest > 128:
        return Tiles(64, 32, min(width, 128), 128)
    return Tiles(128, 32 if target.startswith("gfx11") and 80 < longest < 128 else 64, width, 256)


@dataclass(frozen=True)
class Kernel:
    """Each tensor's `at` has its positions on the leading axes only, which the grid walks as `heads`.

    The queries are `S` rows. If `packed`, `G` heads share their keys, and a tile takes its rows from all `G * S`.
    `shift` is how far past its own position a query sees, if that is limited.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    out: Tensor
    heads: Sequence[str]
    packed: bool
    shift: str | None
    tiles: Tiles
    parts: int
    scales_late: bool  # the scale is positive, so it can wait until the maximum has been taken

    @property
    def sum(self) -> Element:
        return Element.F64 if self.q.view.element is Element.F64 else Element.F32

    @property
    def scale(self) -> float:
        """What the caller's is multiplied by."""
        return _LOG2_E if self.scales_late else 1.0

    def _weight(self, difference: str) -> str:
        if self.scales_late:
            return f"exp2({difference})"
        return f"exp2(({difference}) * {_LOG2_E})" if self._is_narrow else f"exp({difference})"

    @property
    def _is_narrow(self) -> bool:
        return self.q.view.element.bits == 16

    @property
    def _rows(self) -> str:
        return "G * S" if self.packed else "S"

    def _at_row(self, tensor: Tensor, row: str, column: str) -> str:
        """A mask lacks the axes that it is broadcast along."""
        group, query = (f"({row}) // S", f"({row}) % S") if self.packed else ("", row)
        own = {"G": group, "S": query} | ({"1": "0"} if tensor is self.mask else {})
        last = [own.get(size, column) for size in tensor.sizes[len(tensor.at) :]]
        return f"{tensor.name}[{', '.join([*tensor.at, *last])}]"

    def _score(self) -> str:
        keys = f"{self.k.name}[{_leading(self.k)}j:+{self.tiles.keys}][c, d]"
        score = f"dot({self._at_row(self.q, 'i + r', 'd')}, {keys})" + " * scale" * (not self.scales_late)
        if self.mask and self.mask.view.element is Element.BOOL:
            score = f"where({self._at_row(self.mask, 'i + r', 'j + c')}, {score}, -inf)"
        elif self.mask:
            score += f" + {self.sum}({self._at_row(self.mask, 'i + r', 'j + c')})"
        query = "(i + r) % S" if self.packed else "i + r"
        seen = [] if self.shift is None else [f"(j + c <= {query} + {self.shift})"]
        if self.shift is None or (self.shift == "0" and self.out.view.shape[-2] > self.k.view.shape[-2]):
            seen.append("(j + c < L)")
        return f"where({' & '.join(seen)}, {score}, -inf)"

    def _probabilities(self) -> str:
        """A late scale makes the exponent one fma, whose error is that of `base`. A power of two has none.

        So one stands in for the scale where the scores are so large that their own rounding is more than 1.
        """
        if not self.scales_late:
            return f"let p[r, c] = {self._weight('s[r, c] - base[r]')}"
        return f"""let is_huge[r] = abs(base[r]) > {_HUGE}
      let rate[r] = where(is_huge[r], bitcast(f32, bitcast(u32, scale) & 0x7F800000), scale)
      let offset[r] = where(is_huge[r], top[r] * rate[r], base[r])
      let p[r, c] = exp2(s[r, c] * rate[r] - offset[r])"""

    def text(self) -> str:
        tiles, element, width = self.tiles, self.q.view.element, self.v.view.shape[-1]
        ranges = [f"{name} in 0:{name.upper()}" for name in self.heads]
        ranges += [f"part in 0:{self.parts}"] * (self.parts > 1)
        ranges += [f"e in 0:{width}:{tiles.columns}"] * (tiles.columns < width)
        first = "e" if tiles.columns < width else "0"
        stop = "L" if self.shift is None else f"min(L, {'S' if self.packed else f'i + {tiles.rows}'} + {self.shift})"
        span = f"ceildiv(L, {self.parts * tiles.keys}) * {tiles.keys}"
        keys = f"0:{stop}" if self.parts == 1 else f"part * {span}:min((part + 1) * {span}, {stop})"
        values = f"{self.v.name}[{_leading(self.v)}j:+{tiles.keys}, {first}:+{tiles.columns}]"
        return f"""grid {", ".join(ranges)}, i in 0:{self._rows}:{tiles.rows} with block = {tiles.block}{self._math} {{
    reg top: {self.sum}[{tiles.rows}] = -inf
    reg level: {self.sum}[{tiles.rows}] = -inf
    reg mass: {self.sum}[{tiles.rows}] = 0
    reg acc: {self.sum}[{tiles.rows}, {tiles.columns}] = 0
    for j in {keys}:{tiles.keys}{f" with stages = {tiles.stages}" if tiles.stages else ""} {{
      let s[r in 0:{tiles.rows}, c] = {self._score()}
      compute top[r] = max(top[r], max(s[r, c]))
      let next[r] = top[r]{" * scale" * self.scales_late}
      let base[r] = where(next[r] == -inf, 0, next[r])
      {self._probabilities()}
      let shrink[r] = {self._weight("level[r] - base[r]")}
      gemm acc[r, d] = acc[r, d] * shrink[r] + dot({element}(p[r, c]), {values}[c, d])
      compute mass[r] = mass[r] * shrink[r] + sum(p[r, c])
      copy level = next
    }}{self._store(first) if self.parts == 1 else self._store_part(first, width)}
  }}{self._join_parts(width) if self.parts > 1 else ""}"""

    def text_on_copies(self) -> str:
        """The same for a result that overlaps an input, as a grid gets no snapshot by itself."""
        lets, copies = [], dict[str, Any]()
        for field, tensor in {"q": self.q, "k": self.k, "v": self.v, "mask": self.mask}.items():
            if tensor:
                point = ", ".join(f"x{axis}" for axis in range(len(tensor.sizes)))
                lets.append(f"let old_{field}[{point}] = {tensor.name}[{point}]")
                copies[field] = replace(tensor, name=f"old_{field}")
        return "\n  ".join([*lets, replace(self, **copies).text()])

    @property
    def _math(self) -> str:
        return ", math = fast" * self._is_narrow

    def _store(self, first: str) -> str:
        """A query that sees no key gives zeros."""
        return f"""
    let share[r] = where(mass[r] == 0, 0, 1 / mass[r])
    compute {self._at_row(self.out, "i + r", f"{first} + d")} = acc[r, d] * share[r]"""

    def _store_part(self, first: str, width: int) -> str:
        place = f"parts[{', '.join(self.heads)}, i:+{self.tiles.rows}, part"
        state = f"compute {place}, {width}][r] = level[r]  compute {place}, {width + 1}][r] = mass[r]"
        return f"""
    compute {place}, :{width}][r, {first} + d] = acc[r, d]
    {state if first == "0" else f"if e == 0 {{ {state} }}"}"""

    def _join_parts(self, width: int) -> str:
        ranges, place = ", ".join(f"{name} in 0:{name.upper()}" for name in self.heads), f"{', '.join(self.heads)}, i"
        return f"""
  grid {ranges}, i in 0:{self._rows} with block = 128{self._math} {{
    let top = max(parts[{place}, part, {width}])
    let weight[part] = {self._weight(f"parts[{place}, part, {width}] - where(top == -inf, 0, top)")}
    let mass = sum(weight[part] * parts[{place}, part, {width + 1}])
    compute {self._at_row(self.out, "i", "d")} =
      sum(weight[part] * parts[{place}, :, :{width}][part, d]) * where(mass == 0, 0, 1 / mass)
  }}"""


def _leading(tensor: Tensor) -> str:
    return "".join(f"{position}, " for position in tensor.at)
