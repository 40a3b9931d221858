"""Whole quantised models through the compiler: their C against LiteRT, onnxruntime and the reference."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet import pipeline
from gradlet.artifact.folder import open_folder
from gradlet.ir import Builder, Tensor, constant
from gradlet.ops.elementwise import Map
from gradlet.ops.movement import Pad
from gradlet.passes.fold import fold_constants
from gradlet.reference.runner import Reference
from gradlet.schedule.calls import calls
from gradlet.tools.players import host_player, qemu_player
from gradlet.tools.script import Script
from support import needs
from support.compiled import design_of
from support.onnx_files import build, run_onnxruntime
from support.tflite_checks import kinds
from support.tflite_files import Net, run_litert


def predicted(model, inputs, target="portable", player=host_player, flags=()):
    gradlet.compile(model, model.with_name("out"), train="none", target=target)
    script = Script(folder := open_folder(model.with_name("out")))
    script.add("init")
    reply = script.add("predict", *inputs)
    with player(folder, flags) as play:
        play(script)
    return reply.arrays


def routine_of(model):
    return pipeline.place(design_of(model, train="none")).routines["predict"]


def mobile_block(net, edge):
    x = net.input((1, 17, 16, 3), edge, (0.02, 128) if edge == "uint8" else None)
    x = x if edge is None else net.quantize(x, (0.02, -3))
    stem = net.conv(net.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)]), 8, padding="valid", activation="relu6")
    wide = net.op("HARD_SWISH", [net.depthwise(net.conv(stem, 12, 1, activation="relu"))])
    gated = net.mul(wide, net.logistic(net.conv(net.mean(wide, keep=True), 12, 1)))
    joined = net.concat([net.quantize(net.add(stem, net.conv(gated, 8, 1))), net.quantize(net.tanh(stem))])
    y = net.softmax(net.dense(net.average_pool(net.max_pool(joined)), 5, per_channel=True))
    return y if edge is None else net.dequantize(y) if edge == "float32" else net.quantize(y, (1 / 256, 0), edge)


@pytest.mark.parametrize(
    "edge, target, flags",
    [(None, "portable", []), ("uint8", "cortex-m55", ["-Os"]), ("float32", "cortex-m4", ["-Ofast"])],
)
def test_a_model_of_many_ops_equals_litert(tmp_path, edge, target, flags):
    player = host_player if target == "portable" else needs.qemu() or qemu_player
    net = Net(3, int8=True)
    model, inputs = net.save(tmp_path / "model.tflite", mobile_block(net, edge)), net.sample()
    if edge == "float32":
        inputs = [np.float32(np.rint(inputs[0] * 100) / 100)]  # half of them halfway between two steps
    (expected,) = run_litert(model.read_bytes(), *inputs)
    np.testing.assert_array_equal(predicted(model, inputs, target, player, flags)[0], expected)
    np.testing.assert_array_equal(Reference(design_of(model, train="none")).run("predict", inputs)[0], expected)
    routine = routine_of(model)
    assert not routine.fallbacks and not any(isinstance(call.node.op, Pad) for call, _ in calls(routine.steps))


@pytest.mark.parametrize(
    "name", ["mlperf_kws", "mlperf_ad01", "mlperf_streaming_wakeword", "tflm_micro_speech", "mcunet_detection"]
)
def test_a_real_model_equals_litert(tmp_path, name):
    source = needs.corpus(f"public/{name}_int8.tflite")
    (model := tmp_path / "model.tflite").write_bytes(source.read_bytes())
    x = needs.recording(f"public/{name}_int8.tflite")["in0"][0]
    found = predicted(model, [x], "cortex-m4", flags=["-O0"])
    for ours, theirs in zip(found, run_litert(model.read_bytes(), x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert not routine_of(model).fallbacks


def test_ops_without_an_integer_form_run_in_float_and_are_listed(tmp_path):
    net = Net(1, int8=True)
    x = net.dense(net.input((4, 6)), 6)
    power = net.op("POW", [net.dequantize(net.logistic(x)), 1.5], net.tensor(x.shape, "float32"))
    logs = net.op("LOG_SOFTMAX", [net.quantize(power, (1 / 128, -128))], net.tensor(x.shape, quant=(1 / 16, 127)))
    y = net.op("EXP", [net.dequantize(logs)], net.tensor(x.shape, "float32"))
    model, inputs = net.save(tmp_path / "model.tflite", y), net.sample()
    assert routine_of(model).fallbacks == {3, 5}
    one_step = np.expm1(1 / 16) * 1.01
    np.testing.assert_allclose(predicted(model, inputs)[0], run_litert(model.read_bytes(), *inputs)[0], rtol=one_step)


@pytest.mark.parametrize(
    "amounts, value",
    [([(0, 0), (3, 0), (0, 0), (0, 0)], 0), ([(0, 0)] * 3 + [(1, 0)], 0), ([(0, 0), (1, 1), (1, 1), (0, 0)], 1.0)],
)
def test_padding_that_a_window_cannot_express_is_kept(tmp_path, amounts, value):
    net = Net(2)
    x = net.input((1, 5, 5, 2))
    padded = net.op("PADV2", [x, amounts, float(value)], tuple(np.add(x.shape, np.sum(amounts, 1)).tolist()))
    model, inputs = net.save(tmp_path / "model.tflite", net.conv(padded, 3, padding="valid")), net.sample()
    design = design_of(model, train="none")
    assert "Pad" in kinds(design.programs["predict"].graph)
    (expected,) = run_litert(model.read_bytes(), *inputs)
    np.testing.assert_allclose(Reference(design).run("predict", inputs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("side, nodes", [(8, 0), (200, 1)])
def test_a_small_constant_is_not_spread_over_flash(side, nodes):
    builder, column = Builder(), Tensor("column", (side, 1))
    graph = builder.graph([], [builder.add(Map("add"), column, constant(np.ones(side)))])
    assert len(fold_constants(graph.reading({column: constant(np.ones((side, 1)))})).nodes) == nodes


@pytest.mark.parametrize("activations, weights", [("QInt8", "QInt8"), ("QUInt8", "QInt8"), ("QUInt8", "QUInt8")])
def test_a_qdq_file_runs_in_integers(tmp_path, activations, weights):
    tools, rng = needs.package("onnxruntime.quantization"), np.random.default_rng(2)
    samples = [{"x": rng.normal(size=(1, 3, 8, 8)).astype(np.float32)} for _ in range(8)]

    class Calibration(tools.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self):
            return next(self.remaining, None)

    text = """(float[1, 3, 8, 8] x) => (float[1, 5] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w, b)  r = Relu (a)
        d = Conv <pads = [1, 1, 1, 1], group = 4> (r, dw)  g = Sigmoid (d)  e = Mul (g, r)  s = Add (e, r)
        p = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (s)  j = Concat <axis = 1> (p, p)
        m = GlobalAveragePool (j)  f = Flatten (m)  z = Gemm <transB = 1> (f, fc, fb)  y = Softmax (z)
    }"""
    onnx.save(build(text, w=(4, 3, 3, 3), b=(4,), dw=(4, 1, 3, 3), fc=(5, 8), fb=(5,)), tmp_path / "float.onnx")
    model, types = tmp_path / "model.onnx", tools.QuantType
    options = {"per_channel": weights == "QInt8", "activation_type": types[activations], "weight_type": types[weights]}
    tools.quantize_static(tmp_path / "float.onnx", model, Calibration(), **options)
    inputs = [samples[0]["x"]]
    assert not routine_of(model).fallbacks
    (found,) = predicted(model, inputs, "cortex-m4")
    (expected,) = Reference(design_of(model, train="none")).run("predict", inputs)
    np.testing.assert_array_equal(found, np.float32(expected))
    np.testing.assert_allclose(found, run_onnxruntime(onnx.load(model), inputs)[0], atol=2.01 / 255)
