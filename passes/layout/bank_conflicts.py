"""A model of the cycles that one wave's LDS accesses take."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekernel.core.index import symbol
from tilekernel.core.schedule import MAX_ACCESS_BYTES
from tilekernel.passes.layout.lds import LdsLayout
from tilekernel.passes.targets.target import Target

Positions = np.ndarray[Any, np.dtype[np.int64]]


@dataclass(frozen=True)
class Probe:
    """A sample of the accesses to a tile: for each of its axes, the positions by lane and by the lane's element."""

    at: tuple[Positions, ...]
    weight: float = 1  # how often it happens
    writes: bool = False


def accesses(probe: Probe, layout: LdsLayout, shape: tuple[int, ...], element_size: int) -> tuple[Positions, int]:
    """Byte addresses by lane and by instruction, and the bytes of each, as many as `layout` allows."""
    names = [f"at.{axis}" for axis in range(len(shape))]
    offsets = layout.offset([symbol(name) for name in names], shape).evaluate(dict(zip(names, probe.at)))
    addresses = np.broadcast_to(offsets * element_size, probe.at[0].shape)
    _, distinct = np.unique(addresses[0], return_index=True)
    addresses, width = addresses[:, distinct], element_size
    while width < MAX_ACCESS_BYTES and addresses.shape[1] % 2 == 0:
        low, high = addresses[:, ::2], addresses[:, 1::2]
        if (low % (2 * width)).any() or (high - low != width).any():
            break
        addresses, width = low, 2 * width
    return addresses, width


def served_together(probe: Probe, width: int, target: Target) -> Positions:
    """The lanes in rows, each of which moves one word for each bank at most. A short row repeats its last lane."""
    order = target.wide_read_order if width == MAX_ACCESS_BYTES and not probe.writes else range(8)
    lanes = (np.arange(0, target.wave, 32)[:, None, None] + np.array(order)[:, None] * 4 + np.arange(4)).ravel()
    rows = lanes.reshape(-1, min(target.lds_banks // max(width // 4, 1), target.wave))
    present = rows < len(probe.at[0])
    last = np.where(present, rows, 0).max(axis=1, keepdims=True)
    return np.asarray(np.where(present, rows, last)[present.any(axis=1)], np.int64)


def cycles(
    probe: Probe, layout: LdsLayout, shape: tuple[int, ...], element_size: int, target: Target
) -> tuple[int, int]:
    """The cycles taken, and those it would take with no conflicts."""
    addresses, width = accesses(probe, layout, shape, element_size)
    words, together = max(width // 4, 1), served_together(probe, width, target)
    served = addresses.T[:, together].reshape(-1, together.shape[1]) // (4 * words)
    served = np.sort(served, axis=1)
    new = np.concatenate([np.ones((len(served), 1), bool), served[:, 1:] != served[:, :-1]], axis=1)
    banks = target.lds_banks // words
    load = np.bincount((np.arange(len(served))[:, None] * banks + served % banks)[new], minlength=len(served) * banks)
    return int(load.reshape(-1, banks).max(axis=1).sum()), len(served)
