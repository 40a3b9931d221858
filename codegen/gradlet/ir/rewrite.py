"""The loop that most passes share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gradlet.ir import Builder, Graph, Node, Tensor
from gradlet.ops.elementwise import Convert

Rule = Callable[[Builder, Node], Tensor | None]
"""Builds what takes the place of a node's one output, or returns None to keep the node."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    builder = Builder()
    substitutes: dict[Tensor, Tensor] = {}
    for original in graph.nodes:
        node = original.reading(substitutes)
        builder.source, builder.phase = node.source, node.phase
        result = rule(builder, node)
        if result is None:
            builder.nodes.append(node)
        else:
            needs_rounding = node.output.quant and node.output.quant != result.quant
            substitutes[node.output] = builder.add(Convert(), result, like=node.output) if needs_rounding else result
    return replace(graph, nodes=tuple(builder.nodes)).reading(substitutes)
