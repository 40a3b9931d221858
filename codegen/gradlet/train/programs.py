"""The differentiate stage: one graph for each thing that the generated C can be asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Node, Phase, Tensor, constant, upstream
from gradlet.ir.check import check
from gradlet.ops import Check, RandomKey, Reduce, Store
from gradlet.passes.activations import fuse_activations
from gradlet.passes.fold import fold_constants
from gradlet.passes.last_rows import read_final_states
from gradlet.passes.modes import with_dropout, with_running_averages, without_dropout
from gradlet.passes.norms import fuse_norms
from gradlet.passes.quantized import read_by_losses
from gradlet.recipe import Recipe
from gradlet.select.grammar import spell_ops
from gradlet.select.job import Job
from gradlet.select.losses import add_loss
from gradlet.train import glitches
from gradlet.train.autodiff import Blocked, Differentiated, differentiate
from gradlet.train.batching import Statistic, over_batch
from gradlet.train.checks import finite_checks, with_index_checks, with_limit_checks, with_nan_checks
from gradlet.train.features import FeatureCut, cut_at_features
from gradlet.train.spares import add_description, check_live
from gradlet.train.state import State
from gradlet.train.updates import apply_accumulated, averages_over_batch, learn


@dataclass(frozen=True, eq=False)
class Arguments:
    """The caller's buffers, in the order of the C parameters. Their names are those parameters' names."""

    inputs: tuple[Tensor, ...] = ()
    targets: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    losses: Tensor | None = None

    @property
    def written(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *filter(None, [self.losses]))

    @property
    def all(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *self.targets, *self.written)


@dataclass(frozen=True, eq=False)
class Program:
    """A graph over the state and the caller's buffers. It has no outputs: all that it does is overwrite those."""

    graph: Graph
    arguments: Arguments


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

    programs = _on_samples(network, job, full, state)
    if state.accumulates:
        programs["apply"] = _program(apply_accumulated(state, job.recipe), Arguments(), state)
    cut = None
    if key := job.recipe.feature_key:
        if not state.trained:
            raise GradletError(f"{key} needs something to train; select it with --train, or remove the key")
        if job.recipe.batch_norm == "batch":
            raise GradletError(f'{key} works on one sample at a time, which batch_norm = "batch" cannot; use "frozen"')
        cut = cut_at_features(network, count)
        programs |= _on_features(cut, job, full, state)
    return programs, cut


def _on_samples(network: Graph, job: Job, full: Arguments, state: State) -> dict[str, Program]:
    predicting = _predicting(network)
    programs = {"predict": _predict(predicting, Arguments(full.inputs, (), full.outputs), state)}
    if job.terms:
        scored = _with_losses(predicting, job, full)
        programs["evaluate"] = _program(_checked_forward(scored, scored.nodes, job, full, state), full, state)
    if state.trained:
        programs["train"] = _train(network, job, full, state)
    return programs


def _on_features(cut: FeatureCut, job: Job, full: Arguments, state: State) -> dict[str, Program]:
    """The same programs again from the cut on, and the one that leads up to it."""
    suffix = _on_samples(cut.suffix, job, replace(full, inputs=cut.features), state)
    programs = {f"{name}_features": program for name, program in suffix.items()}
    extracting = Arguments(full.inputs, (), cut.features)
    programs["extract"] = _predict(_predicting(cut.prefix), extracting, state, is_checked=True)
    if job.recipe.spare_classes:
        builder = Builder()
        builder.nodes += finite_checks(cut.features)
        written = add_description(builder, _predicting(cut.suffix), state)
        programs["describe"] = _program(
            with_nan_checks(with_index_checks(builder.nodes)), Arguments(cut.features, (), written), state
        )
    return programs


def _predicting(network: Graph) -> Graph:
    return _tidy(with_running_averages(without_dropout(network)))


def _arguments(stem: str, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(f"{stem}_{number}" if len(tensors) > 1 else stem, tensor.shape, tensor.dtype, tensor.quant)
        for number, tensor in enumerate(tensors)
    )


def _tidy(graph: Graph) -> Graph:
    return fuse_activations(fuse_norms(fold_constants(read_final_states(graph))))


def _program(nodes: Sequence[Node], arguments: Arguments, state: State) -> Program:
    graph = Graph((*state.tensors(), *arguments.all), (), tuple(nodes))
    return Program(check(fold_constants(graph)), arguments)


def _predict(network: Graph, arguments: Arguments, state: State, is_checked: bool = False) -> Program:
    builder = Builder()
    predicting = replace(network, outputs=network.outputs[: len(arguments.outputs)]).pruned()
    nodes = with_index_checks(predicting.nodes)
    if is_checked:
        nodes = (*finite_checks(arguments.inputs), *with_nan_checks(nodes, predicting.outputs))
    builder.nodes += nodes
    for destination, value in zip(arguments.outputs, network.outputs, strict=False):
        builder.add_many(Store(), destination, value)
    return _program(builder.nodes, arguments, state)


def _with_losses(network: Graph, job: Job, arguments: Arguments) -> Graph:
    """Adds the value of each loss to the outputs."""
    builder, targets = Builder(), iter(arguments.targets)
    builder.nodes += network.nodes
    losses = [
        add_loss(builder, term, argument, next(targets) if term.target else None)
        for term, argument in zip(job.terms, network.outputs[len(arguments.outputs) :], strict=True)
    ]
    return builder.graph((*network.inputs, *arguments.targets), (*network.outputs, *losses))


def _checked_forward(
    scored: Graph, nodes: Sequence[Node], job: Job, arguments: Arguments, state: State, learns: bool = False
) -> list[Node]:
    """The forward pass between the checks that let a refused sample leave the state as it was."""
    builder, count = Builder(), len(job.terms)
    entering = glitches.entering_tensors(nodes, arguments.inputs, state) if learns else set()
    builder.nodes += finite_checks(x for x in arguments.inputs if x not in entering)
    for tensor, term in zip(arguments.targets, (term for term in job.terms if term.target), strict=True):
        assert term.target
        if not tensor.is_real:
            builder.add_many(Check("BAD_LABEL", range(term.target.classes or 0)), tensor)
        elif learns and term.kind.activation:
            builder.add_many(Check("NOT_FINITE", limit=glitches.LARGEST_PROBABILITY), tensor)
        elif not (learns and term.spec.kind == "mse"):  # whose value shows a target that is not finite
            builder.add_many(Check("NOT_FINITE"), tensor)
        if term.live:
            check_live(builder, tensor, state)
    builder.nodes += with_limit_checks(with_nan_checks(with_index_checks(nodes)), entering, glitches.LARGEST_VALUE)
    for destination, value in zip(arguments.outputs, scored.outputs, strict=False):
        builder.add_many(Store(), destination, value)
    losses = arguments.losses
    assert losses
    for number, term in enumerate(job.terms):
        argument, loss = scored.outputs[number - 2 * count], scored.outputs[number - count]
        (losses,) = builder.add_many(Store(number), losses, loss)
        # Under -ffast-math, the exponentials in an entropy may lose a NaN.
        if term.kind.activation and not argument.quant:
            builder.add_many(Check("NOT_FINITE"), argument)
        if not any(glitches.refuses_if_not_finite(node, loss) for node in nodes):
            builder.add_many(Check("NOT_FINITE"), loss)
    return builder.nodes


def _train(network: Graph, job: Job, arguments: Arguments, state: State) -> Program:
    recipe, whole_batch = job.recipe, job.recipe.batch_norm == "batch"
    sample = Tensor("sample", (1,), "uint32") if whole_batch else state.pending
    keying = Builder()
    network = with_dropout(network, keying.add(RandomKey(), state.seed, state.step, sample))
    network = Graph((*network.inputs[:-1], *state.counters), network.outputs, (*keying.nodes, *network.nodes))
    scored = _with_losses(_tidy(network if whole_batch else with_running_averages(network)), job, arguments)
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
    walked = _differentiate(scored, state, known, scores)

    builder = Builder(phase=Phase.UPDATE)
    builder.nodes += _checked_forward(scored, walked.forward, job, arguments, state, learns=True)
    builder.nodes += glitches.demand_checks(demands, statistics, state)
    for statistic in statistics:
        builder.source = statistic.source
        builder.add_many(statistic.update, statistic.average, statistic.value)
    return _program(builder.nodes + learn(walked.backward, walked.gradients, state, recipe, samples), arguments, state)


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
