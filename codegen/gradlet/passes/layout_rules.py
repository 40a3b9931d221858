"""Which order of axes the readers of each tensor would like."""

from dataclasses import dataclass

from gradlet.ir import Graph, Node, Order, Shape, Tensor
from gradlet.ops import Gather, Reshape, Transpose


def is_pointwise(node: Node) -> bool:
    """Whether each output element depends on the same element of a single input."""
    return node.op.is_pointwise and len(node.inputs) == 1


def arranged_inputs(node: Node) -> tuple[Tensor, ...]:
    return node.inputs[:1] if isinstance(node.op, Gather) else node.inputs


def working_rank(node: Node) -> int:
    return node.output.rank if node.op.broadcasts else node.inputs[0].rank


@dataclass(frozen=True)
class Preference:
    """What will be done to a tensor's elements: they are given `shape`, then transposed by `order`."""

    shape: Shape
    order: Order

    @property
    def is_transpose(self) -> bool:
        return self.order != tuple(range(len(self.order)))


def preferences(graph: Graph) -> dict[Tensor, Preference]:
    """Looks ahead from each tensor to the layout that its readers need. Where they differ, a transposed one counts."""
    found: dict[Tensor, Preference] = {}

    def prefer(tensor: Tensor, wanted: Preference | None = None) -> None:
        if tensor not in found or not found[tensor].is_transpose:
            found[tensor] = wanted or Preference(tensor.shape, tuple(range(tensor.rank)))

    for tensor in graph.outputs:
        prefer(tensor)
    for node in reversed(graph.nodes):
        later = found.get(node.output) if node.outputs else None
        order = later.order if later and later.shape == node.output.shape else None
        if isinstance(node.op, Transpose):
            composed = tuple(node.op.order[axis] for axis in order or range(node.output.rank))
            prefer(node.inputs[0], Preference(node.inputs[0].shape, composed))
        elif isinstance(node.op, Reshape) or is_pointwise(node):
            if later:
                prefer(node.inputs[0], later)
        elif node.op.is_reorderable:
            for tensor in arranged_inputs(node):
                if order and tensor.rank == len(order):
                    prefer(tensor, Preference(tensor.shape, order))
        else:
            for tensor in node.reads:
                prefer(tensor)
    return found
