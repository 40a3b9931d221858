"""Gives intervals of known size an offset each. It knows nothing of graphs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradlet.ir import Array
from gradlet.memory.lifetimes import Interval


def live_bytes(intervals: Sequence[Interval]) -> Array:
    """How much is in use during each call. No placement can beat the peak of this."""
    changes = np.zeros(max((interval.last for interval in intervals), default=0) + 2, np.int64)
    for interval in intervals:
        changes[interval.first] += interval.nbytes
        changes[interval.last + 1] -= interval.nbytes
    return np.cumsum(changes)[:-1]


def place(intervals: Sequence[Interval]) -> list[int]:
    """Lowest-fit in a few orders, stopping at the first that meets the lower bound."""
    if not intervals:
        return []
    first, last, size = np.array([(i.first, i.last, i.nbytes) for i in intervals]).T
    bound, best = live_bytes(intervals).max(), None
    for keys in ((first, -size), (-size, first - last), (-size, first), (-size, -last)):
        offsets = _lowest_fit(first, last, size, np.lexsort(keys))
        if best is None or (offsets + size).max() < (best + size).max():
            best = offsets
        if (best + size).max() == bound:
            break
    assert best is not None
    return [int(offset) for offset in best]


def _lowest_fit(first: Array, last: Array, size: Array, order: Array) -> Array:
    offsets = np.full(len(size), -1)
    for index in order:
        rivals = np.flatnonzero((offsets >= 0) & (first <= last[index]) & (last >= first[index]))
        rivals = rivals[np.argsort(offsets[rivals])]
        floors = np.concatenate([[0], np.maximum.accumulate(offsets[rivals] + size[rivals])])
        gaps = np.flatnonzero(offsets[rivals] - floors[:-1] >= size[index])
        offsets[index] = floors[gaps[0] if gaps.size else -1]
    return offsets
