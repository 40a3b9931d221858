"""Turns dequantise, float op, quantise into the op on quantised tensors, which is how TFLite files have it."""

from contextlib import suppress
from dataclasses import replace

from gradlet import ops
from gradlet.ir import Builder, Graph, InvalidGraph, Loop, Node, Tensor

_LAYERS = ops.Dense | ops.Conv | ops.Depthwise | ops.ConvTranspose
_ARITHMETIC = _LAYERS | ops.MatMul | ops.Map | ops.Clip | ops.AveragePool | ops.Reduce | ops.Softmax
_SIGNED = {"uint8": ("int8", 1 << 7), "uint16": ("int16", 1 << 15)}
_COMMUTE_WITH_ROUNDING = ops.Clip | ops.Reshape | ops.Transpose | ops.Slice | ops.MaxPool


def collapse_quantization(graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Also returns what stands in for each tensor that is gone.

    A float tensor gets a quantised version wherever it can. A quantise then reads that, and what is left unread goes.
    """
    graph, signed = _with_signed_activations(graph)
    quantized_to = _quantized_to(graph)
    builder = Builder()
    quantized: dict[Tensor, Tensor] = {}
    merged: dict[Tensor, Tensor] = {}
    for original in graph.nodes:
        node = original.reading(merged)
        builder.source = node.source
        if isinstance(node.op, ops.Convert):
            (x,), y = node.inputs, node.output
            if x.quant and not y.quant:
                quantized[y] = x
            elif x in quantized and _same_encoding(quantized[x], y):
                merged[y] = quantized[x]
                continue
            elif x in quantized:
                node = replace(node, inputs=(quantized[x],))
        elif node.inputs and all(x in quantized or not x.is_real for x in node.inputs) and node.inputs[0] in quantized:
            inputs = [quantized.get(x, x) for x in node.inputs]
            if version := _on_quantized(builder, node, inputs, quantized_to.get(node.output)):
                quantized[node.output] = version
        builder.nodes.append(node)
    collapsed = replace(graph, nodes=tuple(builder.nodes)).reading(merged).pruned()
    kept = collapsed.producers()
    stand_ins = merged | {tensor: version for tensor, version in quantized.items() if tensor not in kept}
    return collapsed, stand_ins | {tensor: stand_ins.get(other, other) for tensor, other in signed.items()}


def _with_signed_activations(graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Stores unsigned activations as signed ones with the same real values. Inputs and outputs keep their type."""
    if any(isinstance(node.op, Loop) and any(t.quant for t in node.inputs + node.outputs) for node in graph.nodes):
        return graph, {}
    signed: dict[Tensor, Tensor] = {}
    for tensor in (*graph.inputs, *graph.producers()):
        if tensor.quant and tensor.dtype in _SIGNED:
            dtype, offset = _SIGNED[tensor.dtype]
            zero_points = tuple(zero_point - offset for zero_point in tensor.quant.zero_points)
            signed[tensor] = replace(tensor, dtype=dtype, quant=replace(tensor.quant, zero_points=zero_points))
    unconverted, outputs = set(graph.inputs).intersection(signed), set(graph.outputs).intersection(signed)
    nodes = []
    for node in graph.nodes:
        for tensor in node.inputs:
            if tensor in unconverted:
                unconverted.remove(tensor)
                nodes.append(Node(ops.Convert(), (tensor,), (signed[tensor],), node.source))
        nodes.append(replace(node.reading(signed), outputs=tuple(signed.get(t, t) for t in node.outputs)))
        nodes += (Node(ops.Convert(), (signed[t],), (t,), node.source) for t in node.outputs if t in outputs)
    return replace(graph, nodes=tuple(nodes)), signed


def _same_encoding(first: Tensor, second: Tensor) -> bool:
    return (first.dtype, first.quant) == (second.dtype, second.quant)


def _quantized_to(graph: Graph) -> dict[Tensor, Tensor | None]:
    """For each tensor whose readers all lead to the same quantise, that quantise's output."""
    quantized_to: dict[Tensor, Tensor | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        wanted = None
        if isinstance(node.op, ops.Convert) and node.output.quant and not node.output.is_per_channel:
            wanted = node.output
        elif isinstance(node.op, _COMMUTE_WITH_ROUNDING):
            wanted = quantized_to.get(node.output)
        for tensor in node.reads:
            other = quantized_to.setdefault(tensor, wanted)
            if not (wanted and other and _same_encoding(wanted, other)):
                quantized_to[tensor] = None
    return quantized_to


def _on_quantized(builder: Builder, node: Node, inputs: list[Tensor], wanted: Tensor | None) -> Tensor | None:
    op, first = node.op, inputs[0]
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Slice):
        with suppress(InvalidGraph):  # Per-channel scales cannot follow every rearrangement.
            return builder.add(op, first)
        return None
    if any(x.is_per_channel for x in (inputs[:1] if isinstance(op, _LAYERS) else inputs)):
        return None
    if isinstance(op, ops.Concat):
        if not wanted and not all(_same_encoding(first, x) for x in inputs):
            return None
        like = wanted or first
        parts = [x if _same_encoding(x, like) else builder.add(ops.Convert(), x, like=like) for x in inputs]
        return builder.add(op, *parts)
    if op.moves_data:
        rounds_its_value = isinstance(op, ops.Pad) and op.value != 0 and not (wanted and _same_encoding(first, wanted))
        return None if rounds_its_value else builder.add(op, *inputs)
    return builder.add(op, *inputs, like=wanted) if wanted and isinstance(op, _ARITHMETIC) else None
