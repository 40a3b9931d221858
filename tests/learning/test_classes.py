"""Classes in one pass."""

import numpy as np
import pytest

import gradlet
from support.compiled import failures_of, images, run, small_cnn, trainer_for
from support.lessons import accuracy, blobs, new_model, one_pass_trainer

X, Y = blobs([0, 1, 2, 3] * 15, 1)
TEST = blobs([0, 1, 2, 3] * 100, 2)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return one_pass_trainer(tmp_path_factory.mktemp("classes"), 8, classes=5)


@pytest.fixture
def trainer(shared):
    shared.reset()
    return shared


def test_it_is_the_shrunk_discriminant_and_beats_the_nearest_mean(trainer):
    assert len(trainer.fit(X, Y)) == trainer.step == 1
    means = np.array([X[label == Y].mean(0) for label in range(4)], float)
    within, between = np.cov((X - means[Y]).T, ddof=4), np.cov(means.T, ddof=0)
    expected = np.linalg.solve(
        within + 0.1 * between + 0.03 * np.diag(np.diag(within + between)), (means - means.mean(0)).T
    )
    np.testing.assert_allclose(trainer.weights()["classifier/weight"][:4], expected.T, atol=2e-4)
    nearest = np.mean(((TEST[0][:, None] - means) ** 2).sum(2).argmin(1) == TEST[1])
    assert accuracy(trainer, *TEST) > 0.97 > 0.8 > nearest
    assert trainer.predict(TEST[0] * 50)[:, 4].max() < 1e-30


def test_neither_order_nor_flushes_nor_units_matter(trainer):
    trainer.fit(X, Y)
    expected = trainer.predict(TEST[0])
    trainer.reset()
    for label in (2, 0, 3, 1):
        trainer.fit(X[label == Y], Y[label == Y])
    np.testing.assert_allclose(trainer.predict(TEST[0]), expected, atol=1e-4)
    trainer.reset()
    units = np.logspace(-3, 4, 8)
    trainer.fit((X + 300) * units, Y)
    np.testing.assert_allclose(trainer.predict((TEST[0] + 300) * units), expected, atol=5e-3)


def test_one_sample_a_class_works(trainer):
    trainer.fit(*blobs(range(4), 3, spread=0.1))
    assert accuracy(trainer, *blobs([0, 1, 2, 3] * 20, 4, spread=0.1)) > 0.95


@pytest.mark.parametrize("count", [0, 1, 6])
def test_an_empty_or_singular_problem_keeps_the_old_head(trainer, count):
    trainer.set_weights({"classifier/bias": np.arange(5)})
    if count:
        trainer.train(X[[0] * count], Y[:count])
    with pytest.raises(gradlet.GradletError, match="too few, or all alike"):
        trainer.flush()
    assert trainer.weights()["classifier/bias"].tolist() == [0, 1, 2, 3, 4] and trainer.step == 0
    trainer.fit(X, Y)
    assert accuracy(trainer, *TEST) > 0.9


def test_a_glitch_is_refused_and_leaves_no_trace(trainer, tmp_path):
    trainer.train(X, Y)
    trainer.save(tmp_path / "before")
    for factor in (1e4, 1e30):
        with pytest.raises(gradlet.GradletError, match="so large"):
            trainer.train(X[0] * factor, 0)
    trainer.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_a_checkpoint_holds_the_samples_so_far(trainer, tmp_path):
    trainer.train(X[:30], Y[:30])
    trainer.save(tmp_path / "half")
    trainer.train(X[30:], Y[30:])
    trainer.flush()
    expected = trainer.predict(TEST[0])
    trainer.save(tmp_path / "head", weights_only=True)
    trainer.reset()
    assert trainer.load(tmp_path / "half")
    trainer.train(X[30:], Y[30:])
    trainer.flush()
    assert np.array_equal(trainer.predict(TEST[0]), expected)
    assert not trainer.load(tmp_path / "head") and np.array_equal(trainer.predict(TEST[0]), expected)


def test_the_factory_keeps_its_classes_and_their_names(tmp_path, capsys):
    names = np.array(["idle", "jump", "run", "walk", "wave"])
    np.savez(tmp_path / "factory.npz", x=X, y=names[Y])
    trainer = one_pass_trainer(tmp_path, 8, classes=5, factory=tmp_path / "factory.npz")
    (tmp_path / "factory.npz").unlink()
    assert accuracy(trainer, *TEST) > 0.97
    x, y = blobs([4, 4, 4, 3], 5, spread=0.3)
    trainer.fit(x, names[y])
    assert accuracy(trainer, *TEST) > 0.95 and accuracy(trainer, *blobs([4] * 50, 6)) > 0.9
    assert not failures_of(tmp_path / "c")
    source = tmp_path / "c/source"
    gradlet.compile(source / "model.onnx", tmp_path / "again", source / "recipe.toml")
    assert (tmp_path / "again/net_8.c").read_bytes() == (tmp_path / "c/net_8.c").read_bytes()
    with pytest.raises(gradlet.GradletError, match="statistics for another model, tap or class count"):
        gradlet.compile(source / "model.onnx", tmp_path / "again", source / "recipe.toml", classes=6)


def test_until_it_learns_a_model_keeps_its_own_head_and_another_tap_is_another_model(tmp_path):
    model, (x, _) = small_cnn(tmp_path / "m.tflite"), images(8)
    own = trainer_for(model, tmp_path / "own", method="one_pass")
    np.testing.assert_allclose(
        own.predict(x), trainer_for(model, tmp_path / "plain", train="none").predict(x), rtol=1e-5
    )
    first, second = (trainer_for(model, tmp_path / str(tap), method="one_pass", tap=tap) for tap in (0, 1))
    first.save(tmp_path / "checkpoint")
    with pytest.raises(gradlet.GradletError, match="another tap"):
        second.load(tmp_path / "checkpoint")


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({}, "add --classes N or --values N"),
        ({"classes": 1}, "2 or more classes"),
        ({"classes": 2, "values": 2}, "give one of them"),
        ({"classes": 2, "train": "all"}, "fits the head alone"),
        ({"classes": 2, "spare_classes": 1}, "raise `classes`"),
        ({"classes": 2, "replay": {"capacity": 4}}, "replay has no meaning"),
        ({"classes": 2, "loss": "mse"}, "reports one loss"),
        ({"classes": 2, "tap": 9}, "not among this model's ops"),
        ({"classes": 2, "tap": 1.5}, "tap must be"),
        ({"classes": 2, "tap": 1, "pool": 2}, "its axes are 0 to 1"),
        ({"classes": 2, "pool": "time"}, "pool must be"),
        ({"classes": 2, "factory": "absent.npz"}, "factory: absent.npz: cannot read"),
        ({"classes": 2, "calibrate": "align"}, "add --factory"),
        ({"values": 2, "novelty": 0.1}, "does not go with values"),
        ({"novelty": 1}, "below 1"),
        ({"method": "gradient", "classes": 2, "novelty": 0.1}, "or else an autoencoder"),
    ],
)
def test_what_does_not_go_together_is_refused_by_name(tmp_path, recipe, message):
    with pytest.raises(gradlet.GradletError, match=message):
        gradlet.compile(new_model(tmp_path, "4-3-2"), tmp_path / "c", {"method": "one_pass"} | recipe)


def test_a_recipe_with_no_use_for_the_factory_ignores_it(tmp_path, capsys):
    assert run(capsys, "compile", small_cnn(tmp_path / "m.tflite"), "-o", tmp_path / "c", "--factory", "absent")[0] == 0
    assert "factory" not in (tmp_path / "c/source/recipe.toml").read_text()
