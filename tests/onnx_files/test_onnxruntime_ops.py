"""What onnxruntime's optimiser and quantiser write, against onnxruntime."""

import numpy as np
import onnx
import pytest

from gradlet.errors import GradletError
from gradlet.ops import Conv, Dense, Depthwise
from support.compiled import job_for
from support.needs import corpus
from support.onnx_exports import train_and_export
from support.onnx_files import assert_matches_onnxruntime, build, random_inputs, read, run_graph, run_onnxruntime

IMAGE, SEQUENCE = "float[1, 2, 4, 4] x", "float[2, 3, 4] x"
CONV, PACKED = {"w": (2, 2, 1, 1), "b": (2,)}, {"w": (4, 12), "b": (12,)}
FUSED = [
    (IMAGE, 'FusedConv <activation = "Clip", activation_params = [-0.1, 0.3]> (x, w, b, x)', CONV),
    (IMAGE, 'FusedConv <activation = "HardSigmoid", activation_params = [0.3, 0.4], strides = [2, 1]> (x, w)', CONV),
    (IMAGE, 'FusedConv <activation = "LeakyRelu", activation_params = [0.2]> (x, w, b)', CONV),
    ("float[3, 4] x", 'FusedGemm <activation = "Elu", activation_alpha = 0.5, alpha = 2.0> (x, w, b)', PACKED),
    (SEQUENCE, "FusedMatMul <alpha = 0.5, transB = 1> (x, w)", {"w": (5, 4)}),
    (SEQUENCE, "FusedMatMul <transA = 1, transBatchA = 1, transBatchB = 1> (x, x)", {}),
    (SEQUENCE, "BiasGelu (x, b)", {"b": (4,)}),
    (SEQUENCE, "FastGelu (x, b)", {"b": (4,)}),
    (SEQUENCE, "QuickGelu (x)", {}),
    (SEQUENCE, "SkipLayerNormalization (x, s, g, b, c)", {"s": (2, 3, 4), "g": (4,), "b": (4,), "c": (4,)}),
    (SEQUENCE, "SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, x, g, b)", {"g": (4,), "b": (4,)}),
    (SEQUENCE, "Attention <num_heads = 2, unidirectional = 1> (x, w, b)", PACKED),
    (SEQUENCE, "Attention <num_heads = 2, scale = 0.3> (x, w, b, m)", PACKED | {"m": np.int32([2, 3])}),
    (
        SEQUENCE,
        "Attention <num_heads = 1, qkv_hidden_sizes = [3, 3, 6]> (x, w, b, , , a)",
        PACKED | {"a": (2, 1, 3, 3)},
    ),
    (
        SEQUENCE,
        "MultiHeadAttention <num_heads = 2> (x, k, k, b, m)",
        {"k": (2, 2, 4), "b": (12,), "m": np.int32([[1, 0], [1, 1]])},
    ),
]
STORED = {"w": np.uint8(np.arange(48).reshape(4, 12) * 37 % 251), "s": 0.01, "z": np.uint8(120), "b": (12,)}


def path(name):
    return corpus(f"frontier/ort_{name}.onnx")


@pytest.mark.parametrize(("x", "node", "constants"), FUSED)
def test_fused_ops(x, node, constants):
    used = {name: value for name, value in constants.items() if f" {name}" in node}
    assert_matches_onnxruntime(build(f"({x}) => (float[] y) {{ y = com.microsoft.{node} }}", **used))


def test_rms_norm():
    assert_matches_onnxruntime(
        build(f"({SEQUENCE}) => (float[] y) {{ y = SimplifiedLayerNormalization (x, g) }}", g=(4,))
    )


@pytest.mark.parametrize("name", ["qoperator", "qoperator_cnn", "qoperator_lstm"])
def test_qoperator_files_are_within_a_step_and_keep_their_integers(name):
    model = onnx.load(path(name))
    graph = assert_matches_onnxruntime(model, atol=1.001 * step_of(model))
    layers = [node for node in graph.nodes if isinstance(node.op, Conv | Dense | Depthwise)]
    assert {(node.inputs[0].dtype, node.inputs[1].dtype, node.output.dtype) for node in layers} == {("int8",) * 3}
    assert job_for(path(name), loss="mse").variables[0].tensor.dtype == "int8"


def step_of(model):
    scale = model.graph.node[-1].input[1]
    return next(onnx.numpy_helper.to_array(each).item() for each in model.graph.initializer if each.name == scale)


@pytest.mark.parametrize("name", ["dynamic", "dynamic_cnn", "dynamic_lstm"])
def test_dynamic_files_are_float_models(name):
    """onnxruntime also rounds each layer's input to 8 bits."""
    model = onnx.load(path(name))
    graph = read(model).graph
    inputs = random_inputs(graph)
    (ours,), (theirs,) = run_graph(graph, inputs), run_onnxruntime(model, inputs)
    np.testing.assert_allclose(ours, theirs, atol=0.01 * np.abs(theirs).max())
    assert not any(x.quant for node in graph.walk() for x in node.inputs)
    stored = sum(each.name.endswith("_quantized") for each in model.graph.initializer)
    assert sum(variable.parameter.role == "weight" for variable in job_for(path(name), loss="mse").variables) == stored


@pytest.mark.parametrize(
    ("node", "plain"),
    [
        ("MatMulIntegerToFloat (q, w, qs, s, qz, z, b)", "p = MatMul (x, f) y = Add (p, b)"),
        (
            "QAttention <num_heads = 2> (q, w, b, qs, s, , qz, z)",
            "y = com.microsoft.Attention <num_heads = 2> (x, f, b)",
        ),
    ],
)
def test_dynamic_ops_are_exactly_their_float_equivalents(node, plain):
    body = f"q, qs, qz = DynamicQuantizeLinear (x) y = com.microsoft.{node}"
    graph = read(build(f"({SEQUENCE}) => (float[] y) {{ {body} }}", **STORED)).graph
    plain = build(f"({SEQUENCE}) => (float[] y) {{ f = DequantizeLinear (w, s, z) {plain} }}", **STORED)
    inputs = random_inputs(graph)
    np.testing.assert_allclose(run_graph(graph, inputs), run_onnxruntime(plain, inputs), atol=2e-5)


def test_an_integer_product_that_is_never_scaled_is_refused():
    body = "q, qs, qz = DynamicQuantizeLinear (x) y = MatMulInteger (q, w, qz, z)"
    with pytest.raises(GradletError, match="as onnxruntime's quantize_dynamic joins them"):
        read(build(f"({SEQUENCE}) => (int32[] y) {{ {body} }}", **STORED))


def kinds(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", ["fused", "qoperator"])
def test_export_keeps_the_ops(name, tmp_path):
    source = onnx.load(path(name))
    atol = 1.001 * step_of(source) if name == "qoperator" else 2e-5
    assert kinds(train_and_export(path(name), tmp_path, atol, loss="mse")[1]) == kinds(source)


def test_only_the_trained_dynamic_layers_are_exported_as_float(tmp_path):
    _, exported = train_and_export(path("dynamic_lstm"), tmp_path, 2e-3, loss="mse", train="last:1")
    assert kinds(exported)[-2:] == ["MatMul", "Add"]
    assert "DynamicQuantizeLSTM" in kinds(exported)


def test_an_added_bias_on_a_dynamic_layer(tmp_path):
    _, exported = train_and_export(path("dynamic_cnn"), tmp_path, loss="mse", add_bias="all")
    assert not any("Integer" in kind or "Quantize" in kind for kind in kinds(exported))


@pytest.mark.parametrize("head", [{}, {"tap": "2"}])
def test_fresh_heads_on_unsigned_integers(head, tmp_path):
    train_and_export(path("qoperator"), tmp_path, 1e-3, classes=3, **head)
