"""Channels with weights that are all zero: which of them cost no work, and that no result shows it."""

import numpy as np
import pytest

import gradlet
from gradlet import pipeline
from gradlet.ops import Conv
from gradlet.schedule.calls import calls
from support.compiled import design_of, failures_of
from support.tflite_files import Net


class Decayed(Net):
    """The weights named in `dead` are zero in those output channels."""

    def __init__(self, **dead):
        super().__init__(1, int8=True)
        self.dead = {f"{name}/weight": channels for name, channels in dead.items()}

    def constant(self, values, quant=None, name=None):
        if name in self.dead:
            np.moveaxis(values, quant[2], 0)[self.dead[name]] = 0
        return super().constant(values, quant, name)


MOST = [channel for channel in range(24) if channel % 4]
BEHIND = {
    "pointwise": (lambda net, x: net.conv(x, 5, 1), 8),
    "unpadded window": (lambda net, x: net.conv(x, 5, 3, padding="valid", bias=False), 8),
    "unpadded depthwise": (lambda net, x: net.conv(net.depthwise(x, padding="valid"), 5, 1), 8),
    "pools": (lambda net, x: net.dense(net.reshape(net.average_pool(net.max_pool(x), 3), (1, 24)), 5), 8),
    # Only the channels that the ReLU holds at zero look like their padding.
    "padded window": (lambda net, x: net.conv(x, 5, 3), 16),
    "padded depthwise": (lambda net, x: net.conv(net.depthwise(x), 5, 1), 16),
    "two readers": (lambda net, x: net.add(x, net.conv(x, 24, 1)), 24),
    "multiplier": (lambda net, x: net.conv(net.depthwise(x, 2), 5, 1), 24),
    "flattened": (lambda net, x: net.dense(x, 5), 24),
    "output": (lambda net, x: x, 24),
}


def widths(model, program="predict", **options):
    steps = pipeline.place(design_of(model, **options)).routines[program].steps
    return [call.node.output.shape[-1] for call, _ in calls(steps) if isinstance(call.node.op, Conv)]


@pytest.mark.parametrize("behind", BEHIND)
def test_constant_channels_go_where_no_result_changes(tmp_path, behind):
    net, (rest, width) = Decayed(first=MOST), BEHIND[behind]
    y = rest(net, net.conv(net.input((1, 6, 6, 3)), 24, activation="relu", name="first"))
    model = net.save(tmp_path / "model.tflite", y)
    assert widths(model, train="none")[0] == width
    gradlet.compile(model, tmp_path / "out", train="none")
    assert not failures_of(tmp_path / "out")


@pytest.mark.parametrize("train, expected", [("head", [8, 8]), ("last", [8, 24]), ("first", [24, 24])])
def test_only_layers_ahead_of_all_that_learns_are_narrowed(tmp_path, train, expected):
    net = Decayed(spatial=MOST, second=MOST)
    x = net.depthwise(net.conv(net.input((1, 6, 6, 3)), 24, name="first"), name="spatial")
    x = net.conv(net.conv(x, 24, 1, activation="relu", name="second"), 4, 1, name="last")
    model = net.save(tmp_path / "model.tflite", net.softmax(net.dense(x, 3, name="head")))
    train = str(["first", "spatial", "second", "last", "head"].index(train))
    assert widths(model, train=train)[:2] == widths(model, "train", train=train)[:2] == expected
    gradlet.compile(model, tmp_path / "out", train=train)
    assert not failures_of(tmp_path / "out")
