"""Real files against their recorded outputs."""

import numpy as np
import pytest

from gradlet.formats import read_model
from gradlet.ir import Graph
from gradlet.ir.execute import execute
from support import needs
from support.tflite_checks import kinds, run_model
from support.tflite_files import pack, run_litert, unpack

FILES = needs.corpus_models("**/*.tflite", "**/*.circle")
INT8 = [name for name in needs.corpus_models("**/*int8*.tflite") if "lstm" not in name]
DYNAMIC_RANGE = ["exports/keras_dynamic_range.tflite", "public/mlperf_kws_hybrid.tflite"]


def assert_close(ours, expected):
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("name", [name for name in FILES if "int8" not in name and name not in DYNAMIC_RANGE])
def test_float_files(name):
    path = needs.corpus(name)
    model = read_model(path)
    assert all(node.source in model.ops and node.output.is_real for node in model.graph.nodes)
    if recorded := needs.recording(name):
        for sample in range(len(recorded["in0"])):
            inputs = [recorded[f"in{index}"][sample] for index in range(len(model.graph.inputs))]
            for index, ours in enumerate(run_model(model, *inputs)):
                assert_close(ours, recorded[f"out{index}"][sample])


@pytest.mark.parametrize("name", DYNAMIC_RANGE)
def test_dynamic_range_files_are_their_dequantised_graph(name):
    path = needs.corpus(name)
    tree = unpack(path.read_bytes())
    for tensor in (tensor for tensor in tree.subgraphs[0].tensors if tensor.type == 9):
        buffer, quant = tree.buffers[tensor.buffer], tensor.quantization
        steps = np.moveaxis(buffer.data.view(np.int8).reshape(tensor.shape), quant.quantizedDimension, -1)
        buffer.data = np.frombuffer(np.moveaxis(steps * quant.scale, -1, quant.quantizedDimension).tobytes(), np.uint8)
        tensor.type, tensor.quantization = 0, None
    x = needs.recording(name)["in0"][0]
    assert_close(run_model(read_model(path), x)[0], run_litert(pack(tree), x)[0])


@pytest.mark.parametrize("name", INT8)
def test_int8_files_stay_int8_between_their_edges(name):
    graph = read_model(needs.corpus(name)).graph
    for node, kind in zip(graph.nodes, kinds(graph), strict=True):
        assert node.output.dtype == "int8" or (kind == "Convert" and node.output in graph.outputs)
        assert not node.op.moves_data or node.output.quant == node.inputs[0].quant


@pytest.mark.parametrize("name", INT8)
def test_each_int8_op_is_within_a_step_of_litert(name):
    """Every op starts from LiteRT's values, since differences in rounding grow from layer to layer."""
    path = needs.corpus(name)
    model, tree = read_model(path), unpack(path.read_bytes())
    main = tree.subgraphs[0]
    for tensor in main.tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    names = [main.tensors[operator.outputs[0]].name.decode() for operator in main.operators]
    main.outputs, tree.signatureDefs = [operator.outputs[0] for operator in main.operators], None
    x = needs.recording(name)["in0"][0]
    results = zip(names, run_litert(pack(tree), x), strict=True)
    theirs = {model.named[each]: array for each, array in results if each in model.named}
    values, layers = {model.graph.inputs[0]: x}, {}
    for node in model.graph.nodes:
        ours = execute(Graph(node.inputs, node.outputs, (node,)), values)[node.output]
        values[node.output] = theirs.get(node.output, ours)
        # A dead channel's bias can sit at the very end of int32, where LiteRT's accumulator wraps round.
        biases = [x.data for x in layers.setdefault(node.source, node).inputs if x.quant and x.dtype == "int32"]
        sound = np.abs(biases[0].astype(float)) < 2**31 - 2**24 if biases else slice(None)
        tolerance = 1 if node.output.quant else 1e-5
        np.testing.assert_allclose(ours[..., sound].astype(float), values[node.output][..., sound], atol=tolerance)
    assert set(model.graph.outputs) <= set(theirs)


@pytest.mark.parametrize("name, dilations", [("conv2d", [(2, 2), (2, 2)]), ("causal_conv1d", [(1, 2), (1, 4)])])
def test_keras_dilation(name, dilations):
    graph = read_model(needs.corpus(f"exports/keras_dilation_{name}.tflite")).graph
    unbiased = [node for node in graph.nodes if hasattr(node.op, "window") and len(node.inputs) == 2]
    assert [node.op.window.dilation for node in unbiased] == dilations
    assert "Transpose" not in kinds(graph)
