"""Biases that the source file lacks, as inputs of its layers or as ops behind them."""

import copy

import numpy as np
from circle_schema import circle

from gradlet.formats.changes import NewBias
from gradlet.formats.tflite.editor import Editor, type_code
from gradlet.formats.tflite.file import Table, table
from gradlet.formats.tflite.long_biases import has_short_sums

_ADD_VERSIONS = {"int8": 2, "int16": 3}
_TRANSPOSE_CONV_WITH_BIAS = 3
"""The first version of the op that takes one."""


def write_bias(editor: Editor, operator: Table, bias: NewBias) -> None:
    """It may insert an op, so it comes after all that goes by the file's op indices."""
    graph, source = editor.tree.subgraphs[0], bias.layer
    is_16x8 = graph.tensors[operator.outputs[0]].type == type_code("int16") and bias.values.dtype == np.int32
    is_long = is_16x8 and not has_short_sums(operator.builtinOptions)
    index = editor.add_constant(graph, bias.name, bias.values.astype(np.int64) if is_long else bias.values)
    if bias.quant:
        fields = {"scale": list(bias.quant.scales), "zeroPoint": list(bias.quant.zero_points)}
        graph.tensors[index].quantization = table("QuantizationParameters", **fields)
    if source.kind == "BATCH_MATMUL":
        _add_behind(editor, graph, operator, index, version=_ADD_VERSIONS.get(bias.values.dtype.name, 1))
    elif source.kind == "TRANSPOSE_CONV":
        operator.inputs[3:] = [index]
        version = max(editor.tree.operatorCodes[operator.opcodeIndex].version, _TRANSPOSE_CONV_WITH_BIAS)
        operator.opcodeIndex = editor.opcode(source.kind, version)
    else:
        operator.inputs[2:] = [index]


def _add_behind(editor: Editor, graph: Table, operator: Table, bias: int, version: int) -> None:
    product = copy.copy(graph.tensors[operator.outputs[0]])
    product.name = (product.name or b"") + b"/product"
    graph.tensors.append(product)
    outputs, operator.outputs = operator.outputs, [len(graph.tensors) - 1]
    add = table(
        "Operator", opcodeIndex=editor.opcode("ADD", version), inputs=[*operator.outputs, bias], outputs=outputs
    )
    add.builtinOptions, add.builtinOptionsType = table("AddOptions"), circle.BuiltinOptions.BuiltinOptions.AddOptions
    position = next(index for index, each in enumerate(graph.operators) if each is operator)
    graph.operators.insert(position + 1, add)
