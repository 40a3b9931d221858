"""Optimizers: their settings, clipping, and the weight updates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradlet.ir import Array, Op, Scalar, Shape, Tensor
from gradlet.ops.effects import InPlace
from gradlet.ops.schedules import Schedule

LARGEST_TRUST_RATIO = 10.0

_ADAM_KEYS = ("lr", "weight_decay", "beta1", "beta2", "epsilon")
OPTIMIZER_KEYS = {
    "sgd": ("lr", "weight_decay", "momentum", "nesterov"),
    "adam": (*_ADAM_KEYS, "epsilon_mode"),
    "adamw": (*_ADAM_KEYS, "epsilon_mode"),
    "lamb": _ADAM_KEYS,
}


@dataclass(frozen=True)
class Optimizer:
    kind: str
    lr: Schedule
    weight_decay: float = 0.0
    momentum: float = 0.0
    nesterov: bool = False
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    epsilon_mode: str = "pytorch"

    @property
    def moments(self) -> int:
        """How many numbers it keeps per weight."""
        return int(self.momentum > 0) if self.kind == "sgd" else 2

    @property
    def is_plain_sgd(self) -> bool:
        return not self.moments and not self.weight_decay

    def as_table(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("kind", *OPTIMIZER_KEYS[self.kind])} | {"lr": self.lr.as_table()}


class Coefficients(Op):
    """(step, rate multiplier): minus the rate; then for Adam and LAMB, 1 - beta1^t and 1 - beta2^t."""

    optimizer: Optimizer

    def shape(self, *inputs: Tensor) -> Shape:
        return (1,) if self.optimizer.kind == "sgd" else (3,)

    def evaluate(self, *inputs: Array) -> Array:
        step, optimizer = int(inputs[0].item()), self.optimizer
        descent = -optimizer.lr.rate_at(step) * inputs[1].item()
        corrections = [1 - optimizer.beta1 ** (step + 1), 1 - optimizer.beta2 ** (step + 1)]
        return np.array([descent, *corrections][: self.shape()[0]])


class Reciprocal(Scalar):
    """(samples): what a sum of gradients is multiplied by to give their mean."""

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(1 / np.maximum(inputs[0], 1))


class ClipGradient(InPlace):
    """(gradient, sum of squares, factor): scales the gradient, clips it by value, and adds its squares to the sum."""

    limit: float | None
    overwrites = (0, 1)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        gradient, squares, factor = inputs
        gradient = gradient * factor.item()
        if self.limit:
            gradient = np.clip(gradient, -self.limit, self.limit)
        return gradient, squares + np.sum(gradient**2)


class ClearPruned(InPlace):
    """(gradient, a bit for each of its elements): zeroes those whose bit is set, so that their weights stay zero."""

    def evaluate(self, *inputs: Array) -> Array:
        gradient, bits = inputs
        is_pruned = np.unpackbits(bits.astype(np.uint8), count=gradient.size, bitorder="little")
        return np.where(is_pruned.reshape(gradient.shape), 0, gradient)


class NormFactor(Scalar):
    """(sum of squares): what brings the global norm down to `limit`."""

    limit: float

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self.limit / np.maximum(np.sqrt(inputs[0]), self.limit))


class Update(InPlace):
    """(weight, the optimizer's moments, gradient, the gradient's factor, coefficients) -> new weight and moments.

    With `clears`, the gradient is an accumulator, and comes out last as zeros.
    """

    optimizer: Optimizer
    clears: bool

    @property
    def overwrites(self) -> tuple[int, ...]:
        return tuple(range(self.optimizer.moments + (2 if self.clears else 1)))

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        weight, *moments, gradient, factor, coefficients = inputs
        rule = {"sgd": _sgd, "lamb": _lamb}.get(self.optimizer.kind, _adam)
        direction, moments = rule(self.optimizer, weight, moments, gradient * factor.item(), coefficients)
        cleared = [np.zeros_like(gradient)] if self.clears else []
        return (weight + coefficients[0] * direction, *moments, *cleared)


def _sgd(o: Optimizer, w: Array, moments: list[Array], g: Array, _: Array) -> tuple[Array, list[Array]]:
    g = g + o.weight_decay * w
    if not moments:
        return g, []
    velocity = o.momentum * moments[0] + g
    return g + o.momentum * velocity if o.nesterov else velocity, [velocity]


def _advance(o: Optimizer, moments: list[Array], g: Array) -> list[Array]:
    return [o.beta1 * moments[0] + (1 - o.beta1) * g, o.beta2 * moments[1] + (1 - o.beta2) * g * g]


def _adam(o: Optimizer, w: Array, moments: list[Array], g: Array, coefficients: Array) -> tuple[Array, list[Array]]:
    coupled, decoupled = (0.0, o.weight_decay) if o.kind == "adamw" else (o.weight_decay, 0.0)
    m, v = _advance(o, moments, g + coupled * w)
    _, first, second = coefficients
    epsilon = o.epsilon / np.sqrt(second) if o.epsilon_mode == "keras" else o.epsilon
    return m / first / (np.sqrt(v / second) + epsilon) + decoupled * w, [m, v]


def _lamb(o: Optimizer, w: Array, moments: list[Array], g: Array, coefficients: Array) -> tuple[Array, list[Array]]:
    m, v = _advance(o, moments, g)
    mean, variance = m / coefficients[1], v / coefficients[2]
    size, reach = np.linalg.norm(w), np.linalg.norm(mean / np.sqrt(variance + o.epsilon) + o.weight_decay * w)
    ratio = min(float(size / reach), LARGEST_TRUST_RATIO) if size > 0 and g.any() else 1.0
    return ratio * (mean / (np.sqrt(variance) + o.epsilon) + o.weight_decay * w), [m, v]


class MovingAverage(InPlace):
    """(average, x): keep * average + take * x"""

    keep: float
    take: float

    def evaluate(self, *inputs: Array) -> Array:
        return self.keep * inputs[0] + self.take * inputs[1].reshape(inputs[0].shape)
