"""Running what the TFLite reader makes of a file, and comparing it with LiteRT."""

import numpy as np

from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from gradlet.ir.check import check
from gradlet.ir.execute import execute
from support.tflite_files import run_litert


def run_model(model, *inputs):
    graph = check(model.graph)
    values = execute(graph, dict(zip(graph.inputs, inputs, strict=True)), np.float32)
    return [values[output] for output in graph.outputs]


def agrees_with_litert(net, *outputs, inputs=None, **litert):
    """Returns the model. Quantised outputs may be one step off, since the NumPy executor rounds only once."""
    content, inputs = net.build(*outputs), inputs or net.sample()
    model = read_tflite(content, ReadOptions())
    results = zip(model.graph.outputs, run_model(model, *inputs), run_litert(content, *inputs, **litert), strict=True)
    for tensor, ours, theirs in results:
        assert (tensor.shape, tensor.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=1e-5, atol=1 if tensor.quant else 1e-5)
    return model


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes]
