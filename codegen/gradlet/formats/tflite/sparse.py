"""Sparse constants. The tensor is cut into blocks, and its axes are walked in some order, each whole or by index."""

import math

import numpy as np

from gradlet.formats.tflite.file import Table
from gradlet.ir import Array, Tensor, check_size, limits, require

_DENSE = 0


def positions(sparsity: Table, declared: Tensor) -> Array:
    """For each stored value, its flat index in the dense tensor."""
    check_size(declared)
    damaged, rank = f"the sparse layout of {declared.name!r} is damaged", declared.rank
    levels, order, blocked = sparsity.dimMetadata or [], _list(sparsity.traversalOrder), _list(sparsity.blockMap)
    require(declared.size and len(levels) == len(order) == rank + len(blocked) <= 2 * limits.MAX_RANK, damaged)
    require(sorted(order) == list(range(len(order))) and max(order[:rank], default=-1) < rank, damaged)
    require(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked), damaged)
    # Behind the tensor's own axes come those inside a block.
    extents, strides = list(declared.shape), [math.prod(declared.shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        size = levels[order.index(inner)].denseSize
        require(size > 0 and extents[axis] % size == 0, damaged)
        extents.append(size)
        strides.append(strides[axis])
        extents[axis] //= size
        strides[axis] *= size
    found = np.zeros(1, np.int64)
    for level, axis in zip(levels, order, strict=True):
        if level.format == _DENSE:
            require(level.denseSize == extents[axis], damaged)
            found = np.add.outer(found, strides[axis] * np.arange(extents[axis])).reshape(-1)
            continue
        segments, indices = _numbers(level.arraySegments), _numbers(level.arrayIndices)
        counts = np.diff(segments)
        require(len(segments) == len(found) + 1 and segments[0] == 0 and segments[-1] == len(indices), damaged)
        require(np.all((counts >= 0) & (counts <= extents[axis])), damaged)
        require(np.all((indices >= 0) & (indices < extents[axis])), damaged)
        found = np.repeat(found, counts) + strides[axis] * indices
    return found


def densified(sparsity: Table, declared: Tensor, stored: memoryview) -> memoryview:
    where, dense = positions(sparsity, declared), np.zeros(declared.size, declared.dtype)
    fits = len(stored) == len(where) * dense.itemsize
    require(fits, f"the data of {declared.name!r} do not fit its sparse layout, so the file is damaged")
    dense[where] = np.frombuffer(stored, dense.dtype)
    return memoryview(dense.tobytes())


def compressed(sparsity: Table, declared: Tensor, values: Array) -> Array | None:
    """What to store in the same layout. None if it has no place for some value."""
    kept = values.reshape(-1)[positions(sparsity, declared)]
    return kept if np.count_nonzero(kept) == np.count_nonzero(values) else None


def _list(vector: Array | None) -> list[int]:
    return [] if vector is None else list(vector[: 2 * limits.MAX_RANK + 1].tolist())


def _numbers(vector: Table) -> Array:
    return np.zeros(0, np.int64) if vector is None or vector.values is None else vector.values.astype(np.int64)
