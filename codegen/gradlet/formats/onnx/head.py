"""A fresh classifier as float ONNX nodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from gradlet import ops
from gradlet.formats.changes import Head, cannot_write
from gradlet.formats.onnx.editor import Editor
from gradlet.formats.onnx.storage import REAL_TYPES
from gradlet.ir import Node, Tensor

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class _Value:
    """A named tensor and a transpose that it still needs, so that those around a convolution cancel."""

    name: str
    order: tuple[int, ...] | None = None

    def transposed(self, order: tuple[int, ...]) -> _Value:
        joined = tuple(self.order[axis] for axis in order) if self.order else order
        return _Value(self.name, None if joined == tuple(sorted(joined)) else joined)


def write_head(editor: Editor, head: Head) -> None:
    graph = editor.graph
    reads = graph.node[head.replaces.index].input
    start = next((name for name in reads if name in head.names), reads[0])
    if {proto.data_type for proto in graph.initializer}.intersection(REAL_TYPES) - {TensorProto.FLOAT}:
        start = editor.append("Cast", [start], to=TensorProto.FLOAT)
    writer = _Writer(editor)
    values = {head.input: _Value(start)}
    for node in head.nodes:
        values[node.output] = writer.write(node, values[node.inputs[0]])
    names = {position: writer.materialized(values[tensor]) for position, tensor in head.outputs.items()}
    renamed: dict[str, str] = {}
    for position, name in names.items():
        declared = graph.output[position]
        for node in graph.node:
            node.output[:] = [editor.fresh_name(each) if each == declared.name else each for each in node.output]
        if name in renamed:
            editor.append("Identity", [renamed[name]], declared.name)
        else:
            editor.rename_result(name, renamed.setdefault(name, declared.name))
        _declare(declared, head.outputs[position])


def _declare(declared: ValueInfoProto, tensor: Tensor) -> None:
    shape: list[int | str | None] = list(tensor.shape)
    old = declared.type.tensor_type.shape.dim
    if tensor.rank > 1 and old and not old[0].HasField("dim_value"):
        shape[0] = old[0].dim_param or None
    declared.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, shape))


@dataclass
class _Writer:
    editor: Editor

    def materialized(self, x: _Value) -> str:
        return self.editor.append("Transpose", [x.name], perm=x.order) if x.order else x.name

    def write(self, node: Node, x: _Value) -> _Value:
        op, shape = node.op, node.output.shape
        match op:
            case ops.Convert():
                return x  # The file has dequantised it already.
            case ops.Transpose():
                return x.transposed(op.order)
            case ops.Reshape():
                return self._op("Reshape", x, self._ints([-1, *shape[1:]] if shape else []))
            case ops.Dense() if len(shape) == 2:
                return self._op("Gemm", x, self._stored(node.inputs[1]), self._stored(node.inputs[2]), transB=1)
            case ops.Dense():
                product = self._op("MatMul", x, self._stored(node.inputs[1], (1, 0)))
                return self._op("Add", product, self._stored(node.inputs[2]))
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
            case ops.Softmax():
                return self._op("LogSoftmax" if op.log else "Softmax", x, axis=len(shape) - 1)
            case ops.Map(function="sigmoid"):
                return self._op("Sigmoid", x)
        raise cannot_write(node)

    def _op(self, kind: str, x: _Value, *others: str, **attributes: Any) -> _Value:
        return _Value(self.editor.append(kind, [self.materialized(x), *others], **attributes))

    def _windowed(self, kind: str, window: ops.Window, x: _Value, *others: str, **attributes: Any) -> _Value:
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
