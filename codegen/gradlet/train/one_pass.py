"""`method = "one_pass"`: training adds a sample to running statistics, and a flush solves them for the head."""

from collections.abc import Sequence

from gradlet import ops
from gradlet.ir import Builder, Node, Phase, Tensor, constant
from gradlet.select.job import Job
from gradlet.train.state import State
from gradlet.train.statistics import assign, check_glitch

_GROUPS, _FACTOR = ("counts", "origin", "means", "scatter", "kept"), ("count", "origin", "means", "factor")


def _statistics(job: Job, state: State) -> list[Tensor]:
    return [state.statistics[name] for name in (_GROUPS if job.edited.groups else _FACTOR) if name in state.statistics]


def add_sample(job: Job, state: State, features: Tensor, targets: Sequence[Tensor]) -> list[Node]:
    builder, groups, named = Builder(job.edited.head, Phase.UPDATE), job.edited.groups, state.statistics
    guarded = {named["peak"]: features} | ({} if groups else {named["target_peak"]: targets[0]})
    peaks = {peak: check_glitch(builder, x, peak, named["samples"], state) for peak, x in guarded.items()}
    builder.add_many(
        ops.AddToGroups(groups) if groups else ops.AddToFactor(), *_statistics(job, state), features, *targets
    )
    for peak, value in peaks.items():
        assign(builder, peak, value)
    for counter in ("samples", "unsolved"):
        builder.add_many(ops.Count(1), named[counter])
    return builder.nodes


def keep_sample(job: Job, state: State, features: Tensor) -> list[Node]:
    """A familiar sample that serves the threshold alone."""
    builder, named = Builder(job.edited.head, Phase.UPDATE), state.statistics
    check_glitch(builder, features, named["peak"], named["samples"], state)
    builder.add_many(ops.KeepSample(), named["kept"], features)
    builder.add_many(ops.Count(1), named["unsolved"])
    return builder.nodes


def solve(job: Job, state: State) -> list[Node]:
    builder, edited = Builder(job.edited.head, Phase.UPDATE), job.edited
    inputs = [*(slots.variable.tensor for slots in state.slots if slots.variable.is_solved), *_statistics(job, state)]
    if edited.groups:
        is_blended = edited.factory and not edited.groups.has_modes
        factory = [constant(edited.factory.packed, "factory")] if edited.factory and is_blended else []
        builder.add_many(ops.FitGroups("NO_FIT", edited.groups, job.recipe.novelty), *inputs, *factory)
    else:
        assert edited.taps
        builder.add_many(ops.FitLeastSquares("NO_FIT", edited.taps.floor), *inputs)
    builder.add_many(ops.Count(None), state.statistics["unsolved"])
    builder.add_many(ops.CountStep(), state.step, state.seed)
    return builder.nodes
