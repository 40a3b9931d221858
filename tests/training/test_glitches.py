"""No finite sample ruins the state while the call returns OK, and no ordinary one is refused."""

import numpy as np
import pytest

from gradlet.tools.library import Diverged, Status
from support.learning import quick_trainer
from support.onnx_files import build
from support.tflite_files import Net

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 4)).astype(np.float32)
VALUES = (X @ RNG.normal(size=(4, 3)) / 2).astype(np.float32)
LABELS = VALUES.argmax(1)
MAGNITUDES = [1e3, 1e4, 1e5, 1e6, 1e8, 1e11, 1e15, 1e19, 1e22, 1e30, 3e38]
OPTIMIZERS = {
    "adam": {"optimizer": {"lr": 0.01}},
    "lamb": {"optimizer": {"kind": "lamb", "lr": 0.02}},
    "fused sgd": {"optimizer": {"kind": "sgd"}, "batch_size": 1},
    "batched sgd": {"optimizer": {"kind": "sgd", "lr": 0.05}},
    "momentum": {"optimizer": {"kind": "sgd", "momentum": 0.9, "lr": 0.001}, "batch_size": 1},
    "clipped": {"optimizer": {"kind": "adamw", "lr": 0.01, "clip_norm": 1.0}},
}


def mlp(tmp_path, hidden=(16,), int8=False, **recipe):
    net = Net(int8=int8)
    x = net.input((1, 4), "float32")
    x = net.quantize(x) if int8 else x
    for width in hidden:
        x = net.dense(x, width, "relu")
    return quick_trainer(net.save(tmp_path / "m.tflite", net.dense(x, 3)), tmp_path / "out", recipe=recipe)


def is_refused(trainer, call):
    before = trainer._library.state.copy()
    try:
        call()
    except Diverged as error:
        assert "so large" in str(error) and (trainer._library.state == before).all()
        return True
    return False


def assert_survives(trainer, y, glitches, tmp_path):
    """Each glitch is refused, or learning goes on much as it would have. It comes in the middle of a batch."""

    def final_loss():
        trainer.train(X[203:], y[203:])
        trainer.save(tmp_path / "checkpoint")
        return trainer.evaluate(X[:200], y[:200]).loss

    trainer.train(X[:203], y[:203])
    state, start = trainer._library.state, trainer.evaluate(X[:200], y[:200]).loss
    before, expected = state.copy(), final_loss()
    assert expected < start
    for sample in glitches:
        state[:] = before
        if not is_refused(trainer, lambda sample=sample: trainer.train(*sample)):
            assert final_loss() < max(1.3 * expected, (start + expected) / 2), sample


def input_glitches(targets):
    for magnitude in MAGNITUDES:
        for target in targets:
            yield np.float32([magnitude, 0.1, 0.2, 0.3]), target
            yield np.float32([-1, 1, 1, -1]) * np.float32(magnitude), target


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_huge_input_of_a_classifier(tmp_path, name):
    trainer = mlp(tmp_path, loss="cross_entropy", **OPTIMIZERS[name])
    assert_survives(trainer, LABELS, input_glitches([1]), tmp_path)


@pytest.mark.parametrize(
    ("name", "int8"), [*((name, False) for name in OPTIMIZERS), ("adam", True), ("fused sgd", True)]
)
def test_a_huge_input_or_target_of_a_regression(tmp_path, name, int8):
    targets = [(X[0], np.float32([0, -magnitude, 0])) for magnitude in MAGNITUDES[1:]]
    trainer = mlp(tmp_path, int8=int8, loss="mse", **OPTIMIZERS[name])
    assert_survives(trainer, VALUES, [*targets, *([] if int8 else input_glitches(VALUES[:1]))], tmp_path)


def test_the_first_sample_and_a_target_that_is_no_probability(tmp_path):
    trainer = mlp(tmp_path, loss="binary_cross_entropy", **OPTIMIZERS["fused sgd"])
    assert is_refused(trainer, lambda: trainer.train(1e4 * X[0], [0.0, 1, 0]))
    assert is_refused(trainer, lambda: trainer.train(X[0], [0.0, 1e3, 0]))
    assert not is_refused(trainer, lambda: trainer.train(X[0], [0.0, 1, 0]))


@pytest.mark.parametrize(
    ("recipe", "hidden", "inputs", "targets"),
    [
        ({}, [16], 3e4, None),
        ({}, [16], 3e4, 1e5),
        ({"batch_size": 1}, [16], 1, 1e5),
        ({"optimizer": {"kind": "sgd", "lr": 1e-9}, "batch_size": 1}, [16], 3e4, None),
        ({"optimizer": {"kind": "sgd", "lr": 1e-12}, "batch_size": 1}, [16], 3e4, 1e5),
        ({"optimizer": {"kind": "sgd", "lr": 1e-7}, "batch_size": 1}, [16], 1, 1e5),
        ({"optimizer": {"kind": "sgd"}, "batch_size": 1}, [], 1, 1e5),
    ],
)
def test_raw_sensor_counts_train(tmp_path, recipe, hidden, inputs, targets):
    trainer = mlp(tmp_path, hidden, loss="mse" if targets else "cross_entropy", **recipe)
    x, y = X * inputs, VALUES * targets if targets else LABELS
    before = trainer.evaluate(x, y).loss
    trainer.fit(x, y, epochs=2)
    assert trainer.evaluate(x, y).loss < before


def test_raw_counts_after_a_long_run_of_right_answers(tmp_path):
    trainer, x = mlp(tmp_path, loss="cross_entropy"), 1e5 + 100 * X[:200]
    labels = trainer.predict(x).argmax(1)
    assert trainer.train(x, labels).loss == 0
    assert trainer.train(x, (labels + 1) % 3).loss > 1e3 and trainer.step == 50


@pytest.mark.parametrize("name", ["adam", "batched sgd"])
def test_exposed_gradients(tmp_path, name):
    trainer = mlp(tmp_path, loss="mse", gradients="exposed", **OPTIMIZERS[name])
    trainer.fit(X[:200], VALUES[:200], epochs=1)
    trainer.train(X[:3], VALUES[:3])
    name, gradient = next(iter(trainer.gradients().items()))
    for magnitude in MAGNITUDES:
        assert is_refused(trainer, lambda m=magnitude: trainer.train(np.full(4, m), VALUES[0]))
        assert is_refused(trainer, lambda m=magnitude: trainer.apply_gradients({name: np.full_like(gradient, m)}))
    assert not is_refused(trainer, lambda: trainer.apply_gradients({name: 10 * gradient}))


def test_running_averages(tmp_path):
    text = (
        "(float[1,4] x) => (float[1,3] y) { h = MatMul(x, a) n = BatchNormalization(h, g, b, m, v) y = MatMul(n, c) }"
    )
    model = build(text, a=(4, 5), g=(5,), b=(5,), m=(5,), v=np.ones(5), c=(5, 3))
    trainer = quick_trainer(model, tmp_path / "out", loss="mse", batch_norm="batch", optimizer="sgd")
    for scale in (1, 1e5):
        trainer.reset()
        trainer.train(scale * X[:200], VALUES[:200])
        for magnitude in MAGNITUDES[:-3]:
            batch = scale * X[:8]
            batch[3, 0] = scale * magnitude
            assert is_refused(trainer, lambda batch=batch: trainer.train(batch, VALUES[:8]))


def test_features_new_classes_and_replay(tmp_path):
    trainer = mlp(tmp_path, loss="cross_entropy", train="last:1", spare_classes=1, replay={"capacity": 64})
    trainer.train(X[:200], LABELS[:200])
    for magnitude in MAGNITUDES[:-1]:
        features = trainer.extract(np.vstack([X[:4], np.full(4, magnitude)]))
        wrong = (trainer.predict(features[4:])[:3].argmax() + 1) % 3
        assert is_refused(trainer, lambda features=features: trainer.add_class(features))
        assert magnitude < 1e4 or is_refused(trainer, lambda f=features, wrong=wrong: trainer.train(f[4:], wrong))
    trainer.replay.add(features[4:], wrong)
    assert is_refused(trainer, trainer.replay.train)
    trainer.replay.add(X[:60], LABELS[:60])
    before = trainer.evaluate(X, LABELS).loss
    trainer.replay.train()
    assert trainer.evaluate(X, LABELS).loss < before


def test_time_slices(tmp_path):
    library = mlp(tmp_path, loss="mse", slice_cycles=3000, **OPTIMIZERS["fused sgd"])._library

    def step(x, y):
        status = library.call("train_begin", library.state, library.arena, x, y, None, None)
        while status == Status.AGAIN:
            status = library.call("train_resume", library.state, library.arena)
        return status

    assert {step(x, y) for x, y in zip(X[:20], VALUES, strict=False)} == {Status.OK}
    before = library.state.copy()
    assert {step(X[0], np.full(3, magnitude, np.float32)) for magnitude in (*MAGNITUDES, np.inf, np.nan)} == {
        Status.NOT_FINITE
    }
    assert (library.state == before).all()


@pytest.mark.parametrize("name", ["adam", "lamb", "fused sgd", "batched sgd", "momentum"])
def test_an_update_that_overflows_says_so_at_once(tmp_path, name):
    """The logarithm's slope near zero is huge, though neither the loss nor the last layer shows it."""
    text = "(float[1,2] x) => (float[1,1] y) { h = Gemm(x, a, b) l = Log(h) y = MatMul(l, c) }"
    model = build(text, a=[[1e-37], [0.0]], b=[0.0], c=[[1.0]])
    recipe = OPTIMIZERS[name] | {"batch_size": 2 if name == "batched sgd" else 1}
    trainer = quick_trainer(model, tmp_path / "out", recipe=recipe, loss="mae")
    with pytest.raises(Diverged, match="has diverged"):
        trainer.train([[1.0, 1e3]], [0.0])
        trainer.flush()
