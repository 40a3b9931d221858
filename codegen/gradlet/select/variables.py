"""The parameters that live in RAM, and how each relates to the source file's tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Array, Builder, Graph, Node, Shape, Tensor, placeholder
from gradlet.ops import Optimizer, Reshape, Transpose
from gradlet.select.parameters import Parameter


@dataclass(frozen=True)
class ChannelSlice:
    """Which part of a weight a slice is: by the layer's channels, and by the source tensor's indices."""

    side: str
    channels: range
    axis: int
    indices: range


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    parameter: Parameter
    slice: ChannelSlice | None
    shape: Shape
    """In the source file's layout."""
    tensor: Tensor
    """As the kernels read it. A constant until `lift` makes it an input of the graph."""
    initial: Array
    order: Array
    """Shaped like `tensor`: each element's position in the source layout."""
    optimizer: Optimizer | None = None
    """None for what no gradient trains, such as a running average."""
    group: int | None = None
    """Which of the recipe's groups the optimizer is from, if it is not the main one."""
    is_solved: bool = False
    """Whether it is learned in one pass."""

    @property
    def is_learned(self) -> bool:
        return self.is_solved or self.optimizer is not None

    def in_source_layout(self, stored: Array) -> Array:
        flat = np.empty(stored.size, stored.dtype)
        flat[self.order.reshape(-1)] = stored.reshape(-1)
        return flat.reshape(self.shape)

    def in_stored_layout(self, source: Array) -> Array:
        return np.asarray(source.reshape(-1)[self.order])


def whole_variable(parameter: Parameter) -> Variable:
    tensor = parameter.tensor
    assert tensor.data is not None
    order = np.arange(tensor.size, dtype=np.int32).reshape(tensor.shape)
    return Variable(parameter.name, parameter, None, tensor.shape, tensor, tensor.data, order)


def strides_of(order: Array) -> list[tuple[int, int]] | None:
    """(extent, stride) pairs, innermost first, that turn a source position into a stored one; None if none do."""
    positions, pairs = np.argsort(order.reshape(-1), kind="stable"), []
    while positions.size > 1:
        stride = int(positions[1] - positions[0])
        breaks = np.flatnonzero(np.diff(positions) != stride)
        extent = int(breaks[0]) + 1 if breaks.size else positions.size
        if stride < 0 or positions.size % extent or (np.diff(positions.reshape(-1, extent)) != stride).any():
            return None
        pairs.append((extent, stride))
        positions = positions[::extent]
    return pairs


def lift(graph: Graph, variables: Sequence[Variable]) -> tuple[Graph, list[Variable]]:
    """Makes each variable an input of the graph, stored in the layout in which its layers read it."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    substitutes: dict[Tensor, Tensor] = {}
    absorbed: set[Node] = set()
    lifted = []
    for variable in variables:
        equals = [variable.tensor]
        while not outputs.intersection(equals):
            readers = [node for tensor in equals for node in consumers[tensor]]
            rearranged = _rearranged(variable, readers)
            if not rearranged:
                break
            variable, equals = rearranged, [node.output for node in readers]
            absorbed.update(readers)
        stored = replace(placeholder(variable.tensor), name=variable.name)
        substitutes.update(dict.fromkeys(equals, stored))
        lifted.append(replace(variable, tensor=stored))
    inputs = (*graph.inputs, *(variable.tensor for variable in lifted))
    nodes = tuple(node for node in graph.nodes if node not in absorbed)
    return Graph(inputs, graph.outputs, nodes).reading(substitutes), lifted


def _rearranged(variable: Variable, readers: list[Node]) -> Variable | None:
    if not readers or not isinstance(readers[0].op, Reshape | Transpose):
        return None
    op = readers[0].op
    order = op.evaluate(variable.order)
    if any(node.op != op for node in readers) or (isinstance(op, Transpose) and strides_of(order) is None):
        return None
    tensor = Builder().add(op, placeholder(variable.tensor))
    return replace(variable, tensor=tensor, initial=op.evaluate(variable.initial), order=order)
