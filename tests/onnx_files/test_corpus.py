"""Real exports against the outputs that onnxruntime gave for them."""

import numpy as np
import pytest

from gradlet.formats import read_model
from gradlet.ir.check import check
from gradlet.ir.execute import execute
from gradlet.passes.layout import settle_layout
from support.needs import corpus, corpus_models, recording
from support.onnx_files import run_time_transposes

MODELS = corpus_models("public/*.onnx", "exports/*.onnx", "bench/*.onnx")


@pytest.mark.parametrize("name", MODELS)
def test_outputs_match_with_and_without_the_layout_pass(name):
    path = corpus(name)
    graph, samples = read_model(path).graph, recording(name)
    for variant in (check(graph), check(settle_layout(graph))):
        for sample in range(len(samples["in0"])):
            values = execute(variant, {x: samples[f"in{k}"][sample] for k, x in enumerate(variant.inputs)})
            for k, output in enumerate(variant.outputs):
                expected = samples[f"out{k}"][sample]
                assert values[output].shape == expected.shape
                np.testing.assert_allclose(values[output], expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    "name", corpus_models("public/*mnist*.onnx", "exports/torch_c*.onnx", "exports/torch_training*.onnx")
)
def test_only_the_input_of_a_convolutional_model_is_transposed(name):
    graph = settle_layout(read_model(corpus(name)).graph)
    assert [node.inputs for node in run_time_transposes(graph)] in ([], [graph.inputs])
