"""The arithmetic of 16x8 models and integer LSTMs: NumPy against LiteRT and real values, and the C against NumPy."""

import os

import numpy as np
import pytest

from gradlet.formats.tflite.reader import read_tflite
from gradlet.integer import exact
from gradlet.ir import ReadOptions
from gradlet.ir.execute import execute, on_real_values
from support import needs
from support.int16_cases import LSTMS, OPERATORS, ShortNet, integer_lstm
from support.int16_nodes import NEAREST, NODES
from support.kernel_runs import SANITIZED, Run, assert_within_claims, call_of, play
from support.tflite_files import Net, run_litert

SEEDS = range(int(os.environ.get("GRADLET_SEEDS", "2")))
BUILDS = {"m4": ("cortex-m4", True, [])}
if os.environ.get("GRADLET_EVERY_BUILD"):
    BUILDS |= {"pc": ("cortex-m4", False, SANITIZED)}
    BUILDS |= {"m4-unoptimised": ("cortex-m4", True, ["-O0"]), "m0plus": ("cortex-m0plus", True, ["-Os"])}
    BUILDS |= {"m55": ("cortex-m55", True, []), "m55-clang": ("cortex-m55", "clang", [])}


def error_against_litert(net, y):
    content, inputs = net.build(y), net.sample()
    graph = read_tflite(content, ReadOptions()).graph
    values = execute(graph, dict(zip(graph.inputs, inputs, strict=True)), exact=exact)
    (theirs,) = run_litert(content, *inputs)
    return np.abs(values[graph.outputs[0]].astype(theirs.dtype).astype(float) - theirs).max()


@pytest.mark.parametrize("name", OPERATORS)
def test_each_16x8_operator_equals_litert(name):
    # LiteRT fills these tables with its platform's float functions, and a faint channel's bias loses its lowest bits.
    allowed = name in ("exp", "gelu", "log", "rsqrt") or name.endswith("faint")
    for net in map(ShortNet, SEEDS):
        assert error_against_litert(net, OPERATORS[name](net)) <= allowed


@pytest.mark.parametrize("name", LSTMS)
def test_each_integer_lstm_equals_litert(name):
    for seed in SEEDS:
        net = Net(seed, int8=True)
        first = integer_lstm(net, net.input((6, 9, 5)), 7, **LSTMS[name])
        assert error_against_litert(net, integer_lstm(net, first, 4) if seed % 2 else first) == 0


def draw(node, seed):
    rng, feed = np.random.default_rng(seed), {}
    for tensor in (x for x in node.inputs if x.data is None):
        if tensor.dtype == "float32":
            feed[tensor] = np.float32(rng.integers(-70000, 70000, tensor.shape) / 2 * node.output.quant.scales[0])
        else:
            limits = np.iinfo("int16" if tensor.dtype == "int32" else tensor.dtype)
            feed[tensor] = rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)
    return feed


def reads_of(node, feed):
    return [feed.get(tensor, tensor.data) for tensor in node.inputs]


@pytest.mark.parametrize("name", [name for name in NEAREST if name != "quantise"])
def test_without_a_runtime_to_follow_results_are_the_nearest(name):
    node = NEAREST[name]
    reads = reads_of(node, draw(node, 0))
    (ours,), (real,) = exact(node, reads), on_real_values(node, reads, np.float64, node.op.evaluate)
    errors = np.abs(ours.astype(int) - real)
    assert errors.max() <= 1 and (errors.mean() < 0.02 or "pool" in name)


def test_ties_are_quantised_to_even_as_in_onnx():
    node = NEAREST["quantise"]
    steps = np.resize(np.float32([0.5, 2.5, -0.5, 4.5]), node.output.shape)
    (stored,) = exact(node, [steps * np.float32(1e-4)])
    assert (stored.reshape(-1)[:4] + 20000).tolist() == [0, 2, 0, 4]


@pytest.fixture(scope="module", params=BUILDS)
def played(request, tmp_path_factory):
    target, on_qemu, flags = BUILDS[request.param]
    needs.qemu() if on_qemu else needs.tool("gcc")
    runs = {}
    for name, node in NODES.items():
        overlaid = [Run(node, draw(node, 2), 3, x) for x in call_of(node, target).kernel.in_place[:1]]
        runs[name] = [Run(node, draw(node, 0)), Run(node, draw(node, 1), 1), *overlaid]
    everything = [run for some in runs.values() for run in some]
    return runs, play(everything, target, tmp_path_factory.mktemp(request.param), on_qemu, flags)


def test_the_c_equals_the_reference(played):
    for name, runs in played[0].items():
        for run in runs:
            (expected,) = exact(run.node, reads_of(run.node, run.feed))
            assert len(np.unique(expected)) > 3, name
            np.testing.assert_array_equal(run.outputs[0], expected, name)


@pytest.mark.parametrize("played", ["m4"], indirect=True)
def test_cycles_and_stack_are_within_the_claims(played):
    assert_within_claims(*played)
