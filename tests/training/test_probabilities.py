"""Entropies on outputs that are probabilities by way of other ops."""

import json

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.reference.runner import Reference
from gradlet.select.notes import notes_on
from support.compiled import design_of, failures_of, run
from support.learning import quick_trainer
from support.onnx_files import build, run_onnxruntime
from support.tflite_files import Net

CE, SOFT, BCE = "cross_entropy", "soft_cross_entropy", "binary_cross_entropy"
NUMBERS = {"zero": 0.0, "one": 1.0, "two": 2.0, "half": 0.5, "eps": 1e-7, "nearly": 1 - 1e-7, "tenth": 0.1}
INDICES = {"time": [1], "last": [-1], "end": [4], "i": 1, "tail": 3, "image": [1, 2, 2, 3], "flat": [1, 3]}
SCAN = "= Scan<num_scan_inputs=1, scan_input_axes=[1] %s, body = b (float[1,3] h, float[1,3] r) => (%s) { %s }>"


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def mean(p):
    return f"ReduceMean<keepdims=0>({p}, time)"


# From z [1, 4 frames, 3 classes]: the ops, the output's shape, and the loss that is inferred.
TAILS = {
    "mean": (f"p = Softmax(z) y = {mean('p')}", "1,3", CE),
    "sum and divide": ("p = Softmax(z) s = ReduceSum<keepdims=0>(p, time) h = Div(s, two) y = Mul(half, h)", "1,3", CE),
    "max": ("p = Softmax(z) y = ReduceMax<keepdims=0>(p, time)", "1,3", CE),
    "last frame": ("p = Softmax(z) y = Gather<axis=1>(p, tail)", "1,3", CE),
    "slice": ("p = Softmax(z) y = Slice(p, last, end, time)", "1,1,3", CE),
    "classes first": ("t = Transpose<perm=[0,2,1]>(z) p = Softmax<axis=1>(t) y = ReduceMean(p, last)", "1,3,1", CE),
    "pool": (
        "t = Transpose<perm=[0,2,1]>(z) p = Softmax<axis=1>(t) y = AveragePool<kernel_shape=[4]>(p)", "1,3,1", CE
    ),
    "two heads": (
        f"p = Softmax(z) d = Add(z, z) q = Softmax(d) s = Add(p, q) h = Mul(s, half) y = {mean('h')}", "1,3", CE
    ),
    "guarded": (f"p = Softmax(z) m = {mean('p')} y = Clip(m, eps, nearly)", "1,3", CE),
    "written out": (f"e = Exp(z) s = ReduceSum(e, last) p = Div(e, s) y = {mean('p')}", "1,3", CE),
    "exp of log": (f"l = LogSoftmax(z) p = Exp(l) y = {mean('p')}", "1,3", CE),
    "log": (f"p = Softmax(z) m = {mean('p')} a = Add(m, eps) y = Log(a)", "1,3", CE),
    "log then mean": (f"p = Softmax(z) l = Log(p) y = {mean('l')}", "1,3", None),
    "last log": ("l = LogSoftmax(z) y = Gather<axis=1>(l, tail)", "1,3", CE),
    "loop carry": ("y " + SCAN % ("", "float[1,3] p", "s = Add(h, r) p = Softmax(s)") + "(start, z)", "1,3", CE),
    "both answers": (
        "f = Gather<axis=1>(z, tail) c = Gather<axis=1>(f, last) p = Sigmoid(c) q = Sub(one, p) "
        "y = Concat<axis=1>(q, p)", "1,2", CE,
    ),
    "sigmoid mean": (f"p = Sigmoid(z) y = {mean('p')}", "1,3", BCE),
    "sigmoid max": ("p = Sigmoid(z) y = ReduceMax<keepdims=0>(p, time)", "1,3", BCE),
    "sigmoid pool": ("t = Transpose<perm=[0,2,1]>(z) p = Sigmoid(t) y = MaxPool<kernel_shape=[4]>(p)", "1,3,1", BCE),
    "column": ("p = Softmax(z) y = Gather<axis=2>(p, i)", "1,4", BCE),
    "two sigmoids": ("p = Sigmoid(z) d = Add(z, z) q = Sigmoid(d) s = Add(p, q) y = Div(s, two)", "1,4,3", BCE),
    "joined": ("p = Sigmoid(z) n = Neg(z) q = Sigmoid(n) y = Concat<axis=2>(p, q)", "1,4,6", BCE),
    "loop rows": (
        "last_h, y " + SCAN % (", scan_output_axes=[1]", "float[1,3] s, float[1,3] p", "s = Add(h, r) p = Sigmoid(s)")
        + "(start, z)", "1,4,3", BCE,
    ),
}  # fmt: skip
# 1 - p is formed on the way to these, which a note says.
ROUNDING_TAILS = {
    "hard sigmoid": ("y = HardSigmoid(z)", "1,4,3", BCE),
    "wide clip": ("p = Sigmoid(z) y = Clip(p, tenth, one)", "1,4,3", BCE),
    "tanh": ("t = Tanh(z) a = Add(t, one) y = Mul(a, half)", "1,4,3", BCE),
    "log sigmoid": ("p = Sigmoid(z) y = Log(p)", "1,4,3", BCE),
    "attention": ("p = Sigmoid(z) a = Softmax<axis=1>(z) m = Mul(p, a) y = ReduceSum<keepdims=0>(m, time)", "1,3", BCE),
}


def model_with(ops, shape, **more):
    text = f"(float[1,4,3] x) => (float[{shape}] y) {{ z = MatMul(x, w) {ops} }}"
    values = NUMBERS | INDICES | {"w": np.eye(3), "start": np.zeros((1, 3))} | more
    return build(text, **{name: value for name, value in values.items() if name in text})


def design_for(tmp_path, model, **options):
    onnx.save(model, tmp_path / "m.onnx")
    return design_of(tmp_path / "m.onnx", **options)


def loss_of(design, x, target):
    (port,) = (term.target for term in design.job.terms)
    return Reference(design).run("evaluate", [x, np.reshape(target, port.shape).astype(port.dtype)])[-1].item()


@pytest.mark.parametrize("name", TAILS | ROUNDING_TAILS)
def test_the_loss_is_minus_log_of_what_onnxruntime_predicts(tmp_path, name):
    ops, shape, inferred = (TAILS | ROUNDING_TAILS)[name]
    model, rng = model_with(ops, shape), np.random.default_rng(1)
    x = rng.uniform(-2, 2, (1, 4, 3)).astype(np.float32)
    (y,) = run_onnxruntime(model, [x])
    p = np.exp(y) if y.max() < 0 else y
    shares = rng.dirichlet(np.ones(p.size)).reshape(p.shape)
    cases = {BCE: (shares, -np.mean(shares * np.log(p) + (1 - shares) * np.log1p(-p)))}
    if inferred != BCE:
        cases |= {CE: (1, -np.log(p.flat[1])), SOFT: (shares, -np.sum(shares * np.log(p)))}
    for kind, (target, wanted) in cases.items():
        assert loss_of(design_for(tmp_path, model, loss=kind), x, target) == pytest.approx(wanted, rel=1e-4), kind
    job = design_for(tmp_path, model).job
    assert job.recipe.loss[0].kind == (inferred or CE)
    assert any("passes no gradient" in note for note in notes_on(job)) == (name in ROUNDING_TAILS)


@pytest.mark.parametrize("name", TAILS)
def test_a_confident_wrong_answer_has_a_large_loss_that_falls(tmp_path, name):
    """No float32 holds exp(-200), nor does a float64 hold 1 - exp(-200)."""
    ops, shape, inferred = TAILS[name]
    model = model_with(ops, shape)
    x = np.tile(np.float32([-200, 200, -200]), (1, 4, 1))
    (y,) = run_onnxruntime(model, [x / 100])
    target = y < 0.5 if inferred == BCE else y.argmin()
    design = design_for(tmp_path, model)
    assert 199 < loss_of(design, x, target) < 1000
    assert loss_of(design, x * 0.9, target) < loss_of(design, x, target) - 19


@pytest.mark.filterwarnings("ignore:.*(no bias|sum to 1)")
@pytest.mark.parametrize("name", ["classes first", "log", "column", "two sigmoids", "loop rows"])
def test_the_c_learns_from_a_confident_wrong_start(tmp_path, name):
    ops, shape, inferred = TAILS[name]
    right = model_with(ops, shape)
    x = np.float32([np.tile(row, (1, 4, 1)) for row in 4 * np.eye(3) - 2])
    y = np.array([run_onnxruntime(right, [sample])[0] for sample in x])
    targets = np.float32(y > 0.5) if inferred == BCE else np.arange(3)
    trainer = quick_trainer(model_with(ops, shape, w=-60 * np.eye(3)), tmp_path / "c", lr=2, batch_size=3)
    before = trainer.evaluate(x, targets)
    assert before.accuracy < 0.7 and 50 < before.loss < 1000
    trainer.fit(x, targets, epochs=150)
    after = trainer.evaluate(x, targets)
    assert after.accuracy == 1 and after.loss < 0.05


@pytest.mark.filterwarnings("ignore:.*no bias")
def test_a_mean_over_one_frame_as_silero_vad_ends(tmp_path):
    text = "(float[1,1,2] x) => (float[1,1] y) { z = MatMul(x, w) p = Sigmoid(z) y = ReduceMean<keepdims=0>(p, time) }"
    trainer = quick_trainer(build(text, w=[[-5.0], [0.0]], time=[1]), tmp_path / "c")
    metrics = trainer.evaluate(np.ones((1, 1, 2), np.float32), np.zeros((1, 1), np.float32))
    assert metrics.loss == pytest.approx(-np.log1p(-sigmoid(-5)), rel=1e-4) and metrics.accuracy == 1


@pytest.mark.parametrize(("int8", "kind"), [(False, SOFT), (True, CE), (True, BCE)])
def test_tflite_takes_the_loss_from_the_logits_ahead_of_any_rounding(tmp_path, int8, kind):
    net = Net(int8=int8)
    z = net.conv(net.input((1, 2, 2, 3)), 4, size=1)
    p = net.logistic(z) if kind == BCE else net.softmax(z)
    y = net.reshape(net.average_pool(p, 2), (1, 4))
    model = net.save(tmp_path / "m.tflite", net.dequantize(y) if int8 else y, z)
    trainer, (x,) = quick_trainer(model, tmp_path / "c", loss=[{"kind": kind}]), net.sample()
    stored = trainer.predict(x)[1].astype(float).reshape(4, 4)
    logits = (stored - z.quant[1]) * z.quant[0] if int8 else stored
    right = np.eye(4, dtype=np.float32)[2:3]
    p = (sigmoid if kind == BCE else softmax)(logits).mean(0)
    wanted = -np.log(np.where(right, p, 1 - p)).mean() if kind == BCE else -np.log(p[2])
    assert trainer.evaluate(x, 2 if kind == CE else right).loss == pytest.approx(wanted, rel=1e-5)
    assert failures_of(tmp_path / "c") == []


@pytest.mark.parametrize(
    "ops",
    [
        "y = Relu(z)",
        "y = Tanh(z)",
        "p = Sigmoid(z) y = Mul(p, z)",
        "p = Softmax(z) y = MatMul(p, w)",
        "y = Softplus(z)",
    ],
)
def test_other_outputs_stay_logits(tmp_path, ops):
    model, x = model_with(ops, "1,4,3"), np.random.default_rng(0).normal(size=(1, 4, 3)).astype(np.float32)
    wanted = -np.log(softmax(run_onnxruntime(model, [x])[0])[..., 0]).mean()
    assert loss_of(design_for(tmp_path, model, loss=CE), x, np.zeros(4)) == pytest.approx(wanted, rel=1e-5)
    with pytest.raises(gradlet.GradletError, match="not evident"):
        design_for(tmp_path, model)


def test_a_mean_over_the_frames_that_a_mask_lets_through(tmp_path):
    text = """(float[1,4,3] x, float[1,4,1] mask) => (float[1,1,3] y) { z = MatMul(x, w) p = Softmax(z)
        m = Mul(p, mask) s = ReduceSum(m, time) n = ReduceSum(mask, time) y = Div(s, n) }"""
    x, mask = np.random.default_rng(0).normal(size=(1, 4, 3)).astype(np.float32), np.float32([[[1], [1], [0], [0]]])
    design = design_for(tmp_path, build(text, w=np.eye(3), time=[1]))
    loss = Reference(design).run("evaluate", [x, mask, np.int32([2])])[-1]
    assert loss == pytest.approx(-np.log(softmax(x)[0, :2, 2].mean()), rel=1e-4)


def test_classes_that_do_not_compete_are_refused(tmp_path):
    with pytest.raises(gradlet.GradletError, match="do not sum to 1; use binary_cross_entropy"):
        design_for(tmp_path, model_with(*TAILS["sigmoid mean"][:2]), loss=CE)


@pytest.mark.parametrize(
    ("ops", "said"),
    [
        ("p = Softmax(z) y = ReduceSum<keepdims=0>(p, time)", "takes it for logits"),
        (TAILS["max"][0], "do not sum to 1"),
    ],
)
def test_what_is_doubtful_is_said(tmp_path, capsys, ops, said):
    onnx.save(model_with(ops, "1,3"), tmp_path / "m.onnx")
    assert said in run(capsys, "inspect", tmp_path / "m.onnx", "--loss", CE)[1]
    assert said in json.loads(run(capsys, "inspect", tmp_path / "m.onnx", "--loss", CE, "--json")[1])["notes"][-1]


@pytest.mark.filterwarnings("ignore:.*no bias")
def test_accuracy_follows_the_classes_through_two_transposes(tmp_path):
    ops = "t = Transpose<perm=[0,2,1]>(z) p = Softmax<axis=1>(t) y = Transpose<perm=[0,2,1]>(p)"
    x = np.random.default_rng(0).normal(size=(5, 1, 4, 3)).astype(np.float32)
    assert quick_trainer(model_with(ops, "1,4,3"), tmp_path / "c").evaluate(x, x.argmax(-1)).accuracy == 1
