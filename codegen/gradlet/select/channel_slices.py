"""Training some channels of a weight while the rest stays in flash.

The weight is cut into pieces, and its layer runs once per piece. Only the trained pieces become variables, and the
backward pass then keeps only the activations that those pieces read.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array, Builder, Graph, Node, Tensor
from gradlet.ops import Concat, Layer, Reshape, Slice, Transpose
from gradlet.ops.compose import apply, narrow
from gradlet.select.grammar import Channels, channel_axis
from gradlet.select.parameters import Parameter
from gradlet.select.variables import ChannelSlice, Variable, strides_of, whole_variable


@dataclass(frozen=True)
class Pieces:
    """A weight cut along an axis of the layout that its layer reads."""

    axis: int
    spans: list[range]
    tensors: list[Tensor]


def cut_weight(
    parameter: Parameter, channels: Channels, producers: Mapping[Tensor, Node]
) -> tuple[Pieces, list[Variable]]:
    whole, layout = whole_variable(parameter), channel_axis(parameter, channels.side)
    assert layout
    axis, count = layout
    order = _order_at_layer(whole, producers)
    weight = replace(parameter.uses[0].node.inputs[1], data=whole.initial.reshape(-1)[order], origin=None)
    per_channel = weight.shape[axis] // count
    trained = {range(run.start * per_channel, run.stop * per_channel): run for run in channels.runs()}
    edges = sorted({0, weight.shape[axis], *(edge for span in trained for edge in (span.start, span.stop))})
    pieces, variables = Pieces(axis, [range(*pair) for pair in itertools.pairwise(edges)], []), []
    for span in pieces.spans:
        cutter = Slice.along(weight.shape, axis, span.start, span.stop)
        piece = replace(Builder().add(cutter, weight), name=parameter.name, origin=parameter.tensor.origin)
        pieces.tensors.append(piece)
        if span in trained:
            variables.append(_slice_variable(whole, piece, cutter.evaluate(order), channels.side, trained[span]))
    return pieces, variables


def run_in_pieces(graph: Graph, cut: Mapping[Node, Pieces]) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        if node in cut:
            builder = Builder(node.source)
            _rebuild(builder, node, cut[node])
            nodes += [*builder.nodes[:-1], replace(builder.nodes[-1], outputs=node.outputs)]
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _rebuild(builder: Builder, node: Node, pieces: Pieces) -> None:
    op, (x, _, *bias) = node.op, node.inputs
    assert isinstance(op, Layer)
    per_input = node.output.shape[-1] // x.shape[-1] if op.is_depthwise else 0
    splits_inputs = per_input and all(span.start % per_input == 0 for span in pieces.spans)
    if splits_inputs or (op.mixes_all_channels and pieces.axis == op.weight_axes["out"] % node.inputs[1].rank):
        parts = []
        for span, weight in zip(pieces.spans, pieces.tensors, strict=True):
            part = narrow(builder, x, -1, span.start // per_input, span.stop // per_input) if per_input else x
            biases = [narrow(builder, vector, 0, span.start, span.stop) for vector in bias]
            parts.append(builder.add(op, part, weight, *biases, like=node.output))
        builder.add(Concat(x.rank - 1), *parts)
    elif op.mixes_all_channels and not node.output.quant:
        total = None
        for span, weight in zip(pieces.spans, pieces.tensors, strict=True):
            term = builder.add(op, narrow(builder, x, -1, span.start, span.stop), weight, *([] if total else bias))
            total = apply(builder, "add", total, term) if total else term
    else:
        # One rounding must cover the whole sum, so the weight is put together for the moment that it is used.
        builder.add(op, x, builder.add(Concat(pieces.axis), *pieces.tensors, like=node.inputs[1]), *bias)


def _order_at_layer(whole: Variable, producers: Mapping[Tensor, Node]) -> Array:
    """Each element's position in the source tensor, laid out as every layer that uses the weight reads it."""
    orders = []
    for use in whole.parameter.uses:
        chain, tensor = [], use.node.inputs[min(1, len(use.node.inputs) - 1)]
        while tensor in producers and isinstance(producers[tensor].op, Reshape | Transpose):
            chain.append(producers[tensor].op)
            tensor = producers[tensor].inputs[0]
        if tensor is not use.constant or type(use.node.op) is not type(whole.parameter.uses[0].node.op):
            raise _cannot_slice(whole)
        order = whole.order
        for op in reversed(chain):
            order = np.asarray(op.evaluate(order))
        orders.append(order)
    if not all(np.array_equal(order, orders[0]) for order in orders):
        raise _cannot_slice(whole)
    return orders[0]


def _slice_variable(whole: Variable, piece: Tensor, positions: Array, side: str, channels: range) -> Variable:
    spans = [range(int(axis.min()), int(axis.max()) + 1) for axis in np.unravel_index(positions, whole.shape)]
    shape = tuple(map(len, spans))
    partial = [axis for axis, extent in enumerate(shape) if extent != whole.shape[axis]]
    order = np.searchsorted(np.sort(positions, axis=None), positions).astype(np.int32)
    if len(partial) != 1 or np.prod(shape) != positions.size or strides_of(order) is None:
        raise _cannot_slice(whole)
    assert piece.data is not None
    cut = ChannelSlice(side, channels, partial[0], spans[partial[0]])
    name = f"{whole.name}:{side}[{channels.start}:{channels.stop}]"
    return replace(whole, name=name, slice=cut, shape=shape, tensor=piece, initial=piece.data, order=order)


def _cannot_slice(whole: Variable) -> GradletError:
    return GradletError(
        f"train: those channels of op {whole.parameter.op} are not one block of {whole.name!r}, "
        "because the file shares or rearranges that weight; select it whole"
    )
