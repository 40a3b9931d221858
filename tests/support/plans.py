"""Planning a test model in several ways, and running each plan's C for its exact bytes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from gradlet import pipeline
from gradlet.artifact.folder import open_folder, write_folder
from gradlet.memory.lifetimes import lifetimes
from gradlet.memory.plan import TooLittleRam
from gradlet.ops.rows import RowLoop
from gradlet.reference.runner import Reference
from gradlet.reference.samples import draw_sample
from gradlet.schedule.calls import Repeat, calls
from gradlet.tools.players import host_player
from gradlet.tools.script import Script
from support.tflite_files import Net

SGD = {"optimizer": "sgd", "batch_size": 1}


def plan_within(design, ram):
    return pipeline.place(replace(design, job=replace(design.job, recipe=replace(design.recipe, ram=ram))))


def smallest_ram(design):
    with pytest.raises(TooLittleRam) as refusal:
        plan_within(design, 1)
    return refusal.value.smallest


def recomputed(plan):
    return [call.node for call, _ in calls(plan.routines["train"].steps) if call.node.phase == "recompute"]


def row_loops(plan, routine):
    steps = plan.routines[routine].steps
    return [step for step in steps if isinstance(step, Repeat) and isinstance(step.node.op, RowLoop)]


def results_of(design, plan, model, out, flags=("-O0",), player=host_player):
    """Every byte that a few calls give. The player fills the arena with NaN before each."""
    write_folder(out, pipeline.emit(pipeline.link(design, plan, model)))
    folder, rng = open_folder(out), np.random.default_rng(0)
    script, reference = Script(folder), Reference(design)
    script.add("init")
    for _ in range(2):
        sample = draw_sample(reference, rng)
        for command in ("train", "evaluate"):
            if command in design.programs:
                script.add(command, *sample)
        script.add("predict", *sample[: len(folder.inputs)])
    if design.state.trained:
        script.add("weights")
    with player(folder, flags) as play:
        play(script)
    assert not any(reply.status for reply in script.replies)
    assert all(np.isfinite(array).all() for reply in script.replies for array in reply.arrays)
    return [array.tobytes() for reply in script.replies for array in reply.arrays]


def chain(path, layers=8, int8=False, channels=8):
    """Equal activations, as in a keyword spotter."""
    net = Net(int8=int8)
    x = net.conv(net.input((1, 12, 5, 1)), channels, activation="relu")
    for _ in range(layers // 2):
        x = net.conv(net.depthwise(x, activation="relu"), channels, size=1, activation="relu")
    return net.save(path, net.softmax(net.dense(net.mean(x), 3)))


def funnel(path, int8=False, height=37):
    """Wide early layers, with a skip connection, explicit padding, dilation and pools."""
    net = Net(int8=int8)
    x = net.conv(net.input((1, height, 7, 3)), 3, activation="relu6")
    wide = net.depthwise(net.conv(x, 13, size=1, activation="relu6"), dilation=2)
    x = net.conv(net.add(net.conv(wide, 3, size=1), x), 11)
    x = net.depthwise(net.pad(net.max_pool(x, 3, 1, "same"), [[0, 0], [2, 1], [1, 1], [0, 0]]), 1, 3, 2, "valid")
    x = net.conv(net.average_pool(x), 2, size=1, stride=2)
    return net.save(path, net.softmax(net.dense(x, 3)))


def signal(path):
    """1-D convolutions as Keras exports them, on an input that has its channels first."""
    net = Net()
    x = net.transpose(net.input((1, 3, 200)), (0, 2, 1))
    for channels, stride in ((9, 1), (7, 2), (2, 3)):
        y = net.conv(net.reshape(x, (1, 1, *x.shape[1:])), channels, (1, 5), (1, stride), activation="relu")
        x = net.tanh(net.mul(net.reshape(y, (1, *y.shape[2:])), net.weight(*y.shape[2:])))
    return net.save(path, net.softmax(net.dense(x, 3)))


def unpacked(routine):
    """With no two buffers sharing a byte."""
    spans = lifetimes(routine.steps)
    *starts, end = 0, *itertools.accumulate(interval.nbytes for interval in spans.values())
    return replace(routine, offsets=dict(zip(spans, starts, strict=True)), arena_bytes=end)


def plan_without_reuse(design):
    plan = pipeline.place(design)
    routines = {name: unpacked(routine) for name, routine in plan.routines.items()}
    arena_bytes = max(plan.arena_bytes, *(routine.arena_bytes for routine in routines.values()))
    return replace(plan, routines=routines, arena_bytes=arena_bytes)
