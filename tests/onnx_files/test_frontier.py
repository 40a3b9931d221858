"""One file of each rarer kind, against its recording and through `verify`. GRADLET_EVERY_BUILD=1 does all."""

import os

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.formats import read_model
from gradlet.select.notes import notes_on
from support import needs
from support.compiled import job_for, run
from support.learning import quick_trainer
from support.onnx_exports import train_and_export
from support.onnx_files import assert_matches_onnxruntime, build, run_graph, run_onnxruntime

IS_THOROUGH = bool(os.environ.get("GRADLET_EVERY_BUILD"))
RECORDED = ["lstm_double_bias", "ort_fused", "skl_classifier", "skl_logistic", "skl_scaler_regressor", "stft_onnx"]
VERIFIED = needs.corpus_models(*(f"frontier/{start}_*.onnx" for start in ("lstm", "ort", "skl", "stft")))


def path(name):
    return needs.corpus(f"frontier/{name}.onnx")


@pytest.mark.parametrize("name", RECORDED)
def test_recordings(name):
    graph, recorded = read_model(path(name)).graph, needs.recording(f"frontier/{name}.onnx")
    for sample, x in enumerate(recorded["in0"]):
        for position, ours in enumerate(run_graph(graph, [x])):
            np.testing.assert_allclose(ours, recorded[f"out{position}"][sample], rtol=0, atol=1e-5)


def test_a_fused_transformer():
    assert_matches_onnxruntime(onnx.load(path("ort_fused_transformer")))


@pytest.mark.parametrize("place", ["host", "qemu"] if IS_THOROUGH else ["host"])
@pytest.mark.parametrize("name", VERIFIED if IS_THOROUGH else ["frontier/stft_onnx.onnx"])
def test_verify(name, place, tmp_path, capsys):
    if place == "qemu":
        needs.qemu()
    options = {} if "skl_" in name else {"loss": "mse"}
    gradlet.compile(needs.corpus(name), tmp_path / "c", target="cortex-m4", **options)
    status, out, err = run(capsys, "verify", tmp_path / "c", "--on", place)
    assert status == 0, out + err


def test_a_window_ahead_of_a_transform_is_no_parameter(tmp_path):
    trainer, _ = train_and_export(path("stft_onnx"), tmp_path, loss="mse", lr=0.003)
    assert list(trainer.weights()) == ["f.weight", "f.bias"]


@pytest.mark.parametrize("step", [24, 80])
def test_a_spectrogram_is_computed_a_few_frames_at_a_time_to_fit(step, tmp_path):
    text = """(float[1, 2400, 1] x) => (float[1, 3] y) {
        window = HannWindow (size) s = STFT (x, step, window) p = ReduceSumSquare <keepdims = 0> (s, last)
        bands = MelWeightMatrix (count, size, rate, low, high) m = MatMul (p, bands) f = Flatten (m) y = MatMul (f, w)
    }"""
    frames = (2400 - 64) // step + 1
    mel = {"count": 2, "rate": 8000, "low": 50.0, "high": 3800.0}
    model = build(text, size=64, step=step, last=[3], w=(2 * frames, 3), **mel)
    trainer = quick_trainer(model, tmp_path / "c", train="none", ram="4KiB")
    assert trainer.manifest["memory"]["arena_bytes"] < 4 * 64 * frames
    x = np.random.default_rng(0).normal(size=(1, 2400, 1)).astype(np.float32)
    np.testing.assert_allclose(trainer.predict(x), run_onnxruntime(model, [x])[0], rtol=1e-4)


def test_with_its_second_bias_frozen_an_lstm_steps_as_keras_does(tmp_path):
    model, keras = path("lstm_double_bias"), np.load(needs.corpus("frontier/lstm_double_bias.grad.npz"))
    (note,) = notes_on(job_for(model, loss="mse"))
    assert "ops 8 have a second bias of zeros" in note
    assert not notes_on(job_for(model, loss="mse", keep_zeros=True))
    trainer = quick_trainer(model, tmp_path / "c", loss="mse", keep_zeros=True, optimizer="sgd", lr=1.0, batch_size=1)
    before = trainer.weights()
    trainer.train(keras["x"], keras["y"])
    kernel, recurrent, bias, *dense = (before[name] - after for name, after in trainer.weights().items())
    assert not bias[0, 24:].any()
    # ONNX has the gates in the order i, o, f, c, and Keras in i, f, c, o.
    gates = np.arange(24).reshape(4, 6)[[0, 2, 3, 1]].ravel()
    for number, step in enumerate([kernel[0, gates].T, recurrent[0, gates].T, bias[0, gates], *dense]):
        np.testing.assert_allclose(step, keras[f"g{number}"], rtol=0, atol=1e-6)
