"""Which ops can work in another order of axes, and which order their readers would like."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gradlet.ir import Graph, Node, Op, Shape, Tensor
from gradlet.ops.elementwise import Cast, Clip, Convert, Map
from gradlet.ops.modes import Dropout
from gradlet.ops.movement import Concat, Gather, Pad, Reshape, Slice, Transpose
from gradlet.ops.reduce import ArgMax, Broadcast, Reduce
from gradlet.passes.layout_view import Order


def is_pointwise(node: Node) -> bool:
    """Whether each output element depends on the same element of a single input."""
    return isinstance(node.op, Map | Clip | Convert | Cast | Dropout) and len(node.inputs) == 1


def has_axes(node: Node) -> bool:
    """Whether `reordered` knows the node's op."""
    return isinstance(node.op, Map | Broadcast | Concat | Slice | Pad | Gather | Reduce | ArgMax)


def arranged_inputs(node: Node) -> tuple[Tensor, ...]:
    return node.inputs[:1] if isinstance(node.op, Gather) else node.inputs


def working_rank(node: Node) -> int:
    return node.output.rank if isinstance(node.op, Map | Broadcast) else node.inputs[0].rank


def reordered(node: Node, order: Order) -> tuple[Op, Order]:
    """The op that does the node's work on inputs transposed by `order`, and how its output is then transposed."""
    op = node.op
    match op:
        case Broadcast():
            return Broadcast(tuple(op.to[axis] for axis in order)), order
        case Concat():
            return Concat(order.index(op.axis)), order
        case Slice():
            return Slice(tuple(op.ranges[axis] for axis in order)), order
        case Pad():
            return Pad(tuple(op.ranges[a] for a in order), tuple(op.to[a] for a in order), op.value), order
        case Gather():
            count, place = node.inputs[1].rank, order.index(op.axis)
            others = [axis + (count - 1) * (axis > op.axis) for axis in order]
            return Gather(place), (*others[:place], *range(op.axis, op.axis + count), *others[place + 1 :])
        case Reduce():
            moved = replace(op, axes=tuple(sorted(order.index(axis) for axis in op.axes)))
            return moved, order if op.keep else _without(order, op.axes)
        case ArgMax():
            return replace(op, axis=order.index(op.axis)), _without(order, (op.axis,))
    return op, order


def _without(order: Order, dropped: tuple[int, ...]) -> Order:
    return tuple(axis - sum(gone < axis for gone in dropped) for axis in order if axis not in dropped)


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
        elif has_axes(node):
            for tensor in arranged_inputs(node):
                if order and tensor.rank == len(order):
                    prefer(tensor, Preference(tensor.shape, order))
        else:
            for tensor in node.reads:
                prefer(tensor)
    return found
