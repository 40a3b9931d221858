"""A fresh head, and the calibration of the inputs, as float TFLite ops."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from circle_schema import circle

from gradlet import ops
from gradlet.formats.changes import Anchor, Head, Prelude, cannot_write
from gradlet.formats.tflite.editor import Editor, indices
from gradlet.formats.tflite.file import SAME, VALID, Table, table, text
from gradlet.ir import Node, Shape, Tensor, constant

_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN", "prod": "REDUCE_PROD"}
_MAPS = {"add": "ADD", "sub": "SUB", "mul": "MUL", "div": "DIV", "square": "SQUARE", "sigmoid": "LOGISTIC"}


def write_head(editor: Editor, head: Head) -> Table:
    """Appends the ops and makes them the outputs, which leaves the old ones unread. Returns the layer's op."""
    graph = editor.tree.subgraphs[0]
    writer, layer = NodeWriter.on(editor, head.anchors[0].tensor), None
    for anchor in head.anchors:
        writer.locate(anchor)
    for node in head.nodes:
        writer.write(node)
        if isinstance(node.op, ops.Dense | ops.Conv):
            layer = graph.operators[-1]
    for position, tensor in head.outputs.items():
        old, new = graph.outputs[position], writer.index_of[tensor]
        if new in graph.outputs:
            new = writer.reshape(new, tensor.shape)
        graph.tensors[new].name = graph.tensors[old].name
        if old not in graph.inputs:
            graph.tensors[old].name = (graph.tensors[old].name or b"") + b"/before"
        graph.outputs[position] = new
        editor.redirect_outputs(old, new)
    if head.kept:
        editor.keep_outputs([graph.outputs[position] for position in head.kept])
    return layer


def write_prelude(editor: Editor, prelude: Prelude) -> None:
    graph, x = editor.tree.subgraphs[0], prelude.nodes[0].inputs[0]
    writer, readers, old = NodeWriter.on(editor, x), graph.operators, graph.inputs[prelude.position]
    writer.index_of[x], graph.operators = old, []
    for node in prelude.nodes:
        writer.write(node)
    new = writer.index_of[prelude.nodes[-1].output]
    if x.quant:
        graph.tensors[new].type = graph.tensors[old].type
        graph.tensors[new].quantization = copy.copy(graph.tensors[old].quantization)
    for operator in readers:
        operator.inputs = [new if index == old else index for index in operator.inputs]
    graph.operators += readers


@dataclass
class NodeWriter:
    editor: Editor
    graph: Table
    has_dynamic_batch: bool
    index_of: dict[Tensor, int] = field(default_factory=dict)

    @staticmethod
    def on(editor: Editor, start: Tensor) -> "NodeWriter":
        graph = editor.tree.subgraphs[0]
        batches = (indices(graph.tensors[index].shapeSignature)[:1] for index in graph.inputs)
        return NodeWriter(editor, graph, [-1] in batches and start.shape[:1] == (1,))

    def locate(self, anchor: Anchor) -> None:
        graph = self.graph
        made_by = graph.operators[anchor.producer.index].outputs if anchor.producer else graph.inputs
        named = (index for index in made_by if text(graph.tensors[index].name) in anchor.names)
        self.index_of[anchor.tensor] = next(named, made_by[0])

    def write(self, node: Node) -> None:
        self.index_of[node.output] = self._translated(node, self._operand(node.inputs[0]))

    def _operand(self, x: Tensor) -> int:
        return self.index_of[x] if x.data is None else self.editor.add_constant(self.graph, x.name, np.asarray(x.data))

    def _dequantized(self, x: int, tensor: Tensor) -> int:
        version = {"int8": 2, "int16": 3}.get(tensor.dtype, 1)
        return self._op("DEQUANTIZE", [x], tensor.shape, version=version) if tensor.quant else x

    def _translated(self, node: Node, x: int) -> int:
        op, shape = node.op, node.output.shape
        match op:
            case ops.Convert() if node.inputs[0].quant and not node.output.quant:
                return self._dequantized(x, node.inputs[0])
            case ops.Convert() if not node.inputs[0].quant and node.output.quant:
                return self._op("QUANTIZE", [x], shape)
            case ops.Concat():
                parts = [x, *map(self._operand, node.inputs[1:])]
                return self._op("CONCATENATION", parts, shape, "ConcatenationOptions", axis=op.axis)
            case ops.Reshape():
                return self.reshape(x, shape, node.output)
            case ops.Transpose():
                return self._moved(x, self._op("TRANSPOSE", [x, self._ints(op.order)], shape), node.output)
            case ops.Dense():
                inputs = [x, *self._parameters(node)]
                keeps = len(shape) != 2
                version = 5 if keeps else 1
                return self._op("FULLY_CONNECTED", inputs, shape, "FullyConnectedOptions", version, keepNumDims=keeps)
            case ops.Conv():
                return self._conv(node, op.window, x)
            case ops.Pool() if (fields := _window_fields(op.window, node.inputs[0].shape)) is not None:
                fields |= dict(zip(("filterHeight", "filterWidth"), op.window.size, strict=True))
                kind = "MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D"
                return self._op(kind, [x], shape, "Pool2DOptions", **fields)
            case ops.Reduce():
                inputs = [self._dequantized(x, node.inputs[0]), self._ints(op.axes)]
                return self._op(_REDUCTIONS[op.kind], inputs, shape, "ReducerOptions", keepDims=op.keep)
            case ops.Softmax(log=True):
                return self._op("LOG_SOFTMAX", [x], shape)
            case ops.Softmax():
                return self._op("SOFTMAX", [x], shape, "SoftmaxOptions", beta=1.0)
            case ops.Map() if op.function in _MAPS:
                options = f"{op.function.title()}Options" if node.inputs[1:] else ""
                return self._op(_MAPS[op.function], [x, *map(self._operand, node.inputs[1:])], shape, options)
        raise cannot_write(node)

    def reshape(self, x: int, shape: Shape, like: Tensor | None = None) -> int:
        return self._moved(x, self._op("RESHAPE", [x, self._ints(self._signature(shape) or shape)], shape), like)

    def _moved(self, x: int, y: int, like: Tensor | None) -> int:
        if like and like.quant:
            tensors = self.graph.tensors
            tensors[y].type, tensors[y].quantization = tensors[x].type, tensors[x].quantization
        return y

    def _conv(self, node: Node, window: ops.Window, x: int) -> int:
        image = node.inputs[0].shape
        fields = _window_fields(window, image)
        if fields is None:
            amounts = [(0, 0), *window.padding, (0, 0)]
            padded = tuple(extent + sum(pair) for extent, pair in zip(image, amounts, strict=True))
            x = self._op("PAD", [x, self._ints(amounts)], padded)
            fields = {"padding": VALID, "strideH": window.stride[0], "strideW": window.stride[1]}
        fields |= dict(zip(("dilationHFactor", "dilationWFactor"), window.dilation, strict=True))
        return self._op("CONV_2D", [x, *self._parameters(node)], node.output.shape, "Conv2DOptions", **fields)

    def _parameters(self, node: Node) -> list[int]:
        """With a bias of zeros if it has none, which some runtimes cannot do without."""
        bias = node.inputs[2:] or [constant(np.zeros(node.output.shape[-1]), "classifier/zeros")]
        return [*map(self._operand, (node.inputs[1], *bias))]

    def _ints(self, values: Any) -> int:
        return self.editor.add_constant(self.graph, "classifier/argument", np.array(values, np.int32))

    def _signature(self, shape: Shape) -> list[int] | None:
        return [-1, *shape[1:]] if self.has_dynamic_batch and shape else None

    def _op(
        self, kind: str, inputs: list[int], shape: Shape, options: str = "", version: int = 1, **fields: Any
    ) -> int:
        y = self.editor.add_tensor(self.graph, f"classifier/{kind.lower()}", shape)
        self.graph.tensors[y].shapeSignature = self._signature(shape)
        operator = table("Operator", opcodeIndex=self.editor.opcode(kind, version), inputs=inputs, outputs=[y])
        if options:
            operator.builtinOptions = table(options, **fields)
            operator.builtinOptionsType = getattr(circle.BuiltinOptions.BuiltinOptions, options)
        self.graph.operators.append(operator)
        return y


def _window_fields(window: ops.Window, image: Shape) -> dict[str, Any] | None:
    """None if neither of the format's two paddings is this one."""
    if window.padding != ops.NO_PADDING and window != window.same((image[1], image[2])):
        return None
    padding = VALID if window.padding == ops.NO_PADDING else SAME
    return {"padding": padding, "strideH": window.stride[0], "strideW": window.stride[1]}
