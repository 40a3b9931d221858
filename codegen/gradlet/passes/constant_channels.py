"""Takes out the channels of frozen int8 layers that do not depend on the input.

Weight decay leaves many channels with weights that are all zero. What such a channel holds is known at compile time,
and so is what it adds to the sums of the next layer, whose bias can stand in for it. Every result keeps its bits.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gradlet.integer import exact
from gradlet.integer.forms import LayerForm, is_bytes, layer_form, pooling_form, zero
from gradlet.ir import Array, Graph, Node, Quantization, Tensor, downstream, rounded_up
from gradlet.ops import NO_PADDING, AveragePool, Conv, Dense, Depthwise, MaxPool, Reshape

_GRAIN = 8
"""Channels go in such numbers that the rest fill the kernels' words and vectors."""


def drop_constant_channels(graph: Graph, state: Iterable[Tensor]) -> Graph:
    """Layers behind the `state` stay whole. Gradients pass through those, and flash would hold their weights twice."""
    learning = downstream(graph.nodes, state)
    consumers, latest = graph.consumers(), {node: node for node in graph.nodes}

    def chain_from(first: Node) -> list[Node]:
        """The nodes that alone see the channels of `first`, up to the layer that mixes them. Empty if there is none."""
        chain = [first]
        while len(readers := consumers[y := chain[-1].output]) == 1 and y not in graph.outputs:
            chain += readers
            if _mixes_channels(chain[-1]):
                return chain
            if not _keeps_channels(chain[-1]):
                break
        return []

    for first in filter(_mixes_channels, graph.nodes):
        if first.output not in learning and (chain := chain_from(first)):
            latest.update(zip(chain, _narrowed([latest[node] for node in chain]), strict=True))
    return replace(graph, nodes=tuple(latest.values()))


def _frozen_form(node: Node) -> LayerForm | None:
    form = layer_form(node) if all(x.data is not None for x in node.inputs[1:]) else None
    return form if form and len(node.outputs) == 1 and is_bytes(node.inputs[0]) else None


def _mixes_channels(node: Node) -> bool:
    return isinstance(node.op, Conv | Dense) and node.op.mixes_all_channels and bool(_frozen_form(node))


def _keeps_channels(node: Node) -> bool:
    if not isinstance(node.op, Depthwise | MaxPool | AveragePool | Reshape):
        return False
    if node.inputs[0].shape[-1:] != node.output.shape[-1:]:
        return False
    return not node.epilogue if isinstance(node.op, Reshape) else bool(_frozen_form(node) or pooling_form(node))


def _centered_weight(layer: Node, side: str) -> Array:
    """With a row for each of the layer's "in" or "out" channels."""
    weight = layer.inputs[1]
    assert isinstance(layer.op, Conv | Dense | Depthwise) and weight.quant and weight.data is not None
    centered = weight.data.astype(np.int64) - weight.quant.broadcast(weight.rank)[1]
    return np.asarray(np.moveaxis(centered, layer.op.weight_axes[side], 0))


def _narrowed(chain: list[Node]) -> list[Node]:
    *makers, mixer = chain
    channels = mixer.inputs[0].shape[-1]
    is_constant = np.zeros(channels, bool)
    for layer in filter(_frozen_form, makers):
        is_constant |= ~_centered_weight(layer, "out").reshape(channels, -1).any(1)
    if not is_constant.any():
        return chain
    # Padding can make a constant channel differ at the image's edge, in a depthwise layer or in the last one.
    values = _blank_response(makers).reshape(-1, channels).astype(np.int64) - zero(mixer.inputs[0])
    is_padded = isinstance(mixer.op, Conv) and mixer.op.window.padding != NO_PADDING
    is_constant &= (values == (0 if is_padded else values[0])).all(0)
    needed = rounded_up(max(channels - int(is_constant.sum()), 1), _GRAIN)
    if needed >= channels:
        return chain
    kept, dropped = map(np.sort, np.split(np.argsort(is_constant, kind="stable"), [needed]))
    x, narrowed = makers[0].inputs[0], []
    for node in makers:
        narrowed.append(_with_channels(node, x, kept))
        x = narrowed[-1].output
    weights = _centered_weight(mixer, "in")[dropped].reshape(len(dropped), mixer.output.shape[-1], -1)
    return [*narrowed, _with_inputs(mixer, x, kept, values[0, dropped] @ weights.sum(2))]


def _blank_response(nodes: list[Node]) -> Array:
    """What a chain gives for one input. In the constant channels, that is what it gives for any."""
    values = np.zeros(nodes[0].inputs[0].shape, nodes[0].inputs[0].dtype)
    for node in nodes:
        results = exact(node, [values, *(x.data for x in node.inputs[1:] if x.data is not None)])
        values = results[0] if results else values.reshape(node.output.shape)
    return values


def _with_channels(node: Node, x: Tensor, kept: Array) -> Node:
    """The node on `x`, giving only some of its channels."""
    y = replace(node.output, shape=(*node.output.shape[:-1], len(kept)))
    if isinstance(node.op, Conv | Dense | Depthwise):
        weight = _taken(node.inputs[1], node.op.weight_axes["out"], kept)
        return replace(node, inputs=(x, weight, *(_taken(bias, 0, kept) for bias in node.inputs[2:])), outputs=(y,))
    return replace(node, op=Reshape(y.shape) if isinstance(node.op, Reshape) else node.op, inputs=(x,), outputs=(y,))


def _with_inputs(layer: Node, x: Tensor, kept: Array, rest: Array) -> Node:
    """The layer on only some of its input channels. `rest` is what the others add to its sums."""
    form, weight = _frozen_form(layer), _taken(layer.inputs[1], -1, kept)
    assert form and weight.quant and x.quant
    sums = rest + (form.bias.data if form.bias and form.bias.data is not None else 0)
    units = np.broadcast_to(np.multiply(weight.quant.scales, x.quant.scales[0]), sums.shape)
    quant = Quantization(tuple(units.tolist()), (0,) * len(units), 0)
    bias = Tensor(form.bias.name if form.bias else "bias", sums.shape, "int32", quant, sums.astype(np.int32))
    return replace(layer, inputs=(x, weight, bias))


def _taken(tensor: Tensor, axis: int, kept: Array) -> Tensor:
    assert tensor.data is not None
    data, quant = tensor.data.take(kept, axis), tensor.quant
    if quant and len(quant.scales) > 1 and quant.axis == axis % tensor.rank:
        scales, zero_points = (tuple(each[i] for i in kept) for each in (quant.scales, quant.zero_points))
        quant = Quantization(scales, zero_points, quant.axis)
    return Tensor(tensor.name, data.shape, tensor.dtype, quant, data)
