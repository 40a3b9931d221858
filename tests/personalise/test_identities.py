"""Cached features and replay memories go from one folder to another just where they mean the same in both."""

import numpy as np
import pytest

from gradlet import GradletError
from support.compiled import small_cnn
from support.learning import quick_trainer, samples
from support.onnx_files import build
from support.tflite_files import Net

MLP = "(float[1,4] x) => (float[1,3] y) { a = MatMul(x, w1)  hidden = Relu(a)  z = MatMul(hidden, w2)  y = Softmax(z) }"
OPTIONS = {"train": "last:1", "replay": {"capacity": 6}}


def mlp(old="", new=""):
    return lambda _: build(MLP.replace(old, new) if old else MLP, w1=(4, 6), w2=(6, 3))


def int8(scale):
    def model(folder):
        net = Net(seed=1)
        x = net.quantize(net.input((1, 6)), (scale, 0))
        net.int8 = True
        x = net.dequantize(net.tanh(x))
        net.int8 = False
        return net.save(folder / "m.tflite", net.softmax(net.dense(x, 3)))

    return model


def cnn(folder):
    return small_cnn(folder / "m.tflite")


def pair(tmp_path, *sides):
    """Two trainers, and the first one's features, which its saved replay memory also holds."""
    first, second = (
        quick_trainer(model(tmp_path), tmp_path / f"c{n}", **OPTIONS | options)
        for n, (model, options) in enumerate(sides)
    )
    x, y = samples(first, 4)
    first.replay.add(x, y)
    first.replay.save(tmp_path / "replay.bin")
    return first, second, x


@pytest.mark.parametrize(
    "sides",
    [
        [(mlp(), {}), (mlp("Relu", "Sigmoid"), {})],
        [(mlp("Relu", "Elu<alpha = 0.5>"), {}), (mlp("Relu", "Elu<alpha = 0.6>"), {})],
        [(int8(0.02), {}), (int8(0.03), {})],
        [(cnn, {"train": "5:in[1:3]"}), (cnn, {"train": "5:in[3:5]"})],
    ],
    ids=["activation", "attribute", "scale", "channels"],
)
def test_those_of_other_frozen_ops_are_refused(tmp_path, sides):
    first, second, x = pair(tmp_path, *sides)
    assert first.manifest["features"]["former_identity"] == second.manifest["features"]["former_identity"]
    with pytest.raises(GradletError, match="another model or selection"):
        second.predict(first.extract(x))
    with pytest.raises(GradletError, match="no whole replay memory that fits"):
        second.replay.load(tmp_path / "replay.bin")


@pytest.mark.parametrize(
    "other",
    [
        (mlp("hidden", "renamed"), {"name": "other", "optimizer": "sgd", "target": "cortex-m55"}),
        (mlp("Softmax", "LogSoftmax"), {}),
    ],
    ids=["names-and-settings", "behind-the-cut"],
)
def test_those_of_the_same_frozen_ops_are_taken(tmp_path, other):
    first, second, x = pair(tmp_path, (mlp(), {}), other)
    np.testing.assert_allclose(second.predict(first.extract(x)), second.predict(x)[:, 0], atol=1e-6)
    second.replay.load(tmp_path / "replay.bin")
    assert second.replay.counts() == first.replay.counts()


@pytest.mark.parametrize(
    ("model", "identities"),
    [(mlp(), "10302e6181eb52e6 6cb894f156ebdddb"), (int8(0.02), "4a813ec6c91c8375 fda637b7ed2d0d21")],
    ids=["onnx", "tflite"],
)
def test_their_definition_never_changes(tmp_path, model, identities):
    """Devices hold replay memories under these."""
    manifest = quick_trainer(model(tmp_path), tmp_path / "c", **OPTIONS).manifest
    assert f"{manifest['features']['identity'][:16]} {manifest['replay']['identity'][:16]}" == identities
