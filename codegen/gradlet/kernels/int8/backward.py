"""What the backward kernels of quantised layers have in common."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from gradlet.ir import Node, Op, Shape, Tensor, constant
from gradlet.ops.rounding import is_byte_weight
from gradlet.ops.window import Window

HEADERS = ("gradlet_rounding.h", "gradlet_gradients.h")
UNIT_CYCLES = 12_000
"""What a unit's share of a loop is cut to."""
STORE_CYCLES = 30
"""A bound on scaling, gating and storing one result."""
STACK = 192
"""These kernels call shared functions, which call others."""
_POINT = Window((1, 1))


@dataclass(frozen=True)
class Geometry:
    """A dense layer is a 1x1 convolution over a row of positions."""

    window: Window
    image: Shape
    result: Shape
    groups: int = 1

    @staticmethod
    def of(op: Op, x: Shape, dy: Shape) -> Geometry:
        window, groups = getattr(op, "window", _POINT), getattr(op, "groups", 1)
        if window == _POINT:
            x, dy = ((1, 1, math.prod(shape[:-1]), shape[-1]) for shape in (x, dy))
        return Geometry(window, x, dy, groups)

    @property
    def is_pointwise(self) -> bool:
        return self.window == _POINT

    @property
    def positions(self) -> int:
        return math.prod(self.result[:3])

    @property
    def depth(self) -> int:
        """Input channels of a group."""
        return self.image[3] // self.groups

    @property
    def width(self) -> int:
        """Output channels of a group."""
        return self.result[3] // self.groups

    @property
    def columns(self) -> int:
        return self.window.taps * self.depth

    @property
    def lanes(self) -> int:
        """Neighbouring columns that are sure to belong to one tap."""
        return 4 if self.depth % 4 == 0 else 1

    @property
    def plane(self) -> tuple[int, int]:
        """Rows and columns of one padded channel."""
        return self.image[1] + sum(self.window.padding[0]), self.image[2] + sum(self.window.padding[1])


def pieces(count: int, each: int) -> int:
    return -(-count // each)


def share(count: int, cycles: int, limit: int = UNIT_CYCLES) -> int:
    """How many of `count` items, of `cycles` each, go in one unit."""
    return pieces(count, pieces(count, max(limit // cycles, 1)))


def weight_operands(weight: Tensor) -> tuple[dict[str, Tensor], dict[str, Any]]:
    assert weight.quant
    params = {"per_channel": weight.quant.axis is not None, "zero_point": weight.quant.zero_points[0]}
    return {"w": weight, "scales": constant(weight.quant.scales, "scales")}, params


def takes_input_grad(node: Node, depthwise: bool) -> bool:
    dy, weight = node.inputs
    is_plain = not (dy.quant or node.output.quant or node.epilogue.factor or node.epilogue.clamp)
    return is_plain and is_byte_weight(weight, depthwise)
