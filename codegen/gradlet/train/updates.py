"""From gradients to new weights: accumulation, clipping and the optimizers, each as early as it can run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradlet import ops
from gradlet.integer.forms import is_bytes, is_short
from gradlet.ir import AddOnto, Builder, Epilogue, Node, Phase, Tensor, constant, placeholder
from gradlet.recipe import Recipe
from gradlet.select.pruning import pruned_bits
from gradlet.select.variables import Variable
from gradlet.train.autodiff import accumulate
from gradlet.train.glitches import LARGEST_VALUE
from gradlet.train.state import Slots, State

_NO_SAMPLE = 0xFFFFFFFF
"""In place of a sample's number, so that rounding shares no random bits with dropout."""


def averages_over_batch(recipe: Recipe) -> bool:
    """Whether accumulated gradients are divided by their count. Beside a summed loss, a mean is weighted instead."""
    return all(loss.reduction == "mean" for loss in recipe.loss)


def is_fused(slots: Slots, recipe: Recipe) -> bool:
    """Whether the gradient kernel adds straight onto the weights, so that no gradient is ever stored."""
    optimizer, clips = slots.variable.optimizer, recipe.clip_norm or recipe.clip_value
    is_plain = optimizer and optimizer.is_plain_sgd and not slots.accumulator and not clips
    return bool(is_plain and _pruned(slots, recipe) is None)


def _pruned(slots: Slots, recipe: Recipe) -> Tensor | None:
    bits = pruned_bits(slots.variable) if recipe.keep_zeros else None
    return None if bits is None else constant(bits, "pruned")


def learn(
    backward: Sequence[Node], gradients: Mapping[Tensor, Tensor], state: State, recipe: Recipe, samples: int
) -> list[Node]:
    """The backward pass with each gradient consumed as soon as it is whole, and then the step's bookkeeping."""
    updater = _Updater(state, recipe)
    start = [] if state.accumulates else updater.begin()
    ready = _ready_positions(backward)
    after: defaultdict[int, list[Node]] = defaultdict(list)
    waiting = {}
    slopes, absorbed = _fusible_slopes(backward, gradients), set()
    for number, slots in enumerate(state.trained):
        builder, weight = updater.builder_for(slots), slots.variable.tensor
        gradient = gradients.get(weight) or builder.add(ops.Zeros(weight.shape))
        if slots.accumulator:
            builder.add_many(ops.Trace(number, "sum"), accumulate(builder, slots.accumulator, gradient))
        elif is_fused(slots, recipe) and weight in slopes:
            absorbed.add(slopes[weight])
            updater.descend_rounding(builder, slots, slopes[weight])
        elif is_fused(slots, recipe) and not weight.quant:
            builder.add_many(ops.Trace(number, "weights"), updater.descend(builder, slots, gradient))
        else:
            builder.add_many(ops.Trace(number), gradient)
            waiting[slots] = gradient
            if not recipe.clip_norm:
                builder.nodes += updater.update({slots: waiting.pop(slots)}, constant([1.0]))
        last_read = -1 if slots.accumulator else ready.get(weight, -1)
        after[max(ready.get(gradient, -1), last_read)] += builder.nodes
    nodes = start + after[-1]
    for position, node in enumerate(backward):
        if node not in absorbed:
            nodes.append(node)
        nodes += after[position]
    if state.accumulates:
        counter = Builder(phase=Phase.UPDATE)
        counter.add_many(ops.Count(samples), state.pending)
        return nodes + counter.nodes
    return nodes + updater.update(waiting, constant([1.0])) + updater.end()


def apply_accumulated(state: State, recipe: Recipe) -> list[Node]:
    updater, builder = _Updater(state, recipe), Builder(phase=Phase.UPDATE)
    builder.nodes += updater.begin()
    share = builder.add(ops.Reciprocal(), state.pending) if averages_over_batch(recipe) else constant([1.0])
    builder.nodes += updater.update({slots: slots.accumulator for slots in state.slots if slots.accumulator}, share)
    builder.add_many(ops.Count(None), state.pending)
    return builder.nodes + updater.end()


def _ready_positions(backward: Sequence[Node]) -> dict[Tensor, int]:
    """For a gradient, the node that finishes it. For anything else, the last node that reads it."""
    last_reads = {tensor: position for position, node in enumerate(backward) for tensor in node.reads}
    return last_reads | {tensor: position for position, node in enumerate(backward) for tensor in node.outputs}


def _fusible_slopes(backward: Sequence[Node], gradients: Mapping[Tensor, Tensor]) -> dict[Tensor, Node]:
    """The quantised weights whose gradient one kernel makes whole from quantised activations, for them alone."""
    uses = Counter([*gradients.values(), *(tensor for node in backward for tensor in node.reads)])
    owners = {gradient: tensor for tensor, gradient in gradients.items() if uses[gradient] == 1}
    slopes = {}
    for node in backward:
        if isinstance(node.op, ops.WeightGrad) and (weight := owners.get(node.output)):
            x, dy = node.inputs
            if is_bytes(x) and not dy.quant and ops.is_byte_weight(weight, node.op.is_depthwise):
                slopes[weight] = node
    return slopes


def _rounding(variable: Variable, key: Tensor, offset: int = 0) -> ops.StoreRounded:
    tensor, parameter = variable.tensor, variable.parameter
    assert tensor.quant
    low, high = int(np.iinfo(tensor.dtype).min), int(np.iinfo(tensor.dtype).max)
    layers = [node for node in parameter.uses[0].node.walk() if isinstance(node.op, ops.Layer)]
    if tensor.dtype == "int32" and layers:
        # Room for the layer's products, which may be added to the bias in 32 bits.
        terms = max(layer.inputs[1].size // layer.output.shape[-1] for layer in layers)
        high -= min(terms * 255 * (65535 if is_short(layers[0].inputs[0]) else 255), 1 << 30)
    if low < 0 and not any(tensor.quant.zero_points):
        low = -high
    salt = parameter.op
    for part in (parameter.role == "bias", parameter.ordinal, variable.slice.channels.start if variable.slice else 0):
        salt = int(ops.mix(salt, part)[0])
    return ops.StoreRounded(key, tensor.quant, low, high, salt, offset)


class _Updater:
    def __init__(self, state: State, recipe: Recipe) -> None:
        self.state, self.recipe = state, recipe
        self.coefficients: dict[ops.Optimizer | None, Tensor] = {}
        self.descended: dict[Variable, Tensor] = {}
        self.keying = Builder(phase=Phase.UPDATE)
        self.key = self.keying.add(ops.RandomKey(), state.seed, state.step, constant(np.array([_NO_SAMPLE], np.uint32)))

    def builder_for(self, slots: Slots) -> Builder:
        return Builder(slots.variable.parameter.uses[0].source, Phase.UPDATE)

    def begin(self) -> list[Node]:
        builder = Builder(phase=Phase.UPDATE)
        for optimizer in dict.fromkeys(slots.variable.optimizer for slots in self.state.slots):
            if optimizer:
                self.coefficients[optimizer] = builder.add(
                    ops.Coefficients(optimizer), self.state.step, self.state.rate_scale
                )
        return builder.nodes + self.keying.nodes

    def descend(self, builder: Builder, slots: Slots, gradient: Tensor) -> Tensor:
        variable = slots.variable
        self.descended[variable] = accumulate(builder, variable.tensor, gradient, self.coefficients[variable.optimizer])
        return self.descended[variable]

    def descend_rounding(self, builder: Builder, slots: Slots, slope: Node) -> None:
        """The node that makes the gradient stores it straight into the quantised weight."""
        variable, earlier = slots.variable, self.state.slots[: self.state.slots.index(slots)]
        descent = AddOnto(variable.tensor, self.coefficients[variable.optimizer])
        rounding = _rounding(variable, self.key, sum(each.variable.tensor.size for each in earlier))
        outputs, epilogue = (placeholder(variable.tensor),), Epilogue([descent, rounding])
        builder.nodes.append(replace(slope, outputs=outputs, source=builder.source, epilogue=epilogue))

    def update(self, gradients: Mapping[Slots, Tensor], factor: Tensor) -> list[Node]:
        """Clips these gradients together and applies them."""
        builder, recipe = Builder(phase=Phase.UPDATE), self.recipe
        gradients = dict(gradients)
        for slots, gradient in gradients.items():
            if pruned := _pruned(slots, recipe):
                builder.source = slots.variable.parameter.uses[0].source
                gradients[slots] = builder.add(ops.ClearPruned(), gradient, pruned)
        if recipe.clip_value or recipe.clip_norm:
            squares, conditioned = builder.add(ops.Zeros((1,))), {}
            for slots, gradient in gradients.items():
                builder.source = slots.variable.parameter.uses[0].source
                conditioned[slots], squares = builder.add_many(
                    ops.ClipGradient(recipe.clip_value), gradient, squares, factor
                )
            gradients = conditioned
            factor = builder.add(ops.NormFactor(recipe.clip_norm), squares) if recipe.clip_norm else constant([1.0])
        for slots, gradient in gradients.items():
            variable = slots.variable
            assert variable.optimizer
            builder.source = variable.parameter.uses[0].source
            op = ops.Update(variable.optimizer, clears=slots.accumulator is not None)
            inputs = variable.tensor, *slots.moments, gradient, factor, self.coefficients[variable.optimizer]
            builder.add_many(op, *inputs)
            if variable.tensor.quant:
                builder.nodes[-1] = replace(builder.nodes[-1], epilogue=Epilogue([_rounding(variable, self.key)]))
        return builder.nodes

    def end(self) -> list[Node]:
        """Counts the step, and looks for divergence in the float weights of fused SGD. Other updates check themselves.

        A weight's step is its input times its bias's step. So while a bias stays moderate the weights stay finite,
        and they are searched only in layers that train no bias.
        """
        builder = Builder(phase=Phase.UPDATE)
        builder.add_many(ops.CountStep(), self.state.step, self.state.seed)
        parameters = [variable.parameter for variable in self.descended]
        with_bias = {parameter.layer for parameter in parameters if parameter.role == "bias"}
        for parameter, (variable, weight) in zip(parameters, self.descended.items(), strict=True):
            builder.source = parameter.uses[0].source
            if parameter.role == "bias" and np.abs(variable.initial).max() < LARGEST_VALUE / 2:
                builder.add_many(ops.Check("DIVERGED", limit=LARGEST_VALUE), weight)
            elif parameter.role == "bias" or parameter.layer not in with_bias:
                builder.add_many(ops.Check("DIVERGED"), weight)
        return builder.nodes
