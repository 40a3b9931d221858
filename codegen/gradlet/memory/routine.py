"""One routine's calls with their addresses: as they come, or squeezed into a given arena."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gradlet.ir import ALIGNMENT
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.placement import live_bytes, place
from gradlet.memory.validate import validate
from gradlet.schedule.calls import Buffer, Statement, calls
from gradlet.schedule.scheduler import Proposal, Scheduler

_ATTEMPTS = 4


@dataclass(frozen=True, eq=False)
class Routine:
    steps: tuple[Statement, ...]
    offsets: Mapping[Buffer, int]
    arena_bytes: int
    lower_bound_bytes: int
    stack_bytes: int
    fallbacks: frozenset[int]


def place_routine(scheduler: Scheduler, proposal: Proposal, enough: int = 0) -> Routine:
    """The first variant that keeps to its peak, or else the smallest. `enough` is an arena that is needed anyway."""
    tried = []
    for steps in scheduler.variants(proposal):
        spans = lifetimes(steps)
        intervals = list(spans.values())
        offsets = dict(zip(spans, place(intervals, enough), strict=True))
        arena_bytes = max((offsets[buffer] + interval.nbytes for buffer, interval in spans.items()), default=0)
        stack_bytes = scheduler.stack_for(call.kernel for call, _ in calls(steps))
        bound, fallbacks = int(live_bytes(intervals).max()), scheduler.lowered.fallbacks
        validate(steps, offsets, arena_bytes)
        tried.append(Routine(steps, offsets, arena_bytes, bound, stack_bytes, fallbacks))
        if arena_bytes <= max(proposal.peak, enough):
            break
    return min(tried, key=lambda routine: routine.arena_bytes)


def routine_within(scheduler: Scheduler, arena_bytes: int) -> Routine | None:
    """Aims lower while placement misses the peak that the search counted on."""
    budget = arena_bytes
    for _ in range(_ATTEMPTS):
        proposal = scheduler.plain if scheduler.plain.peak <= budget else scheduler.search(budget)
        if proposal.peak > budget:
            return None
        routine = place_routine(scheduler, proposal)
        if routine.arena_bytes <= arena_bytes:
            return routine
        budget = min(proposal.peak - ALIGNMENT, budget - (routine.arena_bytes - arena_bytes))
    return None


def smallest_routine(scheduler: Scheduler) -> Routine:
    """`routine_within` finds nothing for an arena just under this one's."""
    routine = place_routine(scheduler, scheduler.search(0))
    while smaller := routine_within(scheduler, routine.arena_bytes - ALIGNMENT):
        routine = smaller
    return routine
