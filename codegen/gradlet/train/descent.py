"""The program that learns from a sample by its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Node, Phase, Tensor, constant, upstream
from gradlet.ops import RandomKey, Reduce, SampleKey
from gradlet.passes.modes import with_dropout, with_running_averages
from gradlet.passes.quantized import read_by_losses
from gradlet.select.grammar import spell_ops
from gradlet.select.job import Job
from gradlet.train import glitches, held_out
from gradlet.train.autodiff import Blocked, Differentiated, differentiate
from gradlet.train.batching import Statistic, over_batch
from gradlet.train.forward import Arguments, Program, checked_forward, program_of, tidy, with_losses
from gradlet.train.state import State
from gradlet.train.updates import averages_over_batch, learn


def descent_program(network: Graph, job: Job, arguments: Arguments, state: State) -> Program:
    recipe, whole_batch = job.recipe, job.recipe.batch_norm == "batch"
    sample = Tensor("sample", (1,), "uint32") if whole_batch else state.pending
    keying = Builder()
    network = with_dropout(network, keying.add(RandomKey(), state.seed, state.step, sample))
    network = Graph((*network.inputs[:-1], *state.counters), network.outputs, (*keying.nodes, *network.nodes))
    scored = with_losses(tidy(network if whole_batch else with_running_averages(network)), job, arguments, state)
    scores = _scores(scored, len(arguments.outputs), len(job.terms))
    scored, judges = glitches.with_demands(scored, job.terms, state, recipe)
    statistics: list[Statistic] = []
    if whole_batch:
        scored, arguments, statistics = _batched(scored, arguments, sample, recipe.batch_size)
    demands = list(zip(scored.outputs, judges, strict=False))
    scored = replace(scored, outputs=scored.outputs[len(judges) :])

    samples = recipe.batch_size if whole_batch else 1
    known = []
    for term, loss in zip(job.terms, scored.outputs[-len(job.terms) :], strict=True):
        is_divided_later = state.accumulates and averages_over_batch(recipe)
        divisor = recipe.batch_size if term.spec.reduction == "mean" and not is_divided_later else 1
        known.append((loss, constant([term.spec.weight * samples / divisor])))
    holding = Builder()
    if recipe.novelty:
        ((loss, weight),), key = known, holding.add(SampleKey(), *arguments.targets)
        known = [(loss, held_out.weight_unless_held_out(holding, key, weight))]
        held_out.note_score(holding, state, key, loss)
    walked = _differentiate(scored, state, known, scores)

    builder = Builder(phase=Phase.UPDATE)
    builder.nodes += checked_forward(scored, walked.forward, job, arguments, state, learns=True)
    builder.nodes += glitches.demand_checks(demands, statistics, state) + holding.nodes
    for statistic in statistics:
        builder.source = statistic.source
        builder.add_many(statistic.update, statistic.average, statistic.value)
    return program_of(
        builder.nodes + learn(walked.backward, walked.gradients, state, recipe, samples), arguments, state
    )


def _scores(scored: Graph, outputs: int, losses: int) -> set[Tensor]:
    """What the losses read. One on a mean of probabilities has nodes of its own, which reach back to the logits."""
    predicted = upstream(scored.nodes, scored.outputs[:outputs])
    read = (x for node in scored.nodes if predicted.isdisjoint(node.outputs) for x in node.inputs)
    return read_by_losses(scored.nodes, [*scored.outputs[outputs:-losses], *read])


def _batched(scored: Graph, one: Arguments, sample: Tensor, size: int) -> tuple[Graph, Arguments, list[Statistic]]:
    def stack(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(replace(tensor, shape=(size, *tensor.shape)) for tensor in tensors)

    many = Arguments(stack(one.inputs), stack(one.targets), stack(one.outputs), one.losses)
    stacked = dict(zip((*one.inputs, *one.targets), (*many.inputs, *many.targets), strict=True))
    stacked[sample] = constant(np.arange(size, dtype=np.uint32).reshape(size, 1), "sample")
    graph, statistics = over_batch(scored, stacked, size)
    assert one.losses
    builder, count = Builder(), one.losses.size
    builder.nodes += graph.nodes
    means = [builder.add(Reduce("mean", (0,)), losses) for losses in graph.outputs[-count:]]
    return builder.graph(graph.inputs, (*graph.outputs[:-count], *means)), many, statistics


def _differentiate(
    scored: Graph, state: State, known: Sequence[tuple[Tensor, Tensor]], scores: set[Tensor]
) -> Differentiated:
    """On meeting an op with no gradient, finds what could still be trained, for the message."""
    trained: Mapping[Tensor, tuple[int, ...]] = {s.variable.tensor: s.variable.parameter.ops for s in state.trained}
    blockers: list[Node] = []
    while True:
        try:
            walked = differentiate(scored.nodes, trained, known, scores)
            break
        except Blocked as blocked:
            blockers.append(blocked.node)
            ahead = upstream(scored.nodes, blocked.node.outputs, real_only=True)
            barred = {op for tensor, ops in trained.items() if tensor in ahead for op in ops}
            trained = {tensor: ops for tensor, ops in trained.items() if not barred.intersection(ops)}
    if blockers:
        possible = spell_ops(op for ops in trained.values() for op in ops) or "none"
        names = ", ".join(dict.fromkeys(f"{node.source} {node.source.name!r}" for node in blockers if node.source))
        raise GradletError(f"{names} has no gradient, so nothing ahead of it can learn; use --train {possible}")
    return walked
