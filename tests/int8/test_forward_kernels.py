"""The int8 kernels against the integer reference, to the bit: whole, in pieces and in place; and their claims."""

import numpy as np
import pytest

from gradlet.integer import exact
from support import needs
from support.int8_nodes import PLAIN, TILED
from support.kernel_runs import SANITIZED, Run, assert_within_claims, call_of, play

"""What the 512 B that every plan allows leave for a kernel."""
CONVOLUTIONS = {name: node for name, node in TILED.items() if name.startswith(("pointwise", "conv")) or "rows" in name}
BUILDS = {
    "pc": ("cortex-m4", False, SANITIZED, TILED | PLAIN),
    "pc-helium-twins": ("cortex-m55", False, SANITIZED, TILED),
    "pc-thumb1-twins": ("cortex-m0plus", False, SANITIZED, CONVOLUTIONS),
    "m7": ("cortex-m7", True, [], CONVOLUTIONS),
    "m4": ("cortex-m4", True, [], TILED | PLAIN),
    "m4-unoptimised": ("cortex-m4", True, ["-O0"], TILED),
    "m55": ("cortex-m55", True, [], TILED),
    "m55-unoptimised": ("cortex-m55", True, ["-O0"], TILED),
    "m55-clang": ("cortex-m55", "clang", [], TILED),
    "m0plus": ("cortex-m0plus", True, ["-Os"], TILED | PLAIN),
}


def draw(node, seed):
    rng, feed = np.random.default_rng(seed), {}
    for tensor in node.inputs:
        if tensor.data is not None:
            continue
        if tensor.dtype == "float32":
            # Half steps, give or take the rounding of a float.
            feed[tensor] = np.float32(rng.integers(-300, 300, tensor.shape) / 2 * node.output.quant.scales[0])
        else:
            limits = np.iinfo("int16" if tensor.dtype == "int32" else tensor.dtype)
            feed[tensor] = rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)
    return feed


def runs_of(node, target):
    overlaid = [Run(node, draw(node, 2), 3, x) for x in call_of(node, target).kernel.in_place]
    return [Run(node, draw(node, 0)), Run(node, draw(node, 1), 1), *overlaid]


@pytest.fixture(scope="module", params=BUILDS)
def played(request, tmp_path_factory):
    target, on_qemu, flags, cases = BUILDS[request.param]
    needs.qemu() if on_qemu else needs.tool("gcc")
    runs = {name: runs_of(node, target) for name, node in cases.items()}
    everything = [run for some in runs.values() for run in some]
    return runs, play(everything, target, tmp_path_factory.mktemp(request.param), on_qemu, flags)


def test_results_equal_the_reference(played):
    for name, runs in played[0].items():
        for run in runs:
            (expected,) = exact(run.node, [run.feed.get(tensor, tensor.data) for tensor in run.node.inputs])
            assert len(np.unique(expected)) > 1 or expected.size < 4 or "flat" in name, name
            np.testing.assert_array_equal(run.outputs[0], expected, name)


@pytest.mark.parametrize("played", ["m4"], indirect=True)
def test_cycles_and_stack_are_within_the_claims(played):
    assert_within_claims(*played)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_awkward_layers_still_get_tiled_kernels(target):
    kernels = {name: call_of(node, target).kernel for name, node in TILED.items()}
    assert not [name for name, kernel in kernels.items() if "plain" in kernel.template]
    assert target != "cortex-m4" or all("paired" in kernels[name].template for name in TILED if "paired" in name)
    assert target != "cortex-m55" or all("vector" in kernels[name].template for name in TILED if "lined" in name)
    assert all(
        kernels[name].in_place for name in ("paired", "depthwise", "depthwise-in-blocks", "depthwise-long", "add")
    )
