"""The replay memory and keep-if-better, through the Python API."""

import shutil

import numpy as np
import pytest

import gradlet
from support import needs
from support.compiled import trainer_for
from support.tflite_files import Net

WIDTH = 24


def linear(path):
    """Its features are its inputs."""
    net = Net()
    return net.save(path, net.softmax(net.dense(net.input((1, WIDTH)), 3, name="head")))


def numbered(numbers):
    return np.eye(WIDTH, dtype=np.float32)[list(numbers)]


def draws(trainer):
    """How often an epoch shows each numbered sample under each label: [class, sample].

    At equal scores, each showing moves its own weight by 2/3 of the rate, and the sample's two others by -1/3.
    """
    trainer.reset()
    trainer.set_weights({name: 0 * values for name, values in trainer.weights().items()})
    (loss,) = trainer.replay.train()
    assert loss == pytest.approx(np.log(3), abs=1e-3)
    moved = next(values for values in trainer.weights().values() if values.ndim == 2) / 1e-6
    return np.rint(moved - moved.min(0)).astype(int)


SLOW = {"optimizer": "sgd", "lr": 1e-6, "batch_size": 1, "keep_if_better": "loss"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("replay")
    return trainer_for(linear(scratch / "net.tflite"), scratch / "c", replay={"capacity": 9}, **SLOW)


@pytest.fixture
def trainer(shared):
    shared.reset()
    shared.replay.reset()
    return shared


def test_an_epoch_shows_every_sample_and_each_class_equally(trainer):
    with pytest.raises(gradlet.GradletError, match="holds no sample"):
        trainer.replay.train()
    labels = [2, 0, 2, 1, 2, 2, 0, 2, 2]
    trainer.replay.add(numbered(range(9)), labels)
    expected = np.eye(3, dtype=int)[labels].T * [[3], [6], [1]]
    assert np.array_equal(draws(trainer)[:, :9], expected) and trainer.step == 18


def test_a_full_memory_evens_out_its_classes(trainer):
    labels = np.array([1] * 12 + [2] * 6 + [0] * 6)
    for stop, start, counts in ((12, 0, [0, 9, 0]), (18, 12, [0, 5, 4]), (24, 18, [3, 3, 3])):
        trainer.replay.add(numbered(range(start, stop)), labels[start:stop])
        assert trainer.replay.counts() == counts
    classes, samples = draws(trainer).nonzero()
    assert len(samples) == 9 and np.array_equal(labels[samples], classes)
    trainer.replay.forget(1)
    assert draws(trainer).nonzero()[1].tolist() == samples[classes != 1].tolist()


def test_a_full_class_keeps_old_and_new_samples(trainer):
    for number in range(2):
        trainer.replay.add(numbered([number] * 300), [0] * 300)
    assert trainer.replay.counts() == [9, 0, 0] and np.count_nonzero(draws(trainer)[0]) == 2


def test_saving_and_loading(trainer, tmp_path):
    trainer.replay.add(numbered(range(12)), [0, 0, 0, 0, 2, 1] * 2)
    trainer.replay.save(tmp_path / "memory")
    trainer.save(tmp_path / "checkpoint")
    content, outcomes = (tmp_path / "memory").read_bytes(), []
    (tmp_path / "dump").write_bytes((tmp_path / "checkpoint").read_bytes() + b"\xff" * 99 + content)
    (tmp_path / "torn").write_bytes(content[:-1] + b"\x01")
    for _ in range(2):
        for wrong in ("torn", "checkpoint"):
            with pytest.raises(gradlet.GradletError, match="no whole replay memory"):
                trainer.replay.load(tmp_path / wrong)
        trainer.replay.add(numbered(range(12, 24)), [0, 1, 2] * 4)
        outcomes.append(draws(trainer))
        trainer.replay.load(tmp_path / "dump")
    assert np.array_equal(*outcomes)

    smaller = trainer_for(linear(tmp_path / "net.tflite"), tmp_path / "c", replay={"capacity": 6}, **SLOW)
    smaller.replay.load(tmp_path / "memory")
    assert smaller.replay.counts() == [2, 2, 2]


def test_seeds_are_the_samples_in_8_bits_and_the_folder_keeps_them(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(7, WIDTH)).astype(np.float32), [0, 0, 0, 0, 0, 1, 1]
    (tmp_path / "in").mkdir()
    np.savez(tmp_path / "in/factory.npz", x=x, y=y)
    (tmp_path / "in/recipe.toml").write_text(
        'gradients = "exposed"\nbatch_size = 4\n'
        '[replay]\ncapacity = 6\nbits = 8\nseeds = "factory.npz"\nseeds_per_class = 3\n'
    )
    model = linear(tmp_path / "net.tflite")
    trainer = trainer_for(model, tmp_path / "c", tmp_path / "in/recipe.toml", optimizer="sgd", lr=1e-3)
    shutil.rmtree(tmp_path / "in")
    assert trainer.replay.counts() == [3, 2, 0] and trainer.manifest["replay"]["sample_bytes"] == WIDTH + 8
    gradlet.compile(model, tmp_path / "again", tmp_path / "c/source/recipe.toml")
    assert (tmp_path / "again/net.c").read_bytes() == (tmp_path / "c/net.c").read_bytes()

    # The same three in RAM, encoded by the C, and as floats: with class 1 at three too, all are drawn once.
    kept = np.load(tmp_path / "c/source/replay.npz")
    trainer.replay.add(x[:4], [1, 2, 2, 2])
    trainer.scale_rate(0)
    exact = trainer.evaluate(np.concatenate([kept["x"][:, 0], x[:4]]), [*kept["y"][:, 0], 1, 2, 2, 2]).loss
    (loss,) = trainer.replay.train()
    assert loss == pytest.approx(exact, rel=3e-3) and loss != pytest.approx(exact, rel=1e-6) and trainer.step == 3


def test_a_detector_with_two_inputs_takes_seeds(tmp_path):
    net, rng = Net(), np.random.default_rng(0)
    a, b = net.input((1, 4), name="a/0"), net.input((1, 3), name="b")
    model = net.save(tmp_path / "net.tflite", net.logistic(net.dense(net.add(net.dense(a, 3), b), 1)))
    x, y = {"a/0": rng.normal(size=(4, 4)), "b": rng.normal(size=(4, 3))}, np.array([0.0, 1, 1, 0])
    np.savez(tmp_path / "seeds.npz", **x, target=y)
    recipe = {"train": "last:1", "replay": {"capacity": 1, "seeds": tmp_path / "seeds.npz"}}
    gradlet.compile(model, tmp_path / "first", recipe)
    trainer = trainer_for(model, tmp_path / "c", tmp_path / "first/source/recipe.toml")
    assert trainer.evaluate(x, y).loss == pytest.approx(trainer.replay.train()[0], rel=1e-5)
    with pytest.raises(gradlet.GradletError, match="0 and 1 only"):
        trainer.replay.add(x, y / 2)


def test_memories_saved_by_format_1_keep_their_identity(tmp_path):
    model = needs.ROOT / "tests/checkpoint/format_1/float.onnx"
    manifest = gradlet.compile(model, tmp_path, train="none", classes=3, replay={"capacity": 2, "bits": 8})
    assert manifest["replay"]["former_identity"] == "d33aed0bd48ba445dc9dc6f93652c014"


@pytest.mark.parametrize(("rate", "shift", "kept"), [(1e5, 0, True), (1e5, 1, False), (0, 0, True)])
def test_worse_weights_are_taken_back(trainer, tmp_path, rate, shift, kept):
    x, y = numbered(range(9)), np.arange(9) % 3
    before = trainer.snapshot()
    trainer.save(tmp_path / "False")
    trainer.scale_rate(rate)
    trainer.fit(x, (y + shift) % 3, epochs=2)
    trainer.save(tmp_path / "True")
    assert trainer.keep_if_better(before, x, y) == kept
    trainer.save(tmp_path / "now")
    assert (tmp_path / "now").read_bytes() == (tmp_path / str(kept)).read_bytes()


def test_weights_that_overflow_are_taken_back(trainer):
    before, weights = trainer.snapshot(), trainer.weights()
    trainer.set_weights({name: 0 * values + 3e38 for name, values in weights.items()})
    assert not trainer.keep_if_better(before, numbered([0]), [1])
    assert all(np.array_equal(values, trainer.weights()[name]) for name, values in weights.items())
