"""Refusing a sample that holds an index outside its table."""

from collections.abc import Sequence

from gradlet.ir import Builder, Graph, Node
from gradlet.ops import Check, Gather
from gradlet.passes.rewrite import rewrite


def with_index_checks(nodes: Sequence[Node]) -> tuple[Node, ...]:
    def check_first(builder: Builder, node: Node) -> None:
        if isinstance(node.op, Gather) and node.inputs[1].data is None:
            rows = node.inputs[0].shape[node.op.axis]
            builder.add_many(Check("BAD_ARGUMENT", range(-rows, rows)), node.inputs[1])

    return rewrite(Graph((), (), tuple(nodes)), check_first).nodes
