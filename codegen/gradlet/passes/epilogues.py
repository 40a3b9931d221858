"""The fuse stage: accumulation, plain SGD and gates move into the kernels whose results they take."""

from collections import Counter
from dataclasses import replace

from gradlet.ir import Epilogue, GateBy, Graph, Loop, Node, Tensor
from gradlet.ops import Convert, Gate, Reshape
from gradlet.passes.rewrite import graph_pass


@graph_pass
def fuse_epilogues(graph: Graph) -> Graph:
    """Lowering splits an epilogue off again where the chosen kernel cannot do it."""
    reads = Counter([*graph.outputs, *(tensor for node in graph.nodes for tensor in node.reads)])
    nodes: list[Node | None] = []
    made_at: dict[Tensor, int] = {}
    overwritten: set[Tensor] = set()
    for node in graph.nodes:
        position = made_at.get(node.inputs[0]) if node.inputs and reads[node.inputs[0]] == 1 else None
        producer = None if position is None else nodes[position]
        epilogue = _joined(producer, node) if producer else None
        if position is not None and producer and epilogue:
            if all(made_at.get(tensor, -1) < position for tensor in node.reads[1:]) and not node.overwritten:
                # A gate moves up to its producer, whose weights may be updated in between.
                nodes[position] = replace(producer, outputs=node.outputs, epilogue=epilogue)
                made_at[node.output] = position
                continue
            if overwritten.isdisjoint(producer.inputs):
                nodes[position], node = None, replace(producer, outputs=node.outputs, epilogue=epilogue)
        made_at.update(dict.fromkeys(node.outputs, len(nodes)))
        overwritten.update(node.overwritten)
        nodes.append(node)
    return replace(graph, nodes=tuple(filter(None, nodes)))


def _joined(producer: Node, follower: Node) -> Epilogue | None:
    is_kernel = (
        len(producer.outputs) == 1 and not isinstance(producer.op, Loop | Reshape) and not producer.op.overwrites
    )
    if not is_kernel or producer.output.dtype != "float32" or producer.epilogue.gate:
        return None
    if isinstance(follower.op, Gate) and not follower.epilogue:
        return producer.epilogue.then(GateBy(follower.inputs[1], follower.op.bounds))
    if isinstance(follower.op, Convert) and follower.epilogue.onto and not producer.epilogue:
        return None if follower.epilogue.onto in producer.inputs else follower.epilogue
    return None
