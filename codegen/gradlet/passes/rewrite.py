"""The one way in which passes change a graph. It enters loop bodies, so that no pass can forget to."""

import functools
from collections.abc import Callable
from dataclasses import replace

from gradlet.ir import Builder, Graph, Loop, Node, Tensor, placeholder
from gradlet.ops import Convert

Pass = Callable[[Graph], Graph]
Rule = Callable[[Builder, Node], Tensor | Node | None]
"""Builds what takes a node's place. It gives the new value of the node's one output, a node to put last, or None."""


def graph_pass(transform: Pass) -> Pass:
    """Makes a function on one flat graph a pass: it gets each loop's body, and then the graph around it."""

    @functools.wraps(transform)
    def run(graph: Graph) -> Graph:
        return transform(replace(graph, nodes=tuple(_entered(node, run) for node in graph.nodes)))

    return run


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Applies a rule to each node, and enters the loops that the rule leaves alone."""
    builder = Builder()
    substitutes: dict[Tensor, Tensor] = {}
    for original in graph.nodes:
        node = original.reading(substitutes)
        builder.source, builder.phase = node.source, node.phase
        result = rule(builder, node)
        if isinstance(result, Tensor):
            needs_rounding = node.output.quant and node.output.quant != result.quant
            substitutes[node.output] = builder.add(Convert(), result, like=node.output) if needs_rounding else result
        else:
            builder.nodes.append(result or _entered(node, lambda body: rewrite(body, rule)))
    return replace(graph, nodes=tuple(builder.nodes)).reading(substitutes)


def copied(graph: Graph, substitutes: dict[Tensor, Tensor]) -> Graph:
    """With tensors of its own, so that it can stand beside the original."""
    nodes = []
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Loop):
            op = replace(op, body=copied(op.body, {x: placeholder(x) for x in op.body.inputs}))
        substitutes |= {y: placeholder(y) for y in node.outputs}
        nodes.append(replace(node.reading(substitutes), op=op, outputs=tuple(substitutes[y] for y in node.outputs)))
    inputs, outputs = (tuple(substitutes.get(x, x) for x in side) for side in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(nodes))


def _entered(node: Node, run: Pass) -> Node:
    return replace(node, op=replace(node.op, body=run(node.op.body))) if isinstance(node.op, Loop) else node
