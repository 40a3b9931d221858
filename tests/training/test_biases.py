"""Layers without a bias: the note, and `add_bias`."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.reference.runner import Reference
from gradlet.select.notes import notes_on
from gradlet.tools.export import export
from support.compiled import design_of, failures_of, run
from support.learning import quick_trainer, samples
from support.onnx_files import build, run_onnxruntime
from support.tflite_files import Net, run_litert


def every_tflite_layer(path, int8=False):
    """Ops: 0 conv, 1 depthwise, 2 transposed conv, 3 reshape, 4 matmul, 5 dense."""
    net = Net(int8=int8)
    x = net.depthwise(net.conv(net.input((1, 3, 3, 2)), 4, bias=False, activation="relu"), bias=False)
    inputs = [[1, 3, 3, 2], net.weight(2, 1, 1, 4, axis=0), x]
    x = net.op("TRANSPOSE_CONV", inputs, (1, 3, 3, 2), "TransposeConvOptions", strideH=1, strideW=1)
    x = net.op("BATCH_MATMUL", [net.reshape(x, (1, 3, 6)), net.weight(6, 2)], (1, 3, 2), "BatchMatMulOptions")
    return net.save(path, net.dense(x, 3, bias=False))


def every_onnx_layer(path):
    text = """(float[1,2,3,3] x) => (float[1,3] y) {
        a = Conv(x, k) b = Conv<group=4>(a, d) c = ConvTranspose<output_shape=[3,3]>(b, t) e = MatMul(c, stack)
        f = MatMul(e, m) g = Flatten(f) y = Gemm<alpha=0.5, beta=0.0>(g, w) }"""
    shapes = {"k": (4, 2, 1, 1), "d": (4, 1, 1, 1), "t": (4, 2, 1, 1), "stack": (2, 3, 4), "m": (4, 1), "w": (6, 3)}
    onnx.save(build(text, **shapes), path)
    return path


def quantized_onnx(path):
    text = """(float[1,2,2,2] x) => (float[1,3] y) {
        xq = QuantizeLinear(x, s, o) xd = DequantizeLinear(xq, s, o) kd = DequantizeLinear<axis=0>(k, ks, ko)
        a = Conv(xd, kd) aq = QuantizeLinear(a, s, o) ad = DequantizeLinear(aq, s, o) td = DequantizeLinear(t, ws, o)
        b = ConvTranspose(ad, td) bq = QuantizeLinear(b, s, o) bd = DequantizeLinear(bq, s, o)
        f = Flatten(bd) wd = DequantizeLinear(w, ws, o)
        z = MatMul(f, wd) zq = QuantizeLinear(z, s, o) y = DequantizeLinear(zq, s, o) }"""
    rng, shapes = np.random.default_rng(0), {"k": (3, 2, 1, 1), "t": (3, 2, 1, 1), "w": (8, 3)}
    weights = {name: rng.integers(-100, 100, shape, np.int8) for name, shape in shapes.items()}
    scales = {"s": 0.031, "ws": 0.0053, "ks": [0.0041, 0.0052, 0.0063], "o": np.int8(0), "ko": np.zeros(3, np.int8)}
    onnx.save(build(text, **weights, **scales), path)
    return path


def run_file(path, x):
    if path.suffix != ".onnx":
        # Circle differs from TFLite only in its identifier, for these ops.
        return run_litert(path.read_bytes().replace(b"CIR0", b"TFL3", 1), x)[0]
    onnx.checker.check_model(path, full_check=True)
    return run_onnxruntime(onnx.load(path), [x])[0]


def test_an_offset_is_learned_only_with_add_bias(tmp_path, capsys):
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.input((1, 2)), 1, bias=False))
    for command in (["compile", model, "-o", tmp_path / "c"], ["inspect", model]):
        assert 'put add_bias = "0" in the recipe' in "".join(run(capsys, *command, "--loss", "mse")[1:])
    with pytest.warns(UserWarning, match="no bias"):
        gradlet.compile(model, tmp_path / "c", loss="mse")
    trainer = quick_trainer(model, tmp_path / "c", loss="mse", lr=0.1, add_bias="0")
    x = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
    trainer.fit(x, x[:, :1] + 3, epochs=30)
    assert trainer.weights()["op0/bias"] == pytest.approx([3], abs=0.01)


@pytest.mark.parametrize(
    ("make", "name", "ops", "atol"),
    [
        (every_tflite_layer, "m.circle", [0, 1, 2, 4, 5], 1e-5),
        (lambda path: every_tflite_layer(path, int8=True), "m.tflite", [0, 1, 2, 4, 5], 1),
        (every_onnx_layer, "m.onnx", [0, 1, 2, 3, 4, 6], 1e-5),
        (quantized_onnx, "m.onnx", [3, 7, 12], 1e-5),
    ],
)
def test_every_layer_gets_a_bias_that_is_trained_saved_and_exported(tmp_path, make, name, ops, atol):
    model, out = make(tmp_path / name), tmp_path / f"trained_{name}"
    trainer = quick_trainer(model, tmp_path / "c", add_bias="all", train="all:bias", loss="mse", lr=0.1, batch_size=2)
    assert [(entry["op"], entry["role"]) for entry in trainer.manifest["parameters"]] == [(op, "bias") for op in ops]
    x, y = samples(trainer, 8)
    (unchanged,) = Reference(design_of(model, train="none")).run("predict", [x[0]])
    np.testing.assert_allclose(trainer.predict(x[0]), unchanged, rtol=0, atol=1e-5)
    trainer.train(x, y)
    assert all(values.any() for values in trainer.weights().values())
    trainer.save(tmp_path / "state")
    export(open_folder(tmp_path / "c"), tmp_path / "state", out)
    for sample in x:
        np.testing.assert_allclose(trainer.predict(sample), run_file(out, sample), rtol=0, atol=atol)
    assert notes_on(design_of(out, loss="mse").job) == []
    assert failures_of(tmp_path / "c") == []


def test_it_combines_with_a_fresh_head_and_slices(tmp_path):
    model, out = every_tflite_layer(tmp_path / "m.tflite"), tmp_path / "trained.tflite"
    with pytest.warns(UserWarning, match="added to ops 2 stay zero"):
        trainer = quick_trainer(model, tmp_path / "c", add_bias="all", classes=4, train="0:out[0:2],0-1:bias,4", lr=0.1)
    x, y = samples(trainer, 8)
    trainer.train(x, y)
    trainer.save(tmp_path / "state")
    export(open_folder(tmp_path / "c"), tmp_path / "state", out)
    np.testing.assert_allclose(run_file(out, x[0]), trainer.predict(x[0]), atol=1e-5)


@pytest.mark.parametrize(
    ("ops", "is_noted", "is_added"),
    [
        ("y = Relu(z)", True, True),
        ("r = Relu(z) y = Add(r, v)", True, True),
        ("y = Add(z, x)", False, True),
        ("y = Add(z, v)", False, False),
        ("s = Mul(z, v) y = Add(s, b)", False, False),
        ("y = BatchNormalization(z, v, b, b, ones)", False, False),
    ],
)
def test_what_stands_in_for_a_bias(tmp_path, ops, is_noted, is_added):
    text = f"(float[1,3] x) => (float[1,3] y) {{ z = MatMul(x, w) {ops} }}"
    onnx.save(build(text, w=(3, 3), v=(3,), b=(3,), ones=np.ones(3)), model := tmp_path / "m.onnx")
    assert bool(notes_on(design_of(model, loss="mse").job)) == is_noted
    assert ("op0/bias" in [v.name for v in design_of(model, loss="mse", add_bias="all").job.variables]) == is_added


def test_only_trained_layers_are_noted_and_only_layers_are_selected(tmp_path):
    model = every_tflite_layer(tmp_path / "m.tflite")
    (note,) = notes_on(design_of(model, loss="mse", train="last:2", add_bias="5").job)
    assert 'add_bias = "5,4"' in note
    with pytest.raises(gradlet.GradletError, match="'3' selects no dense, matmul or convolution layer"):
        design_of(model, loss="mse", add_bias="3")
