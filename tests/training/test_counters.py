"""A device that runs for years: the step count and the metrics neither wrap nor stall."""

import numpy as np
import pytest

from gradlet.ops import Schedule
from support.firmware import compiled, run_on_pc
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


LONG_RUN = """
static net_metrics metrics;
static void add(int samples, float loss, int32_t label) {
    const float scores[2] = {1.0f, 0.0f}, value = 0.0f, losses[2] = {loss, loss};
    for (int i = 0; i < samples; i++) net_metrics_add(&metrics, &label, &loss, scores, &value, losses);
    printf("%.8f %.8f %.8f\\n", net_metrics_loss(&metrics, 0), net_metrics_mae(&metrics, 1),
           net_metrics_accuracy(&metrics, 0));
}
int main(void) {
    add(10000000, 1.0f, 0);
    add(10000000, 1.5f, 1);
    metrics.samples = 4290000000u, metrics.correct[0] = 4290000000u;
    add(10000000, 2.25f, 0);
}
"""


@pytest.mark.parametrize("flag", ["-O2", "-Ofast"])
def test_the_metrics_neither_stall_nor_wrap(tmp_path, flag):
    def two_heads(net):
        x = net.input((1, 3))
        return net.softmax(net.dense(x, 2)), net.dense(x, 1)

    folder = compiled(tmp_path, two_heads, loss=[{"kind": "cross_entropy"}, {"kind": "mae"}], train="none")
    found = np.loadtxt(run_on_pc([folder], LONG_RUN, tmp_path, [flag]).splitlines())
    np.testing.assert_allclose(found, [[1, 1, 1], [1.25, 1.25, 0.5], [1.25 + 1 / 430, 1.25 + 1 / 430, 1]], rtol=1e-6)
