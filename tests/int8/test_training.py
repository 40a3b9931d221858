"""What a user who fine-tunes an int8 model relies on."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet import pipeline
from gradlet.reference.runner import Reference
from gradlet.schedule.calls import calls
from gradlet.tools.library import Diverged
from support import needs, straight_through
from support.compiled import design_of, failures_of, trainer_for
from support.onnx_files import build
from support.tflite_files import Net

SGD = {"optimizer": "sgd", "batch_size": 1}
EXPOSED = {"gradients": "exposed"}


def against_straight_through(model, out, x, label, **options):
    """Pairs of flat gradients: the C's, and the independent one."""
    trainer = trainer_for(model, out, EXPOSED, loss="cross_entropy", **options)
    before = trainer.predict(x)
    trainer.train(x, label)
    found, expected = trainer.gradients(), straight_through.gradients(model.read_bytes(), x, label)
    assert np.array_equal(before, trainer.predict(x))
    for variable in design_of(model, loss="cross_entropy", **options).job.variables:
        whole, cut = expected[variable.parameter.ops[0], variable.parameter.role], variable.slice
        yield found[variable.name].ravel(), (whole.take(cut.indices, cut.axis) if cut else whole).ravel()


def test_gradients_pass_skips_and_stop_where_outputs_saturate(tmp_path):
    net = Net(seed=1, int8=True)
    x = net.conv(net.input((1, 7, 6, 3)), 8, stride=2, activation="relu6")
    y = net.conv(net.depthwise(net.conv(x, 12, 1, activation="relu"), activation="relu_n1_to_1"), 8, 1)
    model = net.save(tmp_path / "net.tflite", net.dense(net.add(x, y, "relu"), 4))
    pairs = list(against_straight_through(model, tmp_path / "out", *net.sample(), 2))
    assert len(pairs) == 10
    for found, expected in pairs:
        assert np.abs(found - expected).max() < 1e-3 * np.abs(expected).max()


def test_mcunet_gradients(tmp_path):
    model = needs.corpus("bench/mcunet_int8.tflite")
    x = needs.recording("bench/mcunet_int8.tflite")["in0"][0]
    train = "25-50:bias,27:in[0:12],31:in[0:24],35:in[0:24],50"
    pairs = against_straight_through(model, tmp_path, x, 1, train=train)
    cosines = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs]
    assert len(cosines) == 25 and min(cosines) >= 0.99


@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("public/mlperf_kws_int8.tflite", "all"),
        ("public/mlperf_resnet8_int8.tflite", "all"),
        ("bench/mcunet_int8.tflite", "25-50:bias,27:in[0:12],31:in[0:24],35:in[0:24],50"),
    ],
)
def test_16_bit_gradients_point_where_real_ones_do(tmp_path, name, train):
    model, x = needs.corpus(name), needs.recording(name)["in0"][0]
    trainer = trainer_for(model, tmp_path, EXPOSED, loss="cross_entropy", train=train)
    reference = Reference(design_of(model, EXPOSED, loss="cross_entropy", train=train))
    trainer.train(x, 1)
    reference.run("train", [x, np.int32([1])])
    gradients = trainer.gradients()
    for slots, real in zip(reference.state.trained, reference.sums(), strict=True):
        found = gradients[slots.variable.name].astype(float)
        assert np.vdot(found, real) / np.linalg.norm(found) / np.linalg.norm(real) >= 0.999, slots.variable.name


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """A dense layer of 20,000 weights, with steps of 2^-7 and biases at both ends of int32."""
    folder, net = tmp_path_factory.mktemp("layer"), Net(int8=True)
    x = net.input((1, 100), quant=(0.5, 0))
    weight = net.constant(net.rng.integers(-100, 101, (200, 100)).astype(np.int8), (2**-7, 0), "w")
    bias = net.constant(np.int32([-(2**31), 2**31 - 1, *range(198)]), (2**-8, 0), "b")
    y = net.op("FULLY_CONNECTED", [x, weight, bias], net.tensor((1, 200), quant=(1.0, 0)), "FullyConnectedOptions")
    model = net.save(folder / "layer.tflite", y)
    return model, trainer_for(model, folder / "out", EXPOSED, loss="mse", lr=1.0, **SGD)


def stepped(trainer, steps, times=1):
    """The stored weights and biases before and after asking for `steps` of each."""
    trainer.reset()
    sizes, before = {"w": 2**-7, "b": 2**-8}, trainer.weights()
    for _ in range(times):
        trainer.apply_gradients({name: np.full(before[name].shape, -steps * sizes[name]) for name in sizes})
    return ({name: each[name].astype(float) / sizes[name] for name in sizes} for each in (before, trainer.weights()))


@pytest.mark.parametrize("steps", [0.0, 0.002, -0.002, 0.3, -1.25])
def test_small_steps_are_kept_and_pull_nothing_to_zero(layer, steps):
    before, after = stepped(layer[1], steps, times=10)
    moved, variance = after["w"] - before["w"], 10 * (steps % 1) * (1 - steps % 1)
    for side in (before["w"] > 0, before["w"] < 0):
        assert abs(moved[side].mean() - 10 * steps) <= 4 * np.sqrt(variance / side.sum())
    # The same random numbers at every step would give ten times this.
    assert moved.var() == pytest.approx(variance, rel=0.2)
    assert abs((after["b"] - before["b"])[2:].mean() - 10 * steps) <= 4 * np.sqrt(variance / 198)


@pytest.mark.parametrize("sign", [1, -1])
def test_large_steps_saturate(layer, sign):
    before, after = stepped(layer[1], sign * 1e20)
    assert (after["w"] == sign * 127).all()
    assert (sign * after["b"] > 0.99 * 2**31).all()
    # No sum of products can now make a bias wrap, unless it could in the file.
    assert (np.delete(sign * after["b"], int(sign > 0)) < 2**31 - 100 * 255 * 128).all()
    assert after["b"][int(sign > 0)] == before["b"][int(sign > 0)]


def test_large_biases_can_be_set(layer):
    trainer, biases = layer[1], np.linspace(-2e9, 2e9, 200, dtype="f") * np.float32(2**-8)
    trainer.set_weights({"b": biases})
    assert np.array_equal(trainer.weights()["b"], biases)


def test_sgd_at_batch_1_stores_no_gradient_and_rounds_like_the_rest(layer, tmp_path):
    model, exposed = layer
    fused, (x, y) = trainer_for(model, tmp_path, loss="mse", lr=1.0, **SGD), (np.ones((1, 100), "b"), np.ones((1, 200)))
    assert fused.manifest["memory"]["state_bytes"] < 21_000 and fused.manifest["memory"]["arena_bytes"] < 2_500
    exposed.reset()
    before = fused.weights()["w"]
    fused.train(x, y), exposed.train(x, y), exposed.apply_gradients()
    assert np.mean(fused.weights()["w"] != before) > 0.5
    assert np.mean(fused.weights()["w"] != exposed.weights()["w"]) < 1e-3

    for selected in (fused, exposed):
        selected.reset()
        selected.scale_rate(1e30)
        with pytest.raises(Diverged):
            selected.train(x, 1e17 * y), selected.flush()
        assert np.array_equal(selected.weights()["w"], before)


def test_a_slice_keeps_only_its_activations_and_no_float_copy(tmp_path):
    net = Net(int8=True)
    x = net.conv(net.conv(net.input((1, 8, 8, 4)), 64, 1, activation="relu"), 16, 1, activation="relu")
    model = net.save(tmp_path / "net.tflite", net.softmax(net.dense(net.mean(x), 3)))
    plan = pipeline.place(design_of(model, train="0:bias,1:in[8:12]", **SGD))
    backward = [call for call, _ in calls(plan.routines["train"].steps) if call.node.phase != "forward"]
    read = {(view.value.dtype, view.value.shape) for call in backward for view in call.reads.values()}
    assert ("int8", (1, 8, 8, 4)) in read and ("bits", (1, 8, 8, 64)) in read
    assert not read & {("int8", (1, 8, 8, 64)), ("float32", (16, 1, 1, 64)), ("float32", (3, 16))}


def qdq_file(path, **options):
    tools, rng = needs.package("onnxruntime.quantization"), np.random.default_rng(2)
    samples = iter([{"x": rng.normal(size=(1, 3, 6, 6)).astype("f")} for _ in range(8)])

    class Calibration(tools.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    text = """(float[1, 3, 6, 6] x) => (float[1, 5] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        r = Relu (a)
        d = Conv <pads = [1, 1, 1, 1], group = 4> (r, dw, db)
        s = Add (d, r)
        j = Concat <axis = 1> (s, r)
        m = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (j)
        f = Flatten (m)
        p = MatMul (f, fc)
        y = Add (p, fb)
    }"""
    model = build(text, w=(4, 3, 3, 3), b=(4,), dw=(4, 1, 3, 3), db=(4,), fc=(32, 5), fb=(5,))
    del model.opset_import[1:]
    onnx.save(model, path)
    types = dict.fromkeys(("activation_type", "weight_type"), tools.QuantType[options.pop("type")])
    tools.quantize_static(path, path, Calibration(), **types, **options)
    return path


@pytest.mark.parametrize("options", [{"type": "QInt8", "per_channel": True}, {"type": "QUInt8"}])
def test_qdq_files(tmp_path, options):
    gradlet.compile(qdq_file(tmp_path / "net.onnx", **options), tmp_path / "out", loss="mse", **SGD)
    assert not failures_of(tmp_path / "out")


def test_zero_points_that_differ_by_channel_are_refused(tmp_path):
    model = qdq_file(tmp_path / "net.onnx", type="QInt8", per_channel=True)
    edited = onnx.load(model)
    (zeros,) = (tensor for tensor in edited.graph.initializer if tensor.name == "w_zero_point")
    zeros.CopyFrom(onnx.numpy_helper.from_array(np.int8([0, 1, 2, 3]), zeros.name))
    onnx.save(edited, model)
    with pytest.raises(gradlet.GradletError, match=r"same zero point in every channel; add --freeze \d"):
        gradlet.compile(model, tmp_path / "out", loss="mse")
