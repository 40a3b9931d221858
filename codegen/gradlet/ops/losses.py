"""The losses of one sample, and the table that says all that the compiler knows about each kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gradlet.ir import Array, Backward, Op, Scalar, Tensor, Unary
from gradlet.ops.elementwise import Map, sigmoid
from gradlet.ops.reduce import Softmax, log_softmax

Formula = Callable[[Array, Array, float], Array]
"""Of the model's values z, the target y in the same shape, and Huber's delta."""


@dataclass(frozen=True)
class LossKind:
    terms: Formula
    """The loss is their mean."""
    slope: Formula
    """Of the terms' sum, by z."""
    target: Literal["label", "distribution", "values"] | None = "values"
    """What the caller gives. With none, the model computes its own loss."""
    activation: Op | None = None
    """For an entropy, which takes logits: what would make probabilities of them."""

    @property
    def has_classes(self) -> bool:
        """Each row of the last axis is one choice among classes, and gives one term."""
        return self.target in ("label", "distribution")

    @property
    def has_accuracy(self) -> bool:
        return self.activation is not None


def _entropy(z: Array, y: Array, _: float) -> Array:
    return np.asarray(-(y * log_softmax(z)).sum(-1))


def _entropy_slope(z: Array, y: Array, _: float) -> Array:
    return np.asarray(np.exp(log_softmax(z)) - y)


def _huber(z: Array, y: Array, delta: float) -> Array:
    distance = np.abs(z - y)
    return np.asarray(np.where(distance <= delta, distance**2 / 2, delta * (distance - delta / 2)))


LOSSES = {
    "cross_entropy": LossKind(_entropy, _entropy_slope, "label", Softmax()),
    "soft_cross_entropy": LossKind(_entropy, _entropy_slope, "distribution", Softmax()),
    "binary_cross_entropy": LossKind(
        lambda z, y, _: np.logaddexp(0, z) - y * z, lambda z, y, _: sigmoid(z) - y, activation=Map("sigmoid")
    ),
    "mse": LossKind(lambda z, y, _: (z - y) ** 2, lambda z, y, _: 2 * (z - y)),
    "mae": LossKind(lambda z, y, _: np.abs(z - y), lambda z, y, _: np.sign(z - y)),
    "huber": LossKind(_huber, lambda z, y, delta: np.clip(z - y, -delta, delta)),
    "model": LossKind(lambda z, y, _: z, lambda z, y, _: np.ones_like(z), target=None),
}


def _in_shape_of(z: Array, target: Array, kind: LossKind) -> Array:
    if kind.target == "label":
        return np.asarray(np.arange(z.shape[-1]) == target.reshape(*z.shape[:-1], 1)).astype(z.dtype)
    return target.reshape(z.shape)


class Loss(Scalar):
    """(z, target)"""

    kind: str
    delta: float = 1.0

    def evaluate(self, *inputs: Array) -> Array:
        (z, target), kind = inputs, LOSSES[self.kind]
        return np.reshape(np.mean(kind.terms(z, _in_shape_of(z, target, kind), self.delta)), 1)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(LossGrad(self.kind, self.delta), *back.inputs, back.grad)


class LossGrad(Unary):
    """(z, target, the loss's own gradient)"""

    kind: str
    delta: float

    def evaluate(self, *inputs: Array) -> Array:
        (z, target, weight), kind = inputs, LOSSES[self.kind]
        terms = z.size // z.shape[-1] if kind.has_classes else z.size
        return np.asarray(kind.slope(z, _in_shape_of(z, target, kind), self.delta) * weight.reshape(()) / terms)
