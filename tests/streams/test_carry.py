"""What is carried, gradients through time, and what a stream refuses."""

import json

import numpy as np
import onnx
import pytest

import gradlet
from gradlet.artifact.folder import open_folder
from gradlet.tools.library import Status
from gradlet.tools.streams import StreamMemory
from support import needs, onnx_files
from support.compiled import failures_of, run, trainer_for
from support.faults import plant
from support.tflite_files import Net, stream_litert
from support.tflite_loops import fused_lstm, with_variables

RUNS = needs.ROOT / "tests/training/pytorch_runs"
GRU, CARRY = RUNS / "stream_gru.onnx", {"carry": {"next": "state"}, "loss": "cross_entropy"}


def steps(count, *shape):
    return np.random.default_rng(0).normal(size=(count, *shape)).astype(np.float32)


def as_exported(recorded):
    """ONNX has a GRU's update gate ahead of its reset gate, and its two biases in one tensor."""
    gates = {
        key: np.concatenate(np.array(np.split(each, 3, 1))[[1, 0, 2]], 1)
        for key, each in recorded.items()
        if "gru." in key
    }
    biases = np.concatenate([gates["gru.bias_ih_l0"], gates["gru.bias_hh_l0"]], 1)
    first = recorded["first.weight"].transpose(0, 2, 1), recorded["first.bias"]
    return [
        *first,
        gates["gru.weight_ih_l0"],
        gates["gru.weight_hh_l0"],
        biases,
        recorded["last.weight"],
        recorded["last.bias"],
    ]


@pytest.mark.parametrize("name", ["stream_gru", "stream_conv"])
def test_gradients_through_eight_calls_are_pytorchs(name, tmp_path):
    with np.load(RUNS / "streams.npz") as stored:
        recorded = {key.removeprefix(f"{name}/"): stored[key] for key in stored if key.startswith(name)}
    x, y = recorded.pop("x"), recorded.pop("y")
    expected = as_exported(recorded) if "gru" in name else recorded.values()
    trainer = trainer_for(RUNS / f"{name}.onnx", tmp_path, CARRY, unroll=8, gradients="exposed", optimizer="sgd", lr=0)
    stream = trainer.stream()
    for step in range(len(x)):
        if step % 4 == 1:  # A later gradient reaches through these too.
            stream.predict(x[step])
            continue
        stream.train(x[step], y[step])
        for (key, found), wanted in zip(trainer.gradients().items(), expected, strict=True):
            np.testing.assert_allclose(found.ravel(), wanted[step].ravel(), rtol=0, atol=1e-6, err_msg=key)
        trainer.apply_gradients()
    assert not failures_of(tmp_path)


def test_streams_share_a_state_and_the_plain_calls_start_afresh(tmp_path):
    trainer, x, state = trainer_for(GRU, tmp_path, CARRY), steps(5, 1, 1, 4), np.zeros((1, 1, 5), np.float32)
    assert [[port["name"] for port in trainer.manifest[side]] for side in ("inputs", "outputs")] == [["x"], ["y"]]
    one, other = trainer.stream(), trainer.stream()
    for step in x:
        expected, state = onnx_files.run_onnxruntime(onnx.load(GRU), [step, state])
        other.predict(-step)
        np.testing.assert_allclose(one.predict(step), expected, atol=1e-6)
    one.reset()
    np.testing.assert_allclose(one.predict(x[3]), trainer.predict(x[3]), atol=1e-6)


def test_a_refused_sample_leaves_the_stream_as_it_was(tmp_path):
    library = trainer_for(GRU, tmp_path, CARRY, unroll=3)._library
    stream, x, y = StreamMemory(library).words, steps(1, 4), np.zeros(3, np.float32)
    both = library.state, stream, library.arena
    assert library.call("stream_predict", *both, x, y) == Status.OK
    before = stream.copy(), library.state.copy()
    assert library.call("stream_predict", *both, x * np.nan, y) == Status.NOT_FINITE
    assert library.call("stream_train", *both, x, np.int32([3]), None, None) == Status.BAD_LABEL
    assert library.call("stream_train", *both, x * 1e30, np.int32([0]), None, None) == Status.NOT_FINITE
    assert np.array_equal(stream, before[0]) and np.array_equal(library.state, before[1])


def test_keras_stateful_lstm_streams_as_in_litert(tmp_path):
    model, x = needs.corpus("../frontier/stateful_rnn.tflite"), steps(6, 1, 1, 4)
    trainer = trainer_for(model, tmp_path, unroll=4, optimizer="sgd", batch_size=1)
    np.testing.assert_allclose(trainer.stream().predict(x), stream_litert(model.read_bytes(), x), atol=1e-6)
    assert not failures_of(tmp_path)


def test_variables_start_from_their_first_values_and_are_read_as_last_assigned(tmp_path):
    net, x = Net(), steps(4, 1, 3)
    model = net.save(tmp_path / "m.tflite", with_variables(net))
    trainer = trainer_for(model, tmp_path / "c", loss="mse")
    assert [port["name"] for port in trainer.manifest["stream"]["carried"]] == ["sum"]
    np.testing.assert_allclose(trainer.stream().predict(x), stream_litert(model.read_bytes(), x), atol=1e-6)
    assert not failures_of(tmp_path / "c")


def test_a_fused_layer_keeps_its_state_only_if_asked(tmp_path):
    net, x = Net(), steps(4, 1, 2, 3)
    model = net.save(tmp_path / "m.tflite", fused_lstm(net, net.input((1, 2, 3)), 4))
    trainer = trainer_for(model, tmp_path / "c", carry="all", loss="mse", unroll=2, self_test=True)
    np.testing.assert_allclose(trainer.stream().predict(x), stream_litert(model.read_bytes(), x), atol=1e-6)
    assert not failures_of(tmp_path / "c")
    with pytest.raises(gradlet.GradletError, match="carries nothing from call to call"):
        trainer_for(model, tmp_path / "plain", loss="mse").stream()


@pytest.mark.parametrize("name", ["torch_gru_legacy", "torch_lstm_legacy"])
def test_an_onnx_layer_goes_on_from_its_last_call(tmp_path, name):
    trainer = trainer_for(needs.corpus(f"exports/{name}.onnx"), tmp_path, carry="all", loss="mse", train="last:1")
    x, stream = steps(1, *trainer.manifest["inputs"][0]["shape"])[0], trainer.stream()
    np.testing.assert_allclose(stream.predict(x), trainer.predict(x), atol=1e-6)
    assert not np.array_equal(stream.predict(x), trainer.predict(x)) and not failures_of(tmp_path)


def with_state_first(folder):
    text = """(float[1,3] h, float[1,2] x) => (float[1,3] next, float[1,2] y) {
        a = MatMul(x, w) b = MatMul(h, u) c = Add(a, b) next = Tanh(c) y = Gemm(next, v, e) }"""
    onnx.save(onnx_files.build(text, w=(2, 3), u=(3, 3), v=(3, 2), e=(2,)), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize(
    "recipe",
    [{"loss": "mse", "calibrate": "standardize", "unroll": 2}, {"method": "one_pass", "values": 2}, {"classes": 3}],
    ids=str,
)
def test_the_export_keeps_the_state_among_its_inputs_and_outputs(tmp_path, capsys, recipe):
    trainer, x = trainer_for(with_state_first(tmp_path), tmp_path / "c", recipe, carry={"next": "h"}), steps(24, 1, 2)
    trainer.stream().train(x, np.arange(24) % 3 if "classes" in recipe else np.roll(x, 1, 0))
    trainer.flush()
    trainer.save(tmp_path / "k")
    assert run(capsys, "export", tmp_path / "c", "--checkpoint", tmp_path / "k", "-o", tmp_path / "out.onnx")[0] == 0
    state = np.zeros((1, 3), np.float32)
    for step, expected in zip(x[:4], trainer.stream().predict(x[:4]), strict=True):
        state, y = onnx_files.run_onnxruntime(onnx.load(tmp_path / "out.onnx"), [state, step])
        np.testing.assert_allclose(y, expected, atol=1e-5)
    assert not failures_of(tmp_path / "c")


def test_a_state_that_nothing_reads_is_dropped_and_a_long_one_is_refused(tmp_path):
    text = "(float[1,2] x, {0}[1,2] h) => (float[1,2] y, {0}[1,2] next) {{ {1} }}"
    unread, long = (
        "y = MatMul(x, w) next = Tanh(y)",
        "f = Cast<to=1>(h) a = Add(x, f) y = MatMul(a, w) next = Add(h, h)",
    )
    for name, kind, body in (("unread", "float", unread), ("long", "int64", long)):
        onnx.save(onnx_files.build(text.format(kind, body), w=(2, 2)), tmp_path / f"{name}.onnx")
    recipe = {"carry": {"next": "h"}, "train": "none"}
    assert "stream" not in gradlet.compile(tmp_path / "unread.onnx", tmp_path / "c", recipe)
    with pytest.raises(gradlet.GradletError, match="cannot keep int64"):
        gradlet.compile(tmp_path / "long.onnx", tmp_path / "c", recipe)


def test_inspect_suggests_carry_and_shows_what_is_carried(tmp_path, capsys):
    hint = 'put carry = { "next" = "h" } in the recipe'
    model = with_state_first(tmp_path)
    assert hint in run(capsys, "inspect", model)[1]
    assert hint in run(capsys, "compile", model, "-o", tmp_path / "c")[2]
    (tmp_path / "r.toml").write_text('carry = { next = "h" }\nunroll = 2\ntrain = "last:1"')
    printed = run(capsys, "inspect", model, "--recipe", tmp_path / "r.toml")[1]
    assert "carried h: float32 1x3" in printed and hint not in printed and "unroll has no effect" in printed


@pytest.mark.parametrize("labels", ["each recording", "each step"])
def test_train_learns_what_only_the_state_remembers(tmp_path, capsys, labels):
    """The class shows in the first of five steps alone."""
    y = np.arange(90) % 3
    x = 0.1 * steps(90, 5, 4)
    x[np.arange(90), 0, y] += 2
    np.savez(tmp_path / "d", x=x, y=y if labels == "each recording" else np.repeat(y[:, None], 5, 1))
    gradlet.compile(GRU, tmp_path / "c", CARRY, unroll=5, lr=0.03)
    status, printed, _ = run(capsys, "train", tmp_path / "c", "--data", tmp_path / "d.npz")
    assert status == 0 and "90 recordings" in printed and printed.rstrip().endswith("accuracy 100.0%")
    assert f" {30 if labels == 'each recording' else 150}    100.0%" in printed


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"carry": {"nxt": "state"}}, "no output is named 'nxt'; they are 'y', 'next'"),
        ({"carry": {"y": "state"}}, r"'y' is float32 \[1, 3\], which does not fit input 'state'"),
        ({"carry": {"y": "x", "next": "state"}}, "takes every output"),
        ({"carry": "all"}, "finds no fused LSTM, GRU or RNN that starts from a fixed state"),
        ({"carry": True}, 'carry must be "all", or a table'),
        ({"unroll": 2}, "unroll needs a model that keeps state"),
        (CARRY | {"unroll": 2, "method": "one_pass"}, "unroll has no meaning"),
        (CARRY | {"spare_classes": 1}, "spare_classes works on single samples"),
    ],
)
def test_bad_settings_are_refused(tmp_path, recipe, message):
    with pytest.raises(gradlet.GradletError, match=message):
        gradlet.compile(GRU, tmp_path / "c", recipe)


@pytest.mark.parametrize(
    ("sound", "faulty"),
    [
        (r"at\(stream, 2\)", "at(stream, 0)"),
        (r"is_past\[1\] = 1", "is_past[1] = 0"),
        (r"\(status == GRADLET_OK\) \{", "(1) {"),
    ],
)
def test_verify_finds_a_planted_fault(tmp_path, sound, faulty):
    gradlet.compile(GRU, tmp_path, CARRY, unroll=3, name="m")
    plant(tmp_path, "m.c", sound, faulty)
    assert failures_of(tmp_path)


def test_the_stack_and_the_limit_on_ram_hold_on_a_stream(tmp_path, capsys):
    needs.qemu()
    gradlet.compile(GRU, tmp_path, CARRY, unroll=8, target="cortex-m0plus", ram=6400)
    calls, memory = (
        json.loads(run(capsys, "profile", tmp_path, "--json")[1])["calls"],
        open_folder(tmp_path).manifest["memory"],
    )
    assert calls["stream_train"]["instructions"] > 8 * calls["stream_predict"]["instructions"]
    assert calls["stream_train"]["stack_bytes"] <= memory["stack_bytes"]
    assert memory["state_bytes"] + memory["arena_bytes"] + memory["stack_bytes"] <= 6400
