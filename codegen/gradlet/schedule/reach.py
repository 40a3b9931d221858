"""Which rows of its inputs a node needs for some rows of its output, and the op that works on just those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Node, Op, Tensor
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.elementwise import Clip, Convert, Map
from gradlet.ops.linear import Dense
from gradlet.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from gradlet.ops.pool import AveragePool, MaxPool
from gradlet.ops.rows import with_rows
from gradlet.ops.window import Padding

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Reach:
    """Output row r reads `span` rows from r * stride - before. Rows outside the input count as `fill`."""

    axis: int
    span: int = 1
    stride: int = 1
    before: int = 0
    fill: float | None = None
    """None if no row of the output reads outside."""

    def rows(self, outputs: range) -> range:
        first, last = (row * self.stride - self.before for row in (outputs.start, outputs.stop - 1))
        return range(first, last + self.span)


def reaches(node: Node, axis: int) -> Sequence[Reach | None] | None:
    """One for each input, None for those that are read whole. None if the node cannot run on strips of that axis."""
    if len(node.outputs) != 1 or not node.inputs or node.epilogue.tensors:
        return None
    found = _reaches(node, axis)
    if not found or not any(found):
        return None
    cut = [node.output, *(x for x, reach in zip(node.inputs, found, strict=True) if reach)]
    return found if all(x.is_real and not (x.quant and x.quant.axis is not None) for x in cut) else None


def _reaches(node: Node, axis: int) -> Sequence[Reach | None] | None:
    op, x, y = node.op, node.inputs[0], node.output
    weights = [None] * (len(node.inputs) - 1)
    if isinstance(op, Conv | Depthwise | MaxPool | AveragePool) and type(op) in (Conv, Depthwise, MaxPool, AveragePool):
        if axis not in (1, 2):
            return None
        window, padding = op.window, op.window.padding[axis - 1]
        if isinstance(op, AveragePool) and op.counted[axis - 1] != padding:
            return None
        reach = Reach(axis, window.span[axis - 1], window.stride[axis - 1], padding[0])
        return [_filled(reach, x, y, _LOWEST if isinstance(op, MaxPool) else 0.0), *weights]
    if type(op) is Dense and axis < y.rank - 1:
        return [Reach(axis), *weights]
    if isinstance(op, Map | Clip | Convert) or (isinstance(op, Concat) and op.axis != axis):
        own = [axis - y.rank + each.rank for each in node.inputs]
        return [Reach(a) if a >= 0 and each.shape[a] > 1 else None for a, each in zip(own, node.inputs, strict=True)]
    if isinstance(op, Transpose):
        return [Reach(op.order[axis])]
    if isinstance(op, Reshape):
        wanted = math.prod(y.shape[:axis]), y.shape[axis]
        return [Reach(a) for a in range(x.rank) if (math.prod(x.shape[:a]), x.shape[a]) == wanted]
    if isinstance(op, Slice) and op.ranges[axis].step == 1:
        return [Reach(axis, before=-op.ranges[axis].start)]
    if isinstance(op, Pad) and op.ranges[axis].step == 1:
        return [_filled(Reach(axis, before=op.ranges[axis].start), x, y, op.value)]
    return None


def _filled(reach: Reach, x: Tensor, y: Tensor, fill: float) -> Reach:
    rows = reach.rows(range(y.shape[reach.axis]))
    return replace(reach, fill=fill) if rows.start < 0 or rows.stop > x.shape[reach.axis] else reach


def strip_of(tensor: Tensor, axis: int, count: int) -> Tensor:
    return Tensor(tensor.name, with_rows(tensor.shape, axis, count), tensor.dtype, tensor.quant)


def on_strips(node: Node, axis: int, count: int, inputs: Sequence[Tensor]) -> Node:
    """The node that gives `count` rows, from inputs that hold just the rows that those reach."""
    output = strip_of(node.output, axis, count)
    return replace(node, op=_strip_op(node.op, axis, output), inputs=tuple(inputs), outputs=(output,))


def _strip_op(op: Op, axis: int, output: Tensor) -> Op:
    def unpadded(padding: Padding) -> Padding:
        return ((0, 0), padding[1]) if axis == 1 else (padding[0], (0, 0))

    def every_row(ranges: tuple[range, ...]) -> tuple[range, ...]:
        return (*ranges[:axis], range(output.shape[axis]), *ranges[axis + 1 :])

    if isinstance(op, AveragePool):
        op = replace(op, counted=unpadded(op.counted))
    if isinstance(op, Conv | Depthwise | MaxPool | AveragePool):
        return replace(op, window=replace(op.window, padding=unpadded(op.window.padding)))
    if isinstance(op, Reshape):
        return Reshape(output.shape)
    if isinstance(op, Slice):
        return Slice(every_row(op.ranges))
    if isinstance(op, Pad):
        return Pad(every_row(op.ranges), output.shape, op.value)
    return op
