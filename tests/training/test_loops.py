"""An op inside a loop behaves as it does outside one."""

import numpy as np
import pytest

from gradlet import GradletError
from gradlet.ir import Builder, Graph, Loop, Node, Tensor
from gradlet.ir.check import check
from gradlet.ops.elementwise import Map
from support.compiled import assert_matches_finite_differences, failures_of
from support.learning import quick_trainer
from support.onnx_files import build, run_onnxruntime

SGD = {"optimizer": "sgd", "batch_size": 1, "loss": "mse", "lr": 0.1}
IMAGE = (1, 2, 4, 4)
SCAN = """(float[3,1,2,4,4] x) => (float[1,2,4,4] y) {
    y = Scan<num_scan_inputs = 1, body = b (float[1,2,4,4] h, float[1,2,4,4] row) => (float[1,2,4,4] next) {
        sum = Add(h, row)  s = Mul(sum, gain)  %s  next = Tanh(d)
    }>(h0, x)
}"""
SAME = "<kernel_shape = [3, 3], pads = [1, 1, 1, 1]"
FAMILIES = {
    "dense": ("z = MatMul(s, w)  d = Add(z, b)", {"w": (4, 4), "b": (4,)}),
    "attention": ("t = Transpose<perm = [0, 1, 3, 2]>(s)  a = MatMul(s, t)  p = Softmax(a)  d = MatMul(p, s)", {}),
    "convolution": (f"z = Conv{SAME}>(s, w, b)  d = Relu(z)", {"w": (2, 2, 3, 3), "b": (2,)}),
    "depthwise": (f"d = Conv{SAME}, group = 2>(s, w)", {"w": (2, 1, 3, 3)}),
    "transposed": (f"d = ConvTranspose{SAME}>(s, w)", {"w": (2, 2, 3, 3)}),
    "pools": (f"z = MaxPool{SAME}>(s)  d = AveragePool{SAME}>(z)", {}),
    "elementwise": ("a = Sigmoid(s)  b = Erf(s)  m = Less(s, a)  d = Where(m, a, b)", {}),
    "reductions": ("a = ReduceMean(s, axes)  b = ReduceMax(s, axes)  c = Mul(a, b)  d = Sub(s, c)", {"axes": [3]}),
    "movement": (
        "a, b = Split<axis = 1, num_outputs = 2>(s)  c = Concat<axis = 1>(b, a)  d = Pad(c, pads)",
        {"pads": [0, 0, 1, 0, 0, 0, -1, 0]},
    ),
    "gather": ("i = ArgMax<axis = 3, keepdims = 0>(row)  e = Gather(table, i)  d = Add(s, e)", {"table": (4, 4)}),
    "resize": (
        'z = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(s)  d = Resize<mode = "linear">(z, "", scales)',
        {"scales": [1.0, 1.0, 2.0, 2.0]},
    ),
    "layer_norm": ("d = LayerNormalization(s, g, b)", {"g": (4,), "b": (4,)}),
    "batch_norm": ("d = BatchNormalization(s, g, b, m, v)", {"g": (2,), "b": (2,), "m": (2,), "v": [2.0, 0.5]}),
    "recurrent": (
        "t = Reshape(s, steps)  o = GRU<hidden_size = 4>(t, w, r)  d = Reshape(o, image)",
        {"steps": [8, 1, 4], "w": (1, 12, 4), "r": (1, 12, 4), "image": list(IMAGE)},
    ),
}
DROPOUT = {"p": np.float32(0.5), "on": True}
LOOKUP = """(int32[3] ids) => (float[4] y) {
    y = Scan<num_scan_inputs = 1, body = b (float[4] h, int32 i) => (float[4] next) {
        e = Gather(table, i)  next = Add(h, e)
    }>(h0, ids)
}"""


def in_loop(body, **initializers):
    return build(SCAN % body, h0=np.zeros(IMAGE), gain=(2, 4, 4), **initializers)


def sample():
    rng = np.random.default_rng(1)
    return rng.normal(size=(3, *IMAGE)).astype(np.float32), rng.normal(size=IMAGE).astype(np.float32)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_ops(tmp_path, family):
    body, initializers = FAMILIES[family]
    model, (x, y), options = in_loop(body, **initializers), sample(), {"loss": "mse", "gradients": "exposed"}
    trainer = quick_trainer(model, tmp_path / "c", **options)
    np.testing.assert_allclose(trainer.predict(x), run_onnxruntime(model, [x])[0], atol=2e-5)
    assert len(trainer.weights()) == 1 + sum(isinstance(v, tuple) for k, v in initializers.items() if k != "m")

    def objective(outputs):
        return np.mean((outputs[0] - y) ** 2)

    assert_matches_finite_differences(tmp_path / "c.onnx", trainer, [x], [y], objective, **options)


@pytest.mark.parametrize(
    "body",
    ["d = Dropout(s, p, on)", "q = QuantizeLinear(s, step, zero)  d = DequantizeLinear(q, step, zero)"],
    ids=["dropout", "quantisation"],
)
def test_families_without_finite_differences(tmp_path, body):
    model = in_loop(body, **DROPOUT, step=np.float32(0.01), zero=np.int8(3))
    quick_trainer(model, tmp_path / "c", **SGD)
    assert not failures_of(tmp_path / "c", ["-O0"])


@pytest.mark.parametrize("options", [{}, {"ram": 2000, "cache_features": True}, {"slice_cycles": 5000}])
def test_an_index_outside_its_table_is_refused_and_changes_nothing(tmp_path, options):
    trainer = quick_trainer(build(LOOKUP, table=(5, 4), h0=np.zeros(4)), tmp_path / "c", **SGD, **options)
    before, target = trainer.weights()["table"].copy(), np.ones(4, np.float32)
    for call in (trainer.predict, lambda ids: trainer.train(ids, target)):
        with pytest.raises(GradletError, match="outside the table"):
            call(np.int32([0, 1, 999]))
    assert trainer.step == 0 and np.array_equal(trainer.weights()["table"], before)
    trainer.train(np.int32([0, 1, -1]), target)
    assert np.flatnonzero((trainer.weights()["table"] != before).any(1)).tolist() == [0, 1, 4]
    assert not failures_of(tmp_path / "c", ["-O0"])


def test_batch_statistics_inside_a_loop_are_refused_by_name(tmp_path):
    body, initializers = FAMILIES["batch_norm"]
    with pytest.raises(GradletError, match=r"inside the loop of op 0 \(Scan\)"):
        quick_trainer(in_loop(body, **initializers), tmp_path / "c", loss="mse", batch_norm="batch")


def gradient_of_gain(tmp_path, text, shape, **options):
    trainer = quick_trainer(
        build(text, gain=shape, **DROPOUT), tmp_path / "c", loss="mse", gradients="exposed", **options
    )
    trainer.train(np.ones(shape, np.float32), np.full(shape, 99, np.float32))
    return trainer.gradients()["gain"]


ROWS = """(float[2,2000] x) => (float[2,2000] y) {
    s = Mul(x, gain)
    y = Scan<num_scan_inputs = 1, body = b (float[2000] row) => (float[2000] d) { %s }>(s)
}"""


def test_each_trip_draws_its_own_mask(tmp_path):
    first, second = gradient_of_gain(tmp_path, ROWS % "d = Dropout(row, p, on)", (2, 2000)) != 0
    assert [first.mean(), second.mean(), (first & second).mean()] == pytest.approx([0.5, 0.5, 0.25], abs=0.04)


def test_the_recipe_sets_the_rate_inside_a_loop(tmp_path):
    kept = gradient_of_gain(tmp_path, ROWS % "d = Dropout(row, p, on)", (2, 2000), dropout={"1": 0.1}) != 0
    assert kept.mean() == pytest.approx(0.9, abs=0.02)


TWICE = "a = Dropout(row, p, on)  d = Dropout(a, p, on)"
FUNCTION = """(float[2,2000] x) => (float[2,2000] y) { s = Mul(x, gain)  y = local.Block(s, p, on) }
<domain: "local", opset_import: ["" : 18]> Block (row, p, on) => (d) { %s }"""


@pytest.mark.parametrize("text", [ROWS % TWICE, FUNCTION % TWICE], ids=["loop", "function"])
def test_two_dropouts_of_one_op_draw_their_own_masks(tmp_path, text):
    assert (gradient_of_gain(tmp_path, text, (2, 2000)) != 0).mean() == pytest.approx(0.25, abs=0.03)


def test_features_are_cached_ahead_of_a_loop_that_drops(tmp_path):
    text = (
        ROWS.replace("s = Mul(x, gain)", "").replace("y = Scan", "z = Scan").replace(">(s)", ">(x)  y = Mul(z, gain)")
    )
    model = build(text % "d = Dropout(row, p, on)", gain=(2, 2000), **DROPOUT)
    trainer = quick_trainer(model, tmp_path / "c", cache_features=True, **SGD)
    x, results = np.ones((2, 2000), np.float32), []
    for inputs in (x, trainer.extract(x)):
        trainer.reset()
        trainer.train(inputs, 9 * x)
        results.append(trainer.weights()["gain"])
    assert np.array_equal(*results)


def test_the_checker_enters_bodies():
    carried, stray, start = (Tensor(name, (2,)) for name in ("carried", "stray", "start"))
    result = Tensor("result", (2,))
    body = Graph((carried,), (result,), (Node(Map("add"), (carried, stray), (result,)),))
    builder = Builder()
    outputs = builder.add_many(Loop(body, 3, 1, 0), start)
    with pytest.raises(AssertionError, match="reads stray"):
        check(builder.graph([start], outputs))
