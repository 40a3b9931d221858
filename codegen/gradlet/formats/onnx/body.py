"""Writes the frozen layers of an ONNX file as a file of their own."""

from pathlib import Path

import numpy as np
from onnx import helper

from gradlet.formats.changes import Body, Written
from gradlet.formats.onnx import storage
from gradlet.formats.onnx.editor import Editor
from gradlet.formats.onnx.head import NodeWriter, Value, real_values
from gradlet.formats.onnx.labels import drop_labels
from gradlet.formats.onnx.writer import leave_training_mode
from gradlet.ir import Builder
from gradlet.ops import Convert
from gradlet.ops.compose import to_float


def write_onnx_body(content: bytes, folder: Path, body: Body) -> Written:
    model = storage.parse(content)
    storage.load_external_data(model, folder)
    editor = Editor(model)
    writer, builder, declared = NodeWriter(editor), Builder(), []
    for anchor in body.anchors:
        name = real_values(writer, anchor)
        writer.values[anchor.tensor] = Value(writer.in_float(name) if anchor.tensor.is_real else name)
    # The writer holds real values, so a quantised output is rounded again, to the same integers.
    ends = [builder.add(Convert(), to_float(builder, y), like=y) if y.quant else y for y in body.outputs.values()]
    for node in (*body.nodes, *builder.nodes):
        writer.write(node)
    for stem, tensor in zip(body.outputs, ends, strict=True):
        name = editor.append("Identity", [writer.materialized(writer.values[tensor])], editor.fresh_name(stem))
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        declared.append(helper.make_tensor_value_info(name, kind, tensor.shape))
    del model.graph.output[:]
    model.graph.output.extend(declared)
    drop_labels(model)
    leave_training_mode(editor)
    editor.finish()
    return Written(model.SerializeToString(), ())
