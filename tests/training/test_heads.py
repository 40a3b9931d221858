"""Jobs whose output could not move, or could not reach its targets."""

import numpy as np
import onnx
import pytest

import gradlet
from gradlet import pipeline
from gradlet.api import read_job
from gradlet.select.job import select_job
from gradlet.select.notes import notes_on
from support.compiled import design_of
from support.learning import quick_trainer
from support.onnx_files import build
from support.tflite_files import Net

CE, BCE = "cross_entropy", "binary_cross_entropy"


def ending_in(tmp_path, activation, width=3):
    text = f"(float[1,2] x) => (float[1,{width}] y) {{ z = Gemm(x, w, b) y = {activation}(z) }}"
    onnx.save(build(text, w=(2, width), b=(width,)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def job_for(model, **options):
    return pipeline.select(*read_job(model, None, options))


def test_one_class_under_mse_is_a_linear_head(tmp_path):
    trainer = quick_trainer(ending_in(tmp_path, "Softmax"), tmp_path / "c", classes=1, loss="mse", lr=0.1)
    x = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
    trainer.fit(x, x[:, :1] - 3, epochs=30)
    assert trainer.evaluate(x, x[:, :1] - 3).mae < 0.01


@pytest.mark.parametrize(
    ("activation", "classes", "loss", "tail", "is_noted"),
    [
        ("Softmax", 1, "huber", [], False),
        ("LogSoftmax", 1, "mae", [], False),
        ("Softmax", 1, BCE, ["sigmoid"], False),
        ("LogSoftmax", 4, BCE, ["sigmoid"], False),
        ("Sigmoid", 4, "mse", [], False),
        ("Sigmoid", 4, CE, [], False),
        ("Relu", 1, "mse", [], False),
        ("Softmax", 4, CE, ["softmax"], False),
        ("Sigmoid", 1, "mse", ["sigmoid"], True),
        ("Softmax", 4, "mse", ["softmax"], True),
        ("LogSoftmax", 4, "mse", ["softmax"], True),
    ],
)
def test_what_follows_a_fresh_head(tmp_path, activation, classes, loss, tail, is_noted):
    job = job_for(ending_in(tmp_path, activation), classes=classes, loss=loss)
    assert [getattr(node.op, "function", "softmax") for node in job.classifier.tail] == tail
    assert ["can reach no other targets" in note for note in notes_on(job)] == [True] * is_noted


@pytest.mark.parametrize(
    ("activation", "width", "options", "message"),
    [
        ("Softmax", 3, {"classes": 1}, "needs two or more classes.*use binary_cross_entropy"),
        ("Softmax", 3, {"classes": 1, "loss": "soft_cross_entropy"}, "needs two or more classes"),
        ("Sigmoid", 3, {"classes": 1, "loss": CE}, "use binary_cross_entropy"),
        ("Identity", 1, {"loss": CE}, "needs two or more classes"),
        ("Sigmoid", 3, {"loss": CE}, "use binary_cross_entropy"),
        ("Softmax", 3, {"loss": BCE}, "use cross_entropy"),
        ("Softmax", 1, {}, "needs two or more classes"),
        ("Softmax", 1, {"loss": BCE}, "softmax over one element"),
        ("Softmax", 1, {"loss": "mse"}, "softmax over one element"),
        ("LogSoftmax", 1, {"loss": "mae"}, "softmax over one element"),
        ("Softmax", 3, {"spare_classes": 2, "loss": "mse"}, "needs the loss cross_entropy"),
        ("Softmax", 3, {"spare_classes": 2, "classes": 1}, "two or more classes"),
        ("Sigmoid", 3, {"spare_classes": 2}, "come straight from the last layer"),
    ],
)
def test_what_cannot_learn_is_refused(tmp_path, activation, width, options, message):
    with pytest.raises(gradlet.GradletError, match=message):
        design_of(ending_in(tmp_path, activation, width), **options)


def test_a_folder_of_the_first_release_keeps_the_head_that_its_c_has(tmp_path):
    model, recipe = read_job(ending_in(tmp_path, "Softmax"), None, {"classes": 1, "loss": "mse"})
    assert len(select_job(model, recipe, as_first_released=True).classifier.tail) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, None),
        ({"loss": [{"output": 0}]}, "ops 2 lead to no loss"),
        ({"loss": [{}, {"weight": 0}]}, "ops 2 lead only to losses of weight 0"),
        ({"train": "0"}, "so its loss cannot fall"),
    ],
)
def test_parameters_and_losses_that_never_meet_are_said(tmp_path, options, said):
    net = Net()
    x = net.input((1, 2))
    model = net.save(tmp_path / "m.tflite", net.softmax(net.dense(x, 3)), net.softmax(net.dense(x, 2)))
    assert [said in note for note in notes_on(job_for(model, **options))] == [True] * bool(said)
