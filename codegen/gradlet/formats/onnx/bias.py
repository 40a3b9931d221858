"""Biases that the source file lacks, as inputs of its layers or as nodes behind them."""

import numpy as np
from onnx import NodeProto, helper

from gradlet.formats.changes import NewBias
from gradlet.formats.onnx.editor import Editor
from gradlet.ir import require

_INTEGER_SLOTS = {"QGemm": 6, "QLinearConv": 8}


def write_bias(editor: Editor, bias: NewBias) -> None:
    node = editor.graph.node[bias.layer.index]
    if node.op_type in _INTEGER_SLOTS:
        require(bias.quant, f"{bias.layer} trains in float, but takes only an integer bias; leave it out of add_bias")
        _set_input(node, _INTEGER_SLOTS[node.op_type], editor.add_initializer(bias.name, bias.values))
    elif node.op_type == "MatMul":
        editor.append_sum(bias.layer.index, _stored(editor, bias))
    else:
        _set_input(node, 2, _stored(editor, bias))
    if node.op_type in ("Gemm", "FusedGemm"):
        # The bias was trained inside the layer, and so ahead of alpha.
        kept = [each for each in node.attribute if each.name != "beta"]
        betas = [helper.make_attribute("beta", each.f) for each in kept if each.name == "alpha"]
        del node.attribute[:]
        node.attribute.extend(kept + betas)


def _set_input(node: NodeProto, slot: int, name: str) -> None:
    node.input.extend([""] * (slot + 1 - len(node.input)))
    node.input[slot] = name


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
