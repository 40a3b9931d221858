"""Where a quantised output saturated, and so passes no gradient: one bit per element, made in the forward pass.

A value that rounds to the very end of the range has not saturated, but is stored like one that has. Behind a ReLU
there are enough of those to turn a deep network's gradient by 20 degrees, so there the layer writes int16, and the
mask is taken before that is narrowed. Elsewhere they are rare, and the stored output serves.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from gradlet.integer.forms import stored_bounds
from gradlet.ir import Bounds, Builder, Epilogue, Node, Tensor
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.elementwise import Clip, Convert, Map, Mask
from gradlet.ops.linear import Dense
from gradlet.ops.loop import Loop
from gradlet.ops.pool import AveragePool
from gradlet.ops.reduce import Softmax
from gradlet.ops.rounding import Narrow

_UNBOUNDED = (-math.inf, math.inf)


def with_masks(nodes: Iterable[Node], active: Container[Tensor]) -> tuple[list[Node], dict[Tensor, Node]]:
    """Also returns, for each active tensor that can saturate, the node that makes its mask."""
    builder, masks = Builder(), {}
    for original in nodes:
        y = original.output if len(original.outputs) == 1 and not isinstance(original.op, Loop) else None
        if not (y in active and y and y.quant and y.quant.axis is None):
            builder.nodes.append(original)
            continue
        builder.source = original.source
        for node in _with_clamp_apart(original):
            builder.nodes.append(node)
            if witness := _witness(node):
                builder.add(Mask(witness[1]), witness[0])
                masks[node.output] = builder.nodes[-1]
    return builder.nodes, masks


def _real(y: Tensor, low: float, high: float) -> Bounds:
    low, high = y.decode(np.array([low, high])).reshape(-1).tolist()
    return low, high


def _keeps_range(node: Node) -> bool:
    return node.op.moves_data or (isinstance(node.op, AveragePool) and node.inputs[0].quant == node.output.quant)


def _with_clamp_apart(node: Node) -> list[Node]:
    y, clamp = node.output, node.epilogue.clamp
    assert y.quant
    stored, whole = stored_bounds(y, clamp), stored_bounds(y, None)
    unclamped = replace(node, epilogue=Epilogue())
    if _keeps_range(node) and stored == whole:
        return [unclamped]
    if _keeps_range(node):
        inner = replace(y)
    elif (clamp or y.quant.zero_points[0] == whole[0]) and _can_widen(node):
        inner = replace(y, dtype="int16")
    else:
        return [node]
    return [replace(unclamped, outputs=(inner,)), Node(Narrow(_real(y, *stored)), (inner,), (y,), node.source)]


def _can_widen(node: Node) -> bool:
    return isinstance(node.op, Conv | Depthwise | Dense) or node.op == Map("add")


def _witness(node: Node) -> tuple[Tensor, Bounds] | None:
    """A tensor that lies strictly inside some bounds just where the node's output did not saturate."""
    op, y = node.op, node.output
    is_squashed = isinstance(op, Softmax) or op in (Map("sigmoid"), Map("tanh"))
    if y.dtype == "int16" or is_squashed or _keeps_range(node):
        return None
    low, high = stored_bounds(y, op.bounds if isinstance(op, Clip | Narrow) else node.epilogue.clamp)
    x = node.inputs[0]
    if not isinstance(op, Clip | Narrow | Convert) or (x.quant and x.quant.axis is not None):
        return y, _real(y, low + 0.5, high - 0.5)
    bounds = _real(y, low - 0.5, high + 0.5)
    if isinstance(op, Clip) and x.quant != y.quant:
        bounds = max(bounds[0], op.bounds[0]), min(bounds[1], op.bounds[1])
    least, most = _real(x, *stored_bounds(x, None)) if x.quant else _UNBOUNDED
    return None if bounds[0] < least and most < bounds[1] else (x, bounds)
