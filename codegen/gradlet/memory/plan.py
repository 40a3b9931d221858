"""The back half of the pipeline: from programs to calls with addresses, inside the RAM limit if there is one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from gradlet.errors import GradletError
from gradlet.ir import Graph
from gradlet.ir.check import check
from gradlet.lowering.legalize import legalize
from gradlet.lowering.lower import lower
from gradlet.lowering.schedule import Buffer, Step, calls
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.placement import live_bytes, place
from gradlet.memory.saved import save_less
from gradlet.memory.validate import validate
from gradlet.passes.epilogues import fuse_epilogues
from gradlet.targets import Target
from gradlet.training.programs import Program
from gradlet.training.state import State

STACK_ALLOWANCE = 512
"""For the entry point, its list of calls, one kernel and the helpers under that."""


@dataclass(frozen=True, eq=False)
class Routine:
    steps: tuple[Step, ...]
    offsets: Mapping[Buffer, int]
    arena_bytes: int
    lower_bound_bytes: int
    stack_bytes: int
    fallbacks: frozenset[int]


@dataclass(frozen=True)
class Overheads:
    """RAM that the generated C needs besides what the programs show."""

    state_bytes: int = 0
    least_arena_bytes: int = 4
    stack_bytes: int = 0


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


def plan_memory(
    programs: Mapping[str, Program],
    state: State,
    target: Target,
    overheads: Overheads,
    ram: int | None,
    reuse: bool = True,
) -> Plan:
    """Without `reuse` no two buffers share a byte, which tests compare the packed plan with."""
    routines = {name: plan_routine(program.graph, state, target, reuse) for name, program in programs.items()}
    plan = Plan(
        routines,
        state.nbytes + overheads.state_bytes,
        max(overheads.least_arena_bytes, *(routine.arena_bytes for routine in routines.values())),
        max(routine.stack_bytes for routine in routines.values()) + overheads.stack_bytes,
        max(overheads.least_arena_bytes, *(routine.lower_bound_bytes for routine in routines.values())),
    )
    if ram is not None and plan.ram_bytes > ram:
        raise GradletError(
            f"ram: {ram:,} B is too little; this needs {plan.ram_bytes:,} B "
            f"(state {plan.state_bytes:,}, arena {plan.arena_bytes:,}, stack {plan.stack_bytes:,})"
        )
    return plan


def plan_routine(graph: Graph, state: State, target: Target, reuse: bool = True) -> Routine:
    legal = legalize(check(fuse_epilogues(save_less(graph))), target)
    steps = lower(legal, state.tensors())
    spans = lifetimes(steps)
    intervals = list(spans.values())
    starts = place(intervals) if reuse else [0, *itertools.accumulate(interval.nbytes for interval in intervals)]
    offsets = dict(zip(spans, starts, strict=False))
    arena_bytes = max((offsets[buffer] + interval.nbytes for buffer, interval in spans.items()), default=0)
    validate(steps, offsets, arena_bytes)
    stack_bytes = STACK_ALLOWANCE + max((call.kernel.stack for call, _ in calls(steps)), default=0)
    return Routine(steps, offsets, arena_bytes, int(live_bytes(intervals).max()), stack_bytes, legal.fallbacks)
