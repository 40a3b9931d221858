"""Folding constants, and pads into the convolutions that read them; and removing whatever nothing needs."""

from dataclasses import replace

import numpy as np

from gradlet.integer import exact
from gradlet.ir import Graph, Loop, Node, Tensor
from gradlet.ir.execute import execute
from gradlet.ops import Pad, Reshape, Windowed

_ALWAYS_FOLDED_ELEMENTS = 4096
_MOST_GROWTH = 4


def fold_constants(graph: Graph) -> Graph:
    graph = _pruned(fold_padding(graph))
    folded: dict[Tensor, Tensor] = {}
    reshaped: dict[Tensor, Tensor] = {}
    folded.update({tensor: _empty(tensor) for tensor in graph.inputs if not tensor.size})
    nodes = []
    for original in graph.nodes:
        node = original.reading(folded)
        if not any(tensor.size for tensor in node.outputs or node.inputs):
            folded.update({tensor: _empty(tensor) for tensor in node.outputs})
        elif _is_worth_folding(node):
            values = execute(Graph((), node.outputs, (node,)), {}, exact=exact)
            name = node.inputs[0].name
            folded.update({t: replace(t, name=name, data=values[t].astype(_stored_type(t))) for t in node.outputs})
        elif isinstance(node.op, Reshape):
            x = reshaped[node.output] = reshaped.get(node.inputs[0], node.inputs[0])
            if x.shape == node.output.shape:
                folded[node.output] = x
            else:
                nodes.append(replace(node, inputs=(x,)))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes)).reading(folded).pruned()


def _is_worth_folding(node: Node) -> bool:
    """A small constant that is spread over a large tensor is better spread at run time than kept in flash."""
    if not node.reads or node.has_effect or any(tensor.data is None for tensor in node.reads):
        return False
    made, read = (sum(tensor.size for tensor in tensors) for tensors in (node.outputs, node.reads))
    spreads = node.op.broadcasts and all(tensor.is_real for tensor in node.outputs)
    return not spreads or made <= max(_ALWAYS_FOLDED_ELEMENTS, _MOST_GROWTH * read)


def _empty(tensor: Tensor) -> Tensor:
    """A tensor without elements is a constant, whatever computes it."""
    return replace(tensor, data=np.empty(tensor.shape, _stored_type(tensor)))


def _stored_type(tensor: Tensor) -> str:
    return "bool" if tensor.dtype == "bits" else tensor.dtype


def _pruned(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.has_effect or needed.intersection(node.outputs):
            kept.append(_trimmed_loop(node, node.op, needed) if isinstance(node.op, Loop) else node)
            needed.update(kept[-1].reads)
    return replace(graph, nodes=tuple(reversed(kept)))


def _trimmed_loop(node: Node, loop: Loop, needed: set[Tensor]) -> Node:
    """Without the stacked outputs that nothing reads, and the inputs that its body does not."""
    outputs = [p for p, tensor in enumerate(node.outputs) if p < loop.carries or tensor in needed]
    body = fold_constants(replace(loop.body, outputs=tuple(loop.body.outputs[p] for p in outputs)))
    read = {*body.consumers(), *body.outputs}
    inputs = [p for p, tensor in enumerate(body.inputs) if p < loop.carries or tensor in read]
    body = replace(body, inputs=tuple(body.inputs[p] for p in inputs))
    return replace(
        node,
        op=replace(loop, body=body, scans=sum(map(loop.is_scanned, inputs))),
        inputs=tuple(node.inputs[p] for p in inputs),
        outputs=tuple(node.outputs[p] for p in outputs),
    )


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
