"""Addresses for the calls of every program, in one arena, inside the RAM limit if there is one."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gradlet.errors import GradletError
from gradlet.ir import ALIGNMENT
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.placement import live_bytes
from gradlet.memory.routine import Routine, place_routine, routine_within, smallest_routine
from gradlet.schedule.calls import calls
from gradlet.schedule.footprints import aligned
from gradlet.schedule.scheduler import Scheduler
from gradlet.train.state import State


class TooLittleRam(GradletError):
    def __init__(self, message: str, smallest: int) -> None:
        super().__init__(message)
        self.smallest = smallest


@dataclass(frozen=True)
class Overheads:
    """RAM that the generated C needs besides what the programs show."""

    state_words: Mapping[str, int] = field(default_factory=dict)
    """Further uint32_t members of the state, with their lengths. They start as zero."""
    least_arena_bytes: int = 4
    stack_bytes: int = 0
    """Beyond the allowance for a training call."""
    tight: frozenset[str] = frozenset()
    """The programs that may also be given an arena of their own, and so must not spread out in the common one."""

    @property
    def state_bytes(self) -> int:
        return 4 * sum(self.state_words.values())


@dataclass(frozen=True, eq=False)
class Plan:
    routines: Mapping[str, Routine]
    state_bytes: int
    arena_bytes: int
    stack_bytes: int
    lower_bound_bytes: int

    @property
    def ram_bytes(self) -> int:
        return self.state_bytes + self.arena_bytes + self.stack_bytes


def plan_memory(schedulers: Mapping[str, Scheduler], state: State, overheads: Overheads, ram: int | None) -> Plan:
    planner = _Planner(schedulers, state.nbytes + overheads.state_bytes, overheads, functools.cache(smallest_routine))
    plan = planner.plain() if ram is None else planner.nearest(ram)
    if ram is not None and plan.ram_bytes > ram:
        # The size named must be one that works when asked for.
        while (again := planner.nearest(plan.ram_bytes)).ram_bytes > plan.ram_bytes:
            plan = again
        raise TooLittleRam(_refusal(ram, plan, state), plan.ram_bytes)
    return plan


@dataclass(frozen=True)
class _Planner:
    schedulers: Mapping[str, Scheduler]
    state_bytes: int
    overheads: Overheads
    smallest: Callable[[Scheduler], Routine]

    def largest_first(self) -> list[tuple[str, Scheduler]]:
        return sorted(self.schedulers.items(), key=lambda pair: (pair[0] != "train", -pair[1].plain.peak))

    def plain(self) -> Plan:
        routines, arena_bytes = {}, self.overheads.least_arena_bytes
        for name, scheduler in self.largest_first():
            enough = 0 if name in self.overheads.tight else arena_bytes
            routines[name] = place_routine(scheduler, scheduler.plain, enough)
            arena_bytes = max(arena_bytes, routines[name].arena_bytes)
        return self.plan(routines)

    def nearest(self, ram: int) -> Plan:
        """The cheapest plan that fits, or else the smallest."""
        stack_bytes = max(scheduler.stack_bytes for scheduler in self.schedulers.values()) + self.overheads.stack_bytes
        while True:
            room = (ram - self.state_bytes - stack_bytes) // ALIGNMENT * ALIGNMENT
            routines, room = {}, max(room, self.overheads.least_arena_bytes)
            for name, scheduler in self.largest_first():
                routines[name] = routine_within(scheduler, room) or self.smallest(scheduler)
                room = max(room, routines[name].arena_bytes)
            plan = self.plan(routines)
            # A kernel for strips may take more stack than any for whole tensors.
            if plan.ram_bytes <= ram or plan.stack_bytes <= stack_bytes:
                return plan
            stack_bytes = plan.stack_bytes

    def plan(self, routines: Mapping[str, Routine]) -> Plan:
        least = self.overheads.least_arena_bytes
        return Plan(
            {name: routines[name] for name in self.schedulers},
            self.state_bytes,
            max(least, *(routine.arena_bytes for routine in routines.values())),
            max(routine.stack_bytes for routine in routines.values()) + self.overheads.stack_bytes,
            max(least, *(routine.lower_bound_bytes for routine in routines.values())),
        )


def _refusal(ram: int, plan: Plan, state: State) -> str:
    parts = {
        "trained weights": sum(aligned(slots.variable.tensor.nbytes) for slots in state.slots),
        "optimizer": sum(moment.nbytes for slots in state.slots for moment in slots.moments),
        "the batch's gradients": sum(slots.accumulator.nbytes for slots in state.slots if slots.accumulator),
    }
    listed = ", ".join(f"{name} {nbytes:,}" for name, nbytes in parts.items() if nbytes)
    state_parts = f" ({listed})" if listed else ""
    remedies = [f"use --ram {plan.ram_bytes}"]
    if state.trained:
        remedies.append("train less (`gradlet inspect --suggest` chooses what)")
    if parts["optimizer"] or parts["the batch's gradients"]:
        remedies.append("use --optimizer sgd --batch-size 1, which keeps only the weights")
    return (
        f"ram: {ram:,} B is too little; the smallest size that works is {plan.ram_bytes:,} B: "
        f"state {plan.state_bytes:,}{state_parts}, "
        f"arena {plan.arena_bytes:,}{_fullest(plan)}, stack {plan.stack_bytes:,}; {', or '.join(remedies)}"
    )


def _fullest(plan: Plan) -> str:
    routine = max(plan.routines.values(), key=lambda each: each.arena_bytes)
    live = live_bytes(list(lifetimes(routine.steps).values()))
    nodes = [(int(nbytes), call.node) for nbytes, (call, _) in zip(live, calls(routine.steps), strict=False)]
    _, node = max((pair for pair in nodes if pair[1].source), key=lambda pair: pair[0], default=(0, None))
    if not node or routine.arena_bytes < plan.arena_bytes:
        return ""
    return f" (fullest at {node.source}, {'forward' if node.is_forward else 'backward'} pass)"
