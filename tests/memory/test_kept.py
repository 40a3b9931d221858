"""What the forward pass keeps for the backward pass, with no limit set."""

import pytest

from gradlet import pipeline
from gradlet.ops.elementwise import Mask
from gradlet.schedule.calls import calls
from support.compiled import design_of
from support.plans import SGD, chain
from support.tflite_files import Net

ACTIVATION = 12 * 5 * 8 * 4


def plan_of(model, **options):
    return pipeline.place(design_of(model, **options))


def masks(plan):
    return [call for call, _ in calls(plan.routines["train"].steps) if isinstance(call.node.op, Mask)]


def kept_bytes(plan):
    """Written by the forward pass and read by the backward pass."""
    written, kept = set(), set()
    for call, _ in calls(plan.routines["train"].steps):
        if call.node.phase == "forward":
            written.update(view.buffer for view in call.writes.values() if view.buffer.space == "arena")
        else:
            kept.update(written.intersection(view.buffer for view in call.reads.values()))
    return sum(buffer.nbytes for buffer in kept)


@pytest.mark.parametrize("int8", [False, True])
def test_biases_keep_a_bit_for_each_activation(tmp_path, int8):
    short, long = (plan_of(chain(tmp_path / f"{n}.tflite", n, int8), train="all:bias", **SGD) for n in (6, 16))
    assert long.arena_bytes - short.arena_bytes == 10 * ACTIVATION // 32


def test_no_mask_is_made_that_does_not_lower_the_peak(tmp_path):
    net = Net()
    x = net.conv(net.conv(net.input((1, 16, 16, 3)), 32), 4, stride=4)
    x = net.conv(net.conv(x, 4, activation="relu"), 4, activation="relu")
    model = net.save(tmp_path / "model.tflite", net.softmax(net.dense(x, 3)))
    assert not masks(plan_of(model, train="2-4:bias", **SGD))
    assert masks(plan_of(chain(tmp_path / "chain.tflite"), train="all:bias", **SGD))


def test_a_max_pool_keeps_an_index_for_each_window(tmp_path):
    net = Net()
    x = net.max_pool(net.conv(net.input((1, 16, 16, 1)), 8), 4)
    model = net.save(tmp_path / "model.tflite", net.softmax(net.dense(x, 3)))
    assert kept_bytes(plan_of(model, train="0", **SGD)) == 4 * 4 * 8 + 3 * 4


@pytest.mark.parametrize("flat", [False, True])
def test_a_weight_slice_keeps_only_its_channels(tmp_path, flat):
    net = Net()
    x = net.conv(net.input((1, 8, 8, 1)), 16)
    x = net.dense(x, 600) if flat else net.conv(x, 16, size=1)
    model = net.save(tmp_path / "model.tflite", net.softmax(net.dense(net.dense(x, 900), 3)))
    assert kept_bytes(plan_of(model, train="1:in[4:8]", **SGD)) == (4 if flat else 8 * 8 * 4) * 4 + 3 * 4


def test_gradients_overwrite_the_activations_that_they_replace(tmp_path):
    """Where weight gradients accumulate, they go first, and the input gradient then takes the input's place."""
    plan = plan_of(chain(tmp_path / "model.tflite", 8), batch_size=2)
    assert plan.arena_bytes < 9.2 * ACTIVATION
