"""Biases that the source file lacks, as inputs of its layers or as nodes behind them."""

import numpy as np
from onnx import helper

from gradlet.formats.changes import NewBias
from gradlet.formats.onnx.editor import Editor


def write_bias(editor: Editor, bias: NewBias) -> None:
    source = bias.layer
    node, name = editor.graph.node[source.index], _stored(editor, bias)
    if source.kind == "MatMul":
        product = editor.fresh_name(f"{node.output[0]}/product")
        editor.add_node(helper.make_node("Add", [product, name], node.output), source.index + 1)
        node.output[0] = product
        return
    node.input[2:] = [name]
    if source.kind == "Gemm":
        # The bias was trained inside the layer, and so ahead of alpha.
        kept = [each for each in node.attribute if each.name != "beta"]
        betas = [helper.make_attribute("beta", each.f) for each in kept if each.name == "alpha"]
        del node.attribute[:]
        node.attribute.extend(kept + betas)


def _stored(editor: Editor, bias: NewBias) -> str:
    if not bias.quant:
        return editor.add_initializer(bias.name, bias.values)
    scales = np.squeeze(np.array(bias.quant.scales, np.float32))
    parts = {"quantized": bias.values, "scale": scales, "zero_point": np.zeros(scales.shape, np.int32)}
    inputs = [editor.add_initializer(f"{bias.name}/{part}", values) for part, values in parts.items()]
    node = helper.make_node("DequantizeLinear", inputs, [editor.fresh_name(bias.name)])
    if scales.ndim:
        node.attribute.append(helper.make_attribute("axis", 0))
    return editor.add_node(node, bias.layer.index)
