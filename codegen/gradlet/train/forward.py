"""What every program is made of: the caller's buffers, and the forward pass between its checks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradlet.ir import Builder, Graph, Node, Tensor
from gradlet.ir.check import check
from gradlet.ops import Check, Store
from gradlet.passes.activations import fuse_activations
from gradlet.passes.fold import fold_constants
from gradlet.passes.last_rows import read_final_states
from gradlet.passes.modes import with_running_averages, without_dropout
from gradlet.passes.norms import fuse_norms
from gradlet.select.job import Job
from gradlet.select.losses import add_loss
from gradlet.train import glitches
from gradlet.train.calibration import check_calibrated, standardized
from gradlet.train.checks import finite_checks, with_index_checks, with_limit_checks, with_nan_checks
from gradlet.train.spares import check_live
from gradlet.train.state import State


@dataclass(frozen=True, eq=False)
class Arguments:
    """The caller's buffers, in the order of the C parameters. Their names are those parameters' names."""

    inputs: tuple[Tensor, ...] = ()
    targets: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    losses: Tensor | None = None
    carried: int = 0
    """How many of the last outputs a stream keeps. They must be finite, or it would stay spoilt."""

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


def without_probes(network: Graph, job: Job) -> Graph:
    return replace(network, outputs=network.outputs[: -len(job.probes)]).pruned() if job.probes else network


def probed(network: Graph, job: Job, name: str) -> Graph:
    """With that probe as its one output."""
    return replace(network, outputs=(network.outputs[job.probes.index(name) - len(job.probes)],)).pruned()


def for_prediction(network: Graph) -> Graph:
    return tidy(with_running_averages(without_dropout(network)))


def tidy(graph: Graph) -> Graph:
    return fuse_activations(fuse_norms(fold_constants(read_final_states(graph))))


def program_of(nodes: Sequence[Node], arguments: Arguments, state: State) -> Program:
    graph = Graph((*state.tensors(), *arguments.all), (), tuple(nodes))
    return Program(check(fold_constants(graph)), arguments)


def predict_program(network: Graph, arguments: Arguments, state: State, is_checked: bool = False) -> Program:
    builder = Builder()
    predicting = replace(network, outputs=network.outputs[: len(arguments.outputs)]).pruned()
    nodes = with_index_checks(predicting.nodes)
    if is_checked:
        nodes = (*finite_checks(arguments.inputs), *with_nan_checks(nodes, predicting.outputs))
    builder.nodes += nodes
    builder.nodes += _carried_checks(network, arguments)
    for destination, value in zip(arguments.outputs, network.outputs, strict=False):
        builder.add_many(Store(), destination, value)
    return program_of(builder.nodes, arguments, state)


def _carried_checks(network: Graph, arguments: Arguments) -> list[Node]:
    return finite_checks(network.outputs[len(arguments.outputs) - arguments.carried : len(arguments.outputs)])


def with_losses(network: Graph, job: Job, arguments: Arguments, state: State) -> Graph:
    """Adds the value of each loss to the outputs."""
    builder, targets, losses = Builder(), iter(arguments.targets), []
    builder.nodes += network.nodes
    scalings = {each.position: each for each in job.edited.scalings if each.is_output}
    for term, argument in zip(job.terms, network.outputs[len(arguments.outputs) :], strict=True):
        target = next(targets) if term.target else None
        if target and term.output is not None and term.output in scalings:
            target = standardized(builder, target, scalings[term.output], state)
        losses.append(add_loss(builder, term, argument, target))
    return builder.graph((*network.inputs, *arguments.targets), (*network.outputs, *losses))


def checked_forward(
    scored: Graph, nodes: Sequence[Node], job: Job, arguments: Arguments, state: State, learns: bool = False
) -> list[Node]:
    """The forward pass between the checks that let a refused sample leave the state as it was."""
    builder, count = Builder(), len(job.terms)
    entering = glitches.entering_tensors(nodes, arguments.inputs, state) if learns else set()
    if learns:
        check_calibrated(builder, job, state)
    builder.nodes += finite_checks(x for x in arguments.inputs if x not in entering)
    for tensor, term in zip(arguments.targets, (term for term in job.terms if term.target), strict=True):
        assert term.target
        if not tensor.is_real:
            builder.add_many(Check("BAD_LABEL", range(term.target.classes or 0)), tensor)
        elif learns and term.kind.activation:
            builder.add_many(Check("NOT_FINITE", limit=glitches.LARGEST_PROBABILITY), tensor)
        elif not (
            learns and state.trained and term.spec.kind == "mse"
        ):  # whose value shows a target that is not finite
            builder.add_many(Check("NOT_FINITE"), tensor)
        if term.live:
            check_live(builder, tensor, state)
    builder.nodes += with_limit_checks(with_nan_checks(with_index_checks(nodes)), entering, glitches.LARGEST_VALUE)
    builder.nodes += _carried_checks(scored, arguments)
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
