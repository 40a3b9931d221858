"""`--classes`: a fresh float layer in place of the last one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gradlet import ops
from gradlet.errors import GradletError
from gradlet.ir import Array, Builder, Graph, Model, Node, Origin, Shape, Tensor, downstream
from gradlet.ops.branches import is_in_branch
from gradlet.ops.compose import reshape, to_float
from gradlet.recipe import LossSpec
from gradlet.select.parameters import find_parameters

WEIGHT_KEY, BIAS_KEY, LIVE_KEY = "classifier/weight", "classifier/bias", "classifier/live"
_SQUASHING = (ops.Softmax(), ops.Map("sigmoid"), ops.Map("exp"))


@dataclass(frozen=True, eq=False)
class Classifier:
    """The fresh layer, and the nodes that lead from it to the outputs."""

    layer: Node
    tail: tuple[Node, ...]
    live: Array | None = None
    """With spare classes: which classes take part from the start."""


@dataclass(frozen=True)
class Ending:
    """What becomes of the activations behind the old layer."""

    keeps_sigmoid: bool = False
    softmax: Literal["stays", "goes", "becomes a sigmoid"] = "stays"


def ending_for(classes: int, losses: Sequence[LossSpec]) -> Ending:
    """A softmax would make a constant of one score, and tie together answers that are each yes or no."""
    is_binary = [loss.kind == "binary_cross_entropy" for loss in losses]
    if is_binary and all(is_binary):
        return Ending(True, "becomes a sigmoid")
    return Ending(classes == 1 or any(is_binary), "goes" if classes == 1 else "stays")


def last_layer(graph: Graph, key: str, op: int | None = None) -> Node:
    """`op` is where a manifest says that it is."""
    if op is None:
        layers = {use.node for parameter in find_parameters(graph) for use in parameter.uses if use.makes_layer}
    else:
        layers = {node for node in graph.nodes if node.source and node.source.index == op and node.op.is_layer}
    node = next((node for node in reversed(graph.nodes) if node in layers), None)
    if node is None or not isinstance(node.op, ops.Dense | ops.Conv) or not node.op.mixes_all_channels:
        found = f"the last layer is {node.source}" if node else "this model has no layer with weights"
        raise GradletError(f"{key} needs a model that ends in a dense or convolution layer, but {found}")
    if is_in_branch(graph, node):
        raise GradletError(f"{key}: the last layer lies in a branch of {node.source}; add --tap for a new head")
    return node


def replace_classifier(model: Model, old: Node, classes: int, seed: int, ending: Ending) -> tuple[Model, Classifier]:
    """The old layer's bias add, normalisation and activation go with it. Pooling and reshapes stay."""
    assert old.source
    shape = (classes, *old.inputs[1].shape[1:])
    return with_classifier(model, old, glorot(shape, seed, old.source.index), np.zeros(classes), ending, "--classes")


def glorot(shape: Shape, seed: int, op: int) -> Array:
    """First weights in Glorot's range, drawn from our own hash so that no NumPy release changes them."""
    uniform = ops.mix(ops.mix(seed, op), np.arange(math.prod(shape))) / 2**31 - 1
    return np.asarray(uniform.reshape(shape) * math.sqrt(6 / (math.prod(shape[1:]) + math.prod(shape[:-1]))))


def with_classifier(
    model: Model, old: Node, weight: Array, bias: Array, ending: Ending, key: str
) -> tuple[Model, Classifier]:
    assert old.source
    builder = Builder(old.source)
    weight_tensor = fresh_constant(WEIGHT_KEY, weight, old.source.index, 1)
    bias_tensor = fresh_constant(BIAS_KEY, bias, old.source.index, 2)
    features = to_float(builder, old.inputs[0])
    renewed = {old.output: builder.add(old.op, features, weight_tensor, bias_tensor)}
    if model.usual_loss and len(model.graph.outputs) > 1 and len(weight) > 1:
        return _with_scores_and_label(model, old, builder, ending)
    layer, class_axes, tail = builder.nodes[-1], {old.output: old.output.rank - 1}, []
    nodes: list[Node] = []
    for node in model.graph.nodes:
        changed = [tensor for tensor in node.inputs if tensor in renewed]
        if changed:
            builder.source = node.source
            x, axis = renewed[changed[0]], class_axes[changed[0]]
            followed = len(changed) == len(node.outputs) == 1 and _follow(builder, node, x, axis, ending)
            if not followed:
                raise GradletError(
                    f"{key} cannot carry a new class count through {node.source}; "
                    "export the model up to its logits or softmax"
                )
            renewed[node.output], class_axes[node.output] = followed
            tail += builder.nodes
        nodes += builder.nodes if changed or node is old else [node]
        if changed or node is old:
            builder.nodes = []
    graph = Graph(model.graph.inputs, model.graph.outputs, tuple(nodes)).reading(renewed).pruned()
    named = {name: renewed.get(tensor, tensor) for name, tensor in model.named.items()}
    return replace(model, graph=graph, named=named), Classifier(layer, tuple(tail))


def _with_scores_and_label(model: Model, old: Node, builder: Builder, ending: Ending) -> tuple[Model, Classifier]:
    """scikit-learn's ways from a layer to these two each suit one class count, so they are built anew."""
    layer, start, graph = builder.nodes[-1], len(builder.nodes), model.graph
    behind, scores = downstream(graph.nodes, old.outputs), layer.output
    if any(node.op in _SQUASHING and node.output in behind for node in graph.nodes):
        scores = builder.add(ops.Softmax() if ending.softmax == "stays" else ops.Map("sigmoid"), scores)
    label = builder.add(ops.ArgMax(scores.rank - 1, "int64"), layer.output)
    outputs = tuple(scores if y.is_real else label for y in graph.outputs)
    graph = Graph(graph.inputs, outputs, (*graph.nodes, *builder.nodes)).pruned()
    named = {**model.named, **dict(zip(model.output_names, outputs, strict=True))}
    return replace(model, graph=graph, named=named), Classifier(layer, tuple(builder.nodes[start:]))


def fresh_constant(key: str, values: Array, op: int, slot: int) -> Tensor:
    return Tensor(key, values.shape, data=values.astype(np.float32), origin=Origin(key, (0, op, slot), is_fresh=True))


def _follow(builder: Builder, node: Node, x: Tensor, axis: int, ending: Ending) -> tuple[Tensor, int] | None:
    """Repeats a node that came after the old layer, on `x`, whose classes lie along `axis`."""
    op, is_last = node.op, axis == x.rank - 1
    if isinstance(op, ops.Reshape):
        before = node.inputs[0].shape
        place = math.prod(before[:axis]), before[axis]
        candidates = [a for a, extent in enumerate(op.to) if (math.prod(op.to[:a]), extent) == place]
        if not candidates:
            return None
        new_axis = candidates[-1]
        return reshape(builder, x, (*op.to[:new_axis], x.shape[axis], *op.to[new_axis + 1 :])), new_axis
    if isinstance(op, ops.Transpose):
        return builder.add(op, x), op.order.index(axis)
    if isinstance(op, ops.Reduce) and axis not in op.axes:
        return builder.add(op, x), axis if op.keep else axis - sum(each < axis for each in op.axes)
    if isinstance(op, ops.Softmax) and is_last and ending.softmax != "stays":
        return x if ending.softmax == "goes" else builder.add(ops.Map("sigmoid"), x), axis
    if (isinstance(op, ops.Softmax | ops.Pool) and is_last) or (op == ops.Map("sigmoid") and ending.keeps_sigmoid):
        return builder.add(op, x), axis
    if isinstance(op, ops.Map | ops.Clip | ops.Convert | ops.BatchNorm | ops.Dropout) and node.output.rank == x.rank:
        return x, axis
    return None
