"""Each vendor's subclasses of what the shared passes build code through. The pipeline hands them to the `Unit`."""

from tilekernel.passes.targets.amdgpu.atomics import AmdAtomics
from tilekernel.passes.targets.amdgpu.buffers import BufferAccess
from tilekernel.passes.targets.amdgpu.chip import AmdChip
from tilekernel.passes.targets.amdgpu.float_unit import AmdFloatUnit
from tilekernel.passes.targets.amdgpu.lane_copies import AsyncCopies, BufferLoads, DirectLoads
from tilekernel.passes.targets.amdgpu.matrix_cores import MatrixCores
from tilekernel.passes.targets.amdgpu.tensor_dma import TensorDma
from tilekernel.passes.targets.nvidia.atomics import NvidiaAtomics
from tilekernel.passes.targets.nvidia.chip import NvidiaChip
from tilekernel.passes.targets.nvidia.cp_async import CpAsync
from tilekernel.passes.targets.nvidia.float_unit import NvidiaFloatUnit
from tilekernel.passes.targets.nvidia.mma_sync import MmaSync
from tilekernel.passes.targets.nvidia.producers import Producers
from tilekernel.passes.targets.nvidia.tma import Tma
from tilekernel.passes.targets.nvidia.wgmma import Wgmma
from tilekernel.passes.threads.matrix.multiply_add import MultiplyAdd
from tilekernel.passes.tiles.pipeline_loads import PipelineLoads

# Of several with one base class, the most capable comes first.
IMPLEMENTATIONS: dict[str, tuple[type, ...]] = {
    "amdgpu": (
        AmdChip,
        AmdFloatUnit,
        AmdAtomics,
        BufferAccess,
        TensorDma,
        AsyncCopies,
        BufferLoads,
        DirectLoads,
        MatrixCores,
        MultiplyAdd,
        PipelineLoads,
    ),
    "nvidia": (NvidiaChip, NvidiaFloatUnit, NvidiaAtomics, Tma, CpAsync, Wgmma, MmaSync, MultiplyAdd, Producers),
}
