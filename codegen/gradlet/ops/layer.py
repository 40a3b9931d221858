"""What layers with a weight have in common. An op that extends `Layer` is selected, sliced and fused as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import ClassVar

from gradlet.ir import Node, Op, Tensor, require


class Layer(Op):
    """(x, weight[, bias]). Channels are the last axis of x and of the output, and a bias has one element for each."""

    is_layer = True
    parameter_roles: ClassVar[Mapping[int, str]] = {1: "weight", 2: "bias"}
    takes_bias: ClassVar[bool] = True
    weight_axes: ClassVar[Mapping[str, int]] = {"out": 0, "in": -1}
    """The axes of the weight that count the output and the input channels."""

    @property
    def is_depthwise(self) -> bool:
        """Each output channel reads one input channel."""
        return self.weight_axes["out"] == self.weight_axes["in"]

    @property
    def mixes_all_channels(self) -> bool:
        """Each output channel is a sum over all input channels, so that the layer can run on some at a time."""
        return False

    @property
    def takes_clamp(self) -> bool:
        return True

    def gradient_order(self, node: Node) -> Sequence[int]:
        """An int8 depthwise layer writes its input's gradient over its output's, and so does that last."""
        if not node.inputs[1].quant:
            return range(len(node.inputs))
        bias = range(2, len(node.inputs))
        return (*bias, 1, 0) if self.is_depthwise else (*bias, 0, 1)


def check_layer(inputs: tuple[Tensor, ...], channels: int) -> None:
    """Checks what all layers of the form (x, weight[, bias]) have in common."""
    require(
        all(x.is_real and x.size for x in inputs), "its input and weights must be float or quantised, and not empty"
    )
    for bias in inputs[2:]:
        require(bias.shape == (channels,), f"a bias of shape {list(bias.shape)} does not fit {channels} channels")


class LayerGrad(Op):
    """A gradient of a layer's input or weight, which it gets from that of the layer's output, dy."""

    density: float = field(default=1.0, kw_only=True)
    """The share of dy that is expected not to be zero. It guides the choice of a kernel, and changes no result."""
    dy_index: ClassVar[int] = 0


class WeightGrad(LayerGrad):
    """(x, dy)"""

    dy_index = 1
    is_depthwise: ClassVar[bool] = False
