"""Real files against their recorded outputs."""

import numpy as np
import pytest

from gradlet.formats import read_model
from support import needs
from support.tflite_checks import kinds, run_model
from support.tflite_files import pack, run_litert, unpack

FILES = needs.corpus_models("**/*.tflite", "**/*.circle")
DYNAMIC_RANGE = ["exports/keras_dynamic_range.tflite", "public/mlperf_kws_hybrid.tflite"]


def assert_close(ours, expected):
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("name", [name for name in FILES if "int8" not in name and name not in DYNAMIC_RANGE])
def test_float_files(name):
    path = needs.corpus(name)
    model = read_model(path)
    assert all(node.source in model.ops and node.output.is_real for node in model.graph.nodes)
    if path.with_suffix(".io.npz").exists():
        recorded = np.load(path.with_suffix(".io.npz"))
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
    x = np.load(path.with_suffix(".io.npz"))["in0"][0]
    assert_close(run_model(read_model(path), x)[0], run_litert(pack(tree), x)[0])


@pytest.mark.parametrize("name", [name for name in FILES if "int8" in name and "lstm" not in name])
def test_int8_files_stay_int8_between_their_edges(name):
    graph = read_model(needs.corpus(name)).graph
    for node, kind in zip(graph.nodes, kinds(graph), strict=True):
        assert node.output.dtype == "int8" or (kind == "Convert" and node.output in graph.outputs)
        assert not node.op.moves_data or node.output.quant == node.inputs[0].quant


@pytest.mark.parametrize("name, dilations", [("conv2d", [(2, 2), (2, 2)]), ("causal_conv1d", [(1, 2), (1, 4)])])
def test_keras_dilation(name, dilations):
    graph = read_model(needs.corpus(f"exports/keras_dilation_{name}.tflite")).graph
    unbiased = [node for node in graph.nodes if hasattr(node.op, "window") and len(node.inputs) == 2]
    assert [node.op.window.dilation for node in unbiased] == dilations
    assert "Transpose" not in kinds(graph)
