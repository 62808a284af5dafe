"""What a thread takes of a tile at each step, as formulas, and the symbols that those are written in."""

import itertools
import math
from dataclasses import dataclass

from tilekernel.core.index import Index

THREAD = "thread.id"
WAVE = "wave.id"  # `THREAD // wave`, in a scalar register where the chip has them
GROUP = "group.id"
RANK = "group.rank"  # within a cluster
CLUSTERED = "group.clustered"  # 1, unless the runtime has started a grid of clusters as single workgroups
STEP = "step.id"


@dataclass(frozen=True)
class Blocks:
    """At each of `steps` steps, a thread takes the block of shape `sub` at `origin`.

    `origin` and `limits` are formulas over `THREAD` and `STEP`; a thread idles where a limit is negative and past
    the tile's extents. A `ThreadLayout` derives these, and a copy engine, which holds no registers, writes its own.
    """

    origin: tuple[Index, ...]
    sub: tuple[int, ...]
    steps: int
    limits: tuple[Index, ...] = ()

    @property
    def per_step(self) -> int:
        return math.prod(self.sub)

    def points(self) -> list[tuple[int, ...]]:
        """The positions within one block."""
        return list(itertools.product(*map(range, self.sub)))
