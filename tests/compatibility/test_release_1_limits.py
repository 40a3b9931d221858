"""The tightest `ram` and `slice_cycles` that the first release accepted still compile, though kernels have grown."""

import pytest

import gradlet
from support.needs import corpus

KWS, AUTOENCODER = "public/mlperf_kws_int8.tflite", "public/mlperf_ad01_int8.tflite"


@pytest.mark.parametrize(
    ("model", "core", "train", "limits"),
    [
        ("bench/cnn.tflite", "m4", "all", {"ram": 49_956}),
        ("bench/cnn.tflite", "m4", "all", {"slice_cycles": 25_745}),
        ("bench/mobilenet_v3.onnx", "m4", "none", {"ram": 26_644}),
        ("bench/mobilenet_v3.onnx", "m4", "all", {"slice_cycles": 19_688}),
        ("exports/keras_int8_conv1d_har.tflite", "m4", "all", {"ram": 6_104}),
        (KWS, "m4", "none", {"ram": 13_268}),
        (KWS, "m55", "none", {"ram": 13_384}),
        (AUTOENCODER, "m4", "all", {"ram": 284_944, "loss": "mse"}),
        (AUTOENCODER, "m4", "all", {"slice_cycles": 15_532, "loss": "mse"}),
    ],
)
def test_the_tightest_limit_still_holds(tmp_path, model, core, train, limits):
    recipe = {"target": f"cortex-{core}", "train": train, "optimizer": "sgd", "batch_size": 1, **limits}
    manifest = gradlet.compile(corpus(model), tmp_path, recipe)
    used = sum(manifest["memory"][f"{part}_bytes"] for part in ("state", "arena", "stack"))
    assert used <= limits.get("ram", used)
    assert ("_train_begin" in (tmp_path / f"{manifest['name']}.h").read_text()) == ("slice_cycles" in limits)
