"""The 4-bit types, and `copy` to and from them. The caller names the type, and passes or gets its bytes."""

import sys
from functools import lru_cache
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.kernel import Kernel
from tilekernel.module import loads
from tilekernel.ops.arguments import named_type
from tilekernel.ops.axes import MOST_AXES
from tilekernel.ops.steps import Where
from tilekernel.runtime.arrays import describe
from tilekernel.runtime.arrays.library import element_spelled
from tilekernel.tracing import never_traced

FP4 = Element.F4E2M1FN
_WIDENED = {FP4: Element.F32, Element.I4: Element.I8, Element.U4: Element.U8}


def is_involved(src: Any, dtype: Any, out: Any) -> bool:
    """Every call of `copy` asks, so it must be quick, and plain enough for `torch.compile` to follow."""
    return _holds_fp4(src) or _holds_fp4(out) or (dtype is not None and _packed_type(dtype) is not None)


def _is_fp4(dtype: Any) -> bool:
    """Whether it is PyTorch's type for pairs of them."""
    return dtype is not None and dtype is getattr(sys.modules.get("torch"), "float4_e2m1fn_x2", None)


def _holds_fp4(array: Any) -> bool:
    return _is_fp4(getattr(array, "dtype", None))


def _packed_type(dtype: Any) -> Element | None:
    element = FP4 if _is_fp4(dtype) else element_spelled(dtype)
    return element if element and element.is_packed else None


def unpacked(name: str, array: Any, dtype: Any) -> tuple[Element, tuple[int, ...]]:
    """The type and the shape of an array's elements. `dtype` names a 4-bit type if it holds their bytes."""
    packed = FP4 if dtype is None and _holds_fp4(array) else _packed_type(dtype)
    if packed is None and dtype is not None:
        raise LaunchError(f"{name}_dtype says what packed bytes hold, and must be f4e2m1fn, i4 or u4, not {dtype!r}")
    layout = describe(name, array, packed is FP4)[1]
    if packed is None or not layout.shape:
        return packed or layout.element, layout.shape
    if not layout.element.is_integer:
        raise LaunchError(f"{name} holds {layout.element}, but packed {packed} comes in an array of integers")
    return packed, (*layout.shape[:-1], packed.count_in(layout.element.nbytes(layout.shape[-1])))


def refuse(name: str, array: Any) -> None:
    """For the operations that take no 4-bit type. The advice to pack it would have them take its bytes for numbers."""
    if (element := _packed_type(getattr(array, "dtype", None))) is not None:
        raise LaunchError(
            f"{name} holds {element}: convert it to a wider type first. Only copy and scaled_matmul take 4-bit types, "
            "packed two to a byte"
        )


@never_traced
def copy(src: Any, src_dtype: Any, dtype: Any, out: Any, device: Where) -> Any:
    source, shape = unpacked("src", src, src_dtype)
    if not 0 < len(shape) <= MOST_AXES:
        raise LaunchError(f"with a 4-bit type src needs from 1 to {MOST_AXES} axes, and it has {len(shape)}")
    if dtype is not None:
        result = _packed_type(dtype) or named_type(dtype)
    else:
        result = _WIDENED[source] if out is None else FP4 if _holds_fp4(out) else describe("out", out)[1].element
    kernel = _kernel(source, result, len(shape), device)
    return kernel(src) if out is None else kernel(src, out=out)


@lru_cache(maxsize=256)
def _kernel(source: Element, result: Element, rank: int, device: Where) -> Kernel:
    if source.is_complex:
        raise LaunchError(f"the result is {source}, and {result} cannot hold its imaginary part")
    shape = ", ".join(f"D{axis}" for axis in range(rank))
    text = f"kernel copy(src: {source}[{shape}], out out: {result}[{shape}]) {{\n  copy out = src\n}}\n"
    return loads(text, device, filename="<ops.copy>")["copy"]
