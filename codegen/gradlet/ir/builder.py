"""Building graphs a node at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradlet.ir import limits
from gradlet.ir.execute import execute
from gradlet.ir.graph import Graph, Loop, Node, Phase, Source
from gradlet.ir.op import InvalidGraph, Op, require
from gradlet.ir.tensor import Array, Quantization, Tensor


class Builder:
    """Collects nodes, checks their shapes, and at once folds those that involve no possible parameter."""

    def __init__(self, source: Source | None = None, phase: Phase = Phase.FORWARD) -> None:
        self.nodes: list[Node] = []
        self.source = source
        self.phase = phase
        self._derived: dict[Tensor, Node] = {}
        self._values: dict[Tensor, Array] = {}
        self._folded_elements = 0

    def add(self, op: Op, *inputs: Tensor, like: Tensor | None = None) -> Tensor:
        """Apply an op with one output. `like` gives that output its name, type and quantisation."""
        (output,) = op.results(*inputs)
        check_size(output)
        if like:
            output = replace(output, name=like.name, dtype=like.dtype, quant=like.quant)
        elif op.moves_data:
            output = replace(output, quant=_moved_quantization(op, inputs))
        return self._append(Node(op, inputs, (output,), self.source, phase=self.phase))[0]

    def add_many(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Apply an op with any number of outputs."""
        outputs = op.results(*inputs)
        for output in outputs:
            check_size(output)
        return self._append(Node(op, inputs, outputs, self.source, phase=self.phase))

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor.data is not None or tensor in self._derived

    def value(self, tensor: Tensor) -> Array | None:
        """The real values of a tensor that depends on constants alone, else None."""
        if not self.is_constant(tensor):
            return None
        pending = [tensor]
        while pending:
            current = pending[-1]
            if current.data is None and current not in self._values:
                node = self._derived[current]
                if missing := [each for each in node.inputs if each.data is None and each not in self._values]:
                    pending += missing
                    continue
                self._values.update(zip(node.outputs, self._fold(node), strict=True))
            pending.pop()
        return self._real(tensor)

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        return Graph(tuple(inputs), tuple(outputs), tuple(self.nodes))

    def _append(self, node: Node) -> tuple[Tensor, ...]:
        if node.inputs and not node.has_effect and all(map(self.is_constant, node.inputs)):
            if all(tensor.data is not None and tensor.origin is None for tensor in node.inputs):
                return tuple(replace(out, data=data) for out, data in zip(node.outputs, self._fold(node), strict=True))
            self._derived.update(dict.fromkeys(node.outputs, node))
        require(len(self.nodes) < limits.MAX_NODES, f"the graph has more than {limits.MAX_NODES:,} nodes")
        self.nodes.append(node)
        return node.outputs

    def _real(self, tensor: Tensor) -> Array:
        return tensor.decode(self._values[tensor] if tensor.data is None else tensor.data)

    def _fold(self, node: Node) -> list[Array]:
        self._folded_elements += sum(output.size for output in node.outputs) + node.op.macs(node) // 16
        require(self._folded_elements <= limits.MAX_FOLDED_ELEMENTS, "its computed constants are absurdly large")
        return _evaluate(node, [self._real(tensor) for tensor in node.inputs])


def _evaluate(node: Node, real_inputs: Sequence[Array]) -> list[Array]:
    """The stored values of a node's outputs, from the real values of its inputs."""
    if isinstance(node.op, Loop):
        feed = {x: x.encode(array) for x, array in zip(node.inputs, real_inputs, strict=True)}
        values = execute(Graph((), node.outputs, (node,)), feed, np.float32)
        return [values[output] for output in node.outputs]
    with np.errstate(all="ignore"):
        results = node.op.evaluate(*real_inputs)
        arrays = results if isinstance(results, tuple) else (results,)
        return [output.encode(array) for output, array in zip(node.outputs, arrays, strict=True)]


def check_size(tensor: Tensor) -> None:
    extents_fit = all(0 <= extent <= limits.MAX_ELEMENTS for extent in tensor.shape)
    if tensor.rank > limits.MAX_RANK or not extents_fit or tensor.size > limits.MAX_ELEMENTS:
        raise InvalidGraph(
            f"a tensor of shape {list(tensor.shape[:16])} is outside the limits "
            f"({limits.MAX_RANK} dimensions, {limits.MAX_ELEMENTS:,} elements)"
        )


def _moved_quantization(op: Op, inputs: Sequence[Tensor]) -> Quantization | None:
    """Follows per-channel scales through a rearrangement, by rearranging the channel numbers the same way."""
    quant = inputs[0].quant
    if quant is None or quant.axis is None:
        return quant
    require(len(inputs) == 1, "a tensor with per-channel scales must be dequantised before this op")
    numbers = np.arange(len(quant.scales)).reshape(quant.broadcast(inputs[0].rank)[0].shape)
    moved = np.asarray(op.evaluate(np.broadcast_to(numbers, inputs[0].shape)))
    varying = [axis for axis in range(moved.ndim) if np.diff(moved, axis=axis).any()]
    require(len(varying) <= 1, "this rearrangement scatters per-channel scales over several axes")
    channels = moved[tuple(slice(None) if axis in varying else 0 for axis in range(moved.ndim))].reshape(-1)
    return Quantization(
        tuple(quant.scales[channel] for channel in channels),
        tuple(quant.zero_points[channel] for channel in channels),
        varying[0] if varying else None,
    )
