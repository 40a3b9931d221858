"""A model that reads only the last output of a recurrent layer can have its final state instead."""

from dataclasses import replace

from gradlet.ir import Graph, Loop, Node, Tensor, view_offset
from gradlet.ops import Reshape, Slice
from gradlet.passes.rewrite import graph_pass


@graph_pass
def read_final_states(graph: Graph) -> Graph:
    """Folding then stops the loop from stacking up its outputs, so no gradient for all of them is ever made."""
    finals: dict[Tensor, tuple[Tensor, int]] = {}
    """For a stack of carries: the final one, and the byte at which the stack has it."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node.op, Loop):
            rows, count = node.op.body.outputs, node.op.carries
            carried = dict(zip(rows[:count], node.outputs, strict=False))
            for row, stack in zip(rows[count:], node.outputs[count:], strict=True):
                if row in carried and row.dtype == "float32":
                    finals[stack] = carried[row], 0 if node.op.reverse else stack.nbytes - row.nbytes
        elif isinstance(node.op, Reshape | Slice) and node.inputs[0] in finals and not node.output.quant:
            (final, start), y = finals[node.inputs[0]], node.output
            if isinstance(node.op, Reshape):
                finals[y] = final, start
            elif y.size == final.size > 0 and view_offset(node) == start:
                node = replace(node, op=Reshape(y.shape), inputs=(final,))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
