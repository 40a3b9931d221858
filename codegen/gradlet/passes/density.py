"""Tells layers how much of their input or of their dy is likely to be zero, so that their kernels can pass over it."""

from dataclasses import replace

from gradlet.ir import Graph, Node, Tensor
from gradlet.ops import Conv, Gate, Layer, LayerGrad, MaxPoolGrad, Reshape
from gradlet.passes.rewrite import graph_pass

_OPEN_GATES = 0.5
"""About half of a trained network's ReLUs are active for any one sample."""


@graph_pass
def mark_densities(graph: Graph) -> Graph:
    densities: dict[Tensor, float] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        op = node.op
        if isinstance(op, LayerGrad) and node.inputs[op.dy_index] in densities:
            node = replace(node, op=replace(op, density=densities[node.inputs[op.dy_index]]))
        elif isinstance(op, Conv) and node.inputs[0] in densities:
            node = replace(node, op=replace(op, density=densities[node.inputs[0]]))
        elif isinstance(op, Gate | MaxPoolGrad | Reshape) and not node.epilogue.onto:
            dy = node.inputs[0]
            share = _OPEN_GATES if isinstance(op, Gate) else min(dy.size / node.output.size, 1.0)
            densities[node.output] = densities.get(dy, 1.0) * share
        if isinstance(op, Layer) and node.epilogue.clamp and node.epilogue.clamp[0] == 0:
            densities[node.output] = _OPEN_GATES
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
