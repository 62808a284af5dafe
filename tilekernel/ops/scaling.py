"""`scaled_matmul`: a product of operands that may be packed and have block scales. It is one `gemm`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.kernel import Kernel
from tilekernel.module import loads
from tilekernel.ops.arguments import named_type
from tilekernel.ops.axes import MOST_AXES
from tilekernel.ops.packing import unpacked
from tilekernel.ops.steps import Where
from tilekernel.runtime.arrays import describe
from tilekernel.tracing import never_traced

_WHOLE = 0  # a block that spans its axis, however long that is


@dataclass(frozen=True)
class _Tensor:
    """A parameter with an element for each block of an operand, whose index variables are `axes`."""

    name: str
    element: Element
    axes: tuple[str, ...]
    blocks: tuple[int, ...] = ()
    is_number: bool = False

    def __str__(self) -> str:
        at = ({_WHOLE: "0", 1: axis}.get(block, f"{axis} // {block}") for axis, block in zip(self.axes, self.blocks))
        read = f"{self.name}[{', '.join(at)}]" if self.blocks else self.name
        return f"f32({read})" if self.element is Element.F64 else read

    @property
    def declaration(self) -> str:
        sizes = zip(map(str.upper, self.axes), self.blocks)
        shape = ({_WHOLE: "1", 1: size}.get(block, f"ceildiv({size}, {block})") for size, block in sizes)
        return f"{self.name}: {self.element}" + ("" if self.is_number else f"[{', '.join(shape)}]")


@never_traced
def scaled_matmul(arrays: Mapping[str, Any], packed_as: Mapping[str, Any], dtype: Any, out: Any, device: Where) -> Any:
    """`arrays` are `a` and `b`, then `a_scale`, `b_scale` and `b_zero`, which may be `None`."""
    given = {name: array for name, array in arrays.items() if array is not None or name in packed_as}
    _refuse_gradients(given)
    (a, a_shape), (b, b_shape) = (unpacked(name, given[name], packed_as[name]) for name in "ab")
    if not 0 < len(a_shape) <= MOST_AXES or len(b_shape) != 2 or a_shape[-1] != b_shape[-1]:
        raise LaunchError(f"a and b have {a_shape} and {b_shape} elements, but must be [..., K] and [N, K]")
    if "b_zero" in given and "b_scale" not in given:
        raise LaunchError("b_zero goes with a b_scale, and there is none")
    rows = tuple(f"m{number}" for number in range(len(a_shape) - 1))
    operands = {"a": _operand("a", a, (*rows, "k")), "b": _operand("b", b, ("n", "k"))}
    shapes = {"a": a_shape, "b": b_shape}
    others = [_blocked(name, given[name], operands[name[0]], shapes[name[0]]) for name in given if name not in shapes]
    if dtype is not None:
        result = named_type(dtype)
    elif out is not None:
        result = describe("out", out)[1].element
    elif a.is_integer and b.is_integer and not others:
        result = Element.I32
    else:
        result = a if a in (Element.F16, Element.BF16) else Element.F32
    kernel = _kernel((*operands.values(), *others), result, device)
    return kernel(**given) if out is None else kernel(**given, out=out)


def _refuse_gradients(arrays: Mapping[str, Any]) -> None:
    tracked = [name for name, array in arrays.items() if getattr(array, "requires_grad", False)]
    if tracked and "torch" in sys.modules and sys.modules["torch"].is_grad_enabled():
        raise LaunchError(f"scaled_matmul has no gradient, and {tracked[0]} needs one: use torch.no_grad or detach it")


def _operand(name: str, element: Element, axes: tuple[str, ...]) -> _Tensor:
    if not (element.bits <= (32 if element.is_float else 8) and (element.is_float or element.is_integer)):
        raise LaunchError(
            f"{name} holds {element}, but must hold floats of up to 32 bits or integers of up to 8; "
            f"if it is packed, name its type in {name}_dtype"
        )
    return _Tensor(name, element, axes, (1,) * len(axes))


def _blocked(name: str, array: Any, operand: _Tensor, shape: Sequence[int]) -> _Tensor:
    if isinstance(array, Real):
        is_byte = name == "b_zero" and isinstance(array, Integral) and int(array) in Element.U8.integers
        return _Tensor(name, Element.U8 if is_byte else Element.F32, (), is_number=True)
    layout = describe(name, array)[1]
    if name.endswith("scale") and not layout.element.is_float:
        advice = "; view E8M0 codes as float8_e8m0fnu" * (layout.element is Element.U8)
        raise LaunchError(f"{name} holds {layout.element}, but must have a floating type{advice}")
    if not (layout.element.is_float or layout.element in (Element.I8, Element.U8)):
        raise LaunchError(f"{name} holds {layout.element}, but must hold i8, u8 or floats; ops.copy unpacks 4-bit ones")
    if len(layout.shape) not in (0, len(shape)):
        raise LaunchError(f"{name} has shape {layout.shape}, but must have {operand.name}'s {len(shape)} axes, or none")
    blocks = tuple(_block(name, count, length) for count, length in zip(layout.shape, shape))
    return _Tensor(name, layout.element, operand.axes, blocks)


def _block(name: str, count: int, length: int) -> int:
    """The length of `count` blocks that cover an axis. Only if it is a power of two may the last be short."""
    if count in (1, length):
        return _WHOLE if count == 1 else 1
    sizes = {1 << power for power in range(length.bit_length())} | {length // max(count, 1) or 1}
    fitting = sorted(
        size for size in sizes if -(-length // size) == count and (size.bit_count() == 1 or size * count == length)
    )
    if not fitting:
        raise LaunchError(f"{name} has {count} values for {length} elements, which is not one for each of equal blocks")
    if len(fitting) > 1:
        raise LaunchError(
            f"{name} has {count} values for {length} elements, so its blocks could be {fitting[0]} or {fitting[1]} "
            "long: repeat its values for shorter blocks, or pad the operand"
        )
    return fitting[0]


@lru_cache(maxsize=256)
def _kernel(tensors: tuple[_Tensor, ...], result: Element, device: Where) -> Kernel:
    named = {tensor.name: tensor for tensor in tensors}

    def factor(name: str) -> str:
        zero, scale = named.get(f"{name}_zero"), named.get(f"{name}_scale")
        value = f"({named[name]} - {zero})" if zero else str(named[name])
        return f"{value} * {scale}" if scale else value

    axes = (*named["a"].axes[:-1], "n")
    out = _Tensor("out", result, axes, (1,) * len(axes))
    parameters = ", ".join(tensor.declaration for tensor in tensors)
    statement = f"gemm out[{', '.join(axes)}] = dot({factor('a')}, {factor('b')})"
    text = f"kernel scaled_matmul({parameters}, out {out.declaration}) {{\n  {statement}\n}}\n"
    return loads(text, device, filename="<ops.scaled_matmul>")["scaled_matmul"]
