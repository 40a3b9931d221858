"""Dropping values of the forward pass, and computing them again where they are next needed.

The search walks down from the plain schedule: it finds the peak, and drops what frees the most there for the least
work. That walk does not depend on the limit, which only says where to stop; drops that proved needless are then undone.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradlet.ir import Node, Tensor
from gradlet.schedule.footprints import Footprints

_STEP = 16
"""One step of the walk takes off about this part of the peak."""
_TRIES = 6
_LONGEST = 6
"""A schedule may grow to this many times its calls, which bounds the code."""
_TRIALS, _LEAST_EFFORT = 150, 150_000
"""A search may measure this many plain schedules' worth of nodes, and this many more."""


@dataclass(frozen=True, eq=False)
class _Drop:
    losses: tuple[tuple[int, Tensor], ...]
    """From that position of the plain schedule on, the tensor has to be computed again."""
    freed: int
    cycles: int
    borders: frozenset[Tensor]
    """What it drops, and what that is computed from."""


@dataclass(frozen=True, eq=False)
class Ordering:
    nodes: list[Node]
    drops: tuple[_Drop, ...]
    positions: list[int]
    """For each node, the position in the plain schedule that it serves."""
    live: list[int]
    peak: int
    cycles: int


class Recomputer:
    def __init__(self, footprints: Footprints, nodes: Sequence[Node], start: int) -> None:
        """The nodes ahead of `start` run once, and do not count towards the peak."""
        self.footprints, self.nodes, self.start = footprints, nodes, start
        self.producers: dict[Tensor, Node] = {}
        self.deadlines: dict[Tensor, int] = {}
        changed_at = {footprints.root(x): at for at, node in enumerate(nodes) for x in node.overwritten}
        for node in nodes[start:]:
            if node.is_forward and not node.has_effect and not footprints.writes_outside(node):
                # Once its weights have been updated, a layer would give another result.
                deadline = min((changed_at.get(x, len(nodes)) for x in footprints.of[node].outside), default=len(nodes))
                self.producers.update(dict.fromkeys(node.outputs, node))
                self.deadlines.update(dict.fromkeys(node.outputs, deadline))
        self.allowance = _LEAST_EFFORT + _TRIALS * len(nodes)
        self.effort = 0
        self.walk = [self._schedule(())]
        self._walk_effort = 0

    def within(self, budget: int) -> Ordering:
        """The cheapest schedule found whose peak is within the budget, or else the one with the lowest peak."""
        while self.walk[-1].peak > budget and self._walk_on():
            pass
        budget = max(budget, self.walk[-1].peak)
        index = next(index for index, schedule in enumerate(self.walk) if schedule.peak <= budget)
        if not index:
            return self.walk[0]
        self.effort = 0
        endings = [self.walk[index], *self._finishing(self.walk[index - 1], budget)]
        return min((self._without_needless(each, budget) for each in endings), key=lambda each: each.cycles)

    def can_reach(self, budget: int, extra_work: float) -> bool:
        most_cycles = self.walk[0].cycles * (1 + extra_work)
        while self.walk[-1].peak > budget and self.walk[-1].cycles <= most_cycles and self._walk_on():
            pass
        return any(schedule.peak <= budget and schedule.cycles <= most_cycles for schedule in self.walk)

    def _walk_on(self) -> bool:
        """The walk's effort is counted apart, so that where it ends does not depend on what was asked before."""
        self.effort = self._walk_effort
        lower = self._step(self.walk[-1]) if self.effort < self.allowance else None
        self._walk_effort = self.effort if lower else self.allowance
        self.walk += [lower] if lower else []
        return lower is not None

    def _step(self, schedule: Ordering) -> Ordering | None:
        drops = sorted(self._drops(schedule), key=lambda drop: drop.cycles / drop.freed)
        batch: list[_Drop] = []
        touched: set[Tensor] = set()
        freed = 0
        for drop in drops:
            if freed * _STEP < schedule.peak and touched.isdisjoint(drop.borders):
                batch.append(drop)
                touched |= drop.borders
                freed += drop.freed
        largest = sorted(drops[_TRIES:], key=lambda drop: -drop.freed)
        singles = [[drop] for drop in drops[:_TRIES] + largest[:_TRIES]]
        for choice in [batch, *singles] if len(batch) > 1 else singles:
            for is_fleeting in (False, True):
                added = [self._fleeting(schedule, drop) for drop in choice] if is_fleeting else choice
                trial = self._schedule((*schedule.drops, *added))
                if _height(trial) < _height(schedule) and len(trial.nodes) <= _LONGEST * len(self.nodes):
                    return trial
        return None

    def _finishing(self, schedule: Ordering, budget: int) -> Iterator[Ordering]:
        """The walk's last step may free much more than is needed, where a smaller drop would be cheaper."""
        enough = (drop for drop in self._drops(schedule) if drop.freed >= schedule.peak - budget)
        for drop in sorted(enough, key=lambda drop: drop.cycles)[:_TRIES]:
            if (trial := self._schedule((*schedule.drops, drop))).peak <= budget:
                yield trial
                return

    def _without_needless(self, schedule: Ordering, budget: int) -> Ordering:
        for drop in sorted(schedule.drops, key=lambda drop: -drop.cycles):
            if self.effort > self.allowance // 3:
                break
            trial = self._schedule(tuple(other for other in schedule.drops if other is not drop))
            if trial.peak <= budget and trial.cycles <= schedule.cycles:
                schedule = trial
        return schedule

    def _schedule(self, drops: tuple[_Drop, ...]) -> Ordering:
        losses: defaultdict[int, list[Tensor]] = defaultdict(list)
        for drop in drops:
            for position, tensor in drop.losses:
                losses[position].append(tensor)
        prints, lost, cycles = self.footprints.of, set[Tensor](), 0
        nodes: list[Node] = []
        positions: list[int] = []
        for position, node in enumerate(self.nodes):
            lost.update(losses.get(position, ()))
            pending = [node]
            while pending:
                footprint = prints[pending[-1]]
                for tensor in footprint.reads:
                    if tensor in lost and position <= self.deadlines[tensor]:
                        pending.append(self.producers[tensor])
                        break
                else:
                    nodes.append(pending.pop())
                    positions.append(position)
                    lost.difference_update(footprint.writes)
                    cycles += footprint.cycles
        self.effort += len(nodes)
        live = [0] * self.start + self.footprints.live_bytes(nodes)[self.start :]
        return Ordering(nodes, drops, positions, live, max(live, default=0), cycles)

    def _drops(self, schedule: Ordering) -> Iterator[_Drop]:
        """Ways to free something at the schedule's first peak."""
        if not schedule.peak:
            return
        self.effort += len(schedule.nodes)
        peak, lives = schedule.live.index(schedule.peak), _Lives(self.footprints, schedule.nodes)
        after = schedule.positions[peak] + 1
        running = self.footprints.of[schedule.nodes[peak]]
        for tensor in self.producers:
            use = lives.next_read(tensor, peak)
            if use is None or schedule.positions[use] < after or tensor in (*running.reads, *running.writes):
                continue
            size, seen = self.footprints.sizes[tensor], set()
            # Either from what is kept anyway, or from something much smaller that is kept in its place.
            for small in (0, size // 2):
                dropped, kept, borders = self._ancestry(tensor, small, lives, peak, use, schedule.positions[use])
                if dropped and kept < size and len(dropped) not in seen:
                    seen.add(len(dropped))
                    cycles = sum(self.footprints.of[self.producers[each]].cycles for each in dropped)
                    yield _Drop(tuple((after, each) for each in dropped), size - kept, cycles, borders)

    def _ancestry(
        self, tensor: Tensor, small: int, lives: _Lives, peak: int, use: int, position: int
    ) -> tuple[list[Tensor], int, frozenset[Tensor]]:
        """What must be computed again for the tensor, the bytes newly kept to do so, and all that this touches."""
        dropped, kept, seen, pending = [], 0, {tensor}, [tensor]
        while pending:
            current = pending.pop()
            size = self.footprints.sizes[current]
            if size <= small or self.deadlines.get(current, -1) < position:
                kept += size
                continue
            dropped.append(current)
            for source in self.footprints.of[self.producers[current]].reads:
                if source not in seen:
                    seen.add(source)
                    if lives.next_read(source, peak) is None and lives.next_read(source, use) is None:
                        pending.append(source)
        self.effort += len(dropped) // 2
        return dropped, kept, frozenset(seen)

    def _fleeting(self, schedule: Ordering, drop: _Drop) -> _Drop:
        """The same drop, but what is computed on the way to the tensor is not kept for later readers."""
        (after, tensor), *ancestors = drop.losses
        first = bisect.bisect_left(schedule.positions, after)
        prints = self.footprints.of
        use = next(at for at in range(first, len(schedule.nodes)) if tensor in prints[schedule.nodes[at]].reads)
        again = tuple((schedule.positions[use] + 1, ancestor) for _, ancestor in ancestors)
        return _Drop(drop.losses + again, drop.freed, drop.cycles, drop.borders)


def _height(schedule: Ordering) -> tuple[int, int]:
    return schedule.peak, schedule.live.count(schedule.peak)


class _Lives:
    def __init__(self, footprints: Footprints, nodes: Sequence[Node]) -> None:
        self.events: defaultdict[Tensor, list[int]] = defaultdict(list)
        """Twice the index of each node that touches a tensor, plus one where it writes."""
        for index, node in enumerate(nodes):
            for tensor in footprints.of[node].reads:
                self.events[tensor].append(2 * index)
            for tensor in footprints.of[node].writes:
                self.events[tensor].append(2 * index + 1)

    def next_read(self, tensor: Tensor, index: int) -> int | None:
        """If the tensor is in the arena when that node starts, the first node from there on to read it."""
        events = self.events[tensor]
        found = bisect.bisect_left(events, 2 * index)
        return events[found] // 2 if found < len(events) and events[found] % 2 == 0 else None
