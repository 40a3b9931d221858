"""`add_bias`: a bias of zeros for layers that have none. Converters drop the biases of an untrained model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet.artifact.manifest import ParameterEntry
from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Model, Node, Origin, Quantization, Tensor, constants
from gradlet.ops import BatchNorm, Convert, Dropout, Layer, Map, MatMul, Pad
from gradlet.ops.compose import apply, to_float
from gradlet.select.grammar import Selector
from gradlet.select.parameters import Parameter, find_parameters

_KINDS = (
    *("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul"),
    *("ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
    *("FusedConv", "FusedGemm", "QGemm", "QLinearConv"),
)
"""The ops that export can give a bias."""
_NO_SLOT = -1
"""In a site: the file's op has no input for it."""


def ops_to_give_biases(model: Model, selection: str) -> set[int]:
    parameters = find_parameters(model.graph)
    selected = Selector(model.ops, parameters).select_ops(selection, "add_bias")
    if selected and selected.isdisjoint(_layers(model.graph)):
        raise GradletError(
            f"add_bias: {selection!r} selects no dense, matmul or convolution layer outside a loop; "
            "`gradlet inspect` lists the ops"
        )
    return selected.intersection(without_bias(model.graph, parameters))


def without_bias(graph: Graph, parameters: Sequence[Parameter]) -> dict[int, list[Node]]:
    """The layers that have no bias of their own, nor one in an add or a BatchNorm right behind them.

    For the op of each, the nodes that come next.
    """
    biased = (use.node for parameter in parameters if parameter.role == "bias" for use in parameter.uses)
    shifts = {node for node in biased if isinstance(node.op, Map | BatchNorm)}
    consumers, known = graph.consumers(), constants(graph.nodes)
    following = {
        op: list(_next_steps(layer, consumers, known)) for op, layer in _layers(graph).items() if len(layer.inputs) == 2
    }
    return {op: nodes for op, nodes in following.items() if shifts.isdisjoint(nodes)}


def _next_steps(layer: Node, consumers: Mapping[Tensor, list[Node]], known: set[Tensor]) -> Iterator[Node]:
    """The nodes that read a layer's output, however it is moved, encoded or scaled on the way."""
    pending = list(consumers[layer.output])
    while pending:
        yield (node := pending.pop())
        is_scaling = node.op in (Map("mul"), Map("div")) and not known.isdisjoint(node.inputs)
        if is_scaling or isinstance(node.op, Convert | Dropout) or (node.op.moves_data and len(node.inputs) == 1):
            pending += consumers[node.output]


def with_biases(model: Model, ops: Collection[int]) -> Model:
    """Every tensor that the model had stays, and so does the index of every op."""
    if not ops:
        return model
    graph, producers, consumers = model.graph, model.graph.producers(), model.graph.consumers()
    replaced: dict[Node, list[Node]] = {}
    for op, layer in _layers(graph).items():
        if op in ops:
            bias = _zeros(layer, producers)
            # A transposed convolution may end in rows that no tap reaches, and they get the bias too.
            pads = (
                node for node in consumers[layer.output] if isinstance(node.op, Pad) and node.source == layer.source
            )
            last = next(pads, layer)
            takes_bias = isinstance(layer.op, Layer) and layer.op.takes_bias
            replaced[last] = [replace(layer, inputs=(*layer.inputs, bias))] if takes_bias else _then_add(last, bias)
    nodes = tuple(new for node in graph.nodes for new in replaced.get(node, [node]))
    return replace(model, graph=replace(graph, nodes=nodes))


def is_added(entry: ParameterEntry) -> bool:
    return entry["uses"] == [f"0:{entry['op']}:{_NO_SLOT}"]


def is_added_bias(tensor: Tensor) -> bool:
    return tensor.origin is not None and tensor.origin.site[2] == _NO_SLOT


def _layers(graph: Graph) -> dict[int, Node]:
    known = constants(graph.nodes)
    return {
        node.source.index: node
        for node in graph.nodes
        if isinstance(node.op, Layer | MatMul) and node.source and node.source.kind in _KINDS
        if node.inputs[1] in known and node.inputs[0] not in known
    }


def _zeros(layer: Node, producers: Mapping[Tensor, Node]) -> Tensor:
    """In the encoding that the file's format wants there."""
    assert layer.source
    (x, weight), y, kind = layer.inputs[:2], layer.output, layer.source.kind
    if kind == "TRANSPOSE_CONV":
        x, weight = (_as_stored(each, layer, producers) for each in (x, weight))
    dtype, quant = "float32", None
    if kind == "BATCH_MATMUL" and y.quant:
        # An integer ADD takes one type. In the output's own steps, zeros change nothing.
        dtype, quant = y.dtype, Quantization(y.quant.scales, (128 if y.dtype == "uint8" else 0,))
    elif x.quant and weight.quant and not (isinstance(layer.op, MatMul) or kind == "ConvTranspose"):
        scales = np.multiply(weight.quant.scales, x.quant.scales[0]).astype(np.float32).tolist()
        dtype, quant = "int32", Quantization(tuple(scales), (0,) * len(scales), 0 if len(scales) > 1 else None)
    name = f"op{layer.source.index}/bias"
    bias = Tensor(
        name, y.shape[-1:], dtype, quant, origin=Origin(f"add_bias/{name}", (0, layer.source.index, _NO_SLOT))
    )
    return replace(bias, data=bias.encode(np.zeros(bias.shape)))


def _as_stored(tensor: Tensor, layer: Node, producers: Mapping[Tensor, Node]) -> Tensor:
    """An input of a layer that runs in float, before the reader dequantised it."""
    while (node := producers.get(tensor)) and node.source == layer.source:
        tensor = node.inputs[0]
    return tensor


def _then_add(node: Node, bias: Tensor) -> list[Node]:
    builder, y = Builder(node.source), node.output
    if isinstance(node.op, MatMul) and bias.quant:
        product = builder.add(node.op, *node.inputs, like=y)
        builder.add(Map("add"), product, bias)
    else:
        product = builder.add(node.op, *(to_float(builder, x) for x in node.inputs))
        total = apply(builder, "add", product, to_float(builder, bias))
        if y.quant:
            builder.add(Convert(), total)
    return [*builder.nodes[:-1], replace(builder.nodes[-1], outputs=(y,))]
