"""Dropout and BatchNorm, turned into what they do in prediction or in training."""

from __future__ import annotations

from dataclasses import replace

from gradlet.ir import Builder, Graph, Node, Tensor
from gradlet.ir.rewrite import rewrite
from gradlet.ops.compose import apply
from gradlet.ops.modes import BatchNorm, Dropout
from gradlet.ops.random import RandomDrop


def without_dropout(graph: Graph) -> Graph:
    return rewrite(graph, lambda _, node: node.inputs[0] if isinstance(node.op, Dropout) else None)


def with_dropout(graph: Graph, key: Tensor) -> Graph:
    def draw(builder: Builder, node: Node) -> Tensor | None:
        if not isinstance(node.op, Dropout):
            return None
        if not node.op.rate:
            return node.inputs[0]
        assert node.source
        return builder.add(RandomDrop(node.op.rate, node.source.index), node.inputs[0], key)

    return rewrite(replace(graph, inputs=(*graph.inputs, key)), draw)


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
