"""Novelty: its threshold, several modes, classes and autoencoders. And aligning, which goes by what is familiar."""

import numpy as np
import pytest

import gradlet
from gradlet.ops.thresholds import threshold_of
from support import onnx_files
from support.compiled import failures_of, trainer_for
from support.lessons import accuracy, blobs, new_model, one_pass_trainer


@pytest.mark.parametrize("share", [0.005, 0.02, 0.1, 0.4])
@pytest.mark.parametrize("count", [24, 128])
def test_a_threshold_lets_about_its_share_through(share, count):
    rng = np.random.default_rng(0)
    for draw in (lambda size: rng.exponential(1, size), lambda size: rng.chisquare(20, size)):
        fresh = np.sort(draw(200_000))
        passed = 1 - np.searchsorted(fresh, [threshold_of(draw(count), share) for _ in range(600)]) / len(fresh)
        assert 0.4 * share < passed.mean() < 1.2 * share


def test_an_outlier_within_the_share_does_not_move_the_threshold():
    scores = np.arange(100.0)
    assert threshold_of([*scores[:-1], 1e9], 0.02) == threshold_of(scores, 0.02) and not threshold_of([1, 2], 0.1)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return one_pass_trainer(tmp_path_factory.mktemp("normal"), 8, novelty=0.02)


@pytest.fixture
def normal(shared):
    shared.reset()
    return shared


def test_few_samples_of_many_features_give_no_flood_of_alarms(normal):
    assert normal.manifest["targets"] == [] and normal.predict(np.zeros(8)) > 1
    with pytest.raises(gradlet.GradletError, match="no threshold yet"):
        normal.novelty(np.zeros(8))
    alarms = []
    for seed in range(20):
        normal.reset()
        normal.fit(blobs([0] * 20, seed)[0])
        alarms.append(np.mean(normal.novelty(blobs([0] * 200, 99)[0]) > 1))
    assert np.mean(alarms) < 0.04


def test_one_mode_gives_the_same_scores_in_any_order(normal):
    x, probes = blobs([0] * 300, 1)[0], blobs([0, 1] * 100, 2)[0]
    normal.fit(x)
    scores = normal.novelty(probes)
    assert np.mean(scores[::2] > 1) < 0.06 and np.mean(scores[1::2] > 1) > 0.9
    assert np.array_equal(normal.predict(probes)[:, 0], scores) and np.ndim(normal.novelty(probes[0])) == 0
    normal.reset()
    normal.fit(x[::-1])
    np.testing.assert_allclose(normal.novelty(probes), scores, rtol=1e-3)


def test_the_room_between_modes_is_not_normal(normal):
    x, y = blobs(np.repeat(range(4), 80), 1, spread=0.05)
    normal.fit(x, epochs=2)
    assert np.mean(normal.novelty(blobs([0, 1, 2, 3] * 100, 2, spread=0.05)[0]) > 1) < 0.06
    assert (normal.novelty((x[y == 0] + x[y == 1]) / 2) > 1).all()


def test_a_classifier_says_none_of_these(tmp_path):
    trainer = one_pass_trainer(tmp_path, 8, classes=4, novelty=0.05)
    trainer.fit(*blobs(range(4), 1, spread=0.2))
    with pytest.raises(gradlet.GradletError, match="no threshold yet"):
        trainer.novelty(np.zeros(8))
    trainer.observe(blobs([0, 1, 2], 2, spread=0.2)[0])
    trainer.flush()
    assert trainer.novelty(np.full(8, 100)) > 1
    trainer.fit(*blobs([0, 1, 2, 3] * 30, 3, spread=0.2))
    assert np.mean(trainer.novelty(blobs([0, 1, 2, 3] * 100, 4, spread=0.2)[0]) > 1) < 0.1
    assert np.mean(trainer.novelty(blobs([4, 5, 6, 7] * 25, 5, spread=0.2)[0]) > 1) > 0.9
    assert not failures_of(tmp_path / "c")


def test_an_autoencoder_that_overfits_is_judged_on_samples_that_it_never_learned(tmp_path):
    recipe = {"loss": "mse", "novelty": 0.05, "calibrate": "standardize", "epochs": 2000, "self_test": True}
    trainer = trainer_for(new_model(tmp_path, "24-64-6-64-24"), tmp_path / "c", recipe, lr=0.003)
    x, fresh, faulty = (
        1000 + 50 * blobs([label] * count, count, 24)[0] for label, count in ((0, 100), (0, 400), (1, 50))
    )
    trainer.fit(x)
    assert np.median(trainer.novelty(x)) < np.median(trainer.novelty(fresh)) / 2
    assert np.mean(trainer.novelty(fresh) > 1) < 0.12 and np.mean(trainer.novelty(faulty) > 1) > 0.9
    assert not failures_of(tmp_path / "c")


def test_aligning_undoes_drift_and_leaves_a_skewed_stream_alone(tmp_path):
    x, y = blobs(list(range(6)) * 20, 1, spread=0.1)
    means = np.array([x[y == label].mean(0) for label in range(6)])
    graph = "(float[1,8] x) => (float[1,6] y) { z = Gemm(x, w, b) y = Softmax(z) }"
    (tmp_path / "m.onnx").write_bytes(onnx_files.build(graph, w=means.T, b=-(means**2).sum(1) / 2).SerializeToString())
    np.savez(tmp_path / "f.npz", x=x, y=y)
    trainer = trainer_for(
        tmp_path / "m.onnx", tmp_path / "c", train="none", calibrate="align", factory=tmp_path / "f.npz"
    )
    x, y = blobs(list(range(6)) * 20, 2, spread=0.1)
    drifted = x * np.linspace(0.3, 3, 8) + np.linspace(4, -4, 8)
    for stream, is_aligned in ((x[y < 2], False), (drifted[:11], False), (drifted[11:60], True)):
        trainer.observe(stream)
        trainer.flush()
        assert (trainer.weights()["calibration/input_gain"] != 1).any() == is_aligned
        assert accuracy(trainer, drifted if is_aligned else x, y) > 0.97
    assert accuracy(trainer, x, y) < 0.7 and not failures_of(tmp_path / "c")
