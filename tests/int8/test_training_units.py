"""Each kernel that trains quantised layers, alone: its values, its units, and the cycles and stack that it declares."""

import functools

import numpy as np
import pytest

from gradlet.ir import (
    AddOnto,
    Clamp,
    Epilogue,
    GateBy,
    Graph,
    Node,
    Quantization,
    SaveMask,
    Tensor,
    placeholder,
)
from gradlet.ir.execute import execute
from gradlet.ops.conv import Conv, ConvTranspose, ConvWeightGrad, Depthwise, DepthwiseInputGrad, DepthwiseWeightGrad
from gradlet.ops.elementwise import Convert, Mask
from gradlet.ops.optimizers import Optimizer, Update
from gradlet.ops.rounding import StoreRounded
from gradlet.ops.schedules import Schedule
from gradlet.ops.window import Window
from support import needs
from support.kernel_runs import Run, play

LAYERS = {  # input, output channels, window, groups or None for depthwise
    "pointwise": ((1, 7, 3, 12), 40, Window((1, 1)), 1),
    "ragged": ((1, 3, 1, 7), 300, Window((1, 1)), 1),
    "vector": ((1, 1, 1, 200), 6, Window((1, 1)), 1),
    "strided": ((2, 9, 7, 4), 6, Window((3, 3), (2, 2)).same((9, 7)), 1),
    "grouped": ((1, 1, 270, 6), 4, Window((1, 2), dilation=(1, 3)).same((1, 270)), 2),
    "depthwise": ((1, 17, 16, 3), 3, Window((3, 3)).same((17, 16)), None),
    "depthwise_small": ((2, 4, 4, 8), 8, Window((5, 5)).same((4, 4)), None),
    "depthwise_strided": ((1, 21, 20, 8), 8, Window((3, 4), (2, 1), (1, 2)).same((21, 20)), None),
    "depthwise_long": ((1, 1, 20, 2), 6, Window((1, 13), (1, 2)), None),
}


def coded(name, shape, dtype, scales, zero_point=0, axis=None):
    scales = tuple(np.ravel(scales).astype("f").tolist())
    return Tensor(name, shape, dtype, Quantization(scales, (zero_point,) * len(scales), axis))


def node_of(op, *inputs, steps=(), outputs=None):
    return Node(op, inputs, outputs or op.results(*inputs), epilogue=Epilogue(steps))


def descends(node):
    return bool(node.epilogue.onto and node.epilogue.find(StoreRounded))


@functools.cache
def nodes():
    rng, made = np.random.default_rng(0), {}
    key, rates, factor = Tensor("key", (1,), "uint32"), Tensor("rates", (3,)), Tensor("factor", (1,))
    rate = Tensor("rates", (1,))
    for number, (name, (image, channels, window, groups)) in enumerate(LAYERS.items()):
        x = coded("x", image, "int8", 0.05, -128)
        shape = (channels, *window.size, image[3] // groups) if groups else (1, *window.size, channels)
        weight = coded("w", shape, "int8", rng.uniform(0.001, 0.02, channels), axis=0 if groups else 3)
        if number in (1, 4, 8):
            x, weight = coded("x", image, "uint8", 0.05), coded("w", shape, "uint8", 0.01, 3)
        dy = Tensor("dy", (Conv(window, groups) if groups else Depthwise(window)).shape(x, weight))
        back = ConvTranspose(window, image, groups) if groups else DepthwiseInputGrad(window, image)
        slope = ConvWeightGrad(window, groups) if groups else DepthwiseWeightGrad(window)
        steps = [AddOnto(Tensor("onto", image)), GateBy(Tensor("gate", image, "bits"), (0, 1))]
        made[f"{name} dx"] = node_of(back, dy, weight, steps=steps[number % 2 :])
        made[f"{name} dw"] = node_of(slope, x, dy, steps=[AddOnto(Tensor("onto", shape))] if number % 2 else [])
        rounding = StoreRounded(key, weight.quant, *((0, 255) if weight.dtype == "uint8" else (-127, 127)), number)
        made[f"{name} sgd"] = node_of(
            slope, x, dy, steps=[AddOnto(weight, rate), rounding], outputs=(placeholder(weight),)
        )
    wide = coded("wide", (75,), "int16", 0.5, -128)
    narrowed = coded("y", (75,), "int8", 0.5, -128), Tensor("mask", (75,), "bits")
    for high in (100.0, 127.5):
        steps = [SaveMask((-0.25, high + 0.25)), Clamp((0.0, high))]
        made[f"narrow to {high}"] = node_of(Convert(), wide, steps=steps, outputs=narrowed)
    made["mask"] = node_of(Mask((-0.25, 100.25)), wide)
    for kind, dtype in (("sgd", "int32"), ("adam", "int8"), ("lamb", "int8")):
        weight = coded("w", (4, 3), dtype, [0.01, 0.02, 0.03], axis=1)
        optimizer = Optimizer(kind=kind, lr=Schedule("constant", 1.0), weight_decay=0.1)
        moments = [Tensor("moment", weight.shape) for _ in range(optimizer.moments)]
        op, steps = Update(optimizer, clears=True), [StoreRounded(key, weight.quant, -127, 127, 1)]
        made[kind] = node_of(op, weight, *moments, Tensor("g", weight.shape), factor, rates, steps=steps)
    return made


def feed_of(node, case):
    """Sparse gradients, or those that cost the most cycles and give the largest sums."""
    rng, feed = np.random.default_rng(1), {}
    for tensor in node.reads:
        if tensor.dtype == "bits":
            values = rng.random(tensor.shape) < (0.4 if case == "sparse" else 1)
        elif tensor.name == "rates":
            values = np.float32([-1e-3 if case == "sparse" else -1e6, 0.5, 0.25])[: tensor.size]
        elif tensor.dtype == "float32" and case == "sparse":
            live = (rng.random(tensor.shape) < 0.6) & (np.arange(tensor.shape[-1]) % 3 != 1)
            values = np.abs if tensor.name == "moment" else np.asarray
            values = values(np.where(live, rng.normal(size=tensor.shape), 0)).astype("f")
        elif tensor.dtype == "float32":
            values = np.ones(tensor.shape, "f")
        else:
            low, high = max(np.iinfo(tensor.dtype).min + 1, -300), min(np.iinfo(tensor.dtype).max, 300)
            values = rng.integers(low if case == "sparse" else high, high + 1, tensor.shape).astype(tensor.dtype)
        feed[tensor] = values
    return feed


def assert_right(name, run):
    expected = execute(Graph(tuple(run.feed), run.node.outputs, (run.node,)), run.feed)
    for tensor, found in zip(run.node.outputs, run.outputs, strict=True):
        error = np.abs(found.astype(float) - expected[tensor])
        if tensor.dtype == "float32":
            assert error.max() <= 2e-4 * np.abs(expected[tensor]).max(), name
        else:
            # A step within rounding of the random threshold may go either way.
            assert error.max() <= descends(run.node) and error.mean() < 0.01, name


def runs_of(chunk):
    cases = ("sparse", "worst")
    return {(name, case): Run(node, feed_of(node, case), chunk) for name, node in nodes().items() for case in cases}


def test_any_division_into_units_gives_the_same_right_bits(tmp_path):
    whole, single = runs_of(1 << 30), runs_of(1)
    play([*whole.values(), *single.values()], "portable", tmp_path, False, ["-O0", "-fsanitize=address,undefined"])
    for name, run in whole.items():
        assert_right(name, run)
        assert all(map(np.array_equal, run.outputs, single[name].outputs)), name


def test_declared_cycles_and_stack_hold(tmp_path):
    needs.qemu()
    whole, runs = runs_of(1 << 30), runs_of(1)
    calls = play([*whole.values(), *runs.values()], "cortex-m4", tmp_path, True)
    for name, run in runs.items():
        kernel = calls[run.node].kernel
        assert_right(name, run)
        assert max(run.cycles) <= 130 + kernel.cycles, name
        assert whole[name].stack <= 256 + kernel.stack, name


def test_helium(tmp_path):
    needs.qemu()
    runs = {name: run for name, run in runs_of(3).items() if name[0].startswith(("depthwise_s", "pointwise", "ragged"))}
    calls = play(list(runs.values()), "cortex-m55", tmp_path, True)
    assert sum(call.kernel.template.endswith("quads") for call in calls.values()) == 6
    for name, run in runs.items():
        assert_right(name, run)


@pytest.mark.parametrize("flags", [["-O2"], ["-Ofast"]])
def test_what_is_not_finite_spreads_but_moves_no_weight(tmp_path, flags):
    runs = []
    for name in ("pointwise", "vector", "depthwise_small"):
        for poison in (np.nan, -np.inf):
            for node in (nodes()[f"{name} {kind}"] for kind in ("dx", "dw", "sgd")):
                feed = feed_of(node, "worst")
                next(values for tensor, values in feed.items() if tensor.name == "dy").flat[0] = poison
                runs.append(Run(node, feed))
    play(runs, "portable", tmp_path, False, flags)
    for run in runs:
        if descends(run.node):
            assert np.array_equal(run.outputs[0], run.feed[run.node.epilogue.onto])
        else:
            assert not np.isfinite(run.outputs[0]).all()
