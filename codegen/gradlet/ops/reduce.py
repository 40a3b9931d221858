"""Reductions, their reverse (broadcasting), and softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gradlet.ir import (
    Array,
    Backward,
    Builder,
    Node,
    NoGradient,
    Op,
    Order,
    Reach,
    Shape,
    Tensor,
    Unary,
    constant,
    require,
)
from gradlet.ops.elementwise import Map
from gradlet.ops.movement import Reshape


class Reduce(Op):
    kind: Literal["sum", "mean", "max", "min", "prod"]
    axes: tuple[int, ...]
    """Ascending and not negative."""
    keep: bool = False
    is_reorderable = True

    def kept_shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(shape))

    def shape(self, *inputs: Tensor) -> Shape:
        (x,) = inputs
        valid = list(self.axes) == [axis for axis in range(x.rank) if axis in self.axes]
        require(valid, f"cannot reduce axes {list(self.axes)} of {list(x.shape)}")
        require(all(x.shape[axis] for axis in self.axes) or self.kind in ("sum", "prod"), "an axis is empty")
        return self.kept_shape(x.shape) if self.keep else tuple(n for a, n in enumerate(x.shape) if a not in self.axes)

    def dtype(self, *inputs: Tensor) -> str:
        return "float32" if inputs[0].is_real else inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(getattr(np, self.kind)(inputs[0], axis=self.axes, keepdims=self.keep))

    def gradient(self, back: Backward, index: int) -> Tensor:
        (x,) = back.inputs
        kept = Reshape(self.kept_shape(x.shape))
        grad = back.emit(kept, back.grad)
        if self.kind == "prod":
            raise NoGradient
        if self.kind in ("max", "min"):
            # Ties share the gradient, as in TensorFlow and PyTorch's amax.
            is_exact = back.output.quant == x.quant  # A requantised extreme equals none of the inputs.
            extreme = back.emit(kept, back.output) if is_exact else back.emit(replace(self, keep=True), x)
            winners = back.emit(Map("is_equal"), x, extreme)
            share = back.emit(Map("div"), grad, back.emit(Reduce("sum", self.axes, keep=True), winners))
            return back.emit(Map("mul"), winners, share)
        if self.kind == "mean":
            grad = back.emit(Map("mul"), grad, constant(grad.size / x.size))
        return back.emit(Broadcast(x.shape), grad)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        """Only over the two parts of a complex number, which give the same bits in any order."""
        x = node.inputs[0]
        return [Reach(axis)] if self.axes == (x.rank - 1,) and x.shape[-1] == 2 and axis < x.rank - 1 else []

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        moved = replace(self, axes=tuple(sorted(order.index(axis) for axis in self.axes)))
        return moved, order if self.keep else _without(order, self.axes)


def _without(order: Order, dropped: tuple[int, ...]) -> Order:
    return tuple(axis - sum(gone < axis for gone in dropped) for axis in order if axis not in dropped)


def sum_to(builder: Builder, grad: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting: sums a gradient down to the shape of the tensor that it belongs to."""
    if grad.shape == shape:
        return grad
    added = grad.rank - len(shape)
    axes = tuple(axis for axis, n in enumerate(grad.shape) if axis < added or shape[axis - added] != n)
    if grad.size != math.prod(shape):
        grad = builder.add(Reduce("sum", axes, keep=added == 0), grad)
    return grad if grad.shape == shape else builder.add(Reshape(shape), grad)


class Broadcast(Op):
    to: Shape
    moves_data = broadcasts = is_reorderable = True

    def shape(self, *inputs: Tensor) -> Shape:
        (x,) = inputs
        fits = x.rank <= len(self.to) and all(n in (1, m) for n, m in zip(x.shape[::-1], self.to[::-1], strict=False))
        require(fits, f"cannot broadcast {list(x.shape)} to {list(self.to)}")
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], self.to)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.grad

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        return Broadcast(tuple(self.to[axis] for axis in order)), order


class ArgMax(Op):
    """The first position of the largest element along an axis, which is dropped."""

    axis: int
    index_type: str = "int32"
    is_reorderable = True

    def shape(self, *inputs: Tensor) -> Shape:
        return Reduce("max", (self.axis,)).shape(*inputs)

    def dtype(self, *inputs: Tensor) -> str:
        return self.index_type

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.argmax(inputs[0], self.axis))

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        return replace(self, axis=order.index(self.axis)), _without(order, (self.axis,))


def log_softmax(z: Array) -> Array:
    shifted = z - z.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


class Softmax(Op):
    """Along the last axis."""

    log: bool = False

    def shape(self, *inputs: Tensor) -> Shape:
        require(inputs[0].rank and inputs[0].size and inputs[0].is_real, "softmax needs an axis of real values")
        return inputs[0].shape

    def evaluate(self, *inputs: Array) -> Array:
        return log_softmax(inputs[0]) if self.log else np.exp(log_softmax(inputs[0]))

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(SoftmaxGrad(self.log), back.grad, back.output)


class SoftmaxGrad(Unary):
    """(dy, y)"""

    log: bool

    def evaluate(self, *inputs: Array) -> Array:
        dy, y = inputs
        if self.log:
            return np.asarray(dy - np.exp(y) * dy.sum(-1, keepdims=True))
        return np.asarray(y * (dy - (dy * y).sum(-1, keepdims=True)))
