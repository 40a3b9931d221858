"""What counts as a parameter, in the patterns that frameworks export."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.select.parameters import find_parameters
from support import onnx_files

CARRIED_BY_LOOP = """(float[3,1,2] x) => (float[1,2] y) {
    y, same = Loop<body = trip(int64 t, bool go, float[1,2] h, float[2,2] v) => (bool on, float[1,2] n, float[2,2] u) {
        row = Gather(x, t)  sum = Add(h, row)  z = MatMul(sum, v)  n = Tanh(z)  on = Identity(go)  u = Identity(v)
    }>(trips, "", zeros, w)
}"""
CARRIED_BY_SCAN = """(float[3,1,2] x) => (float[1,2] y) {
    same, y = Scan<num_scan_inputs = 1, body = trip(float[2,2] v, float[1,2] h, float[1,2] row)
        => (float[2,2] u, float[1,2] n) { sum = Add(h, row)  z = MatMul(sum, v)  n = Tanh(z)  u = Identity(v) }
    >(w, zeros, x)
}"""
NORMALISED = """(float[1,2] x) => (float[1,2] y) {
    norm = ReduceL2(w, axes)  unit = Div(w, norm)  y = Gemm<transB = 1>(x, unit)
}"""


def names(text, **initializers):
    graph = onnx_files.read(onnx_files.build(text, **initializers)).graph
    return [parameter.name for parameter in find_parameters(graph)]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("c = Sub(x, a)  h = Div(c, b)", ["w"]),
        ("c = Sub(x, a)  h = Mul(c, b)", ["w"]),
        ("c = Mul(x, a)  h = Add(c, b)", ["a", "b", "w"]),
        ("m = ReduceMean(x)  c = Sub(x, m)  s = Mul(c, a)  h = Add(s, b)", ["a", "b", "w"]),
    ],
)
def test_statistics_of_the_input_are_fixed_but_a_leading_norm_is_not(steps, expected):
    assert names(f"(float[1,3] x) => (y) {{ {steps}  y = MatMul(h, w) }}", a=(3,), b=(3,), w=(3, 2)) == expected


@pytest.mark.parametrize(("token", "expected"), [((1, 1, 3), ["w", "token"]), (np.zeros((1, 1, 3)), ["w"])])
def test_a_class_token_is_a_parameter_but_padding_is_not(token, expected):
    text = "(float[1,4,2] x) => (y) { h = MatMul(x, w)  y = Concat<axis = 1>(token, h) }"
    assert names(text, w=(2, 3), token=token) == expected


@pytest.mark.parametrize(("between", "expected"), [("Flatten", ["w", "b"]), ("Relu", ["w", "zeros", "b"])])
def test_zeros_that_stand_in_for_a_separate_bias_are_fixed(between, expected):
    text = f"(float[1,2] x) => (y) {{ z = Gemm(x, w, zeros)  h = {between}(z)  y = Add(h, b) }}"
    assert names(text, w=(2, 3), zeros=np.zeros(3), b=(3,)) == expected


@pytest.mark.parametrize("text", [CARRIED_BY_LOOP, CARRIED_BY_SCAN, NORMALISED], ids=["loop", "scan", "normalised"])
def test_the_gradient_is_the_slope_of_the_file(text, tmp_path):
    rng = np.random.default_rng(0)
    w, target = rng.normal(size=(2, 2)), np.ones((1, 2), np.float32)

    def model(w):
        return onnx_files.build(text, w=w, zeros=np.zeros((1, 2)), trips=np.int64(3), axes=[1])

    (x,) = onnx_files.random_inputs(onnx_files.read(model(w)).graph)

    def loss(w):
        graph = onnx_files.read(model(w)).graph
        return np.mean((onnx_files.run_graph(graph, [x])[0] - target) ** 2)

    onnx.save(model(w), tmp_path / "m.onnx")
    gradlet.compile(tmp_path / "m.onnx", tmp_path / "m", gradients="exposed", loss=[{"kind": "mse"}], batch_size=1)
    trainer = gradlet.load(tmp_path / "m")
    trainer.train(x, target)
    slopes = [(loss(w + step) - loss(w - step)) / 0.01 for step in 0.005 * np.eye(4).reshape(4, 2, 2)]
    assert list(trainer.gradients()) == ["w"]
    np.testing.assert_allclose(trainer.gradients()["w"].reshape(-1), slopes, atol=2e-3)


def test_a_requantised_maximum_passes_its_gradient_to_the_winner(tmp_path):
    text = """(float[1,3] x) => (float[1,1] y) {
        z = Add(x, b)  q = QuantizeLinear(z, fine, zero)  d = DequantizeLinear(q, fine, zero)  m = ReduceMax(d, axes)
        r = QuantizeLinear(m, coarse, zero)  y = DequantizeLinear(r, coarse, zero)
    }"""
    onnx.save(
        onnx_files.build(text, b=[0.1, 0.7, 0.2], fine=0.1, coarse=0.3, zero=np.int8(0), axes=[1]), tmp_path / "m.onnx"
    )
    gradlet.compile(tmp_path / "m.onnx", tmp_path / "m", gradients="exposed", loss=[{"kind": "mse"}], batch_size=1)
    trainer = gradlet.load(tmp_path / "m")
    trainer.train(np.zeros((1, 3), np.float32), np.zeros((1, 1), np.float32))
    np.testing.assert_allclose(trainer.gradients()["b"], [0, 2 * 0.6, 0], atol=1e-6)
