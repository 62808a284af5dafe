"""What the tests of moves share."""

from tilekernel.runtime.sim import SimDevice


class Watched(SimDevice):
    """Counts its launches, and the snapshots that it takes."""

    launches = snapshots = 0

    def _run(self, *arguments):
        self.launches += 1
        return super()._run(*arguments)

    def copy(self, *arguments):
        self.snapshots += 1
        return super().copy(*arguments)

    def holding(self, values):
        array = self.array(values.shape, values.dtype)
        array[...] = values
        return array
