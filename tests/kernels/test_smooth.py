"""The smooth functions: their errors as docs/kernels.md states them, infinity and NaN, and their cycles."""

import numpy as np
import pytest

from gradlet.ir import Tensor
from gradlet.kernels.f32.lanewise import LANE_CYCLES
from gradlet.ops.elementwise import FUNCTIONS, Map
from gradlet.ops.reduce import Softmax, SoftmaxGrad
from support import needs
from support.float_cases import node
from support.kernel_runs import SANITIZED, Run, play

BIT = 2.0**-23
CALL_CYCLES = 130
"""What time slices allow for a call, besides its units."""
BUILDS = {
    "pc": ("cortex-m4", False, SANITIZED),
    "pc-fast": ("cortex-m4", False, ["-Ofast"]),
    "m4": ("cortex-m4", True, []),
    "m55": ("cortex-m55", True, []),
    "m55-clang": ("cortex-m55", "clang", ["-Ofast"]),
    "m0plus": ("cortex-m0plus", True, []),
}
ERRORS = {
    "exp": lambda x, y: 1.5 * y,
    "sigmoid": lambda x, y: np.minimum(1, (2 + abs(x)) * y),
    "tanh": lambda x, y: 3 * abs(y),
    "erf": lambda x, y: 3 * abs(y),
    "elu": lambda x, y: 3 * abs(y),
    "gelu": lambda x, y: 1.5 * abs(x),
    "gelu_tanh": lambda x, y: 1.5 * abs(x),
    "hard_swish": lambda x, y: 1.5 * abs(x),
    "erf_grad": lambda x, y: 2,
    "elu_grad": lambda x, y: 2,
    "softplus_grad": lambda x, y: 2,
    "gelu_grad": lambda x, y: 2,
    "gelu_tanh_grad": lambda x, y: 2,
    "hard_swish_grad": lambda x, y: 2,
}
"""In last bits of 1, for an operand x and an exact result y."""
LIMITS = {"exp": (0, np.inf), "sigmoid": (0, 1), "tanh": (-1, 1), "erf": (-1, 1), "gelu_grad": (0, 1)}
LIMITS |= {"gelu_tanh_grad": (0, 1), "hard_swish_grad": (0, 1), "erf_grad": (0, 0)}
SIZES = np.concatenate([np.linspace(0, 8, 3001), np.linspace(8, 88.72, 700), np.geomspace(1e-30, 1e12, 500)])
NUMBERS = np.float32([*SIZES, *-SIZES])
NANS = np.uint32([0x7FC00000, 0xFFC00000, 0xFFFFFFFF, 0x7FC001AB]).view(np.float32)
EXTREMES = np.float32([-np.inf, np.inf, -3e38, 3e38, *NANS])


def run_of(function, values):
    """A gradient's is of a dy of 1."""
    operands = [np.ones_like(values)] * function.endswith("_grad") + [values]
    each = node(Map(function, (1.0,) * function.startswith("elu")), *(Tensor("x", values.shape) for _ in operands))
    return Run(each, dict(zip(each.inputs, operands, strict=True)))


@pytest.fixture(scope="module", params=BUILDS)
def results(request, tmp_path_factory):
    target, on_qemu, flags = BUILDS[request.param]
    needs.qemu() if on_qemu else needs.tool("gcc")
    if on_qemu == "clang":
        needs.tool("clang")
    runs = {function: run_of(function, np.float32([*NUMBERS, *EXTREMES])) for function in ERRORS}
    play(list(runs.values()), target, tmp_path_factory.mktemp(request.param), on_qemu, flags)
    return {function: np.split(run.outputs[0], [NUMBERS.size]) for function, run in runs.items()}, flags


@pytest.mark.parametrize("function", ERRORS)
def test_the_error_is_as_stated(results, function):
    run, found = run_of(function, NUMBERS.astype(float)), results[0][function][0]
    with np.errstate(over="ignore"):
        exact = FUNCTIONS[function].reference(*run.feed.values(), *run.node.op.constants)
    fits = exact <= np.finfo(np.float32).max
    x, exact = NUMBERS[fits], exact[fits]
    allowed = BIT * ERRORS[function](x, exact) + 2.0**-124
    if function == "exp" and "-Ofast" in results[1]:
        # The compiler may join the two parts of log 2, and double the power of two until it overflows.
        allowed *= np.where(x < 88.3, 1 + abs(x), np.inf)
    assert (abs(found[fits] - exact) <= allowed).all()
    assert (found[~fits] == np.inf).all()


def test_bounded_functions_stay_within_their_bounds(results):
    for function in ("exp", "sigmoid", "tanh", "erf"):
        found, (low, high) = results[0][function][0], LIMITS[function]
        assert low <= found.min() and found.max() <= high, function


def test_the_limits_are_exact(results):
    for function, limits in LIMITS.items():
        assert list(results[0][function][1][:4]) == [*limits, *limits], function


@pytest.mark.parametrize("results", ["pc", "m4", "m55", "m0plus"], indirect=True)
def test_a_nan_stays_one(results):
    for function, (_, extremes) in results[0].items():
        assert np.isnan(extremes[4:]).all(), function


@pytest.mark.parametrize("build", ["pc", "m4", "m55"])
def test_quads_give_the_bits_of_single_floats_within_their_cycles(build, tmp_path):
    """A strip of rows may be too short for quads where the whole is not. Large operands take the longest."""
    target, on_qemu, flags = BUILDS[build]
    needs.qemu() if on_qemu else needs.tool("gcc")
    rng, runs = np.random.default_rng(0), []
    for function in sorted(set(LANE_CYCLES) - {"copy"}):
        count = len(FUNCTIONS[function].rules)
        long, short = (node(Map(function), *[(size,)] * count) for size in (200, 7))
        for spread in (2, 2000):
            values = np.float32(rng.normal(0, spread, (count, 200)))
            runs.append(Run(long, dict(zip(long.inputs, values, strict=True))))
            runs.append(Run(short, dict(zip(short.inputs, values[:, :7], strict=True))))
    calls = play(runs, target, tmp_path, on_qemu, flags)
    for whole, strip in zip(runs[::2], runs[1::2], strict=True):
        assert [calls[run.node].kernel.template for run in (whole, strip)] == ["f32/lanewise", "generic/elementwise"]
        assert whole.outputs[0][:7].tobytes() == strip.outputs[0].tobytes(), whole.node.op
    assert not overrun(runs, calls)


def overrun(runs, calls):
    claims = [(run, calls[run.node].kernel) for run in runs]
    return [(run.node.op, run.cycles) for run, k in claims if sum(run.cycles) > CALL_CYCLES + k.units * k.cycles]


@pytest.mark.parametrize("build", ["pc", "m4", "m55"])
def test_softmax_gives_masked_places_nothing_and_shows_a_nan(build, tmp_path):
    target, on_qemu, flags = BUILDS[build]
    needs.qemu() if on_qemu else needs.tool("gcc")
    rows = np.float32(np.random.default_rng(0).normal(-500, 3, (5, 103)))
    rows[1, 2:] = rows[2, :-1] = -np.inf
    rows[3, 5] = rows[4, -1] = np.nan
    shifted = rows[:3].astype(float) - rows[:3].max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    plain, log = (node(Softmax(log=each), rows.shape) for each in (False, True))
    back = node(SoftmaxGrad(log=True), logs.shape, logs.shape)
    runs = [Run(each, {each.inputs[0]: rows}) for each in (plain, log)]
    runs.append(Run(back, dict(zip(back.inputs, np.float32([np.ones_like(logs), logs]), strict=True))))
    calls = play(runs, target, tmp_path, on_qemu, flags)
    found, found_logs, slopes = (run.outputs[0] for run in runs)
    allowed = BIT * (4 + np.minimum(-shifted, 100)) * np.exp(logs)
    assert (abs(found[:3] - np.exp(logs)) <= allowed).all()
    assert np.isnan(found[3:]).all()
    np.testing.assert_allclose(found_logs[:3], logs, rtol=2 * BIT, atol=2 * BIT)
    np.testing.assert_allclose(slopes, 1 - 103 * np.exp(logs), atol=103 * 2 * BIT)
    assert not overrun(runs, calls)
