"""Which rows of its inputs a node needs for some rows of its output, and the op that works on just those."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from gradlet.ir import Node, Reach, Tensor
from gradlet.ops import with_rows


def reaches(node: Node, axis: int) -> Sequence[Reach | None] | None:
    """One for each input, None for those that are read whole. None if the node cannot run on strips of that axis."""
    if len(node.outputs) != 1 or node.epilogue.tensors:
        return None
    pairs = list(itertools.zip_longest(node.inputs, node.op.reach(node, axis)))
    cut = [x for x, reach in pairs if reach]
    if not cut or any(not x.is_real or x.is_per_channel for x in (*cut, node.output)):
        return None
    return [reach and _without_idle_fill(reach, x, node.output.shape[axis]) for x, reach in pairs]


def _without_idle_fill(reach: Reach, x: Tensor, output_rows: int) -> Reach:
    rows = reach.rows(range(output_rows))
    return reach if rows.start < 0 or rows.stop > x.shape[reach.axis] else replace(reach, fill=None)


def strip_of(tensor: Tensor, axis: int, count: int) -> Tensor:
    return Tensor(tensor.name, with_rows(tensor.shape, axis, count), tensor.dtype, tensor.quant)


def on_strips(node: Node, axis: int, count: int, inputs: Sequence[Tensor]) -> Node:
    """The node that gives `count` rows, from inputs that hold just the rows that those reach."""
    output = strip_of(node.output, axis, count)
    return replace(node, op=node.op.on_strip(axis, output.shape), inputs=tuple(inputs), outputs=(output,))
