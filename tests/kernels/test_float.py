"""The float kernels against NumPy: whole, in pieces and in place; and their claims about cycles and stack."""

from dataclasses import replace

import numpy as np
import pytest

from gradlet.ir import Clamp, Epilogue, Graph
from gradlet.ir.execute import execute
from gradlet.kernels.f32.products import ProductParams
from gradlet.ops.layer import LayerGrad
from gradlet.ops.window import Window
from support import needs
from support.float_cases import CASES, RELU, convolution, same, update
from support.kernel_runs import SANITIZED, Run, call_of, play

KERNEL_STACK = 320
"""What the 512 B that every plan allows leave for a kernel."""
CALL_CYCLES = 130
"""What time slices allow for a call, besides its units."""
BUILDS = {
    "pc": ("cortex-m4", False, SANITIZED),
    "m4": ("cortex-m4", True, []),
    "m7": ("cortex-m7", True, []),
    "m55": ("cortex-m55", True, []),
    "m55-clang": ("cortex-m55", "clang", ["-Ofast"]),
    "m0plus": ("cortex-m0plus", True, []),
}


def draw(node, seed, is_sparse=False):
    rng, feed = np.random.default_rng(seed), {}
    for tensor in node.reads:
        if tensor.dtype == "float32":
            values = rng.normal(0, 2, tensor.shape).astype(np.float32)
            # Zeros make ties in pools, values on a gate's bound, and terms to skip.
            feed[tensor] = np.where(rng.random(tensor.shape) < 0.5, 0, values) if is_sparse else values
        elif tensor.name == "x":
            feed[tensor] = rng.integers(-9, 9, tensor.shape, tensor.dtype)
        else:
            feed[tensor] = rng.integers(0, 2 if tensor.dtype == "bits" else node.op.window.taps, tensor.shape)
            feed[tensor] = feed[tensor].astype(tensor.dtype.replace("bits", "bool"))
        if tensor.name == "positive":
            feed[tensor] = np.abs(feed[tensor]) + (tensor.size <= 3)
    return feed


def runs_of(node, target):
    full, sparse = draw(node, 0), draw(node, 1, is_sparse=True)
    overlaid = [Run(node, sparse, 3, x) for x in call_of(node, target).kernel.in_place if not node.overwritten]
    return [Run(node, full), Run(node, full, 1), Run(node, sparse), Run(node, sparse, 5), *overlaid]


@pytest.fixture(scope="module", params=BUILDS)
def played(request, tmp_path_factory):
    target, on_qemu, flags = BUILDS[request.param]
    needs.qemu() if on_qemu else needs.tool("gcc")
    if on_qemu == "clang":
        needs.tool("clang")
    # The M7 shares the M4's float kernels, but for those that expect zeros in their input.
    cases = {name: node for name, node in CASES.items() if request.param != "m7" or name.startswith("behind-a-relu")}
    runs = {name: runs_of(node, target) for name, node in cases.items()}
    everything = [run for some in runs.values() for run in some]
    return runs, play(everything, target, tmp_path_factory.mktemp(request.param), on_qemu, flags)


def test_results_match_numpy(played):
    for name, runs in played[0].items():
        for run in runs:
            unclamped = replace(
                run.node, epilogue=Epilogue(step for step in run.node.epilogue if not isinstance(step, Clamp))
            )
            expected, sums = (execute(Graph((), (), (each,)), run.feed) for each in (run.node, unclamped))
            for tensor, found in zip(run.node.outputs, run.outputs, strict=True):
                allowed = 2e-6 * max(np.abs(sums[tensor].astype(float)).max(), 1)
                np.testing.assert_allclose(found, expected[tensor], rtol=0, atol=allowed, err_msg=name)


@pytest.mark.parametrize("played", ["pc"], indirect=True)
def test_the_pcs_vectors_give_the_bits_of_plain_c(played, tmp_path):
    plain = {name: [replace(run) for run in runs] for name, runs in played[0].items()}
    everything = [run for some in plain.values() for run in some]
    play(everything, "cortex-m4", tmp_path, False, ["-O0", "-U__SSE2__", "-U__ARM_NEON"])
    for name, runs in played[0].items():
        for found, expected in zip(runs, plain[name], strict=True):
            assert [each.tobytes() for each in found.outputs] == [each.tobytes() for each in expected.outputs], name


def test_bits_do_not_depend_on_how_units_are_divided(played):
    for name, runs in played[0].items():
        for whole, divided in [runs[:2], *((runs[2], other) for other in runs[3:])]:
            assert [each.tobytes() for each in whole.outputs] == [each.tobytes() for each in divided.outputs], name


@pytest.mark.parametrize("played", ["m4"], indirect=True)
def test_cycles_and_stack_are_within_the_claims(played):
    runs, calls = played
    faults = []
    for name, (whole, singly, sparse, *_) in runs.items():
        kernel = calls[whole.node].kernel
        one, total = max(singly.cycles), max(sum(whole.cycles), sum(sparse.cycles))
        if one > CALL_CYCLES + kernel.cycles or total > CALL_CYCLES + kernel.units * kernel.cycles:
            faults.append(f"{name}: {one} and {total} cycles for 1 and {kernel.units} units of {kernel.cycles}")
        if kernel.cycles > 1000 and kernel.cycles > 1.6 * one:
            faults.append(f"{name}: claims {kernel.cycles} cycles and takes {one}")
        if kernel.cycles > 55_000:
            faults.append(f"{name}: a unit of {kernel.cycles} cycles")
        if whole.stack > KERNEL_STACK + kernel.stack:
            faults.append(f"{name}: {whole.stack} B of stack")
    assert not faults, "\n".join(faults)


def test_gradients_pass_over_zeros_only_where_they_expect_them():
    for node in CASES.values():
        params = call_of(node, "cortex-m4").kernel.params
        if isinstance(params, ProductParams) and params.tiling.skips:
            assert isinstance(node.op, LayerGrad) and node.op.density < 1
    assert call_of(CASES["pointwise-dw"], "cortex-m4").kernel.params.tiling.skips
    assert call_of(CASES["behind-a-relu"], "cortex-m7").kernel.params.tiling.skips


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_a_strip_of_rows_has_the_bits_of_the_whole_image(target, tmp_path):
    needs.qemu()
    runs, whole, strip = [], same((7, 6), (3, 3)), Window((3, 3), padding=((0, 0), (1, 1)))
    for groups in (1, None):
        nodes = [
            convolution((1, rows, 6, 9), 9, window, groups, clamp=RELU)[""] for rows, window in ((7, whole), (3, strip))
        ]
        x, *constants = draw(nodes[0], 0).values()
        padded = np.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0)))
        for each, image in [(nodes[0], x), *((nodes[1], padded[:, top : top + 3]) for top in range(7))]:
            runs.append(Run(each, dict(zip(each.inputs, (image, *constants), strict=True))))
    play(runs, target, tmp_path, on_qemu=True)
    for first, *rows in (runs[:8], runs[8:]):
        assert first.outputs[0].tobytes() == b"".join(run.outputs[0].tobytes() for run in rows)


@pytest.mark.parametrize(("target", "on_qemu"), [("portable", False), ("cortex-m55", True)])
def test_adam_is_accurate_at_every_size_of_gradient(target, on_qemu, tmp_path):
    """Helium takes its roots and quotients by Newton's steps."""
    needs.qemu() if on_qemu else needs.tool("gcc")
    gradients = np.float32([0, *np.geomspace(1e-30, 1e18, 400)])
    adam = update(gradients.size, False, kind="adam")
    zeros = np.zeros_like(gradients)
    values = zeros, zeros, zeros, gradients, np.float32([1]), np.float32([-1, 0.1, 0.001])
    run = Run(adam, dict(zip(adam.inputs, values, strict=True)))
    play([run], target, tmp_path, on_qemu)
    np.testing.assert_allclose(run.outputs[0], -gradients / (gradients + 1e-8), rtol=1e-6)
