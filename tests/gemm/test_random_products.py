"""Random products against NumPy in f64. `--seeds N` runs more of them."""

import numpy as np

from gemm.kit import load
from gemm.random_products import random_product
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.devices import open_device


def test_random_product(device, seed):
    target = open_device(device).target
    case = random_product(f"{target} {seed}", TARGETS[target].engines)
    load(case.source, device, case.general).product(**case.arguments)
    assert np.array_equal(case.arguments["z"], case.want), case
