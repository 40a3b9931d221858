"""The select stage: applies a recipe to a model, deciding what lives in RAM and how each part learns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gradlet.artifact.manifest import ParameterEntry
from gradlet.errors import GradletError
from gradlet.ir import Graph, Loop, Model, Node, Tensor, downstream, upstream
from gradlet.ops import BatchNorm, Softmax, with_slots_as_ports
from gradlet.recipe import Recipe
from gradlet.select.added import solved_first
from gradlet.select.biases import is_added
from gradlet.select.calibration import on_scaled_outputs
from gradlet.select.channel_slices import Pieces, cut_weight, run_in_pieces
from gradlet.select.dropout import rates_by_op, with_dropout_rates
from gradlet.select.edits import Edited, edit
from gradlet.select.grammar import Selection, Selector, without
from gradlet.select.head import Classifier
from gradlet.select.losses import LossTerm, resolve_losses, softmax_of_one, with_logarithms
from gradlet.select.parameters import Parameter, find_parameters, is_fresh, running_averages
from gradlet.select.recorded import Mismatch, recorded_selection
from gradlet.select.spares import with_spares_masked
from gradlet.select.variables import Variable, whole_variable


@dataclass(frozen=True, eq=False)
class Job:
    edited: Edited
    recipe: Recipe
    """With the kind of every loss filled in."""
    parameters: tuple[Parameter, ...]
    terms: tuple[LossTerm, ...]
    variables: tuple[Variable, ...]
    dropout: Mapping[int, float]
    """The recipe's rates, by op."""
    graph: Graph
    """Its outputs are the model's, then the argument of each loss, and then the probes."""
    idle: tuple[Parameter, ...] = ()
    """Those that were selected, but lead to no loss."""
    probes: tuple[str, ...] = ()
    """The names of further values that some programs need, such as the features of a one-pass head."""
    carried: tuple[Tensor, ...] = ()
    """The first values of what a stream carries. Each is one of the graph's last inputs, and of its last outputs."""

    @property
    def model(self) -> Model:
        """With the recipe's edits."""
        return self.edited.model

    @property
    def classifier(self) -> Classifier | None:
        return self.edited.classifier


def select_job(model: Model, recipe: Recipe, as_first_released: bool = False) -> Job:
    """Finds the file's parameters, and picks among them as the recipe says.

    `as_first_released` gives the head and the losses that the C of that release has, even where they are wrong.
    """
    edited = edit(model, recipe, as_first_released=as_first_released)
    model, recipe = edited.model, edited.recipe
    selector = Selector(model.ops, _parameters(model, recipe))
    wanted = {} if recipe.is_one_pass else selector.select(recipe.train, "train")
    selection = without(wanted, selector.select(recipe.freeze, "freeze"))
    selection |= {parameter: None for parameter in selector.parameters if is_fresh(parameter.tensor)}
    if wanted and not selection:
        raise GradletError(f'freeze {recipe.freeze!r} leaves nothing of train {recipe.train!r}; use train = "none"')
    terms = _losses(edited, bool(selection), as_first_released)
    if selection and not as_first_released:
        _refuse_constant_subjects(model.graph, terms)
    selected, selection = selection, _reaching_a_loss(model.graph, selection, terms)
    graph, variables = _bind(model.graph, {p: selection[p] for p in selector.parameters if p in selection}, terms)
    groups = _groups(variables, recipe, selector)
    dropout = rates_by_op(recipe.dropout, selector)
    idle = tuple(parameter for parameter in selected if parameter not in selection)
    job = Job(edited, recipe, tuple(selector.parameters), terms, tuple(variables), dropout, graph, idle)
    return _completed(job, groups)


def recorded_job(model: Model, recipe: Recipe, entries: Sequence[ParameterEntry], dropout: Mapping[int, float]) -> Job:
    """The job that a folder was compiled for, by its manifest. A later release's guesses cannot change it."""
    trained = [] if recipe.is_one_pass else [entry for entry in entries if entry["trained"]]
    head_op = next((entry["op"] for entry in trained if entry["fresh"]), None)
    edited = edit(model, recipe, head_op, {entry["op"] for entry in entries if is_added(entry)})
    selection = recorded_selection(edited.model.graph, trained)
    terms = _losses(edited, bool(selection))
    graph, variables = _bind(edited.model.graph, selection, terms)
    groups = [entry["group"] for entry in trained]
    if len(groups) != len(variables) or any(group not in (None, *range(len(recipe.group))) for group in groups):
        raise Mismatch("groups")
    job = _completed(Job(edited, edited.recipe, tuple(selection), terms, tuple(variables), dropout, graph), groups)
    named = (replace(variable, name=entry["name"]) for variable, entry in zip(job.variables, entries, strict=False))
    return replace(job, variables=tuple(named))


def _losses(edited: Edited, is_training: bool, as_first_released: bool = False) -> tuple[LossTerm, ...]:
    """A model that only predicts may do without."""
    classifier, recipe = edited.classifier, edited.recipe
    fresh = [node.output for node in (classifier.layer, *classifier.tail)] if classifier else []
    try:
        return on_scaled_outputs(resolve_losses(edited.model, recipe, fresh, as_first_released), edited.scalings)
    except GradletError:
        if is_training or recipe.loss:
            raise
        return ()


def _completed(job: Job, groups: Sequence[int | None]) -> Job:
    """With its optimizers, its dropout, and the variables that no optimizer touches."""
    recipe, terms, measured = job.recipe, job.terms, job.edited.measured.variables
    variables = [
        replace(variable, group=group, optimizer=recipe.optimizer if group is None else recipe.group[group].optimizer)
        for variable, group in zip(job.variables, groups, strict=True)
    ]
    if recipe.batch_norm == "batch":
        variables += _running_averages(job.model.graph, bool(variables))
    graph = with_dropout_rates(job.graph, job.dropout)
    if job.classifier and recipe.spare_classes:
        graph, terms, flags = with_spares_masked(graph, terms, job.classifier)
        variables.append(flags)
    graph, terms = with_logarithms(graph, terms)
    graph, probes = job.edited.with_probes(graph)
    graph, carried = with_slots_as_ports(graph)
    return replace(
        job,
        carried=tuple(carried),
        recipe=replace(recipe, loss=tuple(term.spec for term in terms)),
        parameters=(*job.parameters, *(variable.parameter for variable in measured if variable.is_solved)),
        terms=terms,
        variables=_uniquely_named([*variables, *solved_first(measured)]),
        graph=graph,
        probes=probes,
    )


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


def _refuse_constant_subjects(graph: Graph, terms: Sequence[LossTerm]) -> None:
    stuck = [node for node in graph.nodes if isinstance(node.op, Softmax) and node.output.shape[-1] == 1]
    varying = downstream((node for node in graph.nodes if node not in stuck), graph.inputs)
    for term in terms:
        ahead = upstream(graph.nodes, [term.subject])
        if term.subject not in varying and (causes := [node for node in stuck if node.output in ahead]):
            raise softmax_of_one(term.name, causes[-1])


def _reaching_a_loss(graph: Graph, selection: Selection, terms: Sequence[LossTerm]) -> Selection:
    ahead = upstream(graph.nodes, (term.argument for term in terms), real_only=True)
    reaching = {p: channels for p, channels in selection.items() if any(use.constant in ahead for use in p.uses)}
    if selection and not reaching:
        raise GradletError("train: nothing that it selects leads to a loss; select earlier ops, or move the loss")
    return reaching


def _bind(graph: Graph, selection: Selection, terms: Sequence[LossTerm]) -> tuple[Graph, list[Variable]]:
    """Gives each trained parameter, or slice of one, a single tensor. The losses' arguments join the outputs."""
    graph = replace(graph, outputs=(*graph.outputs, *(term.argument for term in terms)))
    producers = graph.producers()
    variables: list[Variable] = []
    tied: dict[Tensor, Tensor] = {}
    cut: dict[Node, Pieces] = {}
    for parameter, channels in selection.items():
        if channels:
            pieces, slices = cut_weight(parameter, channels, producers)
            cut.update({use.node: pieces for use in parameter.uses})
            variables += slices
        else:
            tied.update({use.constant: parameter.tensor for use in parameter.uses})
            variables.append(whole_variable(parameter))
    return run_in_pieces(graph, cut).reading(tied).pruned(), variables


def _groups(variables: list[Variable], recipe: Recipe, selector: Selector) -> list[int | None]:
    grouped: dict[Variable, int] = {}
    for number, group in enumerate(recipe.group):
        key = f"group[{number}].match"
        matched = selector.select(group.match, key)
        members = [variable for variable in variables if _is_in(variable, matched, key)]
        if variables and not members:
            raise GradletError(f"{key}: {group.match!r} selects nothing that is trained; change it or remove the group")
        for variable in members:
            if variable in grouped:
                raise GradletError(
                    f"{key}: {variable.name!r} is also in group[{grouped[variable]}]; make the groups disjoint"
                )
            grouped[variable] = number
    return [grouped.get(variable) for variable in variables]


def _is_in(variable: Variable, selection: Selection, key: str) -> bool:
    channels, cut = selection.get(variable.parameter), variable.slice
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
    return [whole_variable(average) for average in averages]


def _uniquely_named(variables: list[Variable]) -> tuple[Variable, ...]:
    """A split constant, or one with no name of its own, is told apart by its op."""
    counts, taken, named = Counter(variable.name for variable in variables), set(), []
    for variable in variables:
        name, parameter = variable.name, variable.parameter
        if not name or counts[name] > 1 or parameter.sharing == "split":
            name = f"{name or parameter.role}@{parameter.op}"
            if parameter.ordinal:
                name += f".{parameter.ordinal}"
        while name in taken:
            name += "'"
        taken.add(name)
        named.append(replace(variable, name=name))
    return tuple(named)
