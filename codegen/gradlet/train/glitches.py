"""Refusing a finite sample that is so large that learning from it would ruin the state.

The decision precedes the backward pass, so it rests on an estimate: the gradient of the last trained layer. Through
ReLUs, earlier gradients grow with that one; behind a norm or a saturating function, none of them grows.

Size alone cannot tell a glitch from raw sensor counts, but the state records the data's scale. So an SGD step is held
against the layer's weights, and a gradient for Adam against its second moments. docs/c-api.md has the rule for users.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gradlet import ops
from gradlet.ir import Builder, Graph, Node, Tensor, constant, downstream
from gradlet.recipe import Recipe
from gradlet.select.losses import LossTerm
from gradlet.train.batching import Statistic
from gradlet.train.state import Slots, State

Judge = tuple[ops.Guard, Sequence[Tensor]]
"""The guard of a demand, and what it reads of the state."""

LARGEST_VALUE = 2.0**40
"""Of what enters the trained layers, and of a bias. It is far beyond any sensor's counts, and far from overflow."""
LARGEST_PROBABILITY = 100.0
"""Of an entropy's target, which need not be normalised."""

_LARGEST_CLIPPED = 2.0**52
"""Clipping makes any gradient harmless, if the sum of its squares is finite."""
_SGD_RATIO, _LONE_SGD_RATIO = 2, 8
"""Of a step to the largest weight. A float layer that learns alone recovers from more: its inputs stay as they were."""
_SGD_HIGHEST_RATE = 1 / 32
"""A higher rate counts as this, so that it is never an ordinary sample that is blamed."""
_ADAM_RATIO = 1024
"""Of a sample's share of the gradient to the root of the largest second moment."""
_ADAM_FLOOR = 512
"""A sample's gradient up to this always fits."""
_VARIANCE_RATIO = 1024
_EARLY_STEPS = 8
_EARLY_RELIEF = 2.0**-18
"""It admits raw counts as inputs and targets while the state shows no scale."""
_SURPRISING_LOSS = 64
"""A bounded slope counts in full from this loss on. What the model finds only mildly wrong is no glitch."""


def _tolerance(optimizer: ops.Optimizer, recipe: Recipe, is_alone: bool) -> ops.Tolerance:
    if recipe.clip_norm or recipe.clip_value:
        return ops.Tolerance(1 / _LARGEST_CLIPPED)
    early_steps = _EARLY_STEPS + optimizer.lr.warmup
    if optimizer.kind != "sgd":
        floor = (_ADAM_FLOOR / _ADAM_RATIO / recipe.batch_size) ** 2
        return ops.Tolerance(1 / _ADAM_RATIO, floor, early_steps, _EARLY_RELIEF, is_squared=True)
    rate = min(max(optimizer.lr.start, optimizer.lr.end) / (1 - optimizer.momentum), _SGD_HIGHEST_RATE)
    return ops.Tolerance(rate / (_LONE_SGD_RATIO if is_alone else _SGD_RATIO), 1.0, early_steps, follows_rate=True)


def tolerance_of_gradients(state: State, recipe: Recipe) -> ops.Tolerance | None:
    """For `set_gradients`, which holds them against the whole state. SGD takes quantised weights only to their ends."""
    optimizers = (each.variable.optimizer for each in state.trained if each.moments or not each.variable.tensor.quant)
    if not (optimizer := next(optimizers, None)):
        return None
    tolerance = _tolerance(optimizer, replace(recipe, batch_size=1), is_alone=len(state.trained) <= 2)
    return replace(tolerance, early_gain=tolerance.early_gain * _EARLY_RELIEF)


def with_demands(scored: Graph, terms: Sequence[LossTerm], state: State, recipe: Recipe) -> tuple[Graph, list[Judge]]:
    """Puts one sample's demands ahead of the outputs, and gives a judge for each."""
    builder, demands, judges = Builder(), [], []
    learned = downstream(scored.nodes, (slots.variable.tensor for slots in state.trained))
    for number, term in enumerate(terms):
        argument, loss = scored.outputs[number - 2 * len(terms)], scored.outputs[number - len(terms)]
        for slots, x in _last_layers(scored, argument, state):
            assert slots.variable.optimizer
            is_alone = x not in learned and not slots.variable.tensor.quant
            tolerance = _tolerance(slots.variable.optimizer, recipe, is_alone)
            op = _demand(term, argument, tolerance, recipe.batch_size, _largest_value(x) if x and x.quant else 1.0)
            searched = [x] if x and not x.quant else []
            # A quantised input and a bounded slope leave no room for a glitch.
            if searched or not op.steepest:
                demands.append(builder.add(op, loss, state.step, state.rate_scale, *searched))
                judges.append(_judge(slots, tolerance))
    return Graph(scored.inputs, (*demands, *scored.outputs), (*scored.nodes, *builder.nodes)), judges


def demand_checks(demands: Iterable[tuple[Tensor, Judge]], statistics: Sequence[Statistic], state: State) -> list[Node]:
    """Batch statistics add demands of their own: a glitch shows in the batch's variance."""
    builder = Builder()
    for demand, (guard, record) in demands:
        builder.add_many(guard, builder.add(ops.Reduce("max", (0,)), demand) if demand.size > 1 else demand, *record)
    spread = ops.Demand(ops.Tolerance(1 / _VARIANCE_RATIO, 1.0, _EARLY_STEPS, _EARLY_RELIEF**2), steepest=1.0)
    for statistic in statistics:
        if statistic.is_variance:
            demand = builder.add(spread, constant([1.0]), state.step, state.rate_scale, statistic.value)
            builder.add_many(ops.CheckDemand("NOT_FINITE"), demand, statistic.average)
    return builder.nodes


def refuses_if_not_finite(node: Node, loss: Tensor) -> bool:
    """Whether the node is a demand that grows with this loss without bound, so that the loss needs no check."""
    op = node.op
    return isinstance(op, ops.Demand) and node.inputs[0] is loss and not op.steepest and op.tolerance.gain > 1e-30


def entering_tensors(nodes: Sequence[Node], inputs: Sequence[Tensor], state: State) -> set[Tensor]:
    """The floats in which a sample first meets a trained parameter."""
    sampled, learned = downstream(nodes, inputs), downstream(nodes, (slots.variable.tensor for slots in state.trained))
    producers, parameters, found = Graph((), (), tuple(nodes)).producers(), learned - sampled, set()
    for node in nodes:
        for x in () if parameters.isdisjoint(node.inputs) else node.inputs:
            while x in producers and isinstance(producers[x].op, ops.Reshape | ops.Convert):
                x = producers[x].inputs[0]
            if x.dtype == "float32" and x in sampled and x not in learned:
                found.add(x)
    return found


def _demand(term: LossTerm, argument: Tensor, tolerance: ops.Tolerance, batch_size: int, x: float) -> ops.Demand:
    """`x` is the layer's largest input, where the op does not search for it."""
    share = term.spec.weight / (batch_size if term.spec.reduction == "mean" else 1)
    width = 1 if term.kind.has_classes or not argument.rank else argument.shape[-1]
    tolerance = replace(tolerance, gain=tolerance.gain * share * x)
    early_slope = _EARLY_RELIEF if tolerance.early_steps else 1.0
    if term.spec.kind in ("mse", "model"):
        return ops.Demand(replace(tolerance, gain=tolerance.gain * 2 / math.sqrt(width)), None, early_slope=early_slope)
    steepest = _SURPRISING_LOSS * (term.spec.delta if term.spec.kind == "huber" else 1.0)
    tolerance = replace(tolerance, gain=tolerance.gain / _SURPRISING_LOSS / width)
    mildest = steepest if tolerance.is_squared else 0.0
    return ops.Demand(tolerance, steepest, mildest, early_slope if steepest > _SURPRISING_LOSS else 1.0)


def _judge(slots: Slots, tolerance: ops.Tolerance) -> Judge:
    if tolerance.is_squared:
        # Moments stay blank for as long as the model is sure of every sample, and right.
        return ops.CheckDemand("NOT_FINITE", tolerance.floor, tolerance.floor / _EARLY_RELIEF**2), [slots.moments[1]]
    if tolerance.follows_rate and not slots.variable.tensor.quant:
        return ops.CheckDemand("NOT_FINITE"), [slots.variable.tensor]
    return ops.Check("NOT_FINITE", limit=1.0), []


def _largest_value(x: Tensor) -> float:
    assert x.quant
    return max((256 ** (x.nbytes // x.size) - 1) * max(x.quant.scales), 1.0)


def _last_layers(scored: Graph, argument: Tensor, state: State) -> Iterator[tuple[Slots, Tensor | None]]:
    """Each trained weight with no other between it and the loss, and what it multiplies. Failing any, the last bias."""
    by_tensor = {slots.variable.tensor: slots for slots in state.trained}
    owners: dict[Tensor, Slots] = dict(by_tensor)
    for node in scored.nodes:
        owned = [owners[x] for x in node.inputs if x in owners]
        if owned and all(x in owners or x.data is not None for x in node.inputs):
            owners.update(dict.fromkeys(node.outputs, owned[0]))
    reached, biases, has_weights = {argument}, [], False
    for node in reversed(scored.nodes):
        if reached.isdisjoint(node.outputs):
            continue
        owned = [owners[x] for x in node.inputs if x in owners]
        weights = [slots for slots in owned if slots.variable.parameter.role == "weight"]
        values = [x for x in node.inputs if x.is_real and x not in owners and x.data is None]
        if weights and values and node.op not in (ops.Map("add"), ops.Map("sub")):
            has_weights = True
            yield weights[0], values[0]
        else:
            biases += owned
            reached.update(values)
    if biases and not has_weights:
        yield biases[0], None
