"""The confusion matrix that `train` prints, against counts made here from known predictions."""

import numpy as np
import onnx
import pytest

import gradlet
from support.compiled import run
from support.onnx_files import build


@pytest.fixture
def report(tmp_path, capsys):
    """The model hands its input to `last`, and at a rate of 0 keeps doing so. Gives the table's rows, split."""

    def rows(last, x, y, **options):
        shape = list(np.shape(x)[1:])
        text = f"(float{[1, *shape]} x) => (float{[1, *shape]} y) {{ z = MatMul (x, w)  y = {last} (z) }}"
        onnx.save(build(text, w=np.eye(shape[-1])), tmp_path / "m.onnx")
        gradlet.compile(tmp_path / "m.onnx", tmp_path / "c", lr=0, **options)
        np.savez(tmp_path / "d.npz", x=np.array(x, np.float32), y=y)
        status, printed, error = run(capsys, "train", tmp_path / "c", "--data", tmp_path / "d.npz", "--epochs", 1)
        assert status == 0, error
        lines = printed[printed.index("the training data") : printed.index("before ")].splitlines()[1:]
        assert max(map(len, lines)) <= 120
        return [" ".join(line.split()) for line in lines]

    return rows


def test_names_and_a_class_without_samples(report):
    assert report("Softmax", np.eye(3)[[0, 0, 1, 2, 1]], ["cat", "cat", "cat", "dog", "dog"]) == [
        "class samples accuracy cat dog 2",
        "cat 3 66.7% 2 1 0",
        "dog 2 50.0% 0 1 1",
        "2 0 - 0 0 0",
    ]


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_a_binary_output_of_probabilities_or_logits(report, last):
    rows = report(last, [[-0.2], [0.2], [0.3], [-3]], ["no", "no", "yes", "no"], loss="binary_cross_entropy")
    assert rows == ["class samples accuracy no yes", "no 3 66.7% 2 1", "yes 1 100.0% 0 1"]


def test_several_binary_labels(report):
    rows = report("Sigmoid", [[1, -1], [1, 1], [-1, -1]], [[1.0, 0.9], [0.2, 1], [0, 1]])
    assert rows[1:] == ["0 66.7% 1 0 1 1", "1 33.3% 1 2 0 0"]


def test_soft_targets_whose_classes_are_not_on_the_last_axis(report):
    x, y = [[[1, 0, 0], [0, 1, 1]]], [[[0.8, 0.6, 0.1], [0.2, 0.4, 0.9]]]
    assert report("Softmax <axis = 1>", x, y, loss="soft_cross_entropy")[1:] == ["0 2 50.0% 1 1", "1 1 100.0% 0 1"]


def test_long_names_are_headed_by_their_numbers(report):
    names = [f"a rather long name {letter}" for letter in "abcdefgh"]
    rows = report("Softmax", np.eye(8), names)
    assert rows[0].endswith("accuracy 0 1 2 3 4 5 6 7") and rows[2] == f"1 {names[1]} 1 100.0% 0 1 0 0 0 0 0 0"


def test_a_hundred_classes_list_their_mistakes(report):
    rows = report("Softmax", np.eye(100)[[*range(100), 9, 9, 9, 4, 4, 5, 6, 8]], [*range(100), *[7] * 8])
    assert len(rows) == 101 and rows[1] == "0 1 100.0%" and rows[8] == "7 9 11.1% 9 (3), 4 (2), 5 (1), others (2)"
