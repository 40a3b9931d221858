"""Convolution and depthwise convolution, each in its three directions."""

from dataclasses import field
from typing import ClassVar

import numpy as np

from gradlet.ir import Array, Backward, Node, Shape, Tensor, require
from gradlet.ops.layer import Layer, LayerGrad, WeightGrad, check_layer
from gradlet.ops.window import Window, Windowed


def _grouped(array: Array, groups: int) -> Array:
    """[..., channels] as [groups, positions, channels of a group]."""
    return array.reshape(-1, groups, array.shape[-1] // groups).transpose(1, 0, 2)


def _tap(weight: Array, row: int, column: int, groups: int) -> Array:
    return weight[:, row, column].reshape(groups, -1, weight.shape[-1])


class Conv(Layer, Windowed):
    """(x [N, H, W, I], weight [O, KH, KW, I / groups][, bias [O]])"""

    groups: int = 1
    density: float = field(default=1.0, kw_only=True)
    """The share of x that is expected not to be zero. It guides the choice of a kernel, and changes no result."""

    @property
    def mixes_all_channels(self) -> bool:
        return self.groups == 1

    def shape(self, *inputs: Tensor) -> Shape:
        x, weight = inputs[:2]
        extent = self.window.output(x.shape)
        fits = self.groups > 0 and weight.rank == 4 and weight.shape[1:3] == self.window.size
        fits = fits and weight.shape[3] * self.groups == x.shape[3] and weight.shape[0] % self.groups == 0
        require(fits, f"a weight of shape {list(weight.shape)} does not fit an input of {list(x.shape)}")
        check_layer(inputs, weight.shape[0])
        return (x.shape[0], *extent, weight.shape[0])

    def evaluate(self, *inputs: Array) -> Array:
        x, weight = inputs[:2]
        total = sum(
            _grouped(view, self.groups) @ _tap(weight, row, column, self.groups).mT
            for row, column, view in self.window.views(self.window.padded(x))
        )
        y = np.transpose(total, (1, 0, 2)).reshape(x.shape[0], *self.window.output(x.shape), -1)
        return np.asarray(sum(inputs[2:], y))

    def gradient(self, back: Backward, index: int) -> Tensor:
        x, weight = back.inputs[:2]
        if index == 0:
            return back.emit(ConvTranspose(self.window, x.shape, self.groups), back.grad, weight)
        return back.emit(ConvWeightGrad(self.window, self.groups), x, back.grad) if index == 1 else back.grad

    def macs(self, node: Node) -> int:
        return node.output.size * self.window.taps * node.inputs[1].shape[3]


class ConvTranspose(Layer, LayerGrad):
    """(dy, weight): the input gradient of the Conv that takes an image of shape `to`. Also a layer of its own."""

    window: Window
    to: Shape
    groups: int = 1
    takes_bias = False
    weight_axes: ClassVar = {"out": -1, "in": 0}

    def shape(self, *inputs: Tensor) -> Shape:
        dy, weight = inputs
        expected = Conv(self.window, self.groups).shape(Tensor("image", self.to), weight)
        require(dy.shape == expected and dy.is_real, f"an input of {list(dy.shape)} cannot give {list(self.to)}")
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        dy, weight = inputs
        dx = self.window.padded(np.zeros(self.to, np.result_type(dy, weight)))
        for row, column, view in self.window.views(dx):
            part = _grouped(dy, self.groups) @ _tap(weight, row, column, self.groups)
            view += part.transpose(1, 0, 2).reshape(view.shape)
        return self.window.cropped(dx)

    def gradient(self, back: Backward, index: int) -> Tensor:
        if index == 0:
            return back.emit(Conv(self.window, self.groups), back.grad, back.inputs[1])
        return back.emit(ConvWeightGrad(self.window, self.groups), back.grad, back.inputs[0])

    def macs(self, node: Node) -> int:
        return node.inputs[0].size * self.window.taps * node.inputs[1].shape[3]


class ConvWeightGrad(WeightGrad):
    window: Window
    groups: int = 1

    def shape(self, *inputs: Tensor) -> Shape:
        return (inputs[1].shape[3], *self.window.size, inputs[0].shape[3] // self.groups)

    def evaluate(self, *inputs: Array) -> Array:
        x, dy = inputs
        taps = [
            _grouped(dy, self.groups).mT @ _grouped(view, self.groups)
            for _, _, view in self.window.views(self.window.padded(x))
        ]
        return np.stack(taps, 2).reshape(dy.shape[3], *self.window.size, -1)

    def macs(self, node: Node) -> int:
        return node.inputs[1].size * self.window.taps * node.output.shape[3]


class Depthwise(Layer, Windowed):
    """(x [N, H, W, C], weight [1, KH, KW, C * multiplier][, bias]). Output channel o reads input o // multiplier."""

    weight_axes: ClassVar = {"out": -1, "in": -1}

    def shape(self, *inputs: Tensor) -> Shape:
        x, weight = inputs[:2]
        extent = self.window.output(x.shape)
        fits = weight.rank == 4 and weight.shape[:3] == (1, *self.window.size) and weight.shape[3] % x.shape[3] == 0
        require(fits, f"a weight of shape {list(weight.shape)} does not fit an input of {list(x.shape)}")
        check_layer(inputs, weight.shape[3])
        return (x.shape[0], *extent, weight.shape[3])

    def evaluate(self, *inputs: Array) -> Array:
        x, weight = inputs[:2]
        padded = self.window.padded(np.repeat(x, weight.shape[3] // x.shape[3], 3))
        y = sum(view * weight[0, row, column] for row, column, view in self.window.views(padded))
        return np.asarray(sum(inputs[2:], y))

    def gradient(self, back: Backward, index: int) -> Tensor:
        x, weight = back.inputs[:2]
        if index == 0:
            return back.emit(DepthwiseInputGrad(self.window, x.shape), back.grad, weight)
        return back.emit(DepthwiseWeightGrad(self.window), x, back.grad) if index == 1 else back.grad

    def macs(self, node: Node) -> int:
        return node.output.size * self.window.taps


class DepthwiseInputGrad(LayerGrad):
    """(dy, weight)"""

    window: Window
    to: Shape

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        dy, weight = inputs
        dx = self.window.padded(np.zeros((*self.to[:3], dy.shape[3]), np.result_type(dy, weight)))
        for row, column, view in self.window.views(dx):
            view += dy * weight[0, row, column]
        return np.asarray(self.window.cropped(dx).reshape(*self.to, -1).sum(-1))

    def macs(self, node: Node) -> int:
        return node.inputs[0].size * self.window.taps


class DepthwiseWeightGrad(WeightGrad):
    is_depthwise = True
    window: Window

    def shape(self, *inputs: Tensor) -> Shape:
        return (1, *self.window.size, inputs[1].shape[3])

    def evaluate(self, *inputs: Array) -> Array:
        x, dy = inputs
        padded = self.window.padded(np.repeat(x, dy.shape[3] // x.shape[3], 3))
        taps = [(view * dy).sum((0, 1, 2)) for _, _, view in self.window.views(padded)]
        return np.reshape(taps, (1, *self.window.size, -1))

    def macs(self, node: Node) -> int:
        return node.inputs[1].size * self.window.taps
