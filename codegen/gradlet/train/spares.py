"""What the programs do for spare classes: refuse their labels, and describe a sample for `add_class`."""

from gradlet.errors import GradletError
from gradlet.ir import Builder, Graph, Tensor
from gradlet.ops import Check, Conv, Dense, Gather, Reduce, Store
from gradlet.ops.compose import apply, reshape
from gradlet.select.head import BIAS_KEY, LIVE_KEY, WEIGHT_KEY
from gradlet.train.autodiff import accumulate
from gradlet.train.state import Slots, State


def classifier_slots(state: State) -> tuple[Slots, Slots, Slots]:
    """The weight, the bias and the flags."""
    by_key = {slots.variable.parameter.key: slots for slots in state.slots}
    return by_key[WEIGHT_KEY], by_key[BIAS_KEY], by_key[LIVE_KEY]


def check_live(builder: Builder, labels: Tensor, state: State) -> None:
    flags = builder.add(Gather(0), classifier_slots(state)[2].variable.tensor, labels)
    builder.add_many(Check("BAD_LABEL", range(1, 2)), apply(builder, "less", 0, flags))


def add_description(builder: Builder, network: Graph, state: State) -> tuple[Tensor, Tensor]:
    """Adds what the classifier reads onto the caller's `row`, and gives its `scores`: both as means over positions."""
    weight = classifier_slots(state)[0].variable.tensor
    layer = next((n for n in network.nodes if isinstance(n.op, Dense | Conv) and n.inputs[1] is weight), None)
    if layer is None:
        raise GradletError("spare_classes cannot find the classifier's rows in this model's layout; please report it")
    builder.nodes += Graph(network.inputs, (layer.output,), network.nodes).pruned().nodes
    builder.source = layer.source

    def mean(x: Tensor, width: int) -> Tensor:
        rows = reshape(builder, x, (-1, width))
        return builder.add(Reduce("mean", (0,)), rows) if x.size > width else reshape(builder, rows, (width,))

    row, scores = Tensor("row", (weight.size // weight.shape[0],)), Tensor("scores", weight.shape[:1])
    features, logits = mean(layer.inputs[0], row.size), mean(layer.output, scores.size)
    builder.add_many(Store(), scores, logits)
    builder.add_many(Check("NOT_FINITE"), accumulate(builder, row, features))
    return row, scores
