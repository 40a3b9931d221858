"""The integer reference against LiteRT's reference kernels, to the bit."""

import numpy as np
import pytest

from gradlet.formats import read_model
from gradlet.formats.tflite.reader import read_tflite
from gradlet.integer import exact
from gradlet.ir import ReadOptions
from gradlet.ir.execute import execute
from support import needs
from support.int8_cases import OPERATORS
from support.tflite_files import Net, pack, run_litert, unpack

CORPUS = needs.corpus_models("*/*int8*.tflite")


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_equals_litert(name):
    for seed in range(4):
        net = Net(seed, int8=True)
        content, inputs = net.build(OPERATORS[name](net)), net.sample()
        graph = read_tflite(content, ReadOptions()).graph
        values = execute(graph, dict(zip(graph.inputs, inputs, strict=True)), exact=exact)
        (theirs,) = run_litert(content, *inputs)
        np.testing.assert_array_equal(values[graph.outputs[0]].astype(theirs.dtype), theirs)


@pytest.mark.parametrize("name", CORPUS)
def test_every_tensor_of_a_real_model_equals_litert(name):
    path = needs.corpus(name)
    model, tree = read_model(path), unpack(path.read_bytes())
    main, recorded = tree.subgraphs[0], needs.recording(name)
    for tensor in main.tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    main.outputs, tree.signatureDefs = [operator.outputs[0] for operator in main.operators], None
    names = [main.tensors[index].name.decode() for index in main.outputs]
    values = execute(model.graph, {model.graph.inputs[0]: recorded["in0"][0]}, exact=exact)
    for each, theirs in zip(names, run_litert(pack(tree), recorded["in0"][0]), strict=True):
        if model.named.get(each) in values:
            np.testing.assert_array_equal(values[model.named[each]].astype(theirs.dtype), theirs, each)
    steps = {node.output: node.inputs[0].quant for node in model.graph.nodes}
    for number, y in enumerate(model.graph.outputs):
        step = 1 if y.quant else steps[y].scales[0]
        np.testing.assert_allclose(values[y].astype(float), recorded[f"out{number}"][0], rtol=0, atol=2.001 * step)
