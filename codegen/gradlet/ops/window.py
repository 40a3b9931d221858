"""The sliding window that convolutions and pools share. Images are NHWC; 1-D layers have a height of 1."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gradlet.ir import Array, Node, Op, Reach, Shape, require

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
"""(top, bottom), (left, right)"""
NO_PADDING: Padding = ((0, 0), (0, 0))
_MAX_REACH = 1 << 20


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING

    def __post_init__(self) -> None:
        steps, pads = (*self.size, *self.stride, *self.dilation), (*self.padding[0], *self.padding[1])
        require(min(steps) >= 1 and min(pads) >= 0, "window sizes, strides and dilations must be positive")
        require(max(*steps, *pads, *self.span, self.taps) <= _MAX_REACH, "the window is absurdly large")

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def span(self) -> Pair:
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1

    def same(self, extent: Pair, extra_first: bool = False) -> Window:
        """Padded so that the output has ceil(extent / stride) positions. An odd element goes last, or first."""

        def split(axis: int) -> Pair:
            total = max((extent[axis] - 1) // self.stride[axis] * self.stride[axis] + self.span[axis] - extent[axis], 0)
            return (total - total // 2, total // 2) if extra_first else (total // 2, total - total // 2)

        return Window(self.size, self.stride, self.dilation, (split(0), split(1)))

    def output(self, image: Shape) -> Pair:
        require(len(image) == 4 and min(image) > 0, f"expected an image of 4 dimensions, not {list(image)}")
        rows, columns = ((image[1 + a] + sum(self.padding[a]) - self.span[a]) // self.stride[a] + 1 for a in (0, 1))
        require(rows > 0 and columns > 0, f"a window spanning {list(self.span)} does not fit {list(image)}")
        return rows, columns

    def padded(self, image: Array, value: float = 0) -> Array:
        return np.pad(image, ((0, 0), *self.padding, (0, 0)), constant_values=value)

    def cropped(self, padded: Array) -> Array:
        (top, bottom), (left, right) = self.padding
        return padded[:, top : padded.shape[1] - bottom, left : padded.shape[2] - right]

    def views(self, padded: Array) -> Iterator[tuple[int, int, Array]]:
        """For each tap, its row, its column and a writable view of what it meets at every output position."""
        rows, columns = padded.shape[1] - self.span[0] + 1, padded.shape[2] - self.span[1] + 1
        for row, column in np.ndindex(self.size):
            top, left = row * self.dilation[0], column * self.dilation[1]
            yield row, column, padded[:, top : top + rows : self.stride[0], left : left + columns : self.stride[1]]


def unpadded(padding: Padding, axis: int) -> Padding:
    """Without the padding along axis 1 or 2 of the image."""
    return ((0, 0), padding[1]) if axis == 1 else (padding[0], (0, 0))


class Windowed(Op):
    """An op that slides a window over its first input. That is all that row tiling needs to know."""

    window: Window
    pad_value: ClassVar[float] = 0.0

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        if axis not in (1, 2):
            return []
        window, side = self.window, axis - 1
        return [Reach(axis, window.span[side], window.stride[side], window.padding[side][0], self.pad_value)]

    def on_strip(self, axis: int, output: Shape) -> Op:
        return replace(self, window=replace(self.window, padding=unpadded(self.window.padding, axis)))
