"""What `verify` forgives, what it will not pass on, and how often it is right."""

import numpy as np
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.data import Dataset
from gradlet.tools.players import host_player
from gradlet.tools.verify import TRACING, verify
from support import mutants, onnx_files, random_recipes
from support.compiled import run
from support.faults import plant
from support.tflite_files import Net

TWO_LAYERS = "(float[1,64] x) => (float[1,2] y) { a = Gemm(x, w, b) h = Relu(a) y = Gemm(h, v, c) }"


def compiled(tmp_path, text, recipe, **weights):
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(text, **weights).SerializeToString())
    gradlet.compile(tmp_path / "m.onnx", tmp_path / "out", {"loss": "mse", **recipe})
    return tmp_path / "out"


def verdict_on(path, data=None):
    folder = open_folder(path)
    with host_player(folder, [*TRACING, "-O0"]) as play:
        return verify(folder, play, data)


def test_a_kink_is_forgiven_where_it_is_shown_and_hides_no_fault(tmp_path):
    rng = np.random.default_rng(0)
    w, v = (rng.normal(size=shape).astype(np.float32) for shape in ((64, 8), (8, 2)))
    weights = {"w": w, "b": np.zeros(8, np.float32), "v": v, "c": np.ones(2, np.float32)}
    folder = compiled(tmp_path, TWO_LAYERS, {"gradients": "exposed", "batch_size": 64}, **weights)
    # On each of these samples the first unit is zero but for rounding.
    x = rng.normal(size=(24, 64))
    x -= np.outer(x @ w[:, 0], w[:, 0]) / (w[:, 0].astype(float) @ w[:, 0])
    data = Dataset((x.astype(np.float32).reshape(24, 1, 64),), (np.zeros((24, 1, 2), np.float32),))
    assert not verdict_on(folder).kinks.total()
    verdict = verdict_on(folder, data)
    assert not verdict.failures and verdict.kinks.total() > 4

    on_kink = " || ".join(f"input[0] == {value!r}f" for value in data.inputs[0][:, 0, 0].tolist())
    bias = r"GRADLET_TRACE\(m_tensors, 1, sum, ([^)]*)\);"
    plant(folder, "m.c", bias, rf"if ({on_kink}) \1[5] += 0.5f; \g<0>")
    assert [(each.what, each.name) for each in verdict_on(folder, data).failures] == [("gradients", "b")]


def test_it_does_not_pass_on_gradients_that_are_all_zero(tmp_path, capsys):
    text = "(float[1,4] x) => (float[1,2] y) { a = Gemm(x, w, b) h = Tanh(a) s = Sub(h, two) y = Relu(s) }"
    folder = compiled(tmp_path, text, {}, w=(4, 2), b=(2,), two=np.float32(2))
    status, printed, error = run(capsys, "verify", folder)
    assert status == 1 and "all were zero" in error and "agrees" not in printed


def test_a_layer_that_never_gets_a_gradient_is_named(tmp_path, capsys):
    text = """(float[1,4] x) => (float[1,2] y) {
        a = MatMul(x, w) h = Tanh(a) s = Sub(h, two) r = Relu(s) y = Gemm(r, v, c) }"""
    folder = compiled(tmp_path, text, {"train": "0,4:bias"}, w=(4, 3), two=np.float32(2), v=(3, 2), c=(2,))
    status, printed, _ = run(capsys, "verify", folder)
    assert status == 0 and "skipped   the gradients of 'w'" in printed and "but for what was skipped" in printed


def test_a_layer_that_the_files_weights_leave_dead_is_still_checked(tmp_path):
    folder = compiled(tmp_path, TWO_LAYERS, {}, w=(64, 8), b=np.full(8, -1e6, np.float32), v=(8, 2), c=(2,))
    verdict = verdict_on(folder)
    assert not verdict.failures and not verdict.skipped and ("gradients", "w") in verdict.proven


def test_a_deeper_model_gets_no_more_calls(tmp_path):
    calls = []
    for depth in (4, 40):
        net = Net()
        x = net.input((1, 8))
        for _ in range(depth):
            x = net.add(x, net.dense(x, 8, "tanh"))
        gradlet.compile(net.save(tmp_path / "m.tflite", net.softmax(x)), tmp_path / "out")
        folder, scripts = open_folder(tmp_path / "out"), []
        with host_player(folder, [*TRACING, "-O0"]) as play:
            assert not verify(folder, lambda script, seen=scripts: seen.append(script) or play(script)).failures
        calls.append(sum(len(script.replies) for script in scripts))
    assert calls[1] <= calls[0]


@pytest.mark.parametrize("seed", range(12))
def test_no_false_alarm_on_a_random_recipe(seed):
    assert random_recipes.false_alarms(seed) == []


@pytest.mark.parametrize("name", ["float", "int8, plain SGD", "GRU", "time slices"])
def test_it_catches_a_sample_of_mutants(name, monkeypatch):
    # A mutant may loop for ever. The right program must finish in this time too, and needs a small part of it.
    monkeypatch.setattr("gradlet.tools.players._patience", lambda _: 6)
    outcomes = mutants.try_mutants(name, range(6))
    assert [text for outcome, text in outcomes if outcome == "missed"] == []
    assert any(outcome == "caught" for outcome, _ in outcomes)
