"""A NaN or infinity that the graph makes is refused, whatever would hide it from the loss."""

import numpy as np
import onnx
import pytest

from gradlet.ir.execute import execute
from gradlet.ops import Guard
from gradlet.tools.library import Diverged
from support.compiled import design_of
from support.firmware import compiled, run_on_pc, run_on_qemu
from support.learning import quick_trainer
from support.onnx_files import build

MAKERS = {
    "m = Log(x)": -1,
    "l = Log(x) m = Neg(l)": 0,
    "m = Sqrt(x)": -1,
    "s = Sqrt(x) m = Reciprocal(s)": 0,
    "m = Div(one, x)": 0,
    "m = Pow(x, half)": -1,
    "m = Exp(x)": 100,
}
HIDERS = [
    "h = Relu(m)",
    "h = Clip(m, zero, one)",
    "p = MatMul(m, frozen) h = Relu(p)",
    "h = MaxPool<kernel_shape=[2], pads=[0,1]>(m)",
    "h = Min(one, m)",
    "r = ReduceMin(m) h = Add(r, x)",
    "c = Less(m, one) h = Cast<to=1>(c)",
    "q = QuantizeLinear(m, half) h = DequantizeLinear(q, half)",
]


def model_of(body, **more):
    text = f"(float[1,1,4] x) => (float[1,1,2] y) {{ {body} y = MatMul(h, w) }}"
    constants = {"zero": 0.0, "half": 0.5, "one": 1.0, "frozen": (4, 4), "w": (4, 2)} | more
    return build(text, **{name: value for name, value in constants.items() if name in text})


def refusals(path, body, value, **more):
    """Whether NumPy's run of each program refuses a sample that holds the value."""
    onnx.save(model_of(body, **more), path)
    design, found = design_of(path, loss="mse", train="last:1", cache_features=True), []
    for program in (design.programs[name] for name in ("train", "evaluate", "extract")):
        feed = {tensor: np.ones(tensor.shape, tensor.dtype) for tensor in program.graph.inputs}
        feed[program.arguments.inputs[0]][0, 0, 2] = value
        values = execute(program.graph, feed, np.float32)
        guards = (node for node in program.graph.nodes if isinstance(node.op, Guard) and node.op.status != "DIVERGED")
        found.append(any(node.op.refuses(*(values.get(x, x.data) for x in node.inputs)) for node in guards))
    return found


@pytest.mark.parametrize("hider", HIDERS)
def test_what_the_graph_makes_is_refused_ahead_of_what_would_hide_it(tmp_path, hider):
    for maker, value in MAKERS.items():
        assert all(refusals(tmp_path / "m.onnx", f"{maker} {hider}", value)), maker
    assert not any(refusals(tmp_path / "m.onnx", f"m = Log(x) {hider}", 2))


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("l = Log(x) c = Greater(x, zero) m = Where(c, l, zero) h = Relu(m)", -1),
        ("e = Exp(x) s = Add(e, one) m = Div(one, s) h = Relu(m)", 100),
        ("l = Log(x) h = Softmax(l)", 0),
        ("s = Sqrt(x) a = Add(s, mask) r = ReduceMax(a) d = Sub(a, r) h = Exp(d)", 2),
    ],
)
def test_what_the_model_deals_with_passes(tmp_path, body, value):
    assert not any(refusals(tmp_path / "m.onnx", body, value, mask=np.float32([0, 0, 0, -np.inf])))


def test_inside_the_loops_of_batch_statistics(tmp_path):
    body = "l = Log(x) m = Clip(l, zero, one) h = BatchNormalization(m, gain, shift, shift, gain)"
    model = model_of(body, gain=np.ones(1), shift=np.zeros(1))
    trainer = quick_trainer(model, tmp_path / "out", loss="mse", batch_norm="batch", batch_size=2)
    x, y = np.full((2, 1, 4), 2.0), np.zeros((2, 1, 2))
    trainer.train(x, y)
    x[1, 0, 3] = 0
    with pytest.raises(Diverged):
        trainer.train(x, y)
    assert trainer.step == 1


def test_a_model_that_makes_no_nan_has_no_check_among_its_layers(tmp_path):
    onnx.save(model_of("m = Div(x, half) p = MatMul(m, frozen) h = Relu(p)"), tmp_path / "m.onnx")
    nodes = design_of(tmp_path / "m.onnx", loss="mse").programs["evaluate"].graph.nodes
    assert [node.inputs[0].name for node in nodes if isinstance(node.op, Guard)] == ["input", "target", "loss"]


NEGATIVE_FEATURE = """
static net_results r;
static net_features features;
int main(void) {
    static const float values[] = {-1.0f, 0.0f, 2.0f};
    net_init(&net_a), net_init(&net_b);
    for (int i = 0; i < 3; i++) {
        const gradlet_status expected = i < 2 ? GRADLET_NOT_FINITE : GRADLET_OK;
        net_given0[5] = values[i];
        CHECK(net_extract(&net_a, &net_scratch, net_given0, &features) == expected);
        CHECK(net_evaluate(&net_a, &net_scratch, net_SAMPLE, net_RESULTS(r)) == expected);
        CHECK(net_train(&net_a, &net_scratch, net_SAMPLE, net_RESULTS(r)) == expected);
        CHECK(!memcmp(&net_a, &net_b, sizeof net_a) == (i < 2));
    }
    puts("passed");
}
"""


def negated_log(net):
    x = net.op("NEG", [net.op("LOG", [net.input((1, 6))])])
    return net.softmax(net.dense(net.dense(x, 8, "relu"), 3))


@pytest.mark.parametrize("core", ["pc", "m0plus", "m3", "m4", "m7", "m55"])
def test_a_negative_nan_ahead_of_a_relu_is_refused_on_every_core(tmp_path, core):
    target, run = ("portable", run_on_pc) if core == "pc" else (f"cortex-{core}", run_on_qemu)
    folder = compiled(tmp_path, negated_log, target=target, train="last:1", cache_features=True)
    assert run([folder], NEGATIVE_FEATURE, tmp_path, ["-ffast-math"] * (core in ("pc", "m7"))) == "passed\n"
