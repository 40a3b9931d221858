"""The NumPy executor: the reference that the generated C is compared with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradlet.ir.graph import Graph, Node
from gradlet.ir.tensor import Array, Tensor

Precision = type[np.floating[Any]]
Exact = Callable[[Node, list[Array]], tuple[Array, ...] | None]
"""Computes a node's stored outputs from the stored values that it reads, or declines with None."""


def execute(
    graph: Graph, feed: Mapping[Tensor, Array], precision: Precision = np.float64, exact: Exact | None = None
) -> dict[Tensor, Array]:
    """The stored values of every tensor. `feed` holds the inputs, and may override constants.

    Quantised nodes are computed on real values and rounded, unless `exact` knows their integer arithmetic.
    """
    values = dict(feed)

    def stored(tensor: Tensor) -> Array:
        array = np.asarray(values.get(tensor, tensor.data))
        return array.astype(precision, copy=False) if tensor.dtype == "float32" else array

    with np.errstate(all="ignore"):
        for node in graph.nodes:
            reads = [stored(tensor) for tensor in node.reads]
            results = exact(node, reads) if exact else None
            if results is None:
                results = _on_real_values(node, reads, precision)
            values.update(zip(node.outputs, results, strict=True))
    values.update({tensor: stored(tensor) for tensor in graph.outputs})
    return values


def _on_real_values(node: Node, reads: list[Array], precision: Precision) -> tuple[Array, ...]:
    real = {tensor: tensor.decode(array) for tensor, array in zip(node.reads, reads, strict=True)}
    results = node.op.evaluate(*(real[tensor] for tensor in node.inputs))
    if not isinstance(results, tuple):
        results = (_finish(node, results, real),)
    return tuple(
        np.asarray(array, precision) if tensor.dtype == "float32" else tensor.encode(array)
        for tensor, array in zip(node.outputs, results, strict=True)
    )


def _finish(node: Node, result: Array, real: Mapping[Tensor, Array]) -> Array:
    epilogue = node.epilogue
    if epilogue.factor:
        result = result * real[epilogue.factor].reshape(())
    if epilogue.onto:
        result = result + real[epilogue.onto].reshape(result.shape)
    if epilogue.clamp:
        result = np.clip(result, *epilogue.clamp)
    if epilogue.gate and epilogue.gate_bounds:
        result = np.where(inside(real[epilogue.gate], epilogue.gate_bounds).reshape(result.shape), result, 0)
    return result


def inside(values: Array, bounds: tuple[float, float]) -> Array:
    """Which values lie strictly inside the bounds. A mask is its own answer."""
    if values.dtype == bool:
        return values
    # Compared as float32, so that a value clamped to a bound is on it in either precision.
    with np.errstate(over="ignore"):
        narrow, (low, high) = values.astype(np.float32), np.asarray(bounds, np.float32)
    return np.asarray((low < narrow) & (narrow < high))
