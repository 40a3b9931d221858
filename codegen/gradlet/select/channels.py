"""Which axis of a tensor, in the file's layout, counts its channels. The layers around it tell."""

import math
from collections.abc import Mapping

from gradlet.ir import Graph, Loop, Node, Shape, Tensor, downstream
from gradlet.ops import BatchNorm, Layer, MatMul, Pool, Reduce, Reshape, Transpose

_CHANNELS_LAST = Layer | Pool | BatchNorm | MatMul | Loop


def channel_axis_of(graph: Graph, tensor: Tensor) -> int:
    """An image of one channel is taken for a spectrogram, whose columns are its channels."""
    axis = _from_behind(tensor, graph.producers(), downstream(graph.nodes, graph.inputs))
    if axis is None:
        axis = _from_ahead(tensor, graph.consumers())
    long = [each for each, extent in enumerate(tensor.shape) if extent > 1]
    if axis is None or (axis not in long and len(long) == 2):
        return long[-1] if long else tensor.rank - 1
    return axis


def _from_behind(tensor: Tensor, producers: Mapping[Tensor, Node], varying: set[Tensor]) -> int | None:
    steps: list[tuple[Node, Tensor]] = []
    while (node := producers.get(tensor)) and not isinstance(node.op, _CHANNELS_LAST) and tensor in varying:
        tensor = max((x for x in node.inputs if x in varying), key=lambda x: x.size)
        steps.append((node, tensor))
    axis = tensor.rank - 1 if node else None
    for node, x in reversed(steps):
        if axis is not None and isinstance(node.op, Reduce) and not node.op.keep:
            axis = None if axis in node.op.axes else axis - sum(each < axis for each in node.op.axes)
        elif axis is not None:
            axis = node.op.order.index(axis) if isinstance(node.op, Transpose) else _kept(node, x, node.output, axis)
    return axis


def _from_ahead(tensor: Tensor, consumers: Mapping[Tensor, list[Node]]) -> int | None:
    steps: list[tuple[Node, Tensor]] = []
    while (node := next(iter(consumers[tensor]), None)) and not isinstance(node.op, _CHANNELS_LAST):
        steps.append((node, tensor))
        tensor = node.output
    axis = tensor.rank - 1 if node else None
    for node, x in reversed(steps):
        if axis is not None:
            axis = node.op.order[axis] if isinstance(node.op, Transpose) else _kept(node, node.output, x, axis)
    return axis


def _kept(node: Node, before: Tensor, after: Tensor, axis: int) -> int | None:
    if isinstance(node.op, Reshape):
        return _reshaped(before.shape, after.shape, axis)
    return axis if before.rank == after.rank else None


def _reshaped(before: Shape, after: Shape, axis: int) -> int | None:
    place = math.prod(before[:axis]), before[axis]
    return next((a for a in reversed(range(len(after))) if (math.prod(after[:a]), after[a]) == place), None)
