"""The recipe's changes to the model itself: a fresh head, spare classes, added biases and calibration."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Model, Source, Tensor
from gradlet.ops import Groups, without_idle_slots
from gradlet.recipe import Recipe
from gradlet.select import tapped_head
from gradlet.select.added import CALIBRATION, HEAD, Measured, with_op
from gradlet.select.biases import ops_to_give_biases, with_biases
from gradlet.select.calibration import SAMPLES, Scaling, with_scaled_inputs, with_scaled_outputs
from gradlet.select.factory import Factory, read_factory
from gradlet.select.head import Classifier, ending_for, last_layer, replace_classifier
from gradlet.select.losses import LossNeeded, resolve_losses
from gradlet.select.novelty import THRESHOLD, add_misfit, add_novelty
from gradlet.select.parameters import find_parameters
from gradlet.select.spares import reserve_classes
from gradlet.select.tapped_head import Task
from gradlet.select.taps import Taps, find_taps


@dataclass(eq=False)
class Edited:
    """A model, and what has been done to it so far."""

    model: Model
    recipe: Recipe
    classifier: Classifier | None = None
    """A fresh head that gradients train."""
    unreserved: Model | None = None
    """With spare classes: the model before it got them."""
    taps: Taps | None = None
    head: Source | None = None
    """The added op that reads the taps, if they feed a head."""
    features: Tensor | None = None
    """What a one-pass head reads."""
    groups: Groups | None = None
    factory: Factory | None = None
    calibration: Source | None = None
    scalings: list[Scaling] = field(default_factory=list)
    measured: Measured = field(default_factory=Measured)

    def with_probes(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """Adds the outputs that only the programs read, and gives their names."""
        builder, probes = Builder(self.head), {}
        if self.features:
            probes["features"] = self.features
            # As outputs they keep the layout in which the solver writes them.
            probes |= {each.name: each.tensor for each in self.measured.variables if each.is_solved}
            if self.groups and self.groups.has_modes:
                probes["novelty"] = graph.outputs[0]
            elif self.groups and self.groups.capacity:
                probes["novelty"] = add_novelty(builder, self.features, self.groups, self.measured)
        if self.recipe.calibrate == "align":
            assert self.taps and self.factory
            builder.source = self.calibration
            probes["misfit"] = add_misfit(builder, self.features or self.taps.add_features(builder), self.factory.fit)
        return Graph(graph.inputs, (*graph.outputs, *probes.values()), (*graph.nodes, *builder.nodes)), tuple(probes)


def edit(
    model: Model,
    recipe: Recipe,
    head_op: int | None = None,
    biased_ops: Collection[int] | None = None,
    as_first_released: bool = False,
) -> Edited:
    """`head_op` and `biased_ops` are what a manifest recorded."""
    edited = Edited(replace(model, graph=model.graph.pruned()), recipe)
    is_tapped = bool(recipe.tap or recipe.pool is not None or recipe.values or recipe.is_one_pass)
    if recipe.classes and not is_tapped:  # A model with no layer to replace gets its head on the inputs.
        is_tapped = not find_parameters(edited.model.graph) if head_op is None else head_op >= len(model.ops)
    task = tapped_head.task_of(edited.model, recipe) if is_tapped else None
    if task or recipe.calibrate == "align":
        _tap(edited, task)
    if not edited.factory:
        edited.recipe = replace(edited.recipe, factory=None)
    if recipe.calibrate:
        _calibrate_inputs(edited)
    if task:
        _add_tapped_head(edited, task, model)
        edited.model = replace(edited.model, graph=without_idle_slots(edited.model.graph))
    elif recipe.classes:
        ending = ending_for(recipe.classes, recipe.loss)
        ending = replace(ending, softmax="stays") if as_first_released else ending
        old = last_layer(edited.model.graph, "--classes", head_op)
        edited.model, edited.classifier = replace_classifier(edited.model, old, recipe.classes, recipe.seed, ending)
    if recipe.spare_classes:
        old = last_layer(edited.model.graph, "spare_classes", head_op)
        edited.unreserved = edited.model
        edited.model, edited.classifier = reserve_classes(edited.model, old, recipe.spare_classes)
    if biased_ops is None:
        biased_ops = ops_to_give_biases(edited.model, recipe.add_bias) if recipe.add_bias else ()
    edited.model = with_biases(edited.model, biased_ops)
    if recipe.calibrate == "standardize" and not recipe.is_one_pass:
        _calibrate_outputs(edited)
    if recipe.novelty and not recipe.is_one_pass:
        edited.measured.add(edited.model.ops[-1], THRESHOLD, [0], "variance")
    return edited


def _tap(edited: Edited, task: Task | None) -> None:
    model, recipe = edited.model, edited.recipe
    taps = edited.taps = find_taps(model, recipe)
    if task:
        digests = b"".join(model.op_digests[tap.source.index] for tap in taps.taps if tap.source)
        edited.model, edited.head = with_op(model, HEAD, taps.identity + digests)
        edited.recipe = replace(recipe, loss=tapped_head.losses_for(task, recipe))
        edited.groups = tapped_head.groups_for(task, taps, recipe) if recipe.is_one_pass else None
    groups = edited.groups if task and task.classes else None
    if not groups and recipe.calibrate == "align":
        classes = max(recipe.classes or 0, model.graph.outputs[0].size)
        groups = tapped_head.groups_for(Task(classes), taps, replace(recipe, novelty=None))
    if groups and recipe.factory:
        edited.factory = read_factory(model, recipe, taps, groups)


def _calibrate_inputs(edited: Edited) -> None:
    model, edited.calibration = with_op(edited.model, CALIBRATION, b"")
    edited.model = model
    # Solving for a head on the inputs themselves gives the same head in any units.
    if edited.recipe.is_one_pass and edited.recipe.calibrate == "standardize" and edited.taps and edited.taps.is_raw:
        return
    edited.model, edited.scalings = with_scaled_inputs(model, edited.calibration, edited.measured)
    if edited.taps:
        edited.taps = edited.taps.reading({model.graph.inputs[each.position]: each.scaled for each in edited.scalings})
    if edited.recipe.calibrate == "standardize":
        if edited.factory:
            raise GradletError('the factory\'s statistics would not hold after "standardize"; use calibrate = "align"')
        edited.measured.add(edited.calibration, SAMPLES, [0], "variance")


def _calibrate_outputs(edited: Edited) -> None:
    assert edited.calibration
    try:
        terms = resolve_losses(edited.model, edited.recipe)
    except LossNeeded:
        return
    edited.model, scalings = with_scaled_outputs(
        edited.model, terms, edited.scalings, edited.calibration, edited.measured
    )
    edited.scalings += scalings


def _add_tapped_head(edited: Edited, task: Task, original: Model) -> None:
    model, recipe, taps, head = edited.model, edited.recipe, edited.taps, edited.head
    assert taps and head
    if recipe.is_one_pass:
        first = tapped_head.first_head(original, recipe, task, taps.size, edited.factory if task.classes else None)
        edited.model, edited.features = tapped_head.with_solved_head(
            model, head, taps, edited.groups, first, edited.measured
        )
    else:
        edited.model, edited.classifier = tapped_head.with_gradient_head(model, head, taps, task, recipe)
