"""A fresh head on tapped features, in place of every output: for classes, for values, or for what is normal."""

from dataclasses import dataclass, replace

import numpy as np

from gradlet.errors import GradletError
from gradlet.ir import Array, Builder, Graph, Model, Source, Tensor
from gradlet.ops import Dense, Groups, Map, Softmax
from gradlet.ops.groups import MOST_MODES
from gradlet.recipe import LossSpec, Recipe
from gradlet.select.added import Measured
from gradlet.select.factory import Factory
from gradlet.select.head import BIAS_KEY, WEIGHT_KEY, Classifier, ending_for, fresh_constant, glorot, last_layer
from gradlet.select.losses import LossNeeded, resolve_losses
from gradlet.select.novelty import add_novelty, add_novelty_variables
from gradlet.select.spares import learned_rows
from gradlet.select.taps import Taps

_WIDEST = 2048
_KEPT_FLOATS, _FEWEST_KEPT, _MOST_KEPT = 3072, 24, 128
_REGRESSIONS = ("mse", "mae", "huber")


@dataclass(frozen=True)
class Task:
    """What the head gives. With neither classes nor values, that is a score of novelty."""

    classes: int = 0
    values: int = 0

    @property
    def loss(self) -> str:
        return "cross_entropy" if self.classes else "mse" if self.values else "model"


def task_of(model: Model, recipe: Recipe) -> Task:
    """Unless the recipe says, that of the model's own output."""
    if recipe.classes or recipe.values or (recipe.novelty and recipe.is_one_pass):
        return Task(recipe.classes or 0, recipe.values or 0)
    # A loss names the head's one output. In the file that position may be a classifier's label.
    scores = next((position for position, y in enumerate(model.graph.outputs) if y.is_real), 0)
    recipe = replace(recipe, loss=tuple(replace(loss, output=loss.output or scores) for loss in recipe.loss))
    try:
        terms = () if model.unread else resolve_losses(model, recipe)
    except LossNeeded:
        terms = ()
    if len(terms) == 1 and (target := terms[0].target):
        if target.classes and terms[0].subject.size == target.classes:
            return Task(classes=target.classes)
        if terms[0].spec.kind in _REGRESSIONS:
            return Task(values=target.size)
    raise GradletError("a fresh head needs to know what it gives; add --classes N or --values N")


def losses_for(task: Task, recipe: Recipe) -> tuple[LossSpec, ...]:
    kinds = [loss.kind for loss in recipe.loss]
    if (
        recipe.is_one_pass
        and kinds
        and (kinds[1:] or kinds[0] not in (None, task.loss, *_REGRESSIONS * bool(task.values)))
    ):
        raise GradletError(f'method = "one_pass" reports one loss, here {task.loss}; remove the recipe\'s')
    fallback = "binary_cross_entropy" if task.classes == 1 else task.loss
    return tuple(replace(loss, kind=loss.kind or fallback) for loss in recipe.loss or [LossSpec()])


def groups_for(task: Task, taps: Taps, recipe: Recipe) -> Groups | None:
    """None for values, whose statistics pair every feature with every other."""
    width = taps.size if task.values else taps.width
    if width > _WIDEST:
        raise GradletError(
            f"the statistics of {width:,} features would take {2 * width**2:,} B; tap a narrower op, or pool more axes"
        )
    if task.values:
        return None
    capacity = min(max(_KEPT_FLOATS // taps.size, _FEWEST_KEPT), _MOST_KEPT) * bool(
        recipe.novelty and recipe.is_one_pass
    )
    return Groups(task.classes or MOST_MODES + 1, taps.columns, width, not task.classes, taps.floor, capacity)


def first_head(model: Model, recipe: Recipe, task: Task, size: int, factory: Factory | None) -> tuple[Array, Array]:
    """What a one-pass head is until it is solved: the factory's, or the file's own if that fits, or else zeros."""
    count = task.classes or task.values
    if factory:
        return factory.fit.head()
    if not (recipe.tap or recipe.classes or recipe.values):
        try:
            layer = last_layer(model.graph, "method")
            weight, bias = learned_rows(model.graph, layer)
            if weight.shape == (count, size) and layer.inputs[0].size == size:
                return weight, bias
        except GradletError:
            pass
    return np.zeros((count, size)), np.zeros(count)


def with_gradient_head(
    model: Model, source: Source, taps: Taps, task: Task, recipe: Recipe
) -> tuple[Model, Classifier]:
    count, builder = task.classes or task.values, Builder(source)
    weight = fresh_constant(WEIGHT_KEY, glorot((count, taps.size), recipe.seed, source.index), source.index, 1)
    bias = fresh_constant(BIAS_KEY, np.zeros(count), source.index, 2)
    y = builder.add(Dense(), taps.add_features(builder), weight, bias)
    start, ending = len(builder.nodes), ending_for(task.classes, recipe.loss)
    if task.classes and ending.softmax != "goes":
        y = builder.add(Softmax() if ending.softmax == "stays" else Map("sigmoid"), y)
    return _ending_in(model, builder, y), Classifier(builder.nodes[start - 1], tuple(builder.nodes[start:]))


def with_solved_head(
    model: Model, source: Source, taps: Taps, groups: Groups | None, first: tuple[Array, Array], measured: Measured
) -> tuple[Model, Tensor]:
    """With the features. The modes of normal running have no head but their score."""
    builder = Builder(source)
    features = taps.add_features(builder)
    if not (groups and groups.has_modes):
        weight = measured.add(source, WEIGHT_KEY, first[0], is_solved=True)
        y = builder.add(Dense(), features, weight, measured.add(source, BIAS_KEY, first[1], "bias", is_solved=True))
        y = builder.add(Softmax(), y) if groups else y
    if groups and groups.capacity:
        add_novelty_variables(measured, source, groups)
    if groups and groups.has_modes:
        y = add_novelty(builder, features, groups, measured)
    return _ending_in(model, builder, y), features


def _ending_in(model: Model, builder: Builder, output: Tensor) -> Model:
    graph = Graph(model.graph.inputs, (output,), (*model.graph.nodes, *builder.nodes)).pruned()
    return replace(model, graph=graph, output_names=model.output_names[:1])
