"""`export --frozen`: another runtime gives the features, and the C learns from them."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.reference.runner import Reference
from support import needs
from support.compiled import design_of, run
from support.onnx_files import build, run_onnxruntime
from support.tflite_files import Net, run_litert, unpack

KWS = "public/mlperf_kws_int8.tflite"


def frozen(capsys, tmp_path, model, **options):
    gradlet.compile(model, tmp_path / "c", name="m", cache_features=True, **options)
    out = tmp_path / f"body{model.suffix}"
    status, printed, error = run(capsys, "export", tmp_path / "c", "--frozen", "-o", out)
    assert not status, error
    return out, printed


def test_vela_compiles_the_keyword_spotters_body_and_litert_gives_the_features_of_extract(tmp_path, capsys):
    needs.package("ethosu.vela")
    out, printed = frozen(capsys, tmp_path, needs.corpus(KWS), classes=10, train="last:1")
    samples, trainer = needs.recording(KWS)["in0"], gradlet.load(tmp_path / "c")
    for sample, features in zip(samples, trainer.extract(samples), strict=True):
        (found,) = run_litert(out.read_bytes(), sample)
        assert found.dtype == np.int8 and found.tobytes() == features.tobytes()

    graph, header = unpack(out.read_bytes()).subgraphs[0], (tmp_path / "c/m.h").read_text()
    quant, macros = graph.tensors[graph.outputs[0]].quantization, dict(re.findall(r"M_FEATURE_0_(\w+) (\S+)", header))
    assert np.float32(macros["SCALE"].rstrip("f")) == quant.scale[0] and macros["SIZE"] == "64"
    assert macros["ZERO_POINT"] == f"({quant.zeroPoint[0]})" and "parts.feature_0" in printed

    command = [sys.executable, "-m", "ethosu.vela", out, "--accelerator-config=ethos-u55-128", "--output-dir", tmp_path]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"CPU operators = 0 ", summary) and (tmp_path / "body_vela.tflite").exists()


def skipping(folder):
    """The trained layer's result joins the input itself, so the input is a feature too."""
    net = Net()
    x = net.input((1, 6))
    return net.save(folder / "m.tflite", net.add(net.dense(net.dense(x, 5, activation="relu"), 6), x))


def quantised_onnx(folder):
    text = """(float[1,2,4,4] x) => (float[1,3,4,4] y) {
        a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) k = DequantizeLinear(w, s, z) c = Conv(b, k)
        d = QuantizeLinear(c, s, z) e = DequantizeLinear(d, s, z) y = Conv(e, last) }"""
    rng = np.random.default_rng(0)
    weights = {"w": rng.integers(-20, 20, (3, 2, 1, 1), np.int8), "last": rng.normal(size=(3, 3, 1, 1)).astype("f")}
    onnx.save(build(text, s=np.float32(1 / 16), z=np.int8(0), **weights), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("exports/keras_int8_float_io.tflite", {"train": "last:2"}),
        ("exports/keras_residual.tflite", {"train": "last:2"}),
        ("exports/keras_conv_bn_relu6_dw.tflite", {"tap": "0,1", "classes": 3, "method": "one_pass"}),
        ("exports/keras_lstm_keras3_default.tflite", {"train": "last:1"}),
        ("exports/torch_cnn_bn_flatten_legacy.onnx", {"train": "last:1"}),
        ("exports/torch_cnn_bn_view_dynamo.onnx", {"train": "last:2"}),
        ("exports/torch_training_mode_legacy.onnx", {"train": "last:1"}),
        ("exports/torch_conv1d_legacy.onnx", {"tap": 1, "values": 2, "train": "last:1"}),
        (skipping, {"train": "last:1"}),
        (quantised_onnx, {"train": "last:1"}),
    ],
)
def test_the_outputs_are_the_features_in_the_order_and_layout_of_the_c(tmp_path, capsys, model, options):
    model = model(tmp_path) if callable(model) else needs.corpus(model)
    options = options if "method" in options else options | {"loss": "mse"}
    out, _ = frozen(capsys, tmp_path, model, **options)
    (port,) = open_folder(tmp_path / "c").inputs
    x = np.random.default_rng(5).normal(size=port.shape).astype(np.float32)
    if out.suffix == ".onnx":
        onnx.checker.check_model(out, full_check=True)
        found = run_onnxruntime(onnx.load(out), [x])
    else:
        found = run_litert(out.read_bytes(), x)
    wanted = Reference(design_of(model, cache_features=True, **options)).run("extract", [x])
    for theirs, ours in zip(found, wanted, strict=True):
        assert np.ptp(ours.astype(float)) > 0 and (theirs.dtype == ours.dtype or theirs.dtype == np.float32)
        rounds_ties_to_even = out.suffix == ".onnx" and theirs.dtype == np.int8
        np.testing.assert_allclose(theirs.reshape(-1), ours.reshape(-1), atol=1 if rounds_ties_to_even else 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "last:1"}, "cache_features = true"),
        ({"train": "all", "cache_features": True}, "nothing is frozen"),
        ({"train": "2:in[0:4]", "cache_features": True}, "no channel slice"),
    ],
)
def test_a_body_that_the_file_does_not_have_is_refused(tmp_path, capsys, options, message):
    gradlet.compile(needs.corpus("exports/keras_conv_bn_relu6_dw.tflite"), tmp_path / "c", loss="mse", **options)
    status, _, error = run(capsys, "export", tmp_path / "c", "--frozen", "-o", tmp_path / "body.tflite")
    assert status == 2 and message in error and not (tmp_path / "body.tflite").exists()
