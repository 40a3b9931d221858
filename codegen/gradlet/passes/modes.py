"""Dropout and BatchNorm, turned into what they do in prediction or in training."""

from dataclasses import replace

import numpy as np

from gradlet.ir import Builder, Graph, Loop, Node, Tensor, constant, placeholder
from gradlet.ops import BatchNorm, Dropout, RandomDrop, RandomKey, has_dropout
from gradlet.ops.compose import apply
from gradlet.passes.rewrite import rewrite


def without_dropout(graph: Graph) -> Graph:
    return rewrite(
        graph, lambda builder, node: node.inputs[0] if isinstance(node.op, Dropout) else _retyped(builder, node)
    )


def _retyped(builder: Builder, node: Node) -> Tensor | None:
    """A dropout gives floats. Once it is gone, an op that only moved those has the integers ahead of it to move."""
    if node.op.moves_data and len(node.inputs) == 1 and node.inputs[0].quant and node.output.dtype == "float32":
        return builder.add(node.op, *node.inputs)
    return None


def with_dropout(graph: Graph, key: Tensor) -> Graph:
    """The key becomes the graph's last input."""

    def draw(builder: Builder, node: Node) -> Tensor | Node | None:
        if isinstance(node.op, Loop) and has_dropout(node):
            return _with_key_per_trip(node, node.op, key)
        if not isinstance(node.op, Dropout):
            return _retyped(builder, node)
        x = node.inputs[0]
        return builder.add(RandomDrop(node.op.rate, node.op.salt), x, key) if node.op.rate else x

    return rewrite(replace(graph, inputs=(*graph.inputs, key)), draw)


def _with_key_per_trip(node: Node, loop: Loop, key: Tensor) -> Node:
    """The loop also scans the numbers of its trips, and each trip mixes its number into the key."""
    trips = constant(np.arange(loop.trips, dtype=np.uint32).reshape(-1, 1), "trips")
    keying, outer_key, trip = Builder(node.source), placeholder(key), placeholder(key)
    body = with_dropout(loop.body, keying.add(RandomKey(), outer_key, trip, trip))
    count = loop.carries
    inputs = (*body.inputs[:count], trip, *body.inputs[count:-1], outer_key)
    loop = replace(loop, body=Graph(inputs, body.outputs, (*keying.nodes, *body.nodes)), scans=loop.scans + 1)
    return replace(node, op=loop, inputs=(*node.inputs[:count], trips, *node.inputs[count:], key))


def with_running_averages(graph: Graph) -> Graph:
    def normalise(builder: Builder, node: Node) -> Tensor | None:
        if not isinstance(node.op, BatchNorm):
            return None
        x, scale, bias, mean, variance = node.inputs
        factor = apply(builder, "mul", scale, apply(builder, "rsqrt", apply(builder, "add", variance, node.op.epsilon)))
        if builder.is_constant(factor):
            bias = apply(builder, "sub", bias, apply(builder, "mul", mean, factor))
        else:
            x = apply(builder, "sub", x, mean)
        return apply(builder, "add", apply(builder, "mul", x, factor), bias)

    return rewrite(graph, normalise)
