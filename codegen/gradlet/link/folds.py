"""How the file's own classifier, trained by an earlier firmware, enters one that has spare classes.

`learned_rows` folds all that lies around the layer into its rows. Probing that shows what each tensor does to them.
"""

from dataclasses import replace

import numpy as np

from gradlet.artifact.routes import Fold, Kind
from gradlet.errors import GradletError
from gradlet.ir import Array, Graph, Node, Tensor
from gradlet.ops import Reshape, Transpose
from gradlet.select.spares import learned_rows
from gradlet.select.variables import strides_of


def fold_of(graph: Graph, layer: Node, constant: Tensor) -> tuple[Kind, Fold] | None:
    """None unless the constant is the layer's weight, or adds to or scales each class's score."""
    assert constant.data is not None
    zero_point = constant.quant.zero_points[0] if constant.quant else 0

    def rows(steps: Array) -> tuple[Array, Array]:
        probe = replace(constant, data=(steps.reshape(constant.shape) + zero_point).astype(constant.dtype))
        changed = graph.reading({constant: probe})
        weight, bias = learned_rows(changed, changed.producers()[layer.output])
        return weight.reshape(len(bias), -1), bias

    own, ones = constant.data.reshape(-1).astype(np.float64) - zero_point, np.ones(constant.size)
    other = np.random.default_rng(0).integers(-3, 4, constant.size).astype(np.float64)
    try:
        (weight, bias), (zero_weight, zero_bias), (one_weight, one_bias) = map(rows, (own, 0 * ones, ones))
        probed = rows(other)
    except GradletError:
        return None

    def gives(*expected: Array) -> bool:
        return all(np.allclose(a, b, rtol=1e-5, atol=0) for a, b in zip(probed, expected, strict=True))

    with np.errstate(all="ignore"):
        order = _order_at(graph, layer, constant)
        if order is not None and gives(other[order].reshape(weight.shape) * one_weight[:, :1], bias):
            return Kind.WEIGHT, Fold(one_weight[:, 0], 0 * bias, zero_point, np.argsort(order))
        if constant.size != bias.size:
            return None
        if gives(weight, zero_bias + other * (one_bias - zero_bias)):
            return Kind.BIAS, Fold(one_bias - zero_bias, bias - zero_bias, zero_point)
        if not zero_weight.any() and gives(
            weight * (other / own)[:, None], zero_bias + (bias - zero_bias) * other / own
        ):
            return Kind.GAIN, Fold(1 / own, zero_bias, zero_point)
    return None


def _order_at(graph: Graph, layer: Node, constant: Tensor) -> Array | None:
    """For each element of the layer's weight, its position in the constant."""
    producers, steps, tensor = graph.producers(), [], layer.inputs[1]
    while tensor in producers and producers[tensor].inputs:
        steps.append(producers[tensor].op)
        tensor = max(producers[tensor].inputs, key=lambda x: x.size)
    if tensor is not constant or constant.size != layer.inputs[1].size:
        return None
    order = np.arange(constant.size).reshape(constant.shape)
    for op in reversed(steps):
        order = np.asarray(op.evaluate(order)) if isinstance(op, Reshape | Transpose) else order
    return None if strides_of(order) is None else order.reshape(-1)
