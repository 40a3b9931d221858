"""Whole 16x8 models and integer LSTMs: their references, training, checkpoints, export and refusals."""

import os

import numpy as np
import onnx
import pytest

from gradlet.artifact.folder import open_folder
from gradlet.errors import GradletError
from gradlet.formats.tflite.reader import read_tflite
from gradlet.ir import ReadOptions
from gradlet.pipeline import schedule
from gradlet.tools.export import export
from support import needs
from support.compiled import design_of, failures_of, run
from support.int16_cases import ShortNet, integer_lstm, with_faint_channel
from support.learning import quick_trainer
from support.onnx_files import build, run_onnxruntime
from support.tflite_files import Net, run_litert, stream_litert

FILES = ["frontier/int8_lstm.tflite", "frontier/int16_activations.tflite", "frontier/int16_qdq.onnx"]
MNIST = "public/tflm_mnist_lstm_int8.tflite"
SGD = {"optimizer": "sgd", "batch_size": 1}
EVERY_BUILD = bool(os.environ.get("GRADLET_EVERY_BUILD"))


def runtime_output(path, x):
    return run_onnxruntime(onnx.load(path), [x])[0] if path.suffix == ".onnx" else run_litert(path.read_bytes(), x)[0]


def assert_trains_and_exports(trainer, out, inputs, targets, atol=0):
    """Through a checkpoint, which must also load whole."""
    before = trainer.predict(inputs).astype(float)
    losses = [trainer.train(inputs, targets).loss for _ in range(12)]
    after, weights = trainer.predict(inputs), trainer.weights()
    assert losses[-1] < losses[0] and np.abs(after - before).max() > 4 * atol
    trainer.save(out / "learned.bin")
    trainer.reset()
    assert trainer.load(out / "learned.bin") and np.array_equal(trainer.predict(inputs), after)
    trainer.reset()
    trainer.set_weights(weights)
    np.testing.assert_allclose(trainer.predict(inputs), after, rtol=0, atol=atol or 1)
    folder = open_folder(out)
    export(folder, out / "learned.bin", path := out / f"learned{folder.model.suffix}")
    np.testing.assert_allclose([runtime_output(path, x) for x in inputs], after, rtol=0, atol=atol)
    return weights


def loss_of(name):
    return {"loss": "mse"} if name.endswith(".onnx") else {}


@pytest.mark.parametrize("name", FILES)
def test_a_converters_file_matches_its_reference_trains_and_exports(name, tmp_path):
    path, recorded, is_onnx = needs.corpus(name), needs.recording(name), name.endswith(".onnx")
    trainer, atol = quick_trainer(path, tmp_path, lr=0.05, **SGD, **loss_of(name)), 1.52e-5 * is_onnx
    assert not schedule(design_of(path, **loss_of(name)), "predict").lowered.fallbacks
    np.testing.assert_allclose(trainer.predict(recorded["in0"]), recorded["out0"], rtol=0, atol=atol)
    targets = recorded["out0"][::-1] if is_onnx else np.arange(4) % 3
    assert_trains_and_exports(trainer, tmp_path, recorded["in0"], targets, atol)


if EVERY_BUILD:

    @pytest.mark.parametrize("name", [*FILES, MNIST])
    @pytest.mark.parametrize("options", [[], ["--optimizer", "sgd", "--batch-size", "1"]])
    def test_a_converters_file_verifies_on_an_m4(name, options, tmp_path, capsys):
        needs.qemu()
        flags = ["--target", "cortex-m4", *options, *(["--loss", "mse"] if loss_of(name) else [])]
        assert run(capsys, "compile", needs.corpus(name), "-o", tmp_path, *flags)[0] == 0
        assert [run(capsys, "verify", tmp_path, *on)[0] for on in ([], ["--on", "qemu"])] == [0, 0]


def test_the_mnist_lstm_is_bit_for_bit_and_its_own_weights_learn(tmp_path):
    path = needs.corpus(MNIST)
    with np.load(needs.corpus("data/optdigits_28.npz")) as digits:
        x, y = (digits["x"][:400, None, ..., 0].astype(int) - 128).astype(np.int8), digits["y"][:400]
    trainer = quick_trainer(path, tmp_path, train="0", **SGD)
    np.testing.assert_array_equal(trainer.predict(x[:20]), [runtime_output(path, each) for each in x[:20]])
    before = trainer.evaluate(x[250:], y[250:]).accuracy
    trainer.train(x[:250], y[:250])
    assert trainer.evaluate(x[250:], y[250:]).accuracy > before + 0.1


def real_lstm(weights, x):
    """The last output. Of each four, the gates are input, forget, cell and output."""
    inputs, recurrents, peepholes, biases = weights[:4], weights[4:8], weights[8:11], weights[11:]
    h = cell = np.zeros(len(biases[0]))

    def gate(number, row, seen):
        total = inputs[number] @ row + recurrents[number] @ h + biases[number]
        return np.tanh(total) if number == 2 else 1 / (1 + np.exp(-total - peepholes[min(number, 2)] * seen))

    for row in x:
        cell = gate(1, row, cell) * cell + gate(0, row, cell) * gate(2, row, cell)
        h = gate(3, row, cell) * np.tanh(cell)
    return h


def test_an_lstms_gradients_are_those_on_real_values(tmp_path):
    net = Net(1, int8=True)
    x = net.input((1, 5, 3), quant=(0.01, 4))
    y = integer_lstm(net, x, 4, peephole=True)
    names = [net.graph.tensors[index].name for index in net.graph.operators[0].inputs[1:16]]
    last = net.op("SLICE", [y, [0, 4, 0], [1, 1, 4]], net.like(y, (1, 1, 4)))
    path = net.save(tmp_path / "net.tflite", last)
    trainer, (sample,) = quick_trainer(path, tmp_path / "c", loss="mse", gradients="exposed"), net.sample()
    trainer.train(sample, np.ones((1, 1, 4), np.float32))
    found, weights = trainer.gradients(), [trainer.weights()[name].astype(float) for name in names]

    def loss(weight, index, step):
        moved = weight.copy()
        moved[index] += step
        return np.mean((real_lstm([moved if w is weight else w for w in weights], (sample[0] - 4.0) / 100) - 1) ** 2)

    for name, weight in zip(names, weights, strict=True):
        slopes = np.array([loss(weight, at, 1e-6) - loss(weight, at, -1e-6) for at in np.ndindex(weight.shape)]) / 2e-6
        assert np.linalg.norm(found[name].ravel() - slopes) < 0.04 * np.linalg.norm(slopes), name


def test_stacked_lstms_carry_their_state_as_litert_does(tmp_path):
    net = Net(int8=True)
    y = integer_lstm(net, net.input((3, 1, 4)), 5, cifg=True, timeMajor=True, cellClip=0.8)
    path = net.save(tmp_path / "net.tflite", integer_lstm(net, y, 4, projection=2, timeMajor=True))
    trainer = quick_trainer(
        path, tmp_path / "c", carry="all", loss="mse", **({"unroll": 2} if EVERY_BUILD else {"train": "none"})
    )
    steps, stream = [net.sample()[0] for _ in range(4)], trainer.stream()
    np.testing.assert_array_equal([stream.predict(x) for x in steps], stream_litert(path.read_bytes(), steps))
    assert not (EVERY_BUILD and failures_of(tmp_path / "c", ["-O0"]))


def test_int16_constants_and_long_and_added_biases_learn(tmp_path):
    net = ShortNet()
    x = with_faint_channel(net, net.conv(net.input((1, 5, 4, 2)), 3, activation="relu"))
    x = net.max_pool(net.add(net.mul(net.depthwise(x), net.shorts(3)), net.shorts(3), "relu6"))
    x = net.mul(net.tanh(x), net.logistic(x))
    path = net.save(tmp_path / "net.tflite", net.softmax(net.dense(net.mean(x), 3, bias=False)))
    trainer = quick_trainer(path, tmp_path / "c", add_bias="all", lr=0.02, batch_size=2)
    first, inputs = trainer.weights(), np.array([net.sample()[0] for _ in range(4)])
    learned = assert_trains_and_exports(trainer, tmp_path / "c", inputs, np.arange(4) % 3)
    assert len(learned) == 8 and all((learned[name] != first[name]).any() for name in first)
    assert not failures_of(tmp_path / "c", ["-O0"])


QDQ = """(float[1, 2, 6, 6] x) => (float[1, 4] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
    r = Relu (a)
    d = Conv <pads = [1, 1, 1, 1], group = 4> (r, dw, db)
    g = Sigmoid (d)
    m = Mul (g, r)
    s = Add (m, d)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (s)
    v = GlobalAveragePool (p)
    f = Flatten (v)
    t = MatMul (f, fc)
    u = Add (t, fb)
    y = Softmax (u)
}"""


def quantized_onnx(folder, activations, opset, inputs):
    tools, rows = needs.package("onnxruntime.quantization"), iter({"x": x} for x in inputs)

    class Calibration(tools.CalibrationDataReader):
        def get_next(self):
            return next(rows, None)

    model = build(QDQ, opset, w=(4, 2, 3, 3), b=(4,), dw=(4, 1, 3, 3), db=(4,), fc=(4, 4), fb=(4,))
    del model.opset_import[1:]
    onnx.save(model, folder / "float.onnx")
    options = {"activation_type": tools.QuantType[activations], "extra_options": {"UseQDQContribOps": opset < 21}}
    tools.quantize_static(folder / "float.onnx", folder / "qdq.onnx", Calibration(), per_channel=True, **options)
    model = onnx.load(folder / "qdq.onnx")
    next(each for each in model.opset_import if not each.domain).version = opset  # Newer quantisers raise it.
    onnx.save(model, folder / "qdq.onnx")
    return folder / "qdq.onnx"


@pytest.mark.parametrize("activations, opset", [("QUInt16", 18), *[("QInt16", 21)] * EVERY_BUILD])
def test_onnxruntimes_16_bit_files(activations, opset, tmp_path):
    inputs = np.random.default_rng(0).normal(0, 0.5, (4, 1, 2, 6, 6)).astype(np.float32)
    path = quantized_onnx(tmp_path, activations, opset, inputs)
    assert not schedule(design_of(path), "predict").lowered.fallbacks
    trainer, step = quick_trainer(path, tmp_path / "c", lr=0.02, **SGD), 1.01 / 65535
    np.testing.assert_allclose(trainer.predict(inputs), [runtime_output(path, x) for x in inputs], rtol=0, atol=step)
    assert_trains_and_exports(trainer, tmp_path / "c", inputs, np.arange(4) % 3, step)
    if EVERY_BUILD:
        trainer = quick_trainer(path, tmp_path / "head", classes=3, train="last:1", lr=0.02, **SGD)
        assert_trains_and_exports(trainer, tmp_path / "head", inputs, np.arange(4) % 3, 1e-4)


def with_layer_norm(net):
    net.graph.operators[-1].inputs[21] = net.constant(np.ones(4, np.int16), (1e-4, 0)).index


@pytest.mark.parametrize(
    "variant, edit, message",
    [
        ({}, with_layer_norm, "layer norm is not supported"),
        ({"peephole": True, "projection": 2}, None, "peepholes and a projection"),
        ({"fusedActivationFunction": 1}, None, "needs tanh"),
        ({"diagonalRecurrentTensors": True}, None, "diagonal weights"),
        ({"cell": 3e-4}, None, "power of two"),
        ({"cell": 2**-16}, None, "range is ±0.5, and outside"),
        ({}, lambda net: net.graph.operators[-1].intermediates.pop(), "scales of its inner values"),
        ({}, lambda net: setattr(net.graph.tensors[0], "type", 7), "an LSTM on quantised int16"),
    ],
)
def test_lstms_that_are_refused(variant, edit, message):
    net = Net(int8=True)
    y = integer_lstm(net, net.input((1, 3, 2)), 4, **variant)
    if edit:
        edit(net)
    with pytest.raises(GradletError, match=rf"op 0 \(UNIDIRECTIONAL_SEQUENCE_LSTM\): .*{message}"):
        read_tflite(net.build(y), ReadOptions())
