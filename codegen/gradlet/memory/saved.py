"""Keeping less for the backward pass: a bit instead of a value, an index instead of a window, a slice alone."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from gradlet.ir import Builder, Graph, Node, Tensor
from gradlet.ops.elementwise import Gate, Inside
from gradlet.ops.movement import Reshape
from gradlet.ops.pool import MaxPoolIndex


def save_less(graph: Graph) -> Graph:
    stores: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, Reshape):
            stores[node.output] = stores.get(node.inputs[0], node.inputs[0])
    kept_anyway = {
        stores.get(tensor, tensor)
        for node in graph.nodes
        if node.phase != "forward" and not isinstance(node.op, MaxPoolIndex)
        for tensor in (node.inputs[:1] if isinstance(node.op, Gate) else node.reads)
    }
    last_forward = {
        tensor: node for node in graph.nodes if node.phase == "forward" for tensor in (*node.reads, *node.outputs)
    }
    early: defaultdict[Node, list[Node]] = defaultdict(list)
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, MaxPoolIndex) and node.inputs[0] in last_forward:
            early[last_forward[node.inputs[0]]].append(replace(node, phase="forward"))
            continue
        y = node.inputs[1] if isinstance(node.op, Gate) else None
        if isinstance(node.op, Gate) and y and y in last_forward and stores.get(y, y) not in kept_anyway:
            builder = Builder(node.source)
            node = node.reading({y: builder.add(Inside(node.op.bounds), y)})
            early[last_forward[y]] += builder.nodes
        nodes.append(node)
    return replace(graph, nodes=tuple(each for node in nodes for each in (node, *early[node])))
