"""Plans `attention`: which axes its grid walks, which heads share a tile, and into how many parts the keys are cut."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from tilekernel.core.elements import Element
from tilekernel.core.errors import LaunchError
from tilekernel.ops.arguments import result_layout
from tilekernel.ops.attention_kernel import STATE, THIN, Kernel, Tiles, choose_tiles
from tilekernel.ops.axes import MOST_AXES, Axis, Tensor, merged, named
from tilekernel.ops.equations import Shape
from tilekernel.ops.operation import Operation
from tilekernel.ops.steps import ForDevice, Step
from tilekernel.runtime.arrays.library import Layout
from tilekernel.runtime.device import Device

_NAMES = ("q", "k", "v", "attn_mask")
_TYPES = (Element.F16, Element.BF16, Element.F32, Element.F64)
_SHIFTS = {False: None, True: "0", "upper_left": "0", "lower_right": "L - S"}
_MOST_PARTS = 64
_LEAST_TURNS = 4  # of the loop, in a part


def attention_shape(arrays: Sequence[Layout]) -> Shape:
    """Checks the arrays. `torch.compile` runs this too, on lengths that are symbols."""
    q, k, v, *masks = arrays
    if q.element not in _TYPES or not q.element is k.element is v.element:
        raise LaunchError(
            f"q, k and v hold {q.element}, {k.element} and {v.element}, but all must hold one of f16, bf16, f32 and f64"
        )
    shapes = f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}"
    if min(len(each.shape) for each in (q, k, v)) < 2:
        raise LaunchError(f"{shapes}, but each must end in a length and a depth")
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise LaunchError(f"{shapes}, but q and k must have one depth, and k and v one length")
    if q.shape[-1] == 0 or v.shape[-1] == 0:
        raise LaunchError(f"{shapes}, but a depth cannot be 0")
    rank, leading = max(len(each.shape) for each in (q, k, v)), []
    for axis, (own, keys, values) in enumerate(zip(*(_filled(each.shape, rank)[:-2] for each in (q, k, v)))):
        shared = values if keys == 1 else keys
        in_groups = axis == rank - 3 and shared > 0 and own % shared == 0
        if (values != 1 and values != shared) or not (own == 1 or shared == 1 or own == shared or in_groups):
            raise LaunchError(f"{shapes}, but their leading axes must broadcast, or q have a multiple of k's heads")
        leading.append(shared if own == 1 else own)
    for mask in masks:
        scores = (*leading, q.shape[-2], k.shape[-2])
        if not (mask.element is Element.BOOL or mask.element in _TYPES):
            raise LaunchError(f"attn_mask holds {mask.element}, but must hold bool, or floating numbers to add")
        if len(mask.shape) > rank or any(a != 1 and a != b for a, b in zip(_filled(mask.shape, rank), scores)):
            raise LaunchError(f"attn_mask has shape {mask.shape}, which does not broadcast to the scores' {scores}")
    return (*leading, q.shape[-2], v.shape[-1])


def check_options(is_causal: Any, scale: Any) -> None:
    if not isinstance(is_causal, bool | str) or is_causal not in _SHIFTS:
        raise LaunchError(f"is_causal must be False, True, 'upper_left' or 'lower_right', not {is_causal!r}")
    if not (scale is None or isinstance(scale, Real)):
        raise LaunchError(f"scale must be a real number or None, not {type(scale).__name__}")


def _filled(shape: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)


def _plan_attention(arrays: Sequence[Layout], out: Layout | None, is_causal: Any, scale: Any) -> ForDevice:
    check_options(is_causal, scale)
    result = result_layout(arrays[0].element, attention_shape(arrays), out)
    scale = arrays[0].shape[-1] ** -0.5 if scale is None else float(scale)
    shift = None if is_causal == "lower_right" and result.shape[-2] == 1 else _SHIFTS[is_causal]
    return ForDevice(partial(_step, dict(zip(_NAMES, arrays)) | {"out": result}, shift, scale))


def _axis(layouts: dict[str, Layout], number: int, length: int) -> Axis:
    """`number` counts from the end. A tensor that is broadcast along the axis has no stride."""
    own = {name: each for name, each in layouts.items() if len(each.shape) >= -number and each.shape[number] != 1}
    return Axis(length, {name: each.strides[number] for name, each in own.items() if each.strides[number]})


def _leading_axes(layouts: dict[str, Layout]) -> list[Axis]:
    """Where heads are in groups, their axis becomes two."""
    shape = layouts["out"].shape
    axes = [_axis(layouts, number, shape[number]) for number in range(-len(shape), -2)]
    if axes and 1 < (groups := max(_filled(layouts[name].shape, 3)[-3] for name in "kv")) < shape[-3]:
        size, strides = shape[-3] // groups, axes.pop().strides
        own = {name: stride for name, stride in strides.items() if name not in ("k", "v")}
        axes += [Axis(groups, {**strides, **{name: size * stride for name, stride in own.items()}}), Axis(size, own)]
    return merged(axes)


def _step(layouts: dict[str, Layout], shift: str | None, scale: float, device: Device) -> Step:
    q, k, v, result = (layouts[name] for name in ("q", "k", "v", "out"))
    by_query, axes = {name: each for name, each in layouts.items() if name not in ("k", "v")}, _leading_axes(layouts)
    rows = [_axis(by_query, -2, q.shape[-2])]
    if axes and not axes[-1].stride("k") and not axes[-1].stride("v") and result.count:
        if shift is None and len(together := merged([axes[-1], *rows])) == 1:
            axes, rows = axes[:-1], together
        elif rows[0].length < THIN:
            axes, rows = axes[:-1], [replace(axes[-1], name="g"), *rows]
    axes, rows = named("h", axes, least=1), [*rows[:-1], replace(rows[-1], name="s")]
    if len(axes) + len(rows) + 2 > MOST_AXES:
        raise LaunchError(f"q, k and v have {len(axes)} leading axes that do not merge; pass dense arrays")

    def tensor(name: str, *last: Axis) -> Tensor:
        """Only the result keeps the leading axes that it does not move along, so that those have their sizes."""
        leading = [axis for axis in axes if name == "out" or axis.stride(name)]
        found = Tensor.along(name, layouts[name].element, [*leading, *last])
        return replace(found, at=found.at[: len(leading)])

    def own(name: str, number: int, size: str) -> Axis:
        return Axis(layouts[name].shape[number], {name: layouts[name].strides[number]}, size)

    queries, out = (tensor(name, *rows, own(name, -1, str(layouts[name].shape[-1]))) for name in ("q", "out"))
    keys, values = (tensor(name, own(name, -2, "l"), own(name, -1, str(layouts[name].shape[-1]))) for name in "kv")
    mask, count = None, math.prod(axis.length for axis in rows)
    if "attn_mask" in layouts:
        last = [*rows, replace(_axis({"attn_mask": layouts["attn_mask"]}, -1, k.shape[-2]), name="l")]
        mask = tensor("attn_mask", *([axis for axis in last if axis.stride("attn_mask")] or [Axis(1, {}, "1")]))
    tiles = choose_tiles(device.target, q.element, count, q.shape[-1], v.shape[-1], shift is not None)
    points = math.prod(axis.length for axis in axes) * -(-count // tiles.rows) * -(-v.shape[-1] // tiles.columns)
    parts = _parts(device.units, tiles, points, k.shape[-2])
    late = q.element.bits == 16 and 2.0**-60 < scale < 2.0**60 and (not mask or mask.view.element is Element.BOOL)
    heads = [axis.name for axis in axes]
    kernel = Kernel(queries, keys, values, mask, out, heads, len(rows) > 1, shift, tiles, parts, late)
    inputs = [queries, keys, values, *([mask] if mask else [])]
    shape = (*(axis.length for axis in axes), count, parts, v.shape[-1] + STATE)
    sizes = (*map(str.upper, heads), " * ".join(axis.name.upper() for axis in rows), *map(str, shape[-2:]))
    return Step(
        "attention",
        kernel.text(),
        inputs,
        out,
        result,
        reals={"scale": (kernel.sum, scale * kernel.scale)},
        workspace=[Tensor("parts", Layout.of(kernel.sum, shape), sizes, ())] * (parts > 1),
        if_overlapping=kernel.text_on_copies(),
    )


def _parts(units: int, tiles: Tiles, points: int, keys: int) -> int:
    """A power of two that gives each compute unit work. Two thin workgroups fit on one."""
    wanted = units * (2 if tiles.rows <= THIN else 1) * 3 // 2 // max(points, 1)
    return 1 << max(min(wanted, keys // (tiles.keys * _LEAST_TURNS), _MOST_PARTS).bit_length() - 1, 0)


attention = Operation(_plan_attention, *_NAMES, "out")
