"""A device that runs for years: the step count and the metrics neither wrap nor stall."""

import numpy as np
import pytest

from gradlet.ops import Schedule
from support.learning import quick_trainer
from support.tflite_files import Net

LAST = 2**32 - 1


def near_the_last_step(tmp_path, **recipe):
    """With inputs of one, the gradient of every weight and of the bias is one."""
    net = Net()
    model = net.save(tmp_path / "m.tflite", net.dense(net.input((1, 40)), 1))
    trainer = quick_trainer(model, tmp_path / "out", loss="mae", batch_size=1, **recipe)
    trainer._library.state[0] = LAST - 2
    return trainer


def descent(trainer):
    zeros = {name: np.zeros_like(values) for name, values in trainer.weights().items()}
    trainer.set_weights(zeros)
    trainer.train(np.ones((1, 40)), [-1.0])
    return -np.concatenate([values.ravel() for values in trainer.weights().values()])


@pytest.mark.parametrize(
    "schedule",
    [
        {"kind": "cosine", "start": 0.1, "end": 0.001, "steps": 100, "warmup": 10},
        {"kind": "polynomial", "start": 0.1, "end": 0.001, "steps": 10**9, "cycle": True},
    ],
)
def test_the_schedule_does_not_start_again(tmp_path, schedule):
    trainer = near_the_last_step(tmp_path, optimizer={"kind": "sgd", "lr": schedule})
    for _ in range(6):
        assert descent(trainer)[-1] == pytest.approx(Schedule(**schedule).rate_at(LAST), rel=1e-5)
    assert trainer.step == LAST


def test_adam_does_not_correct_its_bias_again(tmp_path):
    trainer = near_the_last_step(tmp_path, optimizer="adam", lr=1.0)
    for count in range(1, 7):
        assert descent(trainer)[-1] == pytest.approx((1 - 0.9**count) / (1 - 0.999**count) ** 0.5, rel=1e-4)


def test_dropout_keeps_changing_and_resumes_exactly(tmp_path):
    trainer = near_the_last_step(tmp_path, optimizer="sgd", dropout={"0": 0.5})
    assert len({descent(trainer).tobytes() for _ in range(6)}) == 6
    trainer.save(tmp_path / "checkpoint")
    expected = descent(trainer)
    trainer.reset()
    trainer.load(tmp_path / "checkpoint")
    assert np.array_equal(descent(trainer), expected)
