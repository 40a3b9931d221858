"""Ops that act on the caller or the counters rather than compute a value."""

from typing import Literal

import numpy as np

from gradlet.ir import Array, Node, Op, Shape, Tensor


class Observer(Op):
    """Reads a tensor and has no output."""

    has_effect = True

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return ()

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        return ()


class Guard(Observer):
    """Ends the call with `status` if it refuses what it reads."""

    status: str

    def refuses(self, *inputs: Array) -> bool:
        raise NotImplementedError


class Check(Guard):
    """Every integer must be in `allowed`, and every float a number no further from zero than `limit`."""

    allowed: range | None = None
    limit: float = float(np.finfo(np.float32).max)

    def refuses(self, *inputs: Array) -> bool:
        (x,), allowed = inputs, self.allowed
        return not np.all((x >= allowed.start) & (x < allowed.stop) if allowed else np.abs(x) <= self.limit)


class Trace(Observer):
    """Shows a parameter's gradient to `verify`, through a macro that is empty in firmware."""

    parameter: int
    shows: Literal["gradient", "sum", "weights"] = "gradient"
    """Or the sum of the batch's gradients so far; or, where no gradient is ever stored, the weights after it."""


class InPlace(Op):
    """Gives a new value to its first input."""

    has_effect = True

    @property
    def overwrites(self) -> tuple[int, ...]:
        return (0,)

    def results(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(Tensor(x.name, x.shape, x.dtype, x.quant) for x in (inputs[index] for index in self.overwrites))


class Store(InPlace):
    """(destination, x): copies x into the caller's buffer from element `offset` on, unless that buffer is NULL."""

    offset: int = 0

    def evaluate(self, *inputs: Array) -> Array:
        destination, x = inputs
        stored = destination.flatten()
        stored[self.offset : self.offset + x.size] = x.reshape(-1)
        return stored.reshape(destination.shape)


class Count(InPlace):
    """Adds to a counter, or with no amount resets it."""

    amount: int | None

    def evaluate(self, *inputs: Array) -> Array:
        return np.zeros_like(inputs[0]) if self.amount is None else inputs[0] + self.amount


class CountStep(InPlace):
    """(step, seed): the count stops at its largest value. The seed then moves instead, so random keys stay fresh."""

    overwrites = (0, 1)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        step, seed = inputs
        is_last = step == np.iinfo(step.dtype).max
        return step + ~is_last, seed + is_last


class Zeros(Op):
    """Unlike a constant, it takes no flash."""

    to: Shape

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        return np.zeros(self.to)


def can_refuse(node: Node) -> bool:
    """Whether the call may end at this node, or inside it."""
    return any(isinstance(inner.op, Guard) for inner in node.walk())
