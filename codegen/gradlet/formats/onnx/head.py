"""A fresh head, and the calibration of the inputs, as float ONNX nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from gradlet import ops
from gradlet.formats.changes import Anchor, Head, Prelude, cannot_write
from gradlet.formats.onnx.editor import Editor
from gradlet.formats.onnx.quantize import encoding_behind, encoding_read
from gradlet.formats.onnx.schedule import captures
from gradlet.formats.onnx.storage import REAL_TYPES, subgraphs
from gradlet.ir import Node, Tensor, require

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_MAPS = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "sigmoid": "Sigmoid"}


@dataclass(frozen=True)
class Value:
    """A named tensor and a transpose that it still needs, so that those around a convolution cancel."""

    name: str
    order: tuple[int, ...] | None = None

    def transposed(self, order: tuple[int, ...]) -> Value:
        joined = tuple(self.order[axis] for axis in order) if self.order else order
        return Value(self.name, None if joined == tuple(sorted(joined)) else joined)


def write_head(editor: Editor, head: Head) -> None:
    graph, writer = editor.graph, NodeWriter(editor)
    for anchor in head.anchors:
        replaced = graph.node[head.replaces.index] if head.replaces else None
        start = _read_by(writer, replaced, anchor) if replaced else real_values(writer, anchor)
        writer.values[anchor.tensor] = Value(writer.in_float(start))
    for node in head.nodes:
        writer.write(node)
    names = {position: writer.materialized(writer.values[tensor]) for position, tensor in head.outputs.items()}
    renamed: dict[str, str] = {}
    for position, name in names.items():
        declared = graph.output[position]
        if any(entry.name == declared.name for entry in graph.input):
            declared.name = editor.fresh_name(declared.name)
        editor.rename(declared.name, editor.fresh_name(declared.name))
        if name in renamed:
            editor.append("Identity", [renamed[name]], declared.name)
        else:
            editor.rename(name, renamed.setdefault(name, declared.name))
        _declare(declared, head.outputs[position])
    for position in reversed(range(len(graph.output))):
        if head.kept and position not in head.kept:
            del graph.output[position]


def write_prelude(editor: Editor, prelude: Prelude) -> None:
    x, scaled = prelude.nodes[0].inputs[0], editor.fresh_name(f"{prelude.name}/calibrated")
    editor.rename(prelude.name, scaled)
    writer = NodeWriter(editor, before=0)
    kind = next(entry.type.tensor_type.elem_type for entry in editor.graph.input if entry.name == prelude.name)
    is_narrow = kind in REAL_TYPES and kind != TensorProto.FLOAT
    start = writer.dequantized(prelude.name, x) if x.quant else prelude.name
    writer.values[x] = Value(editor.append("Cast", [start], before=0, to=TensorProto.FLOAT) if is_narrow else start)
    for node in prelude.nodes:
        writer.write(node)
    end = writer.materialized(writer.values[prelude.nodes[-1].output])
    editor.rename(editor.append("Cast", [end], before=0, to=kind) if is_narrow else end, scaled)


def _read_by(writer: NodeWriter, node: NodeProto, anchor: Anchor) -> str:
    name = next((name for name in (*node.input, *captures(node)) if name in anchor.names), None)
    inside = f"the layer to replace lies inside its {node.op_type}; put the head on an earlier op with --tap"
    require(name or not subgraphs(node), inside)
    name = name or node.input[0]
    encoding = encoding_read(node, [name])
    return writer.editor.append("DequantizeLinear", [name, *encoding]) if encoding else str(name)


def real_values(writer: NodeWriter, anchor: Anchor) -> str:
    """The name of its real values. Those of a quantised tensor come after its rounding."""
    nodes = writer.editor.nodes()
    kinds = {name: node.op_type for node in nodes for name in node.output if name in anchor.names}
    if not anchor.producer:
        kinds = {anchor.names[0]: "QuantizeLinear"}
    if not anchor.tensor.quant:
        return next(name for name in anchor.names if name in kinds)
    if dequantized := [name for name, kind in kinds.items() if kind == "DequantizeLinear"]:
        return str(dequantized[0])
    stored = next((name for name, kind in kinds.items() if kind == "QuantizeLinear"), next(iter(kinds)))
    # The file may have uint8 where the tensor is int8, so its own scale and zero point come first.
    if encoding := encoding_behind(nodes, stored):
        return writer.editor.append("DequantizeLinear", [stored, *encoding], before=writer.before)
    return writer.dequantized(stored, anchor.tensor)


def _declare(declared: ValueInfoProto, tensor: Tensor) -> None:
    shape: list[int | str | None] = list(tensor.shape)
    old = declared.type.tensor_type.shape.dim
    if (tensor.rank > 1 or not tensor.is_real) and old and not old[0].HasField("dim_value"):
        shape[0] = old[0].dim_param or None
    declared.type.CopyFrom(helper.make_tensor_type_proto(_element_type(tensor), shape))


def _element_type(tensor: Tensor) -> int:
    return TensorProto.FLOAT if tensor.is_real else helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))


@dataclass
class NodeWriter:
    editor: Editor
    before: int | None = None
    """The node of the file that the new ones go ahead of; by default they go last."""
    values: dict[Tensor, Value] = field(default_factory=dict)

    def materialized(self, x: Value) -> str:
        return self.editor.append("Transpose", [x.name], before=self.before, perm=x.order) if x.order else x.name

    def in_float(self, name: str) -> str:
        is_mixed = {proto.data_type for proto in self.editor.graph.initializer}.intersection(REAL_TYPES) - {
            TensorProto.FLOAT
        }
        return self._op("Cast", Value(name), to=TensorProto.FLOAT).name if is_mixed else name

    def dequantized(self, name: str, tensor: Tensor) -> str:
        return self._op("DequantizeLinear", Value(name), *self._encoding(tensor)).name

    def write(self, node: Node) -> None:
        self.values[node.output] = self._translated(node, self._operand(node.inputs[0]))

    def _operand(self, x: Tensor) -> Value:
        return self.values[x] if x.data is None else Value(self._stored(x))

    def _encoding(self, tensor: Tensor) -> list[str]:
        assert tensor.encoding
        arrays = np.array(tensor.encoding[0], np.float32), np.array(tensor.encoding[1], tensor.dtype)
        return [self.editor.add_initializer("classifier/encoding", array) for array in arrays]

    def _translated(self, node: Node, x: Value) -> Value:
        op, shape = node.op, node.output.shape
        match op:
            case ops.Convert() if node.output.quant and not node.inputs[0].quant:
                return self._op("QuantizeLinear", x, *self._encoding(node.output))
            case ops.Convert():
                return x  # It has been dequantised already.
            case ops.Concat():
                others = (self.materialized(self._operand(part)) for part in node.inputs[1:])
                return self._op("Concat", x, *others, axis=op.axis)
            case ops.Transpose():
                return x.transposed(op.order)
            case ops.Reshape():
                return self._op("Reshape", x, self._ints([-1, *shape[1:]] if shape else []))
            case ops.Dense() if len(shape) == 2 and node.inputs[2:]:
                return self._op("Gemm", x, self._stored(node.inputs[1]), self._stored(node.inputs[2]), transB=1)
            case ops.Dense():
                product = self._op("MatMul", x, self._stored(node.inputs[1], (1, 0)))
                return self._op("Add", product, self._stored(node.inputs[2])) if node.inputs[2:] else product
            case ops.Conv():
                parameters = self._stored(node.inputs[1], _CHANNELS_FIRST), self._stored(node.inputs[2])
                return self._windowed("Conv", op.window, x, *parameters)
            case ops.AveragePool() if op.counted in (ops.NO_PADDING, op.window.padding):
                return self._windowed("AveragePool", op.window, x, count_include_pad=int(op.counted != ops.NO_PADDING))
            case ops.Pool() if not isinstance(op, ops.AveragePool):
                return self._windowed("MaxPool", op.window, x)
            case ops.Reduce():
                kind, keep = f"Reduce{op.kind.title()}", int(op.keep)
                if self.editor.opset >= (13 if op.kind == "sum" else 18):
                    return self._op(kind, x, self._ints(op.axes), keepdims=keep)
                return self._op(kind, x, axes=op.axes, keepdims=keep)
            case ops.ArgMax():
                return self._op("ArgMax", x, axis=op.axis, keepdims=0)
            case ops.Cast():
                return self._op("Cast", x, to=_element_type(node.output))
            case ops.Softmax():
                return self._op("LogSoftmax" if op.log else "Softmax", x, axis=len(shape) - 1)
            case ops.Map(function="square"):
                return self._op("Mul", plain := Value(self.materialized(x)), plain.name)
            case ops.Map() if op.function in _MAPS:
                return self._op(_MAPS[op.function], x, *(self.materialized(self._operand(y)) for y in node.inputs[1:]))
        raise cannot_write(node)

    def _op(self, kind: str, x: Value, *others: str, **attributes: Any) -> Value:
        return Value(self.editor.append(kind, [self.materialized(x), *others], before=self.before, **attributes))

    def _windowed(self, kind: str, window: ops.Window, x: Value, *others: str, **attributes: Any) -> Value:
        (top, bottom), (left, right) = window.padding
        attributes |= {"kernel_shape": window.size, "strides": window.stride, "pads": [top, left, bottom, right]}
        if window.dilation != (1, 1):
            attributes["dilations"] = window.dilation
        return self._op(kind, x.transposed(_CHANNELS_FIRST), *others, **attributes).transposed(_CHANNELS_LAST)

    def _stored(self, tensor: Tensor, order: tuple[int, ...] | None = None) -> str:
        values = np.asarray(tensor.data)
        return self.editor.add_initializer(tensor.name, values.transpose(order) if order else values)

    def _ints(self, values: Any) -> str:
        return self.editor.add_initializer("classifier/argument", np.array(values, np.int64))
