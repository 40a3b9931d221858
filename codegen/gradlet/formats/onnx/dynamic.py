"""Dynamically quantised layers as the float layers that they stand for. Every node keeps its index."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from gradlet.errors import GradletError
from gradlet.formats.onnx import schemas, storage
from gradlet.formats.onnx.editor import Editor
from gradlet.ir import require

_MICROSOFT = "com.microsoft"
_MOVES = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")
DENSE = "DynamicQuantizeMatMul"
"""With a float weight, it holds the place of a MatMul and the Add of its input 4, which no one standard op is."""
OPERATORS = (
    *("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"),
    *(f"{_MICROSOFT}.{name}" for name in ("DynamicQuantizeLSTM", DENSE, "MatMulIntegerToFloat", "QAttention")),
)


@dataclass
class _Layer:
    node: NodeProto
    scalers: dict[int, NodeProto] = field(default_factory=dict)
    """By index: what becomes of the nodes that only scaled its result."""


def make_float(graph: GraphProto, ops: Collection[int] | None = None) -> list[int]:
    """Rewrites these layers, or all. Returns the indices of those that it has rewritten."""
    if not any(schemas.kind_of(node) in OPERATORS for node in graph.node):
        return []
    finder = _Finder(graph)
    layers = {index: layer for index, layer in finder.layers() if ops is None or index in ops}
    for index, layer in layers.items():
        for place, node in {index: layer.node, **layer.scalers}.items():
            graph.node[place].CopyFrom(node)
    read = {name for layer in layers.values() for name in layer.node.input}
    graph.initializer.extend(weight for weight in finder.weights.values() if weight.name in read)
    if layers:  # Some values were declared as integers.
        del graph.value_info[:]
    return list(layers)


def split_biases(editor: Editor, ops: Collection[int]) -> None:
    """Leaves only ops that a runtime takes float weights for."""
    for index in ops:
        if (node := editor.graph.node[index]).op_type == DENSE:
            editor.append_sum(index, node.input[4])
            node.op_type, node.domain, node.input[2:] = "MatMul", "", []


class _Finder:
    """Where a lookup fails, the nodes are not as the quantiser writes them. They then stay, and are refused."""

    def __init__(self, graph: GraphProto) -> None:
        self.nodes = graph.node
        self.constants = {proto.name: proto for proto in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.readers: dict[str, list[int]] = {output.name: [-1] for output in graph.output}
        for index, node in enumerate(graph.node):
            for name in node.input:
                self.readers.setdefault(name, []).append(index)
        self.taken = {*self.constants, *self.producers, *(entry.name for entry in graph.input)}
        self.weights: dict[tuple[object, ...], TensorProto] = {}

    def layers(self) -> Iterator[tuple[int, _Layer]]:
        for index, node in enumerate(self.nodes):
            with suppress(LookupError, ValueError, GradletError):
                if layer := self._layer(node):
                    layer.node.name = node.name
                    yield index, layer

    def _layer(self, node: NodeProto) -> _Layer | None:
        x, weight, *rest = list(node.input) + [""] * 12
        match schemas.kind_of(node).removeprefix(f"{_MICROSOFT}."):
            case "MatMulInteger" | "ConvInteger":
                return self._scaled(node)
            case "Gather" if x in self.constants:
                return self._embedding(node)
            case "DynamicQuantizeMatMul":
                return _dense(node, x, self._weight(weight, rest[0], rest[1]), rest[2])
            case "MatMulIntegerToFloat":
                return _dense(node, self._real(x, rest[0], rest[2]), self._operand(weight, rest[1], rest[3]), rest[4])
            case "QAttention":
                bias, x_scale, scale, mask, x_zero_point, zero_point, past = rest[:7]
                inputs = [
                    self._real(x, x_scale, x_zero_point),
                    self._weight(weight, scale, zero_point),
                    bias,
                    mask,
                    past,
                ]
                return _Layer(_like(node, "Attention", inputs, domain=_MICROSOFT))
            case "DynamicQuantizeLSTM":
                weights = self._gates(weight, *rest[6:8]), self._gates(rest[0], *rest[8:10])
                return _Layer(_like(node, "LSTM", [x, *weights, *rest[1:6]]))
        return None

    def _scaled(self, node: NodeProto) -> _Layer:
        """An integer product is cast, and then multiplied by the product of two scales."""
        x, weight, x_zero_point, zero_point = [*node.input, "", ""][:4]
        cast_index, cast = self._only_reader(node, "Cast")
        mul_index, mul = self._only_reader(cast, "Mul")
        (scales,) = (self.producers[name] for name in mul.input if name != cast.output[0])
        require(schemas.kind_of(scales) == "Mul", "its scales are not multiplied")
        x_scale, scale = sorted(scales.input, key=lambda name: name != self.producers[x].output[1])
        axis = -1 if node.op_type == "MatMulInteger" else None
        inputs = [self._real(x, x_scale, x_zero_point), self._operand(weight, scale, zero_point, axis)]
        return _Layer(
            _like(node, node.op_type.removesuffix("Integer"), inputs, mul),
            dict.fromkeys((cast_index, mul_index), NodeProto()),
        )

    def _embedding(self, node: NodeProto) -> _Layer:
        """Its rows may be rearranged before they are dequantised."""
        index, last = self._only_reader(node, "DequantizeLinear", *_MOVES)
        while last.op_type in _MOVES:
            index, last = self._only_reader(last, "DequantizeLinear", *_MOVES)
        table = self._weight(node.input[0], last.input[1], "".join(last.input[2:]), axis=None)
        passing = helper.make_node("Identity", last.input[:1], last.output)
        return _Layer(_like(node, "Gather", [table, *node.input[1:]]), {index: passing})

    def _only_reader(self, node: NodeProto, *kinds: str) -> tuple[int, NodeProto]:
        (index,) = self.readers[node.output[0]]
        require(index >= 0 and schemas.kind_of(self.nodes[index]) in kinds, "another op reads it")
        return index, self.nodes[index]

    def _real(self, *quantized: str) -> str:
        """The activation behind integers, a scale and a zero point."""
        node = self.producers[quantized[0]]
        require(schemas.kind_of(node) == "DynamicQuantizeLinear" and tuple(node.output) == quantized, "it is static")
        return str(node.input[0])

    def _operand(self, name: str, scale: str, zero_point: str, axis: int | None = -1) -> str:
        if name in self.constants:
            return self._weight(name, scale, zero_point, axis)
        return self._real(name, scale, zero_point)

    def _weight(self, name: str, scale: str, zero_point: str, axis: int | None = -1, is_gates: bool = False) -> str:
        """The name of its real values. `axis` is where there may be a scale for each channel."""
        key = name, scale, zero_point, is_gates
        if key not in self.weights:
            stored, scales = (storage.stored_array(self.constants[each]) for each in (name, scale))
            zeros = storage.stored_array(self.constants[zero_point]) if zero_point else np.zeros(())
            require(stored.dtype.kind in "iu" and scales.dtype.kind == "f", "it is not quantised")
            require(axis or scales.size == zeros.size == 1, "it has several scales")
            if is_gates:  # They are stored transposed, with scales for each direction.
                stored = stored.transpose(0, 2, 1)
                scales, zeros = (each.reshape(len(stored), -1, 1) for each in (scales, zeros))
            with np.errstate(all="ignore"):
                real = ((stored.astype(np.float32) - zeros) * scales).astype(scales.dtype).reshape(stored.shape)
            own = name.removesuffix("_quantized")
            while own in self.taken:
                own += "_float"
            self.taken.add(own)
            self.weights[key] = numpy_helper.from_array(real, own)
        return str(self.weights[key].name)

    def _gates(self, name: str, scale: str, zero_point: str) -> str:
        return self._weight(name, scale, zero_point, is_gates=True)


def _like(node: NodeProto, kind: str, inputs: list[str], last: NodeProto | None = None, domain: str = "") -> NodeProto:
    """With the attributes of `node`, and the outputs of `last`."""
    while inputs and not inputs[-1]:
        inputs.pop()
    made = helper.make_node(kind, inputs, (last or node).output, domain=domain or None)
    made.attribute.extend(node.attribute)
    return made


def _dense(node: NodeProto, x: str, weight: str, bias: str) -> _Layer:
    if bias:
        return _Layer(_like(node, DENSE, [x, weight, "", "", bias], domain=_MICROSOFT))
    return _Layer(_like(node, "MatMul", [x, weight]))
