"""Keeping less for the backward pass: a bit instead of a value, an index instead of a window, a slice alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet.ir import Bounds, Builder, Graph, Node, Phase, Tensor
from gradlet.ir.analyses import ViewRoots
from gradlet.kernels.kernel import Kernel, find_kernel
from gradlet.kernels.legalize import Lowered
from gradlet.ops.elementwise import Convert, Gate, Mask
from gradlet.ops.movement import Slice
from gradlet.ops.pool import MaxPoolIndex
from gradlet.schedule.footprints import Footprints, scratch_bytes, work
from gradlet.targets.cores import Target


def save_less(graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Also gives, for each mask and copy that it adds, the tensor that this stands in for."""
    saver = _Saver(graph)
    nodes = [kept for node in graph.nodes for kept in saver.rewritten(node)]
    listed = tuple(each for node in nodes for each in (node, *saver.after[node]))
    return replace(graph, nodes=listed), {small: tensor for (tensor, _), small in saver.stand_ins.items()}


class _Saver:
    def __init__(self, graph: Graph) -> None:
        self.views = ViewRoots(graph.nodes)
        self.root = self.views.root
        self.producers: dict[Tensor, Node] = {}
        self.last_readers: dict[Tensor, Node] = {}
        self.after: defaultdict[Node, list[Node]] = defaultdict(list)
        self.stand_ins: dict[tuple[Tensor, Bounds | None], Tensor] = {}
        for node in graph.nodes:
            if node.is_forward:
                self.producers.update(dict.fromkeys(node.outputs, node))
                self.last_readers.update(dict.fromkeys(map(self.root, (*node.reads, *node.outputs)), node))
        needed: defaultdict[Tensor, dict[Tensor, int]] = defaultdict(dict)
        for node in graph.nodes:
            if not node.is_forward and not isinstance(node.op, MaxPoolIndex | Mask):
                for tensor in node.inputs[:1] if isinstance(node.op, Gate) else node.reads:
                    part = node.output if isinstance(node.op, Slice) else tensor
                    needed[self.root(tensor)][part] = part.nbytes
        self.kept_anyway = {root for root, parts in needed.items() if sum(parts.values()) >= root.nbytes}

    def can_go(self, tensor: Tensor) -> bool:
        root = self.root(tensor)
        return tensor in self.producers and root in self.producers and root not in self.kept_anyway

    def rewritten(self, node: Node) -> list[Node]:
        if node.is_forward or not node.inputs:
            return [node]
        x = node.inputs[0]
        is_summary = isinstance(node.op, MaxPoolIndex) or (isinstance(node.op, Mask | Slice) and self.can_go(x))
        if is_summary and x in self.producers and not node.epilogue:
            host = self.producers[x] if isinstance(node.op, Mask) else self.last_readers[self.root(x)]
            self.after[host].append(replace(node, phase=Phase.FORWARD))
            self.producers[node.output] = host
            self.last_readers[node.output] = host
            if node.output not in self.views:
                self.kept_anyway.add(node.output)
            return []
        if isinstance(node.op, Gate) and self.can_go(y := node.inputs[1]) and y.dtype != "bits":
            return [replace(node, inputs=(x, self.stand_in(y, node.op.bounds)))]
        # A slice that is a view would keep the whole of its tensor.
        slices = [part for part in node.inputs if self.can_go(part) and part.nbytes < self.root(part).nbytes]
        return [node.reading({part: self.stand_in(part, None) for part in slices if part.is_real})]

    def stand_in(self, tensor: Tensor, bounds: Bounds | None) -> Tensor:
        """A mask, or without bounds a copy."""
        if (tensor, bounds) not in self.stand_ins:
            host = self.producers[tensor] if bounds else self.last_readers[self.root(tensor)]
            builder = Builder(host.source)
            small = builder.add(Mask(bounds), tensor) if bounds else builder.add(Convert(), tensor, like=tensor)
            self.stand_ins[tensor, bounds] = small
            self.after[host] += builder.nodes
        return self.stand_ins[tensor, bounds]


def without_idle_stand_ins(
    footprints: Footprints, nodes: Sequence[Node], stand_ins: Mapping[Tensor, Tensor], ceiling: int, target: Target
) -> Lowered | None:
    """Masks and copies cost cycles, so those go whose tensor can stay under the ceiling. None if all are needed.

    `nodes` lists the views too, and no node twice.
    """
    kernels, listed = dict(footprints.legal.kernels), list(nodes)
    live = np.array(footprints.live_bytes(nodes))
    readers: defaultdict[Tensor, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        for tensor in footprints.of[node].reads:
            readers[tensor].append(index)
    idle = set()
    for index, maker in reversed(list(enumerate(nodes))):
        if len(maker.outputs) != 1 or maker.output not in stand_ins or maker.inputs != (stand_ins[maker.output],):
            continue
        small, tensor = maker.output, maker.inputs[0]
        root, users = footprints.root(tensor), readers[small]
        changed = {at: listed[at].reading({small: tensor}) for at in users}
        found = {at: find_kernel(node, target) for at, node in changed.items()}
        offers = {at: new for at, new in found.items() if new and _is_alike(new, kernels.get(listed[at]))}
        if not users or len(offers) < len(users):
            continue
        last, extended = max(readers[root]), live[index : users[-1] + 1] - footprints.sizes[small]
        is_overwritten = any(root in hosts for hosts in footprints.of[nodes[last]].hosts)
        extended[last - index + (not is_overwritten) :] += footprints.sizes[root]
        if footprints.of[nodes[users[-1]]].hosts == () and root in map(footprints.root, offers[users[-1]].in_place):
            extended[-1] -= footprints.sizes[root] * (
                last < users[-1] and root.nbytes == changed[users[-1]].output.nbytes
            )
        gain = work(kernels[maker]) + sum(work(kernels[listed[at]]) - work(new) for at, new in offers.items())
        if gain > 0 and extended.max() <= ceiling:
            live[index : users[-1] + 1] = extended
            readers[root] += users
            idle.add(maker)
            for at, node in changed.items():
                listed[at], kernels[node] = node, offers[at]
    graph = replace(footprints.legal.graph, nodes=tuple(node for node in listed if node not in idle))
    return replace(footprints.legal, graph=graph, kernels=kernels) if idle else None


def _is_alike(new: Kernel, old: Kernel | None) -> bool:
    """Whether the two give the same bits in no more room."""
    return bool(old and new.template == old.template and scratch_bytes(new) <= scratch_bytes(old))
