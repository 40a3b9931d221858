"""Max and average pooling. `ceil_mode` is extra padding at the end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradlet.ir import Array, Backward, Node, Op, Reach, Shape, Tensor, require
from gradlet.ops.window import NO_PADDING, Padding, Window, Windowed, unpadded


class Pool(Windowed):
    takes_clamp = True

    def shape(self, *inputs: Tensor) -> Shape:
        (x,) = inputs
        extent = self.window.output(x.shape)
        require(x.is_real, f"cannot pool {x.dtype}")
        for axis in (0, 1):
            require(max(self.window.padding[axis]) < self.window.span[axis], "a window holds nothing but padding")
        return (x.shape[0], *extent, x.shape[3])

    def _stacked(self, x: Array, padding: float) -> Array:
        return np.stack([view for _, _, view in self.window.views(self.window.padded(x, padding))])


class MaxPool(Pool):
    moves_data = True
    pad_value = float(np.finfo(np.float32).min)

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self._stacked(inputs[0], -np.inf).max(0))

    def gradient(self, back: Backward, index: int) -> Tensor:
        (x,) = back.inputs
        return back.emit(MaxPoolGrad(self.window, x.shape), back.grad, back.emit(MaxPoolIndex(self.window), x))


class MaxPoolIndex(Pool):
    """Which tap of each window, counted row by row, is the first to hold its maximum."""

    def dtype(self, *inputs: Tensor) -> str:
        return "uint8" if self.window.taps <= 256 else "int32"

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self._stacked(inputs[0], -np.inf).argmax(0))


class MaxPoolGrad(Op):
    """(dy, indices)"""

    window: Window
    to: Shape

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        dy, indices = inputs
        dx = self.window.padded(np.zeros(self.to, dy.dtype))
        for tap, (_, _, view) in enumerate(self.window.views(dx)):
            view += np.where(indices == tap, dy, 0)
        return self.window.cropped(dx)


def _divisors(window: Window, counted: Padding, image: Shape) -> Array:
    ignored = [np.subtract(window.padding[axis], counted[axis]) for axis in (0, 1)]
    ones = np.ones((1, image[1] + sum(counted[0]), image[2] + sum(counted[1]), 1), np.float32)
    taps = sum(view for _, _, view in window.views(np.pad(ones, np.array([(0, 0), *ignored, (0, 0)]))))
    return np.asarray(np.maximum(taps, 1))


class AveragePool(Pool):
    counted: Padding = NO_PADDING
    """The part of the padding that counts towards the divisor."""

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.asarray(self._stacked(x, 0).sum(0) / _divisors(self.window, self.counted, x.shape))

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(AveragePoolGrad(self.window, self.counted, back.inputs[0].shape), back.grad)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        """In a strip, padding is rows like any other, so it must count."""
        counts_padding = axis in (1, 2) and self.counted[axis - 1] == self.window.padding[axis - 1]
        return super().reach(node, axis) if counts_padding else []

    def on_strip(self, axis: int, output: Shape) -> Op:
        return Windowed.on_strip(replace(self, counted=unpadded(self.counted, axis)), axis, output)


class AveragePoolGrad(Op):
    window: Window
    counted: Padding
    to: Shape

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        share = inputs[0] / _divisors(self.window, self.counted, self.to)
        dx = self.window.padded(np.zeros(self.to, share.dtype))
        for _, _, view in self.window.views(dx):
            view += share
        return self.window.cropped(dx)
