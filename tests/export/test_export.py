"""Exported files, run by their own runtimes, against the generated C."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from circle_schema import circle

from gradlet.artifact.folder import open_folder
from gradlet.cli.main import main
from gradlet.errors import GradletError
from gradlet.formats import read_model
from gradlet.formats.tflite.file import parse
from gradlet.tools.export import export
from support import needs
from support.learning import quick_trainer, samples
from support.onnx_files import build, run_onnxruntime
from support.tflite_files import Net, run_litert, table, unpack
from support.tflite_loops import below, fused_lstm, looped_rnn, row_of, while_loop

DENSE = "FullyConnectedOptions"
# onert ends the process on some errors, so it gets one of its own.
ONERT = """
import sys, numpy, onert.infer
session = onert.infer.session(sys.argv[1])
numpy.save(sys.argv[2], [session.infer([x])[0].copy() for x in numpy.load(sys.argv[2])])
"""


def run(path, inputs):
    if path.suffix == ".tflite":
        return np.array([run_litert(path.read_bytes(), x)[0] for x in inputs])
    if path.suffix == ".onnx":
        onnx.checker.check_model(path, full_check=True)
        return np.array([run_onnxruntime(onnx.load(path), [x])[0] for x in inputs])
    needs.package("onert")
    np.save(path.with_suffix(".npy"), inputs)
    subprocess.run([sys.executable, "-c", ONERT, path, path.with_suffix(".npy")], check=True)
    return np.load(path.with_suffix(".npy"))


@pytest.fixture
def exported(tmp_path):
    """Trains, exports, and checks that the file predicts what the C now does and did not before."""

    def train_and_export(model, atol=2e-5, **options):
        trainer = quick_trainer(model, tmp_path / "c", **({"lr": 0.03, "batch_size": 2} | options))
        x, y = samples(trainer, 8)
        before = trainer.predict(x[:2])
        trainer.train(x, y)
        trainer.save(tmp_path / "learned.bin")
        folder = open_folder(tmp_path / "c")
        out = tmp_path / f"out{folder.model.suffix}"
        export(folder, tmp_path / "learned.bin", out)
        after = trainer.predict(x[:2]).astype(float)
        assert np.abs(after - before).max() > 4 * atol
        np.testing.assert_allclose(run(out, x[:2]), after, rtol=0, atol=atol)
        return out

    return train_and_export


def cnn(path, int8=False, batch=1):
    net = Net(int8=int8)
    x = net.depthwise(net.conv(net.input((batch, 6, 6, 3)), 4, stride=2, activation="relu"))
    return net.save(path, net.softmax(net.dense(x, 5, per_channel=True)))


@pytest.mark.parametrize("int8", [False, True])
def test_tflite_slices_go_back_among_the_frozen_channels(exported, tmp_path, int8):
    source = cnn(tmp_path / "m.tflite", int8)
    out = exported(source, atol=0 if int8 else 2e-5, train="0:out[1:3],1:bias,2:in[2:20],2:bias")
    old, new = (next(n for n in read_model(path).graph.nodes).inputs[1] for path in (source, out))
    assert (new.dtype, new.quant) == (old.dtype, old.quant)
    assert [(a != b).any() for a, b in zip(old.data, new.data, strict=True)] == [False, True, True, False]


def test_a_fresh_classifier_on_int8_is_float_and_keeps_the_batch_dynamic(exported, tmp_path):
    out = exported(cnn(tmp_path / "m.tflite", int8=True, batch=-1), classes=3, train="last:2")
    (y,) = run_litert(out.read_bytes(), np.zeros((4, 6, 6, 3), np.int8))
    assert (y.shape, y.dtype) == ((4, 3), np.float32)
    assert read_model(out).output_names == read_model(tmp_path / "m.tflite").output_names
    content = out.read_bytes()
    root, start = circle.Model.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    assert {(root.Buffers(i).DataAsNumpy().ctypes.data - start) % 16 for i in range(1, root.BuffersLength())} == {0}


def test_a_convolution_as_the_classifier_with_pools_and_signatures(exported, tmp_path):
    net = Net()
    x = net.input((1, 8, 8, 2))
    y = net.mean(net.max_pool(net.conv(net.conv(x, 3), 4, stride=2, activation="relu6")))
    y = net.softmax(y)
    ports = [[table("TensorMap", name=name, tensorIndex=value.index)] for name, value in (("in", x), ("out", y))]
    net.tree.signatureDefs = [table("SignatureDef", inputs=ports[0], outputs=ports[1], signatureKey="serve")]
    tree = unpack(exported(net.save(tmp_path / "m.tflite", y), classes=6).read_bytes())
    assert [port.tensorIndex for port in tree.signatureDefs[0].outputs] == list(tree.subgraphs[0].outputs)


def test_tflite_constants_that_are_split_tied_or_share_a_buffer(exported, tmp_path):
    net = Net()
    x, zeros, tied = net.input((1, 4)), net.constant(np.zeros(4)), net.weight(4, 4)
    twin = net.tensor((4, 4), buffer=net.graph.tensors[tied.index].buffer)
    for weight in (tied, tied, twin):
        x = net.tanh(net.op("FULLY_CONNECTED", [x, weight, zeros]))
    out = exported(net.save(tmp_path / "m.tflite", net.softmax(x)), train="0,2")
    tree = unpack(out.read_bytes())
    layers = [op.inputs for op in tree.subgraphs[0].operators[0:5:2]]
    assert layers[0][1] == layers[1][1] and len({inputs[2] for inputs in layers}) == 3


def test_float16_and_dynamic_range_weights_become_float32(exported, tmp_path):
    net = Net()
    half = net.dequantize(net.constant(net.rng.normal(size=(6, 5)).astype(np.float16)))
    x = net.op("FULLY_CONNECTED", [net.input((1, 5)), half, None], (1, 6))
    x = net.op("FULLY_CONNECTED", [x, net.quantized(net.rng.normal(size=(3, 6)) / 4), None], (1, 3))
    out = exported(net.save(tmp_path / "m.tflite", net.softmax(x)))
    assert [op.kind for op in read_model(out).ops] == ["FULLY_CONNECTED", "FULLY_CONNECTED", "SOFTMAX"]


def test_a_dynamic_range_lstm_has_all_its_weights_in_one_type(exported, tmp_path):
    net = Net()
    plain, count = net.weight, iter(range(99))
    net.weight = lambda *shape: (
        net.quantized(net.rng.normal(size=shape), name=f"w{next(count)}") if shape[1:] else plain(*shape)
    )
    y = fused_lstm(net, net.input((1, 3, 2)), 4)
    exported(net.save(tmp_path / "m.tflite", y), train="name=w1", loss="mse")


@pytest.mark.parametrize("passed", [False, True])
def test_weights_in_and_passed_to_while_bodies(exported, tmp_path, passed):
    net = Net()
    sequence, shared = net.input((3, 1, 4)), net.weight(4, 4)

    def step(body, time, h, xs, weight):
        h = body.tanh(body.op("FULLY_CONNECTED", [body.add(h, row_of(body, xs, time)), weight, None]))
        return body.add(time, 1), h, xs, weight

    if passed:
        h = while_loop(net, [net.constant(0), net.constant(np.zeros((1, 4))), sequence, shared], below(3), step)[1]
    else:
        h = looped_rnn(net, sequence, 4)
    out = exported(net.save(tmp_path / "m.tflite", net.softmax(net.dense(h, 3))))
    sizes = [[len(g.tensors) for g in unpack(path.read_bytes()).subgraphs] for path in (out, tmp_path / "m.tflite")]
    assert sizes[0] == sizes[1]


def test_circle_keeps_its_training_metadata(exported):
    source = needs.corpus("golden/onert/mlp_plus.circle")
    assert read_model(exported(source)).defaults == read_model(source).defaults


def test_circles_trained_ops_follow_the_ops_when_they_move(exported, tmp_path):
    metadata = parse(needs.corpus("golden/onert/mlp_plus.circle").read_bytes()).metadata("CIRCLE_TRAINING")
    net = Net()
    half = net.dequantize(net.constant(net.rng.normal(size=(6, 5)).astype(np.float16)))
    y = net.softmax(net.dense(net.op("FULLY_CONNECTED", [net.input((1, 5)), half, np.ones(6)], (1, 6), DENSE), 4))
    net.tree.metadata = [table("Metadata", name="CIRCLE_TRAINING", buffer=len(net.tree.buffers))]
    net.tree.buffers.append(table("Buffer", data=np.frombuffer(metadata, np.uint8)))
    source = net.save(tmp_path / "m.circle", y)
    assert read_model(exported(source, classes=3)).defaults == read_model(source).defaults | {"train": "0-1"}


NORMALISED = """(float[batch, 2, 5, 5] x) => (float[batch, 4] y) {
    c = Conv <pads = [1, 0, 1, 0]> (x, w, b)
    n, moved_mean, moved_variance = BatchNormalization <training_mode = 1> (c, scale, shift, mean, variance)
    r = Relu (n)
    d = Dropout (r, ratio, training)
    k = Conv <pads = [0, 1, 1, 1], strides = [2, 1]> (d, w2)
    p = AveragePool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (k)
    g = GlobalAveragePool (p)
    f = Flatten (g)
    y = LogSoftmax (f)
}"""


def test_onnx_running_averages_slices_and_a_convolution_as_the_classifier(exported):
    vectors = dict.fromkeys(["b", "scale", "shift", "mean"], (3,)) | {"variance": np.ones(3)}
    model = build(NORMALISED, 15, w=(3, 2, 3, 3), w2=(4, 3, 2, 2), ratio=0.2, training=True, **vectors)
    out = onnx.load(exported(model, batch_norm="batch", classes=6, train="0:in[1:2],1"))
    assert run_onnxruntime(out, [np.zeros((3, 2, 5, 5), np.float32)])[0].shape == (3, 6)
    assert "Transpose" not in [node.op_type for node in out.graph.node]


def test_onnx_constants_that_are_split_tied_external_or_in_nodes(exported, tmp_path):
    text = """(float[1, 2, 4] x) => (float[1, 2, 4] y) {
        own = Constant <value_floats = [0.1, 0.2, 0.3, 0.4]> ()
        copy = Identity (zeros)
        a = MatMul (x, tied)  b = Add (a, zeros)  c = Tanh (b)
        d = MatMul (c, tied)  e = Add (d, copy)  f = Mul (e, own)  g = Add (f, zeros)
        h = MatMul (g, last)  y = Sigmoid (h)
    }"""
    source = tmp_path / "m.onnx"
    onnx.save(
        build(text, tied=(4, 4), last=(4, 4), zeros=np.zeros(4)), source, save_as_external_data=True, size_threshold=0
    )
    out = exported(source, freeze="8", classes=3, loss="binary_cross_entropy")
    assert not read_model(out).companions
    assert [node.input[1] for node in onnx.load(out).graph.node if node.op_type == "MatMul"][:2] == ["tied", "tied"]


def test_onnx_weights_in_and_read_by_a_loop_body(exported):
    text = """(float[3, 1, 4] x) => (float[1, 4] y) {
        start = Constant <value = float[1, 4] {0, 0, 0, 0}> ()
        h = Scan <num_scan_inputs = 1, body = cell (float[1, 4] state, float[1, 4] row) => (float[1, 4] next) {
            inner = Constant <value = float[4] {0.1, -0.2, 0.3, 0.2}> ()
            a = Add (state, row)  b = MatMul (a, outer)  c = Add (b, inner)  d = Add (c, zeros)  next = Tanh (d)
        }> (start, x)
        z = Add (h, zeros)
        y = Softmax (z)
    }"""
    exported(build(text, outer=(4, 4), zeros=np.zeros(4)))


QDQ = """(float[1, 6] x) => (float[1, 3] y) {
    xq = QuantizeLinear (x, s, z)  xd = DequantizeLinear (xq, s, z)
    wd = DequantizeLinear <axis = 0> (w, ws, wz)  bd = DequantizeLinear <axis = 0> (b, bs)
    a = Gemm <transB = 1> (xd, wd, bd)
    aq = QuantizeLinear (a, s, u)  ad = DequantizeLinear (aq, s, u)
    vd = DequantizeLinear <axis = 0> (v, ws, wz)
    c = Gemm <transB = 1> (ad, vd, bd)
    cq = QuantizeLinear (c, s, z)  cd = DequantizeLinear (cq, s, z)
    y = Softmax (cd)
}"""


@pytest.mark.parametrize("classes", [None, 4])
def test_qdq_stays_int8(exported, classes):
    rng, scales = np.random.default_rng(0), np.array([0.004, 0.005, 0.006])
    weights = {name: rng.integers(-127, 128, (3, n)).astype(np.int8) for name, n in (("w", 6), ("v", 3))}
    encodings = {"s": 0.03, "z": np.int8(3), "u": np.uint8(120), "ws": scales, "wz": np.zeros(3, np.int8)}
    model = build(QDQ, **weights, **encodings, b=np.zeros(3, np.int32), bs=scales * 0.03)
    graph = onnx.load(exported(model, atol=1e-3, classes=classes)).graph
    assert {proto.name: proto.data_type for proto in graph.initializer}["w"] == onnx.TensorProto.INT8


def test_onnx_weights_stored_narrow_become_float32(exported):
    text = """(float[1, 4] x) => (float[1, 4] y) {
        w = Cast <to = 1> (half)  v = DequantizeLinear (bytes, s)
        a = MatMul (x, w)  b = MatMul (a, v)  y = Softmax (b)
    }"""
    values = np.random.default_rng(0).normal(size=(4, 4))
    out = exported(build(text, half=values.astype(np.float16), bytes=(values * 30).astype(np.int8), s=0.01))
    assert [op.kind for op in read_model(out).ops] == ["MatMul", "MatMul", "Softmax"]


def test_a_model_that_computes_in_float16_stays_so(tmp_path):
    text = "(float16[1, 4] x) => (float16[1, 4] y) { a = MatMul (x, w)  b = MatMul (a, v)  y = Softmax (b) }"
    w, v = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float16)
    trainer = quick_trainer(build(text, w=w, v=v), tmp_path / "c", classes=3, lr=0.03)
    x, y = samples(trainer, 8)
    trainer.train(x, y)
    trainer.save(tmp_path / "c.bin")
    assert "rounded" in export(open_folder(tmp_path / "c"), tmp_path / "c.bin", tmp_path / "out.onnx").notes[0]
    np.testing.assert_allclose(run(tmp_path / "out.onnx", x.astype(np.float16)), trainer.predict(x), atol=3e-3)


def test_uses_that_the_file_cannot_hold_apart_are_refused(tmp_path):
    text = """(float[3, 1, 4] x) => (float[1, 4] y) {
        start = Constant <value = float[1, 4] {0, 0, 0, 0}> ()
        y = Scan <num_scan_inputs = 1, body = cell (float[1, 4] state, float[1, 4] row) => (float[1, 4] next) {
            a = Add (state, row)  b = Add (a, zeros)  c = Tanh (b)  next = Add (c, zeros)
        }> (start, x)
    }"""
    quick_trainer(build(text, zeros=np.zeros(4)), tmp_path / "c", loss="mse").save(tmp_path / "c.bin")
    with pytest.raises(GradletError, match=r"trained apart.*tie"):
        export(open_folder(tmp_path / "c"), tmp_path / "c.bin", tmp_path / "out.onnx")


def test_the_command_says_how_far_tensors_moved_and_loses_nothing(tmp_path, capsys):
    trainer = quick_trainer(cnn(tmp_path / "m.tflite"), tmp_path / "c", train="0", classes=2)
    weight = trainer.weights()["conv_2d_0/weight"]
    trainer.set_weights({"conv_2d_0/weight": weight * 1.25})
    trainer.save(good := tmp_path / "good.bin")
    out = tmp_path / "out.tflite"

    def command(checkpoint, to=out):
        return main(["export", str(tmp_path / "c"), "--checkpoint", str(checkpoint), "-o", str(to)])

    assert command(good) == 0
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}
    assert rows["conv_2d_0/weight"] == ["4x3x3x3", f"{np.abs(weight).max() / 4:.3g}", "25.00%"]
    assert rows["conv_2d_0/bias"][1:] == ["0", "0.00%"] and rows["classifier/weight"][1] == "new"

    (tmp_path / "short.bin").write_bytes(good.read_bytes()[:-1])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments, complaint in [
        ([tmp_path / "short.bin"], "damaged or cut short"),
        ([tmp_path / "m.tflite"], "holds no checkpoint"),
        ([tmp_path / "absent.bin"], "cannot read"),
        ([good, tmp_path / "out.onnx"], "keeps the source's format"),
        ([good, good], "it is the checkpoint"),
        ([good, tmp_path / "c/source/model.tflite"], "choose another name"),
        ([good, tmp_path], "is a folder"),
        ([good, tmp_path / "absent/out.tflite"], "cannot write"),
    ]:
        assert command(*arguments) == 2
        assert complaint in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
