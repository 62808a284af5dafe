"""Random arguments for a random kernel: sizes, strides, alignment, shared memory and values."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
from moves.random_moves import random_view

_SMALL_SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 31, 32, 33, 64]
_ALIGNMENT = 256


@dataclass(frozen=True)
class Draw:
    """All that settles one call's arguments."""

    numbers: dict[str, int]  # the sizes, and the scalar `k`
    layouts: dict[str, int]  # a seed for each tensor
    aliased: bool

    @staticmethod
    def first(rng, interface, kernel):
        sizes = [rng.choice(_SMALL_SIZES) for _ in interface.sizes]
        if rng.random() < 0.45:
            sizes = [max(size, 1) for size in sizes]
            while math.prod(sizes) < kernel.most_elements:
                axis = rng.randrange(len(sizes))
                sizes[axis] += rng.choice([sizes[axis], sizes[axis] // 2, 1]) if sizes[axis] > 3 or axis == 0 else 0
        while math.prod(sizes) > 2 * kernel.most_elements:
            sizes[sizes.index(max(sizes))] //= 2
        if kernel.tile:
            sizes = [rng.choice([length, 2 * length, rng.randint(1, 3 * length)]) for length in kernel.tile]
        numbers = dict(zip(interface.sizes, sizes)) | {"k": rng.randint(-3, 9)}
        plain = rng.random() < 0.3
        layouts = {p.name: 0 if plain else rng.getrandbits(32) for p in interface.parameters if p.shape is not None}
        sharing = 0.8 if "shared" in kernel.roles.values() else 0.3
        return Draw(numbers, layouts, kernel.may_alias and rng.random() < sharing)

    def varied(self, rng):
        """A near one, which the same variant may well serve."""
        numbers, layouts = dict(self.numbers), dict(self.layouts)
        for _ in range(rng.randint(1, 2)):
            name = rng.choice(list(numbers))
            old = numbers[name]
            numbers[name] = max(rng.choice([old + 1, old - 1, old + 4, old + 16, old - 16, old // 2, old * 2, 1, 0]), 0)
        if rng.random() < 0.4:
            layouts[rng.choice(list(layouts))] = rng.getrandbits(32)
        return replace(self, numbers=numbers, layouts=layouts)


class Arguments:
    """Tensors are views of arenas of bytes, so that a write beside one shows."""

    def __init__(self, interface, roles, draw):
        self.draw, self.views, self.arenas = draw, {}, {}
        needs, values = {}, np.random.default_rng(list(map(abs, draw.numbers.values())))
        for parameter in (p for p in interface.parameters if p.shape is not None):
            name, dtype, role = parameter.name, parameter.type.dtype, roles.get(parameter.name)
            shape = [extent.evaluate(draw.numbers) for extent in parameter.shape]
            view, nbytes = _view(draw.layouts[name], shape, dtype, parameter.dense_axes)
            arena = f"{parameter.declared_type} {role}" if draw.aliased and role in (None, "shared") else name
            role = "nibbles" if parameter.is_packed and role in (None, "shared") else role
            needs[arena] = dtype, role, max(nbytes, needs.get(arena, (0,))[-1])
            self.views[name] = arena, view
        for arena, (dtype, role, nbytes) in needs.items():
            count, low = nbytes // dtype.itemsize, 0 if dtype.kind in "ub" else -3
            if role == "nibbles":
                numbers = values.integers(256, size=count)
            elif dtype.name == "float8_e8m0fnu":
                numbers = 2.0 ** values.integers(-1, 4, count)
            elif role == "distinct":
                numbers = values.permutation(count) - 2
            else:
                numbers = values.integers(
                    low, {"positions": 20, "small": 4, "shared": 4}.get(role, 2 if dtype.kind == "b" else 9), count
                )
            self.arenas[arena] = numbers.astype(dtype)
            if role == "positions":
                extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 2 + 2], dtype)
                self.arenas[arena][values.integers(count, size=count // 12)] = values.choice(extremes, count // 12)

    def copy(self):
        """Fresh arenas by name, and the arguments of a call on them."""
        arenas = {name: _aligned_copy(arena) for name, arena in self.arenas.items()}
        tensors = {name: view(arenas[arena].view(np.uint8)) for name, (arena, view) in self.views.items()}
        return arenas, tensors | self.draw.numbers | {"s": float(self.draw.numbers["k"] % 2)}


def _view(seed, shape, dtype, dense_axes):
    if seed and dense_axes:
        rng, block = random.Random(seed), math.prod(shape[-dense_axes:])
        rows, pitch, start = (
            math.prod(shape[:-dense_axes]),
            block + rng.choice([0, 0, 1, 16]),
            rng.choice([0, 1, 3, 16]),
        )

        def view(arena):
            return arena.view(dtype)[start : start + rows * pitch].reshape(rows, pitch)[:, :block].reshape(shape)

        return view, (start + rows * pitch + 8) * dtype.itemsize
    if seed:
        return random_view(random.Random(seed), shape, dtype)
    count = math.prod(shape)
    return lambda arena: arena.view(dtype)[:count].reshape(shape), (count + 8) * dtype.itemsize


def _aligned_copy(array):
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % _ALIGNMENT :][: array.nbytes].view(array.dtype)
    copy[...] = array
    return copy
