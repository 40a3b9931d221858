"""The first step of lowering: chooses the gradients that are kept in 16 bits."""

from collections.abc import Sequence
from dataclasses import replace

from gradlet import ops
from gradlet.ir import Graph, Node, Phase, Tensor
from gradlet.kernels.int8.backward import can_gate_packed, is_input_grad, is_weight_grad, reads_floats
from gradlet.kernels.int8.packed import Packed
from gradlet.kernels.int8.packed_ops import is_gate_of_bits, is_sum_of_rows, spread_share


def pack_gradients(graph: Graph) -> Graph:
    """Quantised layers read packed gradients. One is made that way if its maker and all its readers can deal with
    that, and else it is made in floats and packed for those that can."""
    if not any(map(_needed_packed, graph.nodes)):
        return graph
    readers = graph.consumers()
    packed: dict[Tensor, Tensor] = {x: Packed(x.name, x.shape) for x in _made_packed(graph)}
    copies: dict[Tensor, Tensor] = {}
    nodes = []
    for original in graph.nodes:
        node = original
        if any(tensor in packed for tensor in (*node.reads, *node.outputs)):
            node = replace(node.reading(packed), outputs=tuple(packed.get(y, y) for y in node.outputs))
        x = original.inputs[0] if _is_sum(original) else _needed_packed(original)
        if x and x not in packed and x in map(_needed_packed, readers[x]):
            if x not in copies:
                copies[x] = Packed(x.name, x.shape, room=x.nbytes if _packs_in_place(x, readers[x]) else 0)
                nodes.append(Node(ops.Convert(), (x,), (copies[x],), node.source, phase=Phase.BACKWARD))
            node = replace(node, inputs=tuple(copies[x] if each is x else each for each in node.inputs))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _needed_packed(node: Node) -> Tensor | None:
    if node.is_forward or not isinstance(node.op, ops.LayerGrad) or not (is_input_grad(node) or is_weight_grad(node)):
        return None
    return None if reads_floats(node) else node.inputs[node.op.dy_index]


def _is_sum(node: Node) -> bool:
    return not node.is_forward and is_sum_of_rows(node)


def _packs_in_place(x: Tensor, readers: Sequence[Node]) -> bool:
    """A depthwise layer's own result could then not take that place in turn, which would cost more than it saves."""
    if any(isinstance(node.op, ops.DepthwiseInputGrad) for node in readers):
        return False
    return all(_is_sum(node) or _needed_packed(node) is x for node in readers)


def _can_pack_output(node: Node) -> bool:
    if node.is_forward or not can_gate_packed(node):
        return False
    return is_input_grad(node) or is_gate_of_bits(node) or spread_share(node) is not None


def _handed_on(node: Node) -> Tensor | None:
    """What the node reads in the form that its output has."""
    return node.inputs[0] if is_gate_of_bits(node) else node.epilogue.onto if is_input_grad(node) else None


def _made_packed(graph: Graph) -> set[Tensor]:
    readers = graph.consumers()
    makers = {node.output: node for node in graph.nodes if _can_pack_output(node) and node.output not in graph.outputs}

    def can_stay(y: Tensor) -> bool:
        source = _handed_on(makers[y])
        return (not source or source in makers) and all(
            each.output in makers if _handed_on(each) is y else _is_sum(each) or _needed_packed(each) is y
            for each in readers[y]
        )

    while misfits := [y for y in makers if not can_stay(y)]:
        for y in misfits:
            del makers[y]
    return set(makers)
