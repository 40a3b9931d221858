import re

import numpy as np
import pytest

import gradlet
from support.compiled import run
from support.tflite_files import Net

LINEAR = {"loss": "mse", "optimizer": "sgd", "lr": 0.01}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A model, and points whose class is the largest of their first three values."""
    folder, net, rng = tmp_path_factory.mktemp("train"), Net(), np.random.default_rng(0)
    model = net.save(folder / "m.tflite", net.softmax(net.dense(net.dense(net.input((1, 4)), 8, "relu"), 3)))
    gradlet.compile(model, folder / "out", lr=0.02)
    for name, count in (("train", 203), ("test", 100)):
        x = rng.normal(size=(count, 4))
        np.savez(folder / f"{name}.npz", x=x, y=x[:, :3].argmax(1))
    return folder


def train(capsys, work, *arguments):
    return run(capsys, "train", work / "out", "--data", work / "train.npz", *arguments)


def test_it_prints_each_epoch_and_the_gain_and_adds_its_curves(work, capsys):
    status, printed, _ = train(capsys, work, "--validate", work / "test.npz", "--epochs", 4, "--report")
    before, after = (float(re.search(rf"{when} .* accuracy ([\d.]+)%", printed)[1]) for when in ("before", "after"))
    assert status == 0 and printed.count("epoch ") == 4 and before < 60 and after > 85
    assert (work / "out/report.html").read_text("utf-8").count("<polyline") == 4


def test_a_resumed_run_equals_an_unbroken_one(work, tmp_path, capsys):
    train(capsys, work, "--epochs", 3, "--checkpoint", tmp_path / "whole")
    train(capsys, work, "--epochs", 1, "--checkpoint", tmp_path / "parts")
    assert "at step 26" in train(capsys, work, "--epochs", 2, "--checkpoint", tmp_path / "parts")[1]
    whole, parts = gradlet.load(work / "out"), gradlet.load(work / "out")
    assert whole.load(tmp_path / "whole") and parts.load(tmp_path / "parts") and parts.step == 78
    assert all((values == parts.weights()[name]).all() for name, values in whole.weights().items())


def test_a_file_that_is_no_checkpoint_is_left_alone(work, tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    status, _, error = train(capsys, work, "--checkpoint", tmp_path / "notes")
    assert (status, (tmp_path / "notes").read_text()) == (2, "mine") and "notes" in error


def test_divergence_is_reported(work, tmp_path, capsys):
    gradlet.compile(work / "m.tflite", tmp_path, optimizer="sgd", lr=1e30)
    status, _, error = run(capsys, "train", tmp_path, "--data", work / "train.npz", "--checkpoint", tmp_path / "state")
    assert status == 1 and "lower the learning rate" in error and not (tmp_path / "state").exists()


def test_a_table_with_named_classes(work, tmp_path, capsys):
    (tmp_path / "log.csv").write_text("a;b;c;d;label\n1,5;0;0;0;wave\n0;1,5;0;0;clap\n", "utf-8-sig")
    status, printed, _ = run(capsys, "train", work / "out", "--data", tmp_path / "log.csv", "--epochs", 1)
    assert status == 0 and "0 = clap, 1 = wave" in printed


@pytest.mark.parametrize(
    ("scale", "epochs", "status", "complaint"),
    [(1e3, 9, 1, "lower the learning rate"), (30, 1, 1, "diverged, from a loss of"), (15, 1, 0, "loss rose from")],
)
def test_a_loss_that_explodes_spares_the_checkpoint_even_if_it_stays_finite(
    tmp_path, capsys, scale, epochs, status, complaint
):
    """With all inputs equal, a step multiplies the error by 1 - 2 * lr * (scale² + 1)."""
    net = Net()
    gradlet.compile(net.save(tmp_path / "m.tflite", net.dense(net.input((1, 1)), 1)), tmp_path, **LINEAR)
    np.savez(tmp_path / "d.npz", x=np.full((8, 1), scale), y=np.zeros(8))
    gradlet.load(tmp_path).save(checkpoint := tmp_path / "ck")
    before = checkpoint.read_bytes()
    found = run(capsys, "train", tmp_path, "--data", tmp_path / "d.npz", "--epochs", epochs, "--checkpoint", checkpoint)
    assert found[0] == status and complaint in found[2] and (checkpoint.read_bytes() == before) == bool(status)


@pytest.mark.parametrize(("lr", "x"), [(0, 1.0), (1e-30, 1.0), (0.1, 0.0)], ids=["rate", "rounding", "gradient"])
def test_a_run_in_which_nothing_moves_says_so(tmp_path, capsys, lr, x):
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.input((1, 2)), 1, bias=False))
    gradlet.compile(model, tmp_path, **LINEAR | {"lr": lr})
    data = {"x": np.full((8, 2), x), "y": np.ones(8)}
    np.savez(tmp_path / "d.npz", **data)
    status, _, error = run(capsys, "train", tmp_path, "--data", tmp_path / "d.npz")
    assert status == 0 and "warning: training changed no weight" in error
    with pytest.warns(UserWarning, match="changed no weight"):
        gradlet.load(tmp_path).fit(**data)


def test_a_report_that_cannot_take_the_curves_is_refused_before_training(work, tmp_path, capsys):
    gradlet.compile(work / "m.tflite", tmp_path)
    (tmp_path / "report.html").write_text("edited")
    status, printed, error = run(capsys, "train", tmp_path, "--data", work / "train.npz", "--report")
    assert (status, printed) == (2, "") and "has been edited" in error
