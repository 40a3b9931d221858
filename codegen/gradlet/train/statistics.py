"""The running statistics in the state, and the nodes that every kind of them shares."""

from collections.abc import Iterator

from gradlet import ops
from gradlet.ir import Builder, Shape, Tensor, constant
from gradlet.ops.compose import apply
from gradlet.ops.groups import FEATURES
from gradlet.ops.least_squares import factor_size
from gradlet.select.job import Job
from gradlet.train.glitches import LARGEST_VALUE
from gradlet.train.state import State

MOMENTS = ("count", "origin", "mean", "variance")
_NOTED_SCORES = 64
_LARGEST_LEAP, _EARLY_SAMPLES = 256, 8
"""Once there have been that many samples, one that is so many times the largest is a glitch."""


def plan_statistics(job: Job) -> dict[str, Tensor]:
    """By their names in the struct. They start as zeros."""
    counters = {name: Tensor(name, (1,), "uint32") for name in _counters(job)}
    return counters | {name: Tensor(name, shape) for name, shape in _shapes(job)}


def _counters(job: Job) -> Iterator[str]:
    if job.recipe.is_one_pass:
        yield from ("samples", "unsolved")
    if job.recipe.calibrate:
        yield from ("observations", "unapplied")


def _shapes(job: Job) -> Iterator[tuple[str, Shape]]:
    recipe, edited = job.recipe, job.edited
    if groups := edited.groups:
        yield from (("peak", (1,)), ("counts", (groups.count,)), ("origin", (groups.size,)))
        yield from (("means", (groups.count, groups.size)), ("scatter", (groups.triangle,)))
        if groups.capacity:
            yield "kept", (groups.capacity, FEATURES + groups.size)
    elif edited.features:
        size, values = edited.features.size, job.model.graph.outputs[0].size
        yield from (("peak", (1,)), ("target_peak", (1,)), ("count", (1,)), ("origin", (size + values,)))
        yield from (("means", (size + values,)), ("factor", (factor_size(size, values),)))
    elif recipe.novelty:
        yield "notes", (_NOTED_SCORES, 2)
    for scaling in edited.scalings:
        yield f"seen_{scaling.stem}_peak", (1,)
        yield from ((f"seen_{scaling.stem}_{name}", (1,) if name == "count" else scaling.shape) for name in MOMENTS)
    if recipe.calibrate == "align":
        yield from (("misfit_now", (1,)), ("misfit_aligned", (1,)))


def assign(builder: Builder, destination: Tensor, value: Tensor) -> None:
    builder.add_many(ops.Store(), destination, value)


def check_positive(builder: Builder, x: Tensor, least: float = 0) -> None:
    """Refuses with NO_FIT unless x is above that."""
    builder.add_many(ops.Check("NO_FIT", range(1, 2)), apply(builder, "less", least, x))


def check_glitch(builder: Builder, x: Tensor, peak: Tensor, samples: Tensor, state: State) -> Tensor:
    """Statistics never forget, so one huge sample would ruin them. Gives the new peak, which is 1 at the least."""
    early_gain = _LARGEST_LEAP / LARGEST_VALUE
    leap = ops.Demand(ops.Tolerance(1 / _LARGEST_LEAP, early_steps=_EARLY_SAMPLES, early_gain=early_gain), 1.0)
    builder.add_many(ops.Check("NOT_FINITE", limit=LARGEST_VALUE), x)
    size = builder.add(ops.Demand(ops.Tolerance(1.0), 1.0), constant([1.0]), samples, state.rate_scale, x)
    demand = builder.add(leap, constant([1.0]), samples, state.rate_scale, size)
    builder.add_many(ops.CheckDemand("NOT_FINITE"), demand, peak)
    return apply(builder, "maximum", peak, size)
