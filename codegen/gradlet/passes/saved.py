"""Keeping less for the backward pass: a bit instead of a value, an index instead of a window, a slice alone."""

from collections import defaultdict
from dataclasses import replace

from gradlet.ir import Bounds, Builder, Graph, Node, Phase, Tensor, ViewRoots
from gradlet.ops import Convert, Gate, Mask, MaxPoolIndex, Slice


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
