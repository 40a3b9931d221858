"""What Circle adds to TFLite: three ops, and training metadata."""

import flatbuffers
import numpy as np
import pytest
from circle_schema.v0_6 import circle as circle_v0_6

from gradlet.errors import GradletError
from gradlet.formats import read_model
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from support import needs
from support.tflite_checks import run_model
from support.tflite_files import Net, pack, table

cases = pytest.mark.parametrize


@pytest.fixture
def net():
    return Net()


def run(net, y):
    (x,) = net.sample()
    return x, run_model(read_tflite(net.build(y, identifier=b"CIR0"), ReadOptions()), x)[0]


@cases(
    "shape, axes, per_channel", [((2, 4, 5, 3), (1, 2), (3,)), ((2, 3, 5), (2,), (3, 1)), ((1, 4, 5, 3), (1, 2), (1,))]
)
def test_instance_norm(net, shape, axes, per_channel):
    scale, shift = net.rng.normal(size=(2, *per_channel))
    inputs = [net.input(shape), scale.ravel(), shift.ravel()]
    x, y = run(
        net, net.op("INSTANCE_NORM", inputs, None, "InstanceNormOptions", epsilon=0.1, fusedActivationFunction=1)
    )
    standard = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)
    np.testing.assert_allclose(y, np.maximum(standard * scale + shift, 0), atol=1e-5)


def test_rms_norm(net):
    scale = net.rng.normal(size=5)
    x, y = run(net, net.op("RMS_NORM", [net.input((2, 3, 5)), scale], None, "RmsNormOptions", epsilon=0.1))
    np.testing.assert_allclose(y, x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * scale, atol=1e-5)


@cases("return_sequences", [False, True])
def test_gru(net, return_sequences):
    w, b, u, c, h = (net.rng.normal(size=shape) for shape in [(12, 3), 12, (12, 4), 12, (1, 4)])
    inputs = [net.input((5, 1, 3)), w, b, u, c, h]
    xs, y = run(net, net.op("GRU", inputs, (1, 1, 4), "GRUOptions", returnSequences=return_sequences))
    states = []
    for x in xs:
        (xz, xr, xn), (hz, hr, hn) = np.split(x @ w.T + b, 3, 1), np.split(h @ u.T + c, 3, 1)
        keep, reset = 1 / (1 + np.exp(-xz - hz)), 1 / (1 + np.exp(-xr - hr))
        states.append(h := keep * h + (1 - keep) * np.tanh(xn + reset * hn))
    np.testing.assert_allclose(y, np.array(states if return_sequences else states[-1:]), atol=1e-5)
    assert y.shape == (5 if return_sequences else 1, 1, 4)


def test_the_old_channels_first_format_is_refused(net):
    net.returns(net.tanh(net.input((2,))))
    old = circle_v0_6.Model.ModelT.InitFromPackedBuf(pack(net.tree), 0)
    old.subgraphs[0].dataFormat = 1
    with pytest.raises(GradletError, match="CHANNELS_FIRST"):
        read_tflite(pack(old, b"CIR0"), ReadOptions())
    assert read_tflite(pack(old, b"TFL3"), ReadOptions()).ops


def training_metadata(optimizer=0, rates=(), loss=0, batch=0, reduction=0, ops=()):
    builder = flatbuffers.Builder()
    trained = builder.CreateNumpyVector(np.array(ops, np.int32))
    builder.StartObject(4)
    for slot, value in enumerate(rates):
        builder.PrependFloat32Slot(slot, value, 0)
    options = builder.EndObject()
    builder.StartObject(11)
    for slot, value in {1: optimizer, 2: optimizer + 1, 4: loss, 9: reduction}.items():
        builder.PrependInt8Slot(slot, value, 0)
    builder.PrependUOffsetTRelativeSlot(3, options, 0)
    builder.PrependInt32Slot(8, batch, 0)
    builder.PrependUOffsetTRelativeSlot(10, trained, 0)
    builder.Finish(builder.EndObject(), b"CTR0")
    return bytes(builder.Output())


def read_with(metadata):
    net = Net()
    y = net.softmax(net.tanh(net.dense(net.dense(net.tanh(net.dense(net.input((1, 3)), 3)), 3), 2)))
    if metadata is not None:
        net.tree.metadata = [table("Metadata", name="CIRCLE_TRAINING", buffer=len(net.tree.buffers))]
        net.tree.buffers.append(table("Buffer", data=np.frombuffer(metadata, np.uint8)))
    return read_tflite(net.build(y, identifier=b"CIR0"), ReadOptions())


def test_metadata_become_recipe_keys():
    model = read_with(training_metadata(0, [0.05], loss=2, batch=16, ops=[5, 3, 0, 2]))
    assert model.defaults == {
        "optimizer": {"kind": "sgd", "lr": 0.05},
        "loss": [{"kind": "mse", "reduction": "mean"}],
        "batch_size": 16,
        "train": "0,2-3",
    }
    assert model.fingerprint == read_with(None).fingerprint


def test_unset_metadata_leave_the_usual_defaults():
    expected = {"optimizer": {"kind": "sgd"}, "loss": [{"kind": "cross_entropy", "reduction": "mean"}]}
    assert read_with(training_metadata()).defaults == expected
    assert read_with(None).defaults == {}


def test_metadata_as_onert_writes_them():
    assert read_model(needs.corpus("golden/onert/mlp_plus.circle")).defaults == {
        "optimizer": {
            "kind": "adam",
            "epsilon_mode": "keras",
            "lr": 0.01,
            "beta1": 0.9,
            "beta2": 0.999,
            "epsilon": 1e-7,
        },
        "loss": [{"kind": "soft_cross_entropy", "reduction": "sum"}],
        "batch_size": 4,
        "train": "1-2",
    }


@cases("fields", [{"optimizer": 2}, {"loss": -1}, {"batch": -4}, {"ops": [6]}, {"rates": [np.nan]}, {"rates": [-1]}])
def test_impossible_metadata_are_refused(fields):
    with pytest.raises(GradletError, match="CIRCLE_TRAINING"):
        read_with(training_metadata(**fields))


def test_truncated_metadata_are_refused():
    whole = training_metadata(1, [0.1, 0.9, 0.99, 1e-7], ops=[0])
    for length in range(0, len(whole), 5):
        with pytest.raises(GradletError, match="CIRCLE_TRAINING"):
            read_with(whole[:length])
