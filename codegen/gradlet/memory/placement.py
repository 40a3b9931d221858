"""Gives intervals of known size an offset each. It knows nothing of graphs."""

import random
from collections.abc import Iterable, Sequence

import numpy as np

from gradlet.ir import Array
from gradlet.memory.lifetimes import Interval

_LONG = 256
"""Intervals of more calls than this are simply stacked, which keeps the time linear in deep models."""
_EFFORT, _LEAST_PASSES = 600_000, 8
"""How many pairs of intervals the search may look at, though it always makes a few passes."""
_PATIENCE = 25


def live_bytes(intervals: Sequence[Interval]) -> Array:
    """How much is in use during each call. No placement can beat the peak of this."""
    changes = np.zeros(max((interval.last for interval in intervals), default=0) + 2, np.int64)
    for interval in intervals:
        changes[interval.first] += interval.nbytes
        changes[interval.last + 1] -= interval.nbytes
    return np.cumsum(changes)[:-1]


def place(intervals: Sequence[Interval], enough: int = 0) -> list[int]:
    """Stops at the lower bound, at a height of `enough`, or when its effort is spent.

    Lowest-fit in the right order is optimal. So after a few usual orders, it moves what sticks out to an earlier turn.
    """
    live = live_bytes(intervals)
    goal = max(int(live.max()), enough)
    packer = _Packer(intervals, len(live))
    pressure = {index: int(live[each.first : each.last + 1].max()) for index, each in packer.loose.items()}
    keys = (
        lambda index, each: (-each.nbytes, each.first),
        lambda index, each: (each.first - each.last, -each.nbytes),
        lambda index, each: (-pressure[index], each.first - each.last),
        lambda index, each: (each.first, -each.nbytes),
        lambda index, each: (-each.last, -each.nbytes),
    )
    starts = [[i for _, i in sorted((key(i, each), i) for i, each in packer.loose.items())] for key in keys]
    # Only random() is promised to repeat in every version of Python.
    chance = random.Random(0).random
    best: tuple[int, list[int]] | None = None
    tried: list[tuple[int, list[int], list[int]]] = []
    for turn in range(max(_EFFORT // packer.effort, _LEAST_PASSES)):
        if turn < len(starts):
            order = starts[turn]
        else:
            rounds, age = divmod(turn - len(starts), _PATIENCE)
            _, order, offsets = tried[-1] if age else sorted(tried[: len(starts)])[rounds % len(starts)]
            turns = {i: at * (chance() if offsets[i] + intervals[i].nbytes > goal else 1) for at, i in enumerate(order)}
            order = sorted(order, key=turns.__getitem__)
        offsets = packer.lowest_fit(order)
        height = max((offset + each.nbytes for offset, each in zip(offsets, intervals, strict=True)), default=0)
        tried[len(starts) :] = [(height, order, offsets)]
        best = min(best or (height, offsets), (height, offsets))
        if height <= goal:
            break
    assert best
    return best[1]


class _Packer:
    def __init__(self, intervals: Sequence[Interval], calls: int) -> None:
        self.sizes = [each.nbytes for each in intervals]
        self.loose = dict(enumerate(intervals))
        self.floors = [0] * len(intervals)
        skyline = np.zeros(calls, np.int64)
        for index, each in sorted(self.loose.items(), key=lambda pair: pair[1].first - pair[1].last):
            self.floors[index] = int(skyline[each.first : each.last + 1].max())
            if each.last - each.first > _LONG and calls > 2 * _LONG:
                skyline[each.first : each.last + 1] = self.floors[index] + each.nbytes
                del self.loose[index]
        self.rivals: list[list[int]] = [[] for _ in intervals]
        open_ones: list[int] = []
        for index, each in sorted(self.loose.items(), key=lambda pair: pair[1].first):
            open_ones = [other for other in open_ones if intervals[other].last >= each.first]
            for other in open_ones:
                self.rivals[other].append(index)
            self.rivals[index] += open_ones
            open_ones.append(index)
        self.effort = 20 + sum(10 + len(rivals) for rivals in self.rivals)

    def lowest_fit(self, order: Iterable[int]) -> list[int]:
        offsets = list(self.floors)
        placed: dict[int, tuple[int, int]] = {}
        for index in order:
            offset, size = offsets[index], self.sizes[index]
            for start, end in sorted([placed[other] for other in self.rivals[index] if other in placed]):
                if start >= offset + size:
                    break
                if end > offset:
                    offset = end
            offsets[index], placed[index] = offset, (offset, offset + size)
        return offsets
