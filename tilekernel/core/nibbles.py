"""4-bit elements on the host: one to a byte as `ml_dtypes` has them, and two to a byte as kernels take them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.elements import Element


def pack_nibbles(values: NDArray[Any]) -> NDArray[np.uint8]:
    codes = values.view(np.uint8) & 15
    return np.asarray(codes[..., 0::2] | codes[..., 1::2] << 4, np.uint8)


def unpack_nibbles(packed: NDArray[Any], element: Element) -> NDArray[Any]:
    codes = np.stack([packed & 15, packed >> 4], axis=-1)
    return codes.reshape(*packed.shape[:-1], 2 * packed.shape[-1]).view(element.dtype)
