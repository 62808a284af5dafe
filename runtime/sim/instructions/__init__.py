"""A rule for each instruction and intrinsic. Importing a module registers its rules."""

from tilekernel.runtime.sim.instructions import (  # noqa: F401
    async_copies,
    atomics,
    buffers,
    casts,
    floats,
    fp4,
    fp8,
    integers,
    lanes,
    loads,
    matrix,
    scaled_matrix,
    synchronization,
    tensor_dma,
    vectors,
    waits,
)
