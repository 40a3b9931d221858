"""One routine's calls with their addresses: as they come, or squeezed into a given arena."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gradlet.ir import Graph, Node
from gradlet.ir.analyses import ALIGNMENT
from gradlet.ir.check import check
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.legalize import Lowered, legalize
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.placement import live_bytes, place
from gradlet.memory.validate import validate
from gradlet.passes.density import mark_densities
from gradlet.passes.epilogues import fuse_epilogues
from gradlet.schedule.buffers import lower
from gradlet.schedule.calls import Buffer, Step, calls
from gradlet.schedule.footprints import Footprints
from gradlet.schedule.order import order_for_peak
from gradlet.schedule.recompute import Ordering, Recomputer
from gradlet.schedule.row_tiling import RowTiler, Run
from gradlet.schedule.saved import save_less, without_idle_stand_ins
from gradlet.targets.cores import Target
from gradlet.train.state import State

STACK_ALLOWANCE = 512
"""For the entry point, its list of calls, one kernel and the helpers under that."""
_USUAL_BUFFERS, _STACK_PER_BUFFER = 4, 8
"""Each further buffer of the caller's is passed on the stack, and may be spilled once more."""
_ATTEMPTS = 4


@dataclass(frozen=True, eq=False)
class Routine:
    steps: tuple[Step, ...]
    offsets: Mapping[Buffer, int]
    arena_bytes: int
    lower_bound_bytes: int
    stack_bytes: int
    fallbacks: frozenset[int]

    def unpacked(self) -> Routine:
        """With no two buffers sharing a byte, which tests compare the packed plan with."""
        spans = lifetimes(self.steps)
        *starts, end = 0, *itertools.accumulate(interval.nbytes for interval in spans.values())
        return replace(self, offsets=dict(zip(spans, starts, strict=True)), arena_bytes=end).validated()

    def validated(self) -> Routine:
        validate(self.steps, self.offsets, self.arena_bytes)
        return self


class Draft:
    """A routine with its kernels and order chosen, before any trade of work for room."""

    def __init__(self, graph: Graph, state: State, target: Target) -> None:
        self.state, self.target = state, target
        lean, self.stand_ins = save_less(graph)
        self.legal = legalize(check(fuse_epilogues(mark_densities(lean))), target)
        self.footprints = Footprints(self.legal)
        self.order = order_for_peak(self.footprints)
        self.nodes = self.footprints.with_views(self.order)
        self.peak = max(self.footprints.live_bytes(self.nodes), default=0)
        self.callers = set(graph.inputs).difference(state.tensors())
        self.stack_bytes = self._stack_bytes(self.legal.kernels.values())

    def plain(self, enough: int = 0) -> Routine:
        """`enough` is an arena that another routine needs anyway."""
        return self._routine(self.nodes, [], self.peak, enough)

    def within(self, arena_bytes: int) -> Routine | None:
        """Aims lower while placement misses the peak that the search counted on."""
        budget = arena_bytes
        for _ in range(_ATTEMPTS):
            if self.peak <= budget:
                peak, routine = self.peak, self.plain()
            else:
                peak, runs, schedule = self._search(budget)
                if peak > budget:
                    return None
                routine = self._squeezed(peak, runs, schedule)
            if routine.arena_bytes <= arena_bytes:
                return routine
            budget = min(peak - ALIGNMENT, budget - (routine.arena_bytes - arena_bytes))
        return None

    def can_reach(self, peak: int, extra_work: float) -> bool:
        """Whether a schedule has that peak, with recomputation adding at most that share to the work."""
        if self.peak <= peak:
            return True
        if any(self.footprints.least_bytes(node) > peak for node in self.nodes[self._frozen_count() :]):
            return False
        return self._recomputer.can_reach(peak, extra_work) and all(r.peak <= peak for r in self._streamer.within(peak))

    @functools.cached_property
    def smallest(self) -> Routine:
        """`within` finds nothing for an arena just under this one's."""
        routine = self._squeezed(*self._search(0))
        while smaller := self.within(routine.arena_bytes - ALIGNMENT):
            routine = smaller
        return routine

    def _search(self, budget: int) -> tuple[int, list[Run], Ordering]:
        """The least work found for a peak within the budget, or else the lowest peak."""
        schedule = self._recomputer.within(budget)
        runs = self._streamer.within(max(budget, schedule.peak))
        frozen_peak = max((run.peak for run in runs), default=0)
        if frozen_peak > max(budget, schedule.peak):
            schedule = self._recomputer.within(frozen_peak)
        return max(frozen_peak, schedule.peak), runs, schedule

    @functools.cached_property
    def _streamer(self) -> RowTiler:
        return RowTiler(self.footprints, self.nodes, self._frozen_count(), self.target)

    def _frozen_count(self) -> int:
        """The nodes ahead of the first where a sample meets a weight that this routine trains."""
        if all(node.is_forward for node in self.nodes):
            return len(self.nodes)
        learned = {slots.variable.tensor for slots in self.state.trained}
        sampled = set(self.callers)
        for index, node in enumerate(self.nodes):
            origins = [tensors for tensors in (learned, sampled) if not tensors.isdisjoint(node.reads)]
            if len(origins) == 2 or (not node.is_forward and self.footprints.of[node].reads):
                return index
            for tensors in origins:
                tensors.update(node.outputs)
        return len(self.nodes)

    @functools.cached_property
    def _recomputer(self) -> Recomputer:
        streamed = set(self.nodes[: self._streamer.count])
        return Recomputer(self.footprints, self.order, sum(node in streamed for node in self.order))

    def _squeezed(self, peak: int, runs: Sequence[Run], schedule: Ordering) -> Routine:
        return self._routine(self.footprints.with_views(schedule.nodes), runs, None if schedule.drops else peak, 0)

    def _routine(self, nodes: Sequence[Node], runs: Sequence[Run], ceiling: int | None, enough: int) -> Routine:
        """With a ceiling, it does without the masks that are not needed to stay under it."""
        lean = replace(self.legal, graph=replace(self.legal.graph, nodes=tuple(nodes)))
        streamed = {tensor for node in nodes[: runs[-1].stop if runs else 0] for tensor in node.outputs}
        stand_ins = {small: tensor for small, tensor in self.stand_ins.items() if small not in streamed}
        quick = ceiling and without_idle_stand_ins(self.footprints, nodes, stand_ins, ceiling, self.target)
        if not ceiling or not quick:
            return self._placed(lean, runs, enough)
        routine = self._placed(quick, runs, enough)
        if routine.arena_bytes <= max(ceiling, enough):
            return routine
        return min(routine, self._placed(lean, runs, enough), key=lambda each: each.arena_bytes)

    def _placed(self, legal: Lowered, runs: Sequence[Run], enough: int) -> Routine:
        nodes, kernels = list(legal.graph.nodes), dict(legal.kernels)
        for run in reversed(runs):
            if run.stages:
                loop = legalize(Graph((), (), tuple(self._streamer.nodes_of(run))), self.target)
                nodes[run.start : run.stop] = loop.graph.nodes
                kernels |= loop.kernels
        graph = replace(legal.graph, nodes=tuple(nodes))
        steps = lower(replace(legal, graph=graph, kernels=kernels), self.state.tensors())
        spans = lifetimes(steps)
        intervals = list(spans.values())
        offsets = dict(zip(spans, place(intervals, enough), strict=True))
        arena_bytes = max((offsets[buffer] + interval.nbytes for buffer, interval in spans.items()), default=0)
        stack_bytes = self._stack_bytes(call.kernel for call, _ in calls(steps))
        bound = int(live_bytes(intervals).max())
        return Routine(steps, offsets, arena_bytes, bound, stack_bytes, legal.fallbacks).validated()

    def _stack_bytes(self, kernels: Iterable[Kernel]) -> int:
        further = _STACK_PER_BUFFER * max(len(self.callers) - _USUAL_BUFFERS, 0)
        return STACK_ALLOWANCE + further + max((kernel.stack for kernel in kernels), default=0)
