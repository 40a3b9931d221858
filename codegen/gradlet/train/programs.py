"""The differentiate stage: one graph for each thing that the generated C can be asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Tensor
from gradlet.recipe import Recipe
from gradlet.select.job import Job
from gradlet.train import one_pass, streams
from gradlet.train.checks import finite_checks, with_index_checks, with_nan_checks
from gradlet.train.descent import descent_program
from gradlet.train.features import FeatureCut, cut_at_features
from gradlet.train.forward import (
    Arguments,
    Program,
    checked_forward,
    for_prediction,
    predict_program,
    probed,
    program_of,
    with_losses,
    without_probes,
)
from gradlet.train.spares import add_description
from gradlet.train.state import State
from gradlet.train.updates import apply_accumulated
from gradlet.train.watching import watching_programs

__all__ = ["Arguments", "Design", "Program", "build_programs"]


@dataclass(frozen=True, eq=False)
class Design:
    """What the generated C must compute, before any kernel is chosen. The NumPy reference runs these programs."""

    job: Job
    state: State
    programs: Mapping[str, Program]
    cut: FeatureCut | None
    """Where cached features are taken, if the recipe has a use for them."""

    @property
    def recipe(self) -> Recipe:
        return self.job.recipe


def build_programs(job: Job, network: Graph, state: State) -> tuple[dict[str, Program], FeatureCut | None]:
    """`network` is the job's graph, simplified, with the variables as its last inputs."""
    count = len(job.model.graph.inputs)
    inputs = _arguments("input", network.inputs[:count])
    network = network.reading(dict(zip(network.inputs, inputs, strict=False)))
    network = replace(network, inputs=(*inputs, *network.inputs[count:]))
    ports = [term.target for term in job.terms if term.target]
    targets = tuple(Tensor(port.name, port.shape, port.dtype) for port in ports)
    outputs = _arguments("output", network.outputs[: len(job.model.graph.outputs)])
    full = Arguments(inputs, targets, outputs, Tensor("losses", (len(job.terms),)))

    streaming = _on_stream(network, job, full, state) if job.carried else {}
    network = streams.from_fresh_stream(network, job) if job.carried else network
    programs = _on_samples(network, job, full, state) | streaming
    if state.accumulates:
        programs["apply"] = program_of(apply_accumulated(state, job.recipe), Arguments(), state)
    if job.recipe.is_one_pass:
        programs["solve"] = program_of(one_pass.solve(job, state), Arguments(), state)
    programs |= watching_programs(network, job, full, state)
    cut = None
    if key := job.recipe.feature_key:
        if not state.learns:
            raise GradletError(f"{key} needs something to train; select it with --train, or remove the key")
        if job.recipe.batch_norm == "batch":
            raise GradletError(f'{key} works on one sample at a time, which batch_norm = "batch" cannot; use "frozen"')
        cut = cut_at_features(network, count)
        programs |= _on_features(cut, job, full, state)
    return programs, cut


def _on_samples(whole: Graph, job: Job, full: Arguments, state: State) -> dict[str, Program]:
    network = without_probes(whole, job)
    predicting = for_prediction(network)
    unscored = replace(full, targets=(), losses=None)
    programs = {"predict": predict_program(predicting, unscored, state, is_checked=bool(full.carried))}
    if job.terms:
        scored = with_losses(predicting, job, full, state)
        programs["evaluate"] = program_of(checked_forward(scored, scored.nodes, job, full, state), full, state)
    if state.trained:
        programs["train"] = descent_program(network, job, full, state)
    elif job.recipe.is_one_pass:
        both = for_prediction(replace(whole, outputs=(*network.outputs, *probed(whole, job, "features").outputs)))
        scored = with_losses(replace(both, outputs=both.outputs[:-1]), job, full, state)
        nodes = checked_forward(scored, scored.nodes, job, full, state, learns=True)
        programs["train"] = program_of(
            nodes + one_pass.add_sample(job, state, both.outputs[-1], full.targets), full, state
        )
    return programs


def _on_stream(network: Graph, job: Job, full: Arguments, state: State) -> dict[str, Program]:
    network, arguments = streams.on_stream(network, job, full)
    programs = _on_samples(network, job, arguments, state)
    if state.trained and job.recipe.unroll > 1 and streams.reaches_back(network, arguments):
        network, arguments = streams.unrolled(without_probes(network, job), arguments, job.recipe.unroll)
        programs["train"] = descent_program(network, job, arguments, state)
    return {f"stream_{name}": program for name, program in programs.items()}


def _on_features(cut: FeatureCut, job: Job, full: Arguments, state: State) -> dict[str, Program]:
    """The same programs again from the cut on, and the one that leads up to it."""
    suffix = _on_samples(cut.suffix, job, replace(full, inputs=cut.features), state)
    programs = {f"{name}_features": program for name, program in suffix.items()}
    extracting = Arguments(full.inputs, (), cut.features)
    programs["extract"] = predict_program(for_prediction(cut.prefix), extracting, state, is_checked=True)
    if job.recipe.spare_classes:
        builder = Builder()
        builder.nodes += finite_checks(cut.features)
        written = add_description(builder, for_prediction(without_probes(cut.suffix, job)), state)
        programs["describe"] = program_of(
            with_nan_checks(with_index_checks(builder.nodes)), Arguments(cut.features, (), written), state
        )
    return programs


def _arguments(stem: str, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(f"{stem}_{number}" if len(tensors) > 1 else stem, tensor.shape, tensor.dtype, tensor.quant)
        for number, tensor in enumerate(tensors)
    )
