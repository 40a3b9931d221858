"""One program's calls: in the order with the lowest peak, or with work traded for room until they fit a budget."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gradlet.ir import Graph, Node, Tensor
from gradlet.kernels.kernel import Kernel
from gradlet.kernels.legalize import Lowered, legalize
from gradlet.schedule.buffers import assign_buffers
from gradlet.schedule.calls import Statement
from gradlet.schedule.footprints import Footprints
from gradlet.schedule.order import order_for_peak
from gradlet.schedule.recompute import Recomputer
from gradlet.schedule.row_tiling import RowTiler, TiledRun
from gradlet.schedule.saved import without_idle_stand_ins
from gradlet.targets.cores import Target
from gradlet.train.state import State

STACK_ALLOWANCE = 512
"""For the entry point, its list of calls, one kernel and the helpers under that."""
_USUAL_BUFFERS, _STACK_PER_BUFFER = 4, 8
"""Each further buffer of the caller's is passed on the stack, and may be spilled once more."""


@dataclass(frozen=True, eq=False)
class Proposal:
    peak: int
    nodes: Sequence[Node]
    runs: Sequence[TiledRun] = ()
    """The stretches of `nodes` that work on strips of rows."""
    recomputes: bool = False


class Scheduler:
    def __init__(self, lowered: Lowered, stand_ins: Mapping[Tensor, Tensor], state: State, target: Target) -> None:
        """`stand_ins` gives, for each mask or copy that was made to save room, the tensor that it replaces."""
        self.lowered, self.stand_ins, self.state, self.target = lowered, stand_ins, state, target
        self.footprints = Footprints(lowered)
        self.order = order_for_peak(self.footprints)
        self.nodes = self.footprints.with_views(self.order)
        self.plain = Proposal(max(self.footprints.live_bytes(self.nodes), default=0), self.nodes)
        self.callers = set(lowered.graph.inputs).difference(state.tensors())
        self.stack_bytes = self.stack_for(lowered.kernels.values())

    def search(self, budget: int) -> Proposal:
        """The least work found for a peak within the budget, or else the lowest peak."""
        ordering = self._recomputer.within(budget)
        runs = self._tiler.within(max(budget, ordering.peak))
        frozen_peak = max((run.peak for run in runs), default=0)
        if frozen_peak > max(budget, ordering.peak):
            ordering = self._recomputer.within(frozen_peak)
        nodes = self.footprints.with_views(ordering.nodes)
        return Proposal(max(frozen_peak, ordering.peak), nodes, runs, bool(ordering.drops))

    def can_reach(self, peak: int, extra_work: float) -> bool:
        """Whether a schedule has that peak, with recomputation adding at most that share to the work."""
        if self.plain.peak <= peak:
            return True
        if any(self.footprints.least_bytes(node) > peak for node in self.nodes[self._frozen_count() :]):
            return False
        return self._recomputer.can_reach(peak, extra_work) and all(r.peak <= peak for r in self._tiler.within(peak))

    def variants(self, proposal: Proposal) -> Iterator[tuple[Statement, ...]]:
        """Its calls, the quickest first: without the stand-ins that its peak does not need, and then with all."""
        nodes, runs = proposal.nodes, proposal.runs
        if proposal.peak and not proposal.recomputes:
            tiled = {tensor for node in nodes[: runs[-1].stop if runs else 0] for tensor in node.outputs}
            stand_ins = {small: tensor for small, tensor in self.stand_ins.items() if small not in tiled}
            if quick := without_idle_stand_ins(self.footprints, nodes, stand_ins, proposal.peak, self.target):
                yield self._calls(quick.graph.nodes, quick.kernels, runs)
        yield self._calls(nodes, self.lowered.kernels, runs)

    def stack_for(self, kernels: Iterable[Kernel]) -> int:
        further = _STACK_PER_BUFFER * max(len(self.callers) - _USUAL_BUFFERS, 0)
        return STACK_ALLOWANCE + further + max((kernel.stack for kernel in kernels), default=0)

    def _calls(
        self, nodes: Sequence[Node], kernels: dict[Node, Kernel], runs: Sequence[TiledRun]
    ) -> tuple[Statement, ...]:
        nodes = list(nodes)
        for run in reversed(runs):
            if run.stages:
                loop = legalize(Graph((), (), tuple(self._tiler.nodes_of(run))), self.target)
                nodes[run.start : run.stop] = loop.graph.nodes
                kernels = kernels | loop.kernels
        graph = replace(self.lowered.graph, nodes=tuple(nodes))
        return assign_buffers(replace(self.lowered, graph=graph, kernels=kernels), self.state.tensors())

    @functools.cached_property
    def _tiler(self) -> RowTiler:
        return RowTiler(self.footprints, self.nodes, self._frozen_count(), self.target)

    @functools.cached_property
    def _recomputer(self) -> Recomputer:
        tiled = set(self.nodes[: self._tiler.count])
        return Recomputer(self.footprints, self.order, sum(node in tiled for node in self.order))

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
