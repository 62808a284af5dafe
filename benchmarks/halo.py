"""The 26 pieces of a 3-D halo, a statement each: packed into one buffer, unpacked from it, or exchanged in place."""

import itertools
from collections.abc import Callable
from functools import partial

import torch

import tilekernel as tk
from tilekernel.compiler import frontend, pipeline
from tilekernel.core.records import Launch, Snapshot

JOBS = ("pack", "unpack", "exchange")
SIDE = 512

# For the low side, the middle and the high side of an axis.
_GHOST, _BORDER = (slice(0, 1), slice(1, -1), slice(-1, None)), (slice(1, 2), slice(1, -1), slice(-2, -1))
_PIECES = [piece for piece in itertools.product(range(3), repeat=3) if piece != (1, 1, 1)]


def _source(job: str) -> str:
    lines, start = [], "0"
    for piece in _PIECES:
        inner = [(variable, size) for side, variable, size in zip(piece, "ijk", "XYZ") if side == 1]
        ghost, border, opposite = (
            f"u[{', '.join(_subscript(slices[side]) for side in piece)}]" for slices in (_GHOST, _BORDER, _BORDER[::-1])
        )
        at = f"[{', '.join(variable if side == 1 else '0' for side, variable in zip(piece, 'ijk'))}]"
        place = "0"
        for variable, size in inner:
            place = f"({place}) * {size} + {variable}"
        flat = f"buffer[{start} + {place}]"
        start += f" + {' * '.join(size for _, size in inner) or 1}"
        verb = "reorder" if inner else "copy"
        statements = f"{verb} {flat} = {border}{at}", f"{verb} {ghost}{at} = {flat}", f"copy {ghost} = {opposite}"
        lines.append(statements[JOBS.index(job)])
    body = "\n".join(lines)
    return f"kernel job(inout u: f32[X + 2, Y + 2, Z + 2], inout buffer: f32[{start}]) {{\n{body}\n}}"


def _subscript(part: slice) -> str:
    return f"{part.start}:{part.stop or ''}"


class Halo:
    """One job's tensors. Making it runs our kernel once and checks the result."""

    def __init__(self, job: str, side: int = SIDE, place: str = "cuda") -> None:
        self.job, self.side = job, side
        self.tensors = torch.randn([side + 2] * 3, device=place), torch.randn((side + 2) ** 3 - side**3, device=place)
        want = [tensor.clone() for tensor in self.tensors]
        self._peer(*want)
        self.ours = partial(tk.loads(_source(job)).job, *self.tensors)
        self.ours()
        if not all(map(torch.equal, self.tensors, want)):
            raise SystemExit(f"halo, {job}: wrong result")

    def _peer(self, u: torch.Tensor, buffer: torch.Tensor) -> None:
        for piece in _PIECES:
            ghost, border, opposite = (u[tuple(each[k] for k in piece)] for each in (_GHOST, _BORDER, _BORDER[::-1]))
            flat, buffer = buffer[: ghost.numel()].view(ghost.shape), buffer[ghost.numel() :]
            target, source = ((flat, border), (ghost, flat), (ghost, opposite))[JOBS.index(self.job)]
            target.copy_(source)

    def graphed_peer(self) -> Callable[[], object]:
        """PyTorch's 26 copies, with no time on the host between them."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._peer(*self.tensors)
        return lambda: graph.replay()

    def launches(self) -> int:
        """A snapshot counts as one."""
        kernel = frontend.check_source(_source(self.job), "halo.tk", {}).kernels["job"]
        example = pipeline.typical_example(kernel.interface, "sm_90", dict.fromkeys("XYZ", self.side))
        steps = pipeline.compile_variant(kernel, "sm_90", example).steps
        return sum(isinstance(step, Launch | Snapshot) for step in steps)
