"""Spare classes: the classifier keeps its rows and gains empty ones, which a flag for each class keeps silent.

The flags are a variable that no optimizer touches, so they go wherever the weights go.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array, Builder, Graph, Model, Node, Tensor, downstream
from gradlet.ir.execute import execute
from gradlet.ops import BatchNorm, Clip, Conv, Convert, Dropout, Map, Reshape, Transpose
from gradlet.ops.compose import apply
from gradlet.select.head import (
    BIAS_KEY,
    LIVE_KEY,
    WEIGHT_KEY,
    Classifier,
    Ending,
    fresh_constant,
    with_classifier,
)
from gradlet.select.losses import LossTerm
from gradlet.select.parameters import Parameter, Use
from gradlet.select.variables import Variable, whole_variable

SILENT = -1e9
"""The score of a class that is not live. A softmax makes exactly 0 of it."""


def reserve_classes(model: Model, old: Node, spare: int) -> tuple[Model, Classifier]:
    """A class that an earlier export left silent is spare again."""
    kernel, x = old.inputs[1], old.inputs[0]
    if isinstance(old.op, Conv) and kernel.size // kernel.shape[0] not in (x.shape[-1], x.size):
        raise GradletError(f"spare_classes needs a dense or 1x1 last layer, but {old.source} has a larger window")
    weight, bias = learned_rows(model.graph, old)
    live = np.pad(bias > SILENT / 2, (0, spare))
    weight = np.pad(weight, [(0, spare)] + [(0, 0)] * (weight.ndim - 1))
    model, classifier = with_classifier(model, old, weight, np.pad(bias, (0, spare)) * live, Ending(), "spare_classes")
    if live.argmin() < 2:
        raise GradletError("spare_classes needs a classifier of two or more classes; set `classes` too")
    return model, replace(classifier, live=live)


def learned_rows(graph: Graph, layer: Node) -> tuple[Array, Array]:
    """The real weight and bias, with the separate adds, scales and normalisation that follow the layer folded in."""
    varying, consumers = downstream(graph.nodes, graph.inputs, real_only=True), graph.consumers()

    def run(node: Node, given: Mapping[Tensor, Array]) -> list[Array]:
        """The real values of the node's inputs."""
        constants = tuple(tensor for tensor in node.inputs if tensor not in given)
        if not varying.isdisjoint(constants):
            raise _cannot_keep(node)
        values = execute(Graph((), constants, graph.nodes).pruned(), {})
        return [given[t] if t in given else np.asarray(t.decode(values[t]), np.float64) for t in node.inputs]

    _, weight, *rest = run(layer, {layer.inputs[0]: np.zeros(())})
    classes, y = len(weight), layer.output
    # Each element behind the layer is gain * score + offset, for the score of class `owner`.
    gain, offset = np.ones(y.shape), np.zeros(y.shape) + (rest[0] if rest else 0)
    owner = np.broadcast_to(np.arange(classes), y.shape)
    while len(consumers[y]) == 1 and y not in graph.outputs and len(consumers[y][0].outputs) == 1:
        node = consumers[y][0]
        if isinstance(node.op, Reshape | Transpose):
            gain, offset, owner = (np.asarray(node.op.evaluate(each)) for each in (gain, offset, owner))
        elif _is_affine(node, y):
            zero, one = (np.asarray(node.op.evaluate(*run(node, {y: at}))) for at in (offset, offset + gain))
            gain, offset = one - zero, zero
        elif not isinstance(node.op, Convert | Dropout):
            break
        y = node.output
    behind = downstream(graph.nodes, [y], real_only=True)
    for node in graph.nodes:
        if isinstance(node.op, Map | Clip | BatchNorm) and not behind.isdisjoint(node.inputs):
            raise _cannot_keep(node)

    if gain.shape != owner.shape:
        raise _cannot_keep(layer)
    gains, offsets = np.zeros(classes), np.zeros(classes)
    gains[owner], offsets[owner] = gain, offset
    if not (np.array_equal(gains[owner], gain) and np.array_equal(offsets[owner], offset)):
        raise _cannot_keep(layer)
    return weight * gains.reshape(-1, *[1] * (weight.ndim - 1)), offsets


def _is_affine(node: Node, x: Tensor) -> bool:
    if node.op == Map("div") or isinstance(node.op, BatchNorm):
        return x not in node.inputs[1:]
    return node.op in (Map("add"), Map("sub"), Map("mul")) and node.inputs.count(x) == 1


def _cannot_keep(node: Node) -> GradletError:
    return GradletError(
        f"spare_classes needs class scores that come straight from the last layer, but {node.source} changes them; "
        "export the model up to its logits or softmax, or set `classes` to start from a fresh classifier"
    )


def with_spares_masked(
    graph: Graph, terms: Sequence[LossTerm], classifier: Classifier
) -> tuple[Graph, tuple[LossTerm, ...], Variable]:
    layer, live = classifier.layer, classifier.live
    assert layer.source and live is not None
    behind = {node.output for node in (layer, *classifier.tail)}
    ours = [term for term in terms if term.argument in behind]
    if not ours or not all(_takes_label_of(term, live.size) for term in ours):
        raise GradletError(f"spare_classes needs the loss cross_entropy over the classes of {layer.source}; set it")
    flags = fresh_constant(LIVE_KEY, live, layer.source.index, 3)
    builder = Builder(layer.source)
    masked = apply(builder, "where", apply(builder, "less", 0, flags), layer.output, SILENT)
    rest = graph.reading({layer.output: masked})
    after = 1 + next(position for position, node in enumerate(graph.nodes) if layer.output in node.outputs)
    graph = replace(rest, nodes=(*rest.nodes[:after], *builder.nodes, *rest.nodes[after:]))
    # To a checkpoint the flags are the layer's second bias.
    parameter = Parameter(LIVE_KEY, "bias", (Use(flags, "bias", layer, False),), ordinal=1)
    marked = tuple(replace(term, live=int(live.argmin())) if term in ours else term for term in terms)
    return graph, marked, whole_variable(parameter)


def _takes_label_of(term: LossTerm, classes: int) -> bool:
    return term.kind.target == "label" and term.argument.shape[term.class_axis] == classes


def with_spares_silenced(values: Mapping[Parameter, Array]) -> dict[Parameter, Array]:
    """For a model file, which has no flags: a class that is not live gets an empty row and a silencing bias."""
    by_key = {parameter.key: parameter for parameter in values}
    if LIVE_KEY not in by_key:
        return dict(values)
    silent = values[by_key[LIVE_KEY]] <= 0
    weight, bias = (values[by_key[key]].copy() for key in (WEIGHT_KEY, BIAS_KEY))
    weight[silent], bias[silent] = 0, SILENT
    return {**values, by_key[WEIGHT_KEY]: weight, by_key[BIAS_KEY]: bias}
