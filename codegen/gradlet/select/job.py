"""The select stage: applies a recipe to a model, deciding what lives in RAM and how each part learns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradlet.errors import GradletError
from gradlet.ir import Graph, Loop, Model, Node, Tensor
from gradlet.ir.analyses import upstream
from gradlet.ops.elementwise import Map
from gradlet.ops.losses import LOSSES
from gradlet.ops.modes import BatchNorm
from gradlet.ops.optimizers import Optimizer
from gradlet.recipe import Recipe
from gradlet.select.channel_slices import Pieces, cut_weight, run_in_pieces
from gradlet.select.dropout import with_dropout_rates
from gradlet.select.grammar import Selection, Selector, without
from gradlet.select.head import Classifier, is_fresh, replace_classifier
from gradlet.select.losses import LossTerm, resolve_losses
from gradlet.select.parameters import Parameter, find_parameters, running_averages
from gradlet.select.spares import reserve_classes, with_spares_masked
from gradlet.select.variables import Variable, whole_variable


@dataclass(frozen=True, eq=False)
class Job:
    model: Model
    """With its fresh classifier, if it has one."""
    recipe: Recipe
    """With the kind of every loss filled in."""
    classifier: Classifier | None
    parameters: tuple[Parameter, ...]
    terms: tuple[LossTerm, ...]
    variables: tuple[Variable, ...]
    graph: Graph
    """Its outputs are the model's, then the argument of each loss."""


def choose(model: Model, recipe: Recipe) -> Job:
    model, classifier = replace(model, graph=model.graph.pruned()), None
    if recipe.classes:
        keep_sigmoid = recipe.classes == 1 or any(
            LOSSES[loss.kind].activation == Map("sigmoid") for loss in recipe.loss if loss.kind
        )
        model, classifier = replace_classifier(model, recipe.classes, recipe.seed, keep_sigmoid)
    if recipe.spare_classes:
        model, classifier = reserve_classes(model, recipe.spare_classes)
    selector = Selector(model.ops, _parameters(model, recipe))
    selection = without(selector.select(recipe.train, "train"), selector.select(recipe.freeze, "freeze"))
    selection |= {parameter: None for parameter in selector.parameters if is_fresh(parameter.tensor)}
    if not selection and selector.select(recipe.train, "train"):
        raise GradletError(f'freeze {recipe.freeze!r} leaves nothing of train {recipe.train!r}; use train = "none"')
    try:
        fresh = [node.output for node in (classifier.layer, *classifier.tail)] if classifier else []
        terms = resolve_losses(model, recipe, fresh)
    except GradletError:
        if selection or recipe.loss:
            raise
        terms = ()
    graph = replace(model.graph, outputs=(*model.graph.outputs, *(term.argument for term in terms)))
    graph, variables = _bind(graph, _reaching_a_loss(graph, selection, terms), selector.parameters)
    variables = _with_optimizers(variables, recipe, selector)
    if recipe.batch_norm == "batch":
        variables += _running_averages(model.graph, bool(variables))
    graph = with_dropout_rates(graph, recipe.dropout, selector)
    if classifier and recipe.spare_classes:
        graph, terms, flags = with_spares_masked(graph, terms, classifier)
        variables.append(flags)
    recipe = replace(recipe, loss=tuple(term.spec for term in terms))
    return Job(model, recipe, classifier, tuple(selector.parameters), terms, _uniquely_named(variables), graph)


def _parameters(model: Model, recipe: Recipe) -> list[Parameter]:
    guessed = find_parameters(model.graph)
    selector = Selector(model.ops, guessed)
    tied, untied = (
        {use.constant for parameter in selector.select(text, key) for use in parameter.uses}
        for text, key in ((recipe.tie, "tie"), (recipe.untie, "untie"))
    )

    def keep_tied(parameter: Parameter) -> bool | None:
        constants = {use.constant for use in parameter.uses}
        if constants & tied and constants & untied:
            raise GradletError(f"tie and untie both select {parameter.name!r}; take it out of one")
        return bool(constants & tied) if constants & (tied | untied) else None

    return find_parameters(model.graph, keep_tied) if tied or untied else guessed


def _reaching_a_loss(graph: Graph, selection: Selection, terms: Sequence[LossTerm]) -> Selection:
    ahead = upstream(graph.nodes, (term.argument for term in terms), real_only=True)
    reaching = {p: channels for p, channels in selection.items() if any(use.constant in ahead for use in p.uses)}
    if selection and not reaching:
        raise GradletError("train: nothing that it selects leads to a loss; select earlier ops, or move the loss")
    return reaching


def _bind(graph: Graph, selection: Selection, parameters: Sequence[Parameter]) -> tuple[Graph, list[Variable]]:
    producers = graph.producers()
    variables: list[Variable] = []
    tied: dict[Tensor, Tensor] = {}
    cut: dict[Node, Pieces] = {}
    for parameter in filter(selection.__contains__, parameters):
        if channels := selection[parameter]:
            pieces, slices = cut_weight(parameter, channels, producers)
            cut.update({use.node: pieces for use in parameter.uses})
            variables += slices
        else:
            tied.update({use.constant: parameter.tensor for use in parameter.uses})
            variables.append(whole_variable(parameter, None))
    return run_in_pieces(graph, cut).reading(tied).pruned(), variables


def _with_optimizers(variables: list[Variable], recipe: Recipe, selector: Selector) -> list[Variable]:
    grouped: dict[Variable, tuple[int, Optimizer]] = {}
    for number, group in enumerate(recipe.group):
        key = f"group[{number}].match"
        matched = selector.select(group.match, key)
        members = [variable for variable in variables if _is_in(variable, matched, key)]
        if variables and not members:
            raise GradletError(f"{key}: {group.match!r} selects nothing that is trained; change it or remove the group")
        for variable in members:
            if variable in grouped:
                raise GradletError(
                    f"{key}: {variable.name!r} is also in group[{grouped[variable][0]}]; make the groups disjoint"
                )
            grouped[variable] = number, group.optimizer
    return [replace(each, optimizer=grouped[each][1] if each in grouped else recipe.optimizer) for each in variables]


def _is_in(variable: Variable, selection: Selection, key: str) -> bool:
    channels, cut = selection.get(variable.parameter), variable.cut
    if channels is None:
        return variable.parameter in selection
    if cut and cut.side == channels.side and len({channel in channels.chosen for channel in cut.channels}) == 1:
        return cut.channels.start in channels.chosen
    raise GradletError(f"{key} takes only a part of {variable.name!r}; match the same slice that train selects")


def _running_averages(graph: Graph, is_training: bool) -> list[Variable]:
    for node in graph.nodes:
        if isinstance(node.op, Loop) and any(isinstance(inner.op, BatchNorm) for inner in node.walk()):
            raise GradletError(f'batch_norm: samples cannot meet inside the loop of {node.source}; use "frozen"')
    averages = running_averages(graph)
    if not averages:
        raise GradletError('batch_norm = "batch", but no BatchNorm survives in this file; use "frozen"')
    if not is_training:
        raise GradletError('batch_norm = "batch" needs something to train; select it, or use "frozen"')
    for average in averages:
        if not average.tensor.origin or average.tensor.quant:
            raise GradletError(f'batch_norm: {average.uses[0].source} stores no float running averages; use "frozen"')
    return [whole_variable(average, None) for average in averages]


def _uniquely_named(variables: list[Variable]) -> tuple[Variable, ...]:
    """A split constant, or one with no name of its own, is told apart by its op."""
    counts, taken, named = Counter(variable.name for variable in variables), set(), []
    for variable in variables:
        name, parameter = variable.name, variable.parameter
        if not name or counts[name] > 1 or parameter.sharing == "split":
            name = f"{name or parameter.role}@{parameter.ops[0]}"
            if parameter.ordinal:
                name += f".{parameter.ordinal}"
        while name in taken:
            name += "'"
        taken.add(name)
        named.append(replace(variable, name=name))
    return tuple(named)
