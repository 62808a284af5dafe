"""The `tk` ops that only NVIDIA's passes make."""

from dataclasses import dataclass

from tilekernel.core.index import Index
from tilekernel.passes.ir.dialect import Op
from tilekernel.passes.ir.rules import Number, Site, Stage
from tilekernel.passes.targets.nvidia.warpgroups import Warpgroups


@dataclass(frozen=True)
class Walk:
    """Along each spatial axis, `counts` pixels lie `steps` apart, from `lower` to `upper` past the last position."""

    counts: tuple[Index, ...]
    steps: tuple[Index, ...]
    lower: tuple[Index, ...]
    upper: tuple[Index, ...]


@dataclass(frozen=True)
class TensorView:
    """A tensor as TMA sees it, and the place in it where a copy starts. Axes run innermost first.

    With a `walk`, the rows of the copy are pixels, and `start` is a channel, a pixel's number and a tap's offsets.
    """

    buffer: str
    offset: Index
    extents: tuple[Index, ...]
    strides: tuple[Index, ...]  # for each axis but the innermost, whose stride is 1
    start: tuple[Index, ...]
    cache: str | None = None  # the policy, if the schedule has one
    walk: Walk | None = None


@dataclass(frozen=True)
class Edge:
    """Along one axis of a view, the last tile has `inside` positions before the end, and need not load the others."""

    axis: int
    inside: Index


@dataclass(frozen=True)
class Copy:
    """Between a view and all of an LDS tile that lies at `at` on its leading axes."""

    view: TensorView
    tile: str
    at: tuple[Index, ...] = ()
    shares: int = 1  # workgroups of a cluster that each fetch a part of it for all
    edge: Edge | None = None


class TensorLoad(Op, stages=Stage.FROM_TILES):
    """TMA loads that signal the mbarrier `barriers[stage]`.

    With no `stage`, the op sets the barrier up and waits for it, so it acts like any other write to the tiles.
    """

    copies: tuple[Copy, ...]
    barriers: str
    stage: Index | None = None

    def uses(self) -> list[tuple[str, str]]:
        reads = [(copy.view.buffer, "read") for copy in self.copies]
        return [*reads, *((copy.tile, "write") for copy in self.copies), (self.barriers, "write")]


class TensorStore(Op, stages=Stage.FROM_TILES):
    """A TMA store. It goes on until the next barrier."""

    copy: Copy

    def uses(self) -> list[tuple[str, str]]:
        return [(self.copy.tile, "read"), (self.copy.view.buffer, "write")]


class StagedStore(Op, regions=("body",), stages=Stage.FROM_TILES):
    """Holds one map from an accumulator to `view`. Each warp sends its own part through its row of `staging`."""

    view: TensorView
    staging: str
    groups: Warpgroups
    transposed: bool = False  # the accumulator's columns are the view's rows


class TakeStage(Op, stages=Stage.FROM_TILES):
    """Moves on to a ring's next stage and names it. A producer waits until it is empty, a consumer until it is full."""

    barriers: str
    name: str

    def verify(self, site: Site) -> None:
        site.buffer(self.barriers, "lds")
        site.declare(self.name, Number())


class ReleaseStage(Op, stages=Stage.FROM_TILES):
    """Where all of `limits` are >= 0, the consumers are done with the stage `behind` the one they took last."""

    barriers: str
    behind: int = 0
    limits: tuple[Index, ...] = ()
    fenced: bool = False  # threads read the stage themselves, and only a fence keeps TMA from overtaking such reads


class TakeTurn(Op, stages=Stage.FROM_TILES):
    """Each warpgroup waits until the one before it, or for the first the last, has passed it the turn."""


class PassTurn(Op, stages=Stage.FROM_TILES):
    """Each warpgroup for which all of `limits` are >= 0 passes the turn to the next, and goes on."""

    limits: tuple[Index, ...] = ()


class AwaitMma(Op, stages=Stage.FROM_TILES):
    """Until all but the latest `pending` asynchronous products are done. Then `accumulators` may be read."""

    pending: int
    accumulators: tuple[str, ...] = ()
