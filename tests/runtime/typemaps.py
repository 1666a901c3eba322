"""Random datatypes, each with the plain list of bytes that the standard says it stands for."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np


class Model(NamedTuple):
    datatype: Any
    elements: list  # (offset, size), in packed order
    marks: tuple | None  # the bounds, if they were set
    lb: int
    extent: int

    def bytes(self, count):
        """The offset of each packed byte of so many items."""
        item = [offset + byte for offset, size in self.elements for byte in range(size)]
        return np.add.outer(np.arange(count) * self.extent, np.array(item, int)).ravel()


def placed(datatype, copies, marks=None, pad=False):
    """The model of a type that has each ``(offset, model)`` of the copies."""
    elements = [(at + offset, size) for at, old in copies for offset, size in old.elements]
    marked = [(at + old.lb, at + old.lb + old.extent) for at, old in copies if old.marks]
    filled = [(at + old.lb, at + old.lb + old.extent) for at, old in copies if old.elements]
    edges = [marks] if marks else marked or filled or [(0, 0)]
    lb, ub = min(low for low, _ in edges), max(high for _, high in edges)
    if pad and not marked:
        ub += (lb - ub) % max((size for _, size in elements), default=1)
    return Model(datatype, elements, (lb, ub) if marks or marked else None, lb, ub - lb)


def random_model(MPI, rng, depth):
    if depth == 0:
        basic = rng.choice([MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE])
        return Model(basic, [(0, basic.size)], None, 0, basic.size)
    make = rng.choice([vector, vector, indexed, struct, resized, subarray, darray])
    return make(MPI, rng, lambda: random_model(MPI, rng, rng.randrange(depth // 2, depth)))


def blocks(starts, lengths, olds):
    return [
        (start + item * old.extent, old)
        for start, length, old in zip(starts, lengths, olds, strict=False)
        for item in range(length)
    ]


def vector(MPI, rng, draw):
    old, count, length = draw(), rng.randint(0, 6), rng.randint(0, 4)
    stride = rng.choice([length, rng.randint(-8, 8)])
    made, step = rng.choice(
        [
            (old.datatype.Create_vector(count, length, stride), stride * old.extent),
            (old.datatype.Create_hvector(count, length, stride * 9), stride * 9),
            (old.datatype.Create_contiguous(count * length).Dup(), length * old.extent),
        ]
    )
    starts = [block * step for block in range(count)]
    return placed(made, blocks(starts, [length] * count, [old] * count))


def indexed(MPI, rng, draw):
    old, starts = draw(), rng.sample(range(-20, 40, 4), rng.randint(0, 5))
    lengths, length = [rng.randint(0, 4) for _ in starts], rng.randint(1, 4)
    made, lengths, unit = rng.choice(
        [
            (old.datatype.Create_indexed(lengths, starts), lengths, old.extent),
            (old.datatype.Create_hindexed(lengths, starts), lengths, 1),
            (old.datatype.Create_indexed_block(length, starts), [length] * 5, old.extent),
            (old.datatype.Create_hindexed_block(length, starts), [length] * 5, 1),
        ]
    )
    return placed(made, blocks([start * unit for start in starts], lengths, [old] * 5))


def struct(MPI, rng, draw):
    olds = [draw() for _ in range(rng.randint(1, 4))]
    starts, lengths = rng.sample(range(-50, 400), len(olds)), [rng.randint(0, 3) for _ in olds]
    made = MPI.Datatype.Create_struct(lengths, starts, [old.datatype for old in olds])
    return placed(made, blocks(starts, lengths, olds), pad=True)


def resized(MPI, rng, draw):
    old, lb = draw(), rng.randint(-9, 9)
    extent = rng.choice([old.datatype.true_extent, rng.randint(-30, 90)])
    return placed(old.datatype.Create_resized(lb, extent), [(0, old)], (lb, lb + extent))


def of_array(made, old, sizes, chosen, is_c):
    """`chosen` has the indices to take along each axis."""
    if not is_c:
        sizes, chosen = sizes[::-1], chosen[::-1]
    flat = [int(np.ravel_multi_index(each, sizes)) for each in itertools.product(*chosen)]
    copies = [(position * old.extent, old) for position in flat]
    return placed(made, copies, (0, math.prod(sizes) * old.extent))


def subarray(MPI, rng, draw):
    old, is_c = draw(), rng.random() < 0.5
    sizes = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
    lengths = [rng.randint(1, size) for size in sizes]
    starts = [rng.randint(0, size - length) for size, length in zip(sizes, lengths, strict=True)]
    order = MPI.ORDER_C if is_c else MPI.ORDER_F
    made = old.datatype.Create_subarray(sizes, lengths, starts, order)
    chosen = [range(start, start + length) for start, length in zip(starts, lengths, strict=True)]
    return of_array(made, old, sizes, chosen, is_c)


def darray(MPI, rng, draw):
    old, is_c = draw(), rng.random() < 0.5
    sizes, grid = [rng.randint(1, 8), rng.randint(1, 8)], [rng.randint(1, 3), rng.randint(1, 3)]
    rank = rng.randrange(math.prod(grid))
    kinds, wishes, chosen = [], [], []
    for size, ranks, position in zip(sizes, grid, divmod(rank, grid[1]), strict=True):
        least = math.ceil(size / ranks)
        kind, wish, block = rng.choice(
            [
                (MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_DFLT_DARG, least),
                (MPI.DISTRIBUTE_BLOCK, least + 1, least + 1),
                (MPI.DISTRIBUTE_CYCLIC, MPI.DISTRIBUTE_DFLT_DARG, 1),
                (MPI.DISTRIBUTE_CYCLIC, 3, 3),
                *[(MPI.DISTRIBUTE_NONE, MPI.DISTRIBUTE_DFLT_DARG, size)] * (ranks == 1),
            ]
        )
        kinds.append(kind)
        wishes.append(wish)
        chosen.append([each for each in range(size) if each // block % ranks == position])
    order = MPI.ORDER_C if is_c else MPI.ORDER_F
    made = old.datatype.Create_darray(math.prod(grid), rank, sizes, kinds, wishes, grid, order)
    return of_array(made, old, sizes, chosen, is_c)


class Sample(NamedTuple):
    """`count` items of a committed type, at `offsets` of a buffer of `length` bytes."""

    datatype: Any
    count: int
    offsets: np.ndarray
    length: int

    def filled(self, seed):
        return np.random.default_rng(seed).integers(1, 256, self.length, np.uint8)

    def holding(self, packed):
        memory = np.zeros(self.length, np.uint8)
        memory[self.offsets] = packed
        return memory


def random_sample(MPI, rng, size, ascending=False):
    """Of about `size` bytes, none of which is named twice."""
    while True:
        model = random_model(MPI, rng, rng.randint(1, 3))
        count = max(size // max(model.datatype.size, 1), 1)
        offsets = model.bytes(min(count, 40))
        steps = np.diff(offsets if ascending else np.sort(offsets))
        if not len(offsets) or (steps <= 0).any() or count * abs(model.extent) > 50 * size:
            continue
        offsets = model.bytes(count)
        shift = max(-int(offsets.min()), 0)
        if np.bincount(offsets + shift).max() == 1:
            shifted = model.datatype.Create_hindexed([1], [shift]).Commit()
            return Sample(shifted, count, offsets + shift, int(offsets.max()) + shift + 1)
