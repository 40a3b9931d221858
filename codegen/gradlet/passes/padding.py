"""Folding an explicit pad into the convolutions that read it."""

from dataclasses import replace

from gradlet.ir import Graph, Node
from gradlet.ops import Pad, Windowed


def fold_padding(graph: Graph) -> Graph:
    """A pad that nothing reads any more is left for pruning."""
    pads = {node.output: node for node in graph.nodes if isinstance(node.op, Pad)}
    nodes = (
        _folded(node, pads[node.inputs[0]]) if node.inputs and node.inputs[0] in pads else node for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _folded(node: Node, padding: Node) -> Node:
    op, pad, (x,) = node.op, padding.op, padding.inputs
    assert isinstance(pad, Pad)
    if not (isinstance(op, Windowed) and op.is_layer) or pad.value or padding.epilogue or not x.size:
        return node
    is_spatial = (x.shape[0], x.shape[3]) == (pad.to[0], pad.to[3]) and all(r.step == 1 for r in pad.ranges)
    rows, columns = (
        (before + pad.ranges[axis].start, after + pad.to[axis] - pad.ranges[axis].stop)
        for axis, (before, after) in enumerate(op.window.padding, 1)
    )
    if not is_spatial or max(rows) >= op.window.span[0] or max(columns) >= op.window.span[1]:
        return node
    window = replace(op.window, padding=(rows, columns))
    return replace(node, op=replace(op, window=window), inputs=(x, *node.inputs[1:]))
