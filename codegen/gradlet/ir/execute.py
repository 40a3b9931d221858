"""The NumPy executor: the reference that the generated C is compared with."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradlet.ir.graph import Graph, Loop, Node
from gradlet.ir.tensor import Array, Tensor

Precision = type[np.floating[Any]]
Evaluate = Callable[..., Array | tuple[Array, ...]]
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
            if isinstance(node.op, Loop):
                results = _run_loop(node, node.op, reads, precision, exact)
            else:
                results = (exact and exact(node, reads)) or on_real_values(node, reads, precision, node.op.evaluate)
            values.update(zip(node.outputs, results, strict=True))
    values.update({tensor: stored(tensor) for tensor in graph.outputs})
    return values


def on_real_values(node: Node, reads: list[Array], precision: Precision, evaluate: Evaluate) -> tuple[Array, ...]:
    """Decodes what a node reads, evaluates it, applies its epilogue and encodes the results."""
    real = {tensor: tensor.decode(array) for tensor, array in zip(node.reads, reads, strict=True)}
    computed = evaluate(*(real[tensor] for tensor in node.inputs))
    results = list(computed) if isinstance(computed, tuple) else [computed]
    for step in node.epilogue:
        results += step.side_outputs(results[0])
        results[0] = step.apply(results[0], real, real[node.overwritten[0]] if node.overwritten else None)
    return tuple(
        np.asarray(array, precision) if tensor.dtype == "float32" else tensor.encode(array)
        for tensor, array in zip(node.outputs, results, strict=True)
    )


def _run_loop(
    node: Node, loop: Loop, reads: list[Array], precision: Precision, exact: Exact | None
) -> tuple[Array, ...]:
    body, count = loop.body, loop.carries
    stored = [
        array if outer.quant == inner.quant else inner.encode(outer.decode(array))
        for outer, inner, array in zip(node.inputs, body.inputs, reads, strict=True)
    ]
    rows = {}
    for trip in reversed(range(loop.trips)) if loop.reverse else range(loop.trips):
        feed = [array[trip] if loop.is_scanned(position) else array for position, array in enumerate(stored)]
        values = execute(body, dict(zip(body.inputs, feed, strict=True)), precision, exact)
        stored[:count] = [values[tensor] for tensor in body.outputs[:count]]
        rows[trip] = [values[tensor] for tensor in body.outputs[count:]]
    columns = zip(*(rows[trip] for trip in range(loop.trips)), strict=True)
    return (*stored[:count], *map(np.stack, columns))
