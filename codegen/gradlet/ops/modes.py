"""Layers that behave differently in training. They are defined here as in prediction; the recipe decides the rest."""

from typing import ClassVar

import numpy as np

from gradlet.ir import Array, Node, Shape, Tensor, Unary, require


class BatchNorm(Unary):
    """(x [..., C], scale, bias, mean, variance). A running average keeps the share `momentum` at each update."""

    epsilon: float
    momentum: float
    parameter_roles: ClassVar = {1: "weight", 2: "bias"}

    def shape(self, *inputs: Tensor) -> Shape:
        x, *vectors = inputs
        fits = len(vectors) == 4 and x.rank and all(v.shape == x.shape[-1:] and v.is_real for v in vectors)
        require(fits and x.is_real, f"its four vectors do not fit an input of {list(x.shape)}")
        return x.shape

    def evaluate(self, *inputs: Array) -> Array:
        x, scale, bias, mean, variance = inputs
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * scale + bias)


class Dropout(Unary):
    rate: float
    salt: int = 0
    """Tells its random numbers from those of the model's other dropouts."""
    is_pointwise = True

    def shape(self, *inputs: Tensor) -> Shape:
        require(0 <= self.rate < 1, f"a dropout rate of {self.rate} is not in [0, 1)")
        return inputs[0].shape

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


def has_dropout(node: Node) -> bool:
    """Whether it gives another result each time that it runs in training."""
    return any(isinstance(inner.op, Dropout) and inner.op.rate for inner in node.walk())
