"""`calibrate`: `observe` gathers each channel's mean and variance, and a flush turns them into offsets and gains.

Standardising rests on every sample since init. Aligning goes in rounds, since drift goes on. It keeps no sample: each
is run as it stands and as the samples before it would align it, and a round counts if that fits the factory better.
"""

from collections.abc import Mapping, Sequence

from gradlet import ops
from gradlet.ir import Builder, Graph, Node, Phase, Tensor, constant
from gradlet.ops.compose import apply, reshape, to_float
from gradlet.ops.groups import MOST_SAMPLES
from gradlet.passes.rewrite import copied
from gradlet.select.calibration import SAMPLES, Scaling
from gradlet.select.job import Job
from gradlet.train.checks import with_index_checks
from gradlet.train.state import State
from gradlet.train.statistics import MOMENTS, assign, check_glitch, check_positive

_FIRST_JUDGED, _SHORTEST_ROUND = 4, 12
_WANTED_MISFIT = 0.85
"""As a share of the misfit without aligning. A stream that merely lacks some classes stays above it."""
_LEAST_VARIANCE, _LARGEST_ALIGNING_GAIN = 1e-30, 1e4
_WORST_MISFIT = 2.0


def _moments(state: State, scaling: Scaling) -> list[Tensor]:
    return [state.statistics[f"seen_{scaling.stem}_{name}"] for name in MOMENTS]


def standardized(builder: Builder, target: Tensor, scaling: Scaling, state: State) -> Tensor:
    offset, gain = (reshape(builder, state.variable(key), scaling.shape) for key in (scaling.offset, scaling.gain))
    return apply(builder, "mul", apply(builder, "sub", target, offset), gain)


def check_calibrated(builder: Builder, job: Job, state: State) -> None:
    """What is learned in raw units would be lost at the first flush that standardises them."""
    if job.recipe.calibrate == "standardize" and job.edited.scalings:
        check_positive(builder, state.variable(SAMPLES))


def observe(job: Job, state: State, given: Mapping[Scaling, Tensor], misfit: Graph | None) -> list[Node]:
    """`misfit` leads from the inputs to the features' distance from the factory's classes."""
    builder, named, updates = Builder(job.edited.calibration), state.statistics, {}
    real = {scaling: to_float(builder, x) for scaling, x in given.items()}
    for scaling, x in real.items():
        peak = named[f"seen_{scaling.stem}_peak"]
        updates[peak] = check_glitch(builder, x, peak, named["observations"], state)
    if misfit:
        updates |= _judged(builder, job, state, misfit)
    for scaling, x in real.items():
        updates |= _with_sample(builder, _moments(state, scaling), reshape(builder, x, scaling.scaled.shape))
    builder.phase = Phase.UPDATE
    for statistic, value in updates.items():
        assign(builder, statistic, value)
    for counter in ("observations", "unapplied"):
        builder.add_many(ops.Count(1), named[counter])
    return builder.nodes


def _with_sample(builder: Builder, moments: Sequence[Tensor], x: Tensor) -> dict[Tensor, Tensor]:
    """By Welford's rule, from the first sample as the origin. A count of 0 starts afresh."""
    count, origin, mean, variance = moments
    axes = tuple(axis for axis, extent in enumerate(origin.shape) if extent < x.shape[axis])

    def average(values: Tensor) -> Tensor:
        return builder.add(ops.Reduce("mean", axes, True), values) if axes else values

    def moved(old: Tensor, towards: Tensor) -> Tensor:
        return apply(builder, "add", old, apply(builder, "div", apply(builder, "sub", towards, old), new_count))

    is_begun = apply(builder, "less", 0, count)
    new_count = apply(builder, "minimum", apply(builder, "add", count, 1), MOST_SAMPLES)
    new_origin = apply(builder, "where", is_begun, origin, average(x))
    old_mean, old_variance = (apply(builder, "where", is_begun, each, 0) for each in (mean, variance))
    x = apply(builder, "sub", x, new_origin)
    new_mean = moved(old_mean, own_mean := average(x))
    # The gaps to the old and the new mean, and the spread inside the sample.
    square = apply(builder, "mul", apply(builder, "sub", own_mean, old_mean), apply(builder, "sub", own_mean, new_mean))
    if axes:
        square = apply(builder, "add", square, average(apply(builder, "squared_difference", x, own_mean)))
    return {count: new_count, origin: new_origin, mean: new_mean, variance: moved(old_variance, square)}


def _offset_and_gain(builder: Builder, job: Job, state: State, scaling: Scaling) -> dict[Tensor, Tensor]:
    """As the moments so far would have them. A channel that never varies keeps a gain of 1."""
    _, origin, mean, variance = _moments(state, scaling)
    offset, varies = apply(builder, "add", origin, mean), apply(builder, "less", _LEAST_VARIANCE, variance)
    gain = apply(builder, "rsqrt", apply(builder, "maximum", variance, _LEAST_VARIANCE))
    if job.recipe.calibrate == "align":
        assert job.edited.factory
        means, variances = job.edited.factory.moments[scaling.position].reshape(2, *scaling.shape)
        varies = apply(builder, "less", _LEAST_VARIANCE, apply(builder, "minimum", variance, constant(variances)))
        gain = apply(builder, "minimum", apply(builder, "mul", gain, constant(variances**0.5)), _LARGEST_ALIGNING_GAIN)
    gain = apply(builder, "where", varies, gain, 1)
    if job.recipe.calibrate == "align":
        offset = apply(builder, "sub", offset, apply(builder, "div", constant(means), gain))
    variables = state.variable(scaling.offset), state.variable(scaling.gain)
    return {each: reshape(builder, value, each.shape) for each, value in zip(variables, (offset, gain), strict=True)}


def _judged(builder: Builder, job: Job, state: State, misfit: Graph) -> dict[Tensor, Tensor]:
    aligning: dict[Tensor, Tensor] = {}
    for scaling in job.edited.scalings:
        aligning |= _offset_and_gain(builder, job, state, scaling)
    count, sums = _moments(state, job.edited.scalings[0])[0], {}
    for name, graph in (("misfit_now", misfit), ("misfit_aligned", copied(misfit.reading(aligning), {}))):
        builder.nodes += with_index_checks(graph.nodes)
        value = apply(
            builder, "where", apply(builder, "less", graph.outputs[0], _WORST_MISFIT), *graph.outputs, _WORST_MISFIT
        )
        total = apply(builder, "add", state.statistics[name], value)
        sums[state.statistics[name]] = apply(builder, "where", apply(builder, "less", count, _FIRST_JUDGED), 0, total)
    return sums


def recalibrate(job: Job, state: State) -> list[Node]:
    builder, named, updates = Builder(job.edited.calibration, Phase.UPDATE), state.statistics, {}
    for scaling in job.edited.scalings:
        count = _moments(state, scaling)[0]
        is_due = apply(builder, "less", _SHORTEST_ROUND - 0.5 if job.recipe.calibrate == "align" else 1, count)
        if job.recipe.calibrate == "align":
            updates[count] = apply(builder, "where", is_due, 0, count)
            wanted = apply(builder, "mul", named["misfit_now"], _WANTED_MISFIT)
            is_due = apply(builder, "and", is_due, apply(builder, "less", named["misfit_aligned"], wanted))
        elif scaling is job.edited.scalings[0]:
            check_positive(builder, count, 1)
            updates[state.variable(SAMPLES)] = count
        for variable, value in _offset_and_gain(builder, job, state, scaling).items():
            updates[variable] = apply(builder, "where", reshape(builder, is_due, (1,) * variable.rank), value, variable)
    for destination, value in updates.items():
        assign(builder, destination, value)
    builder.add_many(ops.Count(None), named["unapplied"])
    return builder.nodes
