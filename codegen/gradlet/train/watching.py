"""The programs that look at a sample without learning it: `novelty` and `observe`, and what a flush does for them."""

from dataclasses import replace

from gradlet.ir import Builder, Graph, Node, Phase, Tensor
from gradlet.ops import Check, SampleKey, Store
from gradlet.ops.compose import apply, reshape, to_float
from gradlet.select.job import Job
from gradlet.select.novelty import THRESHOLD
from gradlet.train import calibration, held_out, one_pass
from gradlet.train.checks import finite_checks, with_index_checks, with_nan_checks
from gradlet.train.forward import Arguments, Program, for_prediction, probed, program_of, with_losses, without_probes
from gradlet.train.state import State
from gradlet.train.statistics import check_positive


def watching_programs(network: Graph, job: Job, full: Arguments, state: State) -> dict[str, Program]:
    recipe, seen, programs = job.recipe, Arguments(full.inputs), {}
    if recipe.novelty and not recipe.is_one_pass:
        held_out.require_autoencoder(job, state)
        programs["set_threshold"] = program_of(held_out.set_threshold(job, state), Arguments(), state)
    if recipe.novelty:
        scoring = replace(seen, outputs=(Tensor("score", (1,)),))
        programs["novelty"] = program_of(_novelty(network, job, scoring, full, state), scoring, state)
    if recipe.calibrate:
        programs["observe"] = program_of(_observe(network, job, seen, state), seen, state)
        if any(scaling.is_output for scaling in job.edited.scalings):
            labelled = Arguments(full.inputs, full.targets)
            programs["observe_targets"] = program_of(_observe(network, job, labelled, state), labelled, state)
        programs["recalibrate"] = program_of(calibration.recalibrate(job, state), Arguments(), state)
    elif recipe.novelty:
        programs["observe"] = program_of(_observe_familiar(network, job, full, state), seen, state)
    return programs


def _checked(builder: Builder, graph: Graph, inputs: tuple[Tensor, ...]) -> Tensor:
    builder.nodes += [*finite_checks(inputs), *with_nan_checks(with_index_checks(graph.nodes))]
    builder.add_many(Check("NOT_FINITE"), graph.outputs[-1])
    return graph.outputs[-1]


def _reconstruction(network: Graph, job: Job, full: Arguments, state: State) -> Graph:
    """Its outputs are the input as a target, and the loss against that."""
    builder = Builder()
    target = reshape(builder, to_float(builder, full.inputs[0]), full.targets[0].shape)
    scored = with_losses(for_prediction(without_probes(network, job)), job, replace(full, targets=(target,)), state)
    return Graph(network.inputs, (target, scored.outputs[-1]), (*builder.nodes, *scored.nodes)).pruned()


def _novelty(network: Graph, job: Job, arguments: Arguments, full: Arguments, state: State) -> list[Node]:
    builder, threshold = Builder(), state.variable(THRESHOLD)
    check_positive(builder, threshold)
    if job.recipe.is_one_pass:
        score = _checked(builder, for_prediction(probed(network, job, "novelty")), full.inputs)
    else:
        loss = _checked(builder, _reconstruction(network, job, full, state), full.inputs)
        score = apply(builder, "div", loss, threshold)
    builder.add_many(Store(), *arguments.outputs, score)
    return builder.nodes


def _observe_familiar(network: Graph, job: Job, full: Arguments, state: State) -> list[Node]:
    builder = Builder()
    if job.recipe.is_one_pass:
        features = _checked(builder, for_prediction(probed(network, job, "features")), full.inputs)
        return builder.nodes + one_pass.keep_sample(job, state, features)
    graph = _reconstruction(network, job, full, state)
    loss, builder.phase = _checked(builder, graph, full.inputs), Phase.UPDATE
    held_out.note_score(builder, state, builder.add(SampleKey(), graph.outputs[0]), loss, is_held_out=True)
    return builder.nodes


def _observe(network: Graph, job: Job, arguments: Arguments, state: State) -> list[Node]:
    """An autoencoder that is given no target takes its input."""
    outputs = [term.output for term in job.terms if term.target]
    targets = dict(zip(outputs, arguments.targets or arguments.inputs * bool(job.recipe.novelty), strict=False))
    given = {}
    for scaling in job.edited.scalings:
        if x := targets.get(scaling.position) if scaling.is_output else arguments.inputs[scaling.position]:
            given[scaling] = x
    misfit = for_prediction(probed(network, job, "misfit")) if "misfit" in job.probes else None
    unchecked = (x for x in arguments.inputs if x not in given.values())
    return finite_checks(unchecked) + calibration.observe(job, state, given, misfit)
