"""The gradient of a tensor that was split into equal parts, as a layer's gates are: a join, not a sum of pads."""

from collections import Counter
from dataclasses import replace

from gradlet.ir import AddOnto, Epilogue, Graph, Node, Tensor
from gradlet.ops import Cell, Convert, Pad, Slice
from gradlet.passes.rewrite import graph_pass


@graph_pass
def join_pads(graph: Graph) -> Graph:
    reads = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.reads)])
    parts: dict[Tensor, list[tuple[int, Tensor]]] = {}
    """For a sum of pads: where each one's input starts in it."""
    makers: dict[Tensor, list[Node]] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes.append(node)
        onto = node.epilogue.onto
        if (start := _start(node)) is not None:
            parts[node.output], makers[node.output] = [(start, node.inputs[0])], [node]
        elif isinstance(node.op, Convert) and onto and node.epilogue == Epilogue([AddOnto(onto)]):
            y, (x,) = node.output, node.inputs
            if all(term in parts and reads[term] == 1 for term in (onto, x)):
                parts[y] = sorted(parts[onto] + parts[x], key=lambda part: part[0])
                makers[y] = [*makers[onto], *makers[x], node]
                if join := _join(node, parts[y]):
                    nodes = [*(each for each in nodes if each not in makers[y]), join]
                    del parts[y]
    return replace(graph, nodes=tuple(nodes))


def _start(node: Node) -> int | None:
    """Of a pad that puts its floats in one run among zeros."""
    if not isinstance(node.op, Pad) or node.op.value or node.epilogue or node.output.dtype != "float32":
        return None
    return Slice(node.op.ranges).view_offset(node.output) if node.inputs[0].size else None


def _join(node: Node, parts: list[tuple[int, Tensor]]) -> Node | None:
    """A cell that copies the parts, if they fill the node's output."""
    starts, inputs = zip(*parts, strict=True)
    y, width = node.output, inputs[0].size
    if starts != tuple(range(0, y.size, width)) or any(x.size != width for x in inputs):
        return None
    op = Cell(width, (), (tuple(range(len(inputs))),), (y.shape,))
    return replace(node, op=op, inputs=inputs, epilogue=Epilogue())
