"""The shapes of a layer or a pool. One record serves its forward pass and both its gradients."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

from gradlet import ops
from gradlet.ir import Node, Shape
from gradlet.kernels.index import Value
from gradlet.kernels.kernel import dims

POINT = ops.Window((1, 1))
Number = TypeVar("Number", int, Value)


@dataclass(frozen=True)
class Axis:
    """Down or along. A window of `taps` stops at `places` on its way over `pixels`, with `padding` ahead of those."""

    pixels: int
    places: int
    taps: int
    stride: int
    dilation: int
    padding: int

    def pixel(self, place: Number, tap: Number) -> Number:
        return place * self.stride + tap * self.dilation - self.padding


@dataclass(frozen=True)
class Geometry:
    """The window slides over `image`, and `result` has a pixel for each place where it stops. Both are NHWC."""

    window: ops.Window
    image: Shape
    result: Shape
    groups: int = 1
    is_depthwise: bool = False
    """It has a group per input, and its weight has the outputs innermost. Pools count as such."""

    @classmethod
    def of(cls, node: Node) -> Self:
        """A dense layer is a 1x1 convolution over one row."""
        op, image, result = node.op, node.inputs[0].shape, node.output.shape
        if isinstance(op, ops.WeightGrad):
            result = node.inputs[1].shape
        elif isinstance(op, ops.LayerGrad | ops.MaxPoolGrad | ops.AveragePoolGrad):
            image, result = result, image
        if not (window := getattr(op, "window", None)):
            return cls(POINT, image, result).in_one_row()
        if isinstance(op, ops.Conv | ops.ConvTranspose | ops.ConvWeightGrad):
            return cls(window, image, result, op.groups)
        return cls(window, image, result, image[3], is_depthwise=True)

    def in_one_row(self) -> Self:
        """The same layer with all its pixels side by side, if its window is a point."""
        image, result = ((1, 1, math.prod(shape[:-1]), shape[-1]) for shape in (self.image, self.result))
        return replace(self, image=image, result=result) if self.window == POINT else self

    def sizeless(self) -> Self:
        """For kernels that learn the image's size and padding at run time. It still tells one image from several."""
        image, result = ((min(shape[0], 2), 0, 0, shape[3]) for shape in (self.image, self.result))
        return replace(self, window=replace(self.window, padding=ops.NO_PADDING), image=image, result=result)

    @cached_property
    def axes(self) -> list[Axis]:
        window, before = self.window, [ahead for ahead, _ in self.window.padding]
        return list(map(Axis, self.image[1:3], self.result[1:3], window.size, window.stride, window.dilation, before))

    @property
    def places(self) -> int:
        return math.prod(self.result[:3])

    @property
    def depth(self) -> int:
        """Input channels of a group."""
        return self.image[3] // self.groups

    @property
    def per_group(self) -> int:
        """Output channels of a group."""
        return self.result[3] // self.groups

    @property
    def terms(self) -> int:
        """In the sum of one result."""
        return self.window.taps * self.depth

    @property
    def label(self) -> str:
        """For `Kernel.shape`: the window, and the result's shape. Where rows are not its concern, inputs x outputs."""
        window, channels = self.window, dims(self.image[3], self.result[3])
        if window == POINT and self.result[1] <= 1:
            return f"{self.places}x{channels}" if self.places > 1 else channels
        marks = {"s": window.stride, "d": window.dilation}
        steps = "".join(mark + dims(*dict.fromkeys(pair)) for mark, pair in marks.items() if pair != (1, 1))
        return f"{dims(*window.size)}{steps}_{dims(*self.result[1:]) if self.places else channels}"
