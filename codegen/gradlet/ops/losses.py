"""The losses of one sample. The entropies take logits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array, Backward, Op, Shape, Tensor
from gradlet.ops.elementwise import sigmoid
from gradlet.ops.reduce import log_softmax

ROW_LOSSES = ("cross_entropy", "soft_cross_entropy")
"""These average over the rows of the last axis. The others average over all elements."""


def _distribution(kind: str, z: Array, target: Array) -> Array:
    if kind == "cross_entropy":
        return np.asarray(np.arange(z.shape[-1]) == target.reshape(*z.shape[:-1], 1)).astype(z.dtype)
    return target.reshape(z.shape)


@dataclass(frozen=True)
class Loss(Op):
    """(z, target)"""

    kind: str
    delta: float = 1.0

    def shape(self, *inputs: Tensor) -> Shape:
        return (1,)

    def evaluate(self, *inputs: Array) -> Array:
        z, y = inputs[0], _distribution(self.kind, *inputs)
        distance = np.abs(z - y)
        if self.kind in ROW_LOSSES:
            terms = -(y * log_softmax(z)).sum(-1)
        elif self.kind == "binary_cross_entropy":
            terms = np.logaddexp(0, z) - y * z
        elif self.kind == "huber":
            terms = np.where(distance <= self.delta, distance**2 / 2, self.delta * (distance - self.delta / 2))
        else:
            terms = distance**2 if self.kind == "mse" else distance
        return np.reshape(np.mean(terms), 1)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(LossGrad(self.kind, self.delta), *back.inputs, back.grad)


@dataclass(frozen=True)
class LossGrad(Op):
    """(z, target, the loss's own gradient)"""

    kind: str
    delta: float

    def shape(self, *inputs: Tensor) -> Shape:
        return inputs[0].shape

    def evaluate(self, *inputs: Array) -> Array:
        z, y, weight = inputs[0], _distribution(self.kind, *inputs[:2]), inputs[2].reshape(())
        if self.kind in ROW_LOSSES:
            return np.asarray((np.exp(log_softmax(z)) - y) * weight / (z.size // z.shape[-1]))
        if self.kind == "binary_cross_entropy":
            slope = sigmoid(z) - y
        elif self.kind == "huber":
            slope = np.clip(z - y, -self.delta, self.delta)
        else:
            slope = 2 * (z - y) if self.kind == "mse" else np.sign(z - y)
        return np.asarray(slope * weight / z.size)
