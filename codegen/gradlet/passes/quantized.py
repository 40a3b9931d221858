"""Training through quantised ops, as a pass before the backward walk and one after it.

A gradient goes straight through rounding, but not where an output saturated. The forward pass notes that in a mask.
What a loss reads is the exception: there a gradient that points back into the range passes, or a model that is sure of
a wrong answer could never unlearn it.

A value that rounds to the very end of the range has not saturated, but is stored like one that has. Behind a ReLU
there are enough of those to turn a deep network's gradient by 20 degrees, so there the layer writes int16, and the
mask is taken before that is narrowed. Elsewhere, and with 16 bits, they are rare, and the stored output
serves.
"""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet import ops
from gradlet.integer.forms import is_bytes, stored_bounds
from gradlet.ir import (
    Backward,
    Bounds,
    Builder,
    Clamp,
    Epilogue,
    Graph,
    Loop,
    Node,
    Phase,
    SaveMask,
    Tensor,
    placeholder,
)
from gradlet.ops.compose import narrow

_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Masked:
    nodes: list[Node]
    """What runs in the forward pass."""
    surrogate: list[Node]
    """What is differentiated in its place: the same ops without rounding and clamps, each gated by its mask."""
    ungated: dict[Tensor, Tensor]
    """For each tensor that only the surrogate has, the real one that a gradient rule must read instead."""


class _ScoreGate(ops.Gate):
    """The gate of a tensor that a loss reads."""

    inward_to: Bounds

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(ops.GateOutward(self.bounds, self.inward_to), back.grad, back.inputs[-1], back.output)


def read_by_losses(nodes: Sequence[Node], arguments: Iterable[Tensor]) -> set[Tensor]:
    """The losses' arguments, and the tensors that become those by a change of shape, encoding, range or unit."""
    found = set(arguments)
    for node in reversed(nodes):
        is_scaling = node.op == ops.Map("mul") and any(x.size == 1 and x.data is not None for x in node.inputs)
        is_moving = node.op.moves_data and not isinstance(node.op, ops.Pool)
        if not found.isdisjoint(node.outputs) and (
            is_scaling or is_moving or isinstance(node.op, ops.Convert | ops.Clip)
        ):
            found.update(node.inputs)
    return found


def add_masks(nodes: Iterable[Node], active: Container[Tensor], scores: Container[Tensor]) -> Masked:
    """The pass before the backward walk. `scores` is what `read_by_losses` found."""
    masked = Masked([], [], {})
    for original in nodes:
        y = original.output if len(original.outputs) == 1 and not isinstance(original.op, Loop) else None
        if y and y in active and y.quant and not y.is_per_channel:
            inward_to = _inward_to(original) if y in scores else None
            *unclamped, last = _with_clamp_apart(original)
            masked.nodes.extend(unclamped)
            masked.surrogate.extend(unclamped)
            _add_with_mask(masked, last, inward_to)
        else:
            masked.nodes.append(original)
            masked.surrogate.append(original)
    return masked


def _inward_to(node: Node) -> Bounds:
    """Bounds that leave out each end at which the encoding cuts the output short. A ReLU's end is the model's own."""
    y = node.output
    low, high = node.op.bounds if isinstance(node.op, ops.Clip) else node.epilogue.clamp or _UNBOUNDED
    first, last = stored_bounds(y, None)
    least, most = _real(y, first - 0.5, last + 0.5)
    bottom, top = _real(y, first + 0.5, last - 0.5)
    return bottom if low < least else least, top if high > most else most


def _add_with_mask(masked: Masked, node: Node, inward_to: Bounds | None) -> None:
    y, witness = node.output, _witness(node)
    smooth = replace(node, op=ops.Convert()) if isinstance(node.op, ops.Clip) else node
    if not witness:
        masked.nodes.append(node)
        masked.surrogate.append(smooth)
        return
    tensor, bounds = witness
    mask, ungated = Tensor("mask", y.shape, "bits"), placeholder(y)
    gated: tuple[Tensor, ...] = (ungated, mask)
    if inward_to and tensor is y:
        # This gate reads the output anyway, so a mask would save nothing.
        gated = (ungated,)
        masked.nodes.append(node)
    elif node.op == ops.Convert() and node.epilogue:
        masked.nodes.append(replace(node, outputs=(y, mask), epilogue=Epilogue([SaveMask(bounds), *node.epilogue])))
    else:
        masked.nodes.extend([node, Node(ops.Mask(bounds), (tensor,), (mask,), node.source)])
    masked.surrogate.append(replace(smooth, outputs=(ungated,), epilogue=Epilogue()))
    gate = _ScoreGate(bounds, inward_to) if inward_to else ops.Gate(bounds)
    masked.surrogate.append(Node(gate, gated, (y,), node.source))
    masked.ungated[ungated] = y


def finish_backward(backward: Sequence[Node], masked: Masked) -> list[Node]:
    """The pass after the walk. It also serves weights that are trained in slices, and joined for each use."""
    joins = {node.output: node for node in masked.nodes if isinstance(node.op, ops.Concat) and node.output.quant}
    consumers = Graph((), (), tuple(backward)).consumers()
    builder, replaced = Builder(phase=Phase.BACKWARD), set[Node]()
    for original in backward:
        node, builder.source = original.reading(masked.ungated), original.source
        if isinstance(node.op, ops.WeightGrad) and _is_read_in_slices(node, consumers[node.output]):
            # The gradient of a slice reads only that slice's input channels.
            x, dy = node.inputs
            for reader in consumers[node.output]:
                assert isinstance(reader.op, ops.Slice)
                channels = narrow(builder, x, -1, reader.op.ranges[-1].start, reader.op.ranges[-1].stop)
                builder.nodes.append(replace(node, inputs=(channels, dy), outputs=reader.outputs))
                replaced.add(reader)
        elif isinstance(node.op, ops.LayerGrad) and node.op.dy_index == 0 and (join := joins.get(node.inputs[1])):
            # Joining the slices again is cheaper than keeping the whole.
            builder.nodes.append(node.reading({join.output: builder.add(join.op, *join.inputs, like=join.output)}))
        elif original not in replaced:
            builder.nodes.append(node)
    return builder.nodes


def _is_read_in_slices(node: Node, readers: Sequence[Node]) -> bool:
    """Whether a weight gradient is wanted only for some ranges of its input channels."""
    assert isinstance(node.op, ops.WeightGrad)
    x, shape = node.inputs[0], node.output.shape
    if not (readers and x.quant) or node.op.is_depthwise or x.shape[-1] != shape[-1]:
        return False
    rest = tuple(map(range, shape[:-1]))
    return all(isinstance(r.op, ops.Slice) and r.op.ranges[:-1] == rest and r.op.ranges[-1].step == 1 for r in readers)


def _real(y: Tensor, low: float, high: float) -> Bounds:
    low, high = y.decode(np.array([low, high])).reshape(-1).tolist()
    return low, high


def _keeps_range(node: Node) -> bool:
    return node.op.moves_data or (isinstance(node.op, ops.AveragePool) and node.inputs[0].quant == node.output.quant)


def _with_clamp_apart(node: Node) -> list[Node]:
    y, clamp = node.output, node.epilogue.clamp
    assert y.quant
    stored, whole = stored_bounds(y, clamp), stored_bounds(y, None)
    unclamped = replace(node, epilogue=Epilogue())
    if _keeps_range(node) and stored == whole:
        return [unclamped]
    if _keeps_range(node):
        inner = replace(y)
    elif (clamp or y.quant.zero_points[0] == whole[0]) and is_bytes(y) and _can_widen(node):
        inner = replace(y, dtype="int16")
    else:
        return [node]
    narrowing = Node(ops.Convert(), (inner,), (y,), node.source, Epilogue([Clamp(_real(y, *stored))]))
    return [replace(unclamped, outputs=(inner,)), narrowing]


def _can_widen(node: Node) -> bool:
    return (isinstance(node.op, ops.Layer) and node.op.takes_bias) or node.op == ops.Map("add")


def _witness(node: Node) -> tuple[Tensor, Bounds] | None:
    """A tensor that lies strictly inside some bounds just where the node's output did not saturate."""
    op, y = node.op, node.output
    is_squashed = isinstance(op, ops.Softmax) or op in (ops.Map("sigmoid"), ops.Map("tanh"))
    if y.dtype == "int32" or is_squashed or _keeps_range(node):
        return None
    low, high = stored_bounds(y, op.bounds if isinstance(op, ops.Clip) else node.epilogue.clamp)
    x = node.inputs[0]
    if not isinstance(op, ops.Clip | ops.Convert) or x.is_per_channel:
        return y, _real(y, low + 0.5, high - 0.5)
    bounds = _real(y, low - 0.5, high + 0.5)
    if isinstance(op, ops.Clip) and x.quant != y.quant:
        bounds = max(bounds[0], op.bounds[0]), min(bounds[1], op.bounds[1])
    least, most = _real(x, *stored_bounds(x, None)) if x.quant else _UNBOUNDED
    return None if bounds[0] < least and most < bounds[1] else (x, bounds)
