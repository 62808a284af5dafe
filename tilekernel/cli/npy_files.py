"""Tensors in `.npy` files. The format has no names for bf16 and fp8, so those are stored as raw bytes."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilekernel.core.elements import Element
from tilekernel.core.errors import Error
from tilekernel.core.records import Parameter
from tilekernel.outputs import write_output
from tilekernel.runtime.binding import declaration

_PREAMBLE_BYTES = 12  # at most, before the line of text that is the header


def read_tensor(parameter: Parameter, path: str) -> NDArray[Any]:
    try:
        array = _parse(Path(path).read_bytes())
    except OSError as error:
        raise Error(f"cannot read {parameter.name} from {path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy parses the header as Python, so a damaged one can raise anything
        raise Error(f"cannot read {parameter.name} from {path}, which is not a sound .npy file: {error}") from None
    wanted = parameter.type.dtype
    if _is_raw(wanted) and array.dtype == np.dtype(f"V{wanted.itemsize}"):
        array = array.view(wanted)
    if array.dtype.name != wanted.name:
        raise Error(f"{path} holds {array.dtype.name}, but `{declaration(parameter)}` needs {wanted.name}")
    if array.ndim != len(parameter.shape or ()):
        raise Error(f"{path} has shape {array.shape}, which is not the rank of `{declaration(parameter)}`")
    return array.astype(wanted, copy=False)


def _parse(contents: bytes) -> NDArray[Any]:
    header = contents[: contents.find(b"\n", _PREAMBLE_BYTES)]
    if b"'<f1'" in header:  # how NumPy saves f8e5m2, which it then cannot load
        return _parse(contents.replace(b"'<f1'", b"'|V1'", 1)).view(Element.F8E5M2.dtype)
    return np.lib.format.read_array(io.BytesIO(contents), allow_pickle=False)


def write_tensor(path: Path, array: NDArray[Any]) -> None:
    np.save(content := io.BytesIO(), array.view(f"V{array.itemsize}") if _is_raw(array.dtype) else array)
    write_output(path, content.getvalue())


def _is_raw(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ != "numpy"
