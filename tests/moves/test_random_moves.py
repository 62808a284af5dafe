"""Random ranks, views, types and schedules against NumPy. `--seeds N` runs more of them."""

import numpy as np

import tilekernel as tk
from moves.random_images import random_image
from moves.random_moves import random_move
from tilekernel.passes.targets.table import TARGETS
from tilekernel.runtime.devices import open_device


def test_random_move(device, seed):
    target = open_device(device).target
    move = random_move(f"{target} {seed}", TARGETS[target].engines)
    tk.loads(move.source, device=device).move(move.src, dst=move.dst)
    assert np.array_equal(move.arena, move.want), move


def test_random_image(some_device, seed):
    target = open_device(some_device).target
    move = random_image(f"{target} {seed}", TARGETS[target].engines)
    tk.loads(move.source, device=some_device).move(move.src, dst=move.dst)
    assert np.array_equal(move.arena, move.want), move
