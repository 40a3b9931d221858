"""Each kernel that trains quantised layers, alone: its values, its units, and the cycles and stack that it declares."""

import numpy as np
import pytest

from gradlet.ir import (
    Graph,
)
from gradlet.ir.execute import execute
from gradlet.kernels.int8.packed import Packed
from gradlet.ops.rounding import StoreRounded
from support import needs
from support.int8_training_nodes import nodes
from support.kernel_runs import Run, as_packed, play


def is_gradient(tensor):
    return tensor.dtype == "float32" or isinstance(tensor, Packed)


def descends(node):
    return bool(node.epilogue.onto and node.epilogue.find(StoreRounded))


def feed_of(node, case):
    """Sparse gradients, or those that cost the most cycles and give the largest sums."""
    rng, feed = np.random.default_rng(1), {}
    for tensor in node.reads:
        if tensor.dtype == "bits":
            values = rng.random(tensor.shape) < (0.4 if case == "sparse" else 1)
        elif tensor.name == "rates":
            values = np.float32([{"sparse": -1e-3, "worst": -1e6, "growing": -1e-9}[case], 0.5, 0.25])[: tensor.size]
        elif is_gradient(tensor) and case == "sparse":
            live = (rng.random(tensor.shape) < 0.6) & (np.arange(tensor.shape[-1]) % 3 != 1)
            values = np.abs if tensor.name == "moment" else np.asarray
            values = values(np.where(live, rng.normal(size=tensor.shape), 0)).astype("f")
        elif isinstance(tensor, Packed) and case == "growing":
            values = np.geomspace(1e-3, 1e3, tensor.size, dtype="f").reshape(tensor.shape)
        elif is_gradient(tensor):
            values = np.ones(tensor.shape, "f")
        else:
            low, high = max(np.iinfo(tensor.dtype).min + 1, -300), min(np.iinfo(tensor.dtype).max, 300)
            values = rng.integers(low if case == "sparse" else high, high + 1, tensor.shape).astype(tensor.dtype)
        feed[tensor] = as_packed(tensor, values) if isinstance(tensor, Packed) else values
    return feed


def assert_right(name, run):
    expected = execute(Graph(tuple(run.feed), run.node.outputs, (run.node,)), run.feed)
    for tensor, found in zip(run.node.outputs, run.outputs, strict=True):
        error = np.abs(found.astype(float) - expected[tensor])
        if is_gradient(tensor):
            assert error.max() <= 2e-4 * np.abs(expected[tensor]).max(), name
        else:
            # A step within rounding of the random threshold may go either way.
            assert error.max() <= descends(run.node) and error.mean() < 0.01, name


def runs_of(chunk):
    cases = ("sparse", "worst", "growing")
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


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m0plus"])
def test_other_cores(tmp_path, target):
    needs.qemu()
    runs = runs_of(3)
    play(list(runs.values()), target, tmp_path, True)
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
