"""The AMD targets that most tests run on. Their siblings differ only in size, and get a sample."""

from tilekernel.runtime.devices import SIMULATED_TARGETS

ONE_OF_EACH_FAMILY = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
SIBLINGS = tuple(target for target in SIMULATED_TARGETS if target not in ONE_OF_EACH_FAMILY)
