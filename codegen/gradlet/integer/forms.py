"""Which nodes have an integer form, and its constants. The reference and the kernels both start from these."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gradlet.integer.fixed_point import LongMultiplier, Multiplier, nearest, wrapped
from gradlet.ir import Array, Bounds, Node, Tensor, constant
from gradlet.ops import NO_PADDING, AveragePool, Conv, Dense, Depthwise, Map, MatMul, MaxPool, MaxPoolIndex, Reduce

BYTE_TYPES = ("int8", "uint8")
_BIAS_SCALE_TOLERANCE = 1e-4
_MOST_SUMMED_BYTES = 1 << 23


def is_bytes(tensor: Tensor) -> bool:
    """Whether it is quantised to 8 bits with one scale."""
    return tensor.dtype in BYTE_TYPES and tensor.quant is not None and len(tensor.quant.scales) == 1


def is_result(tensor: Tensor) -> bool:
    """Layers and binary ops can also give int16, which shows the backward pass what 8 bits would have clamped."""
    return tensor.dtype in (*BYTE_TYPES, "int16") and tensor.quant is not None and len(tensor.quant.scales) == 1


def from_bytes(node: Node) -> bool:
    return not node.epilogue.tensors and all(map(is_bytes, node.inputs)) and is_result(node.output)


def on_bytes(node: Node) -> bool:
    return from_bytes(node) and is_bytes(node.output)


def scale(tensor: Tensor) -> float:
    assert tensor.quant
    return tensor.quant.scales[0]


def zero(tensor: Tensor) -> int:
    assert tensor.quant
    return tensor.quant.zero_points[0]


def same_encoding(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, scale(a), zero(a)) == (b.dtype, scale(b), zero(b))


def quantize(real: Array, like: Tensor) -> Array:
    """The division is in single precision, as on the device. NaN becomes the least value."""
    limits = np.iinfo(like.dtype)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(real.astype(np.float32) / np.float32(scale(like)), nan=-np.inf)
    return np.asarray(np.clip(nearest(steps) + zero(like), limits.min, limits.max))


def stored_bounds(tensor: Tensor, clamp: Bounds | None) -> tuple[int, int]:
    """The stored values at which a result saturates."""
    low, high = quantize(np.array(clamp or (-math.inf, math.inf)), tensor).tolist()
    return min(low, high), high


@dataclass(frozen=True)
class Result:
    """How a rescaled value is stored."""

    zero: int
    low: int
    high: int

    @staticmethod
    def of(node: Node) -> Result:
        return Result(zero(node.output), *stored_bounds(node.output, node.epilogue.clamp))

    def __call__(self, steps: Array) -> Array:
        return np.asarray(np.clip(wrapped(steps + self.zero), self.low, self.high))


@dataclass(frozen=True, eq=False)
class LayerForm:
    """bias + the sum of (x - x_zero) * (weight - weight_zero), in 32 bits that wrap, rescaled per output channel."""

    x_zero: int
    weight_zeros: Array
    bias: Tensor | None
    multiplier: Multiplier | LongMultiplier
    result: Result


def layer_form(node: Node) -> LayerForm | None:
    op = node.op
    if not isinstance(op, Conv | Depthwise | Dense | MatMul) or node.epilogue.tensors:
        return None
    (x, weight, *biases), y = node.inputs, node.output
    if not (is_bytes(x) and is_result(y) and weight.quant and weight.dtype in BYTE_TYPES):
        return None
    if isinstance(op, MatMul):
        channel_axis = weight.rank - (2 if op.transpose_b else 1)
    else:
        channel_axis = op.weight_axes["out"] % weight.rank
    if len(weight.quant.scales) > 1 and weight.quant.axis != channel_axis:
        return None
    units = np.broadcast_to(np.multiply(weight.quant.scales, scale(x)), y.shape[-1:])
    bias = _in_units(biases[0], units) if biases else None
    if biases and not bias:
        return None
    rounds_once = isinstance(op, Dense)
    if isinstance(op, MatMul) or (weight.dtype == "uint8" and not rounds_once):
        units = units.astype(np.float32).astype(np.float64)
    multiplier = (LongMultiplier if rounds_once else Multiplier).of(units / scale(y))
    return LayerForm(zero(x), np.broadcast_to(weight.quant.zero_points, units.shape), bias, multiplier, Result.of(node))


def _in_units(bias: Tensor, units: Array) -> Tensor | None:
    """A bias that can be added straight to the sums. A frozen one in any other encoding is rounded to that."""
    quant = bias.quant if bias.dtype == "int32" else None
    if quant and not any(quant.zero_points) and np.allclose(quant.scales, units, _BIAS_SCALE_TOLERANCE, 0):
        return bias
    if bias.data is None:
        return None
    steps = nearest(bias.decode(bias.data) / units)
    return constant(steps.astype(np.int32), bias.name) if np.array_equal(steps, wrapped(steps)) else None


@dataclass(frozen=True, eq=False)
class BinaryForm:
    """Each operand loses its zero point, is raised by `headroom` bits and is rescaled; so is what they give."""

    function: str
    zeros: tuple[int, int]
    headroom: int
    operands: tuple[Multiplier, Multiplier] | None
    multiplier: Multiplier | None
    result: Result
    positive: Multiplier | None = None
    """For prelu, where the first operand is not negative."""


def binary_form(node: Node) -> BinaryForm | None:
    if not isinstance(node.op, Map) or len(node.inputs) != 2 or not from_bytes(node):
        return None
    (a, b), y, function = node.inputs, node.output, node.op.function
    zeros, result = (zero(a), zero(b)), Result.of(node)
    if function in ("mul", "prelu"):
        first, second, last = (np.float32(scale(tensor)) for tensor in (a, b, y))
        with np.errstate(all="ignore"):
            positive = Multiplier.of(first / last) if function == "prelu" else None
            return BinaryForm(function, zeros, 0, None, Multiplier.of(first * second / last), result, positive)
    if function in ("maximum", "minimum") and same_encoding(a, y) and same_encoding(b, y):
        return BinaryForm(function, zeros, 0, None, None, result)
    if function not in ("add", "sub", "maximum", "minimum", "squared_difference"):
        return None
    common = 2 * max(scale(a), scale(b))
    headroom, power = (7, 2) if function == "squared_difference" else (20, 1)
    operands = Multiplier.of(scale(a) / common), Multiplier.of(scale(b) / common)
    multiplier = Multiplier.of((common / 2**headroom) ** power / scale(y))
    return BinaryForm(function, zeros, headroom, operands, multiplier, result)


@dataclass(frozen=True, eq=False)
class PoolingForm:
    """With a multiplier, the sum of (x - x_zero) is rescaled. Without, stored values are compared or averaged."""

    kind: str
    x_zero: int
    multiplier: Multiplier | None
    result: Result


def pooling_form(node: Node) -> PoolingForm | None:
    op = node.op
    if isinstance(op, MaxPoolIndex) and is_bytes(node.inputs[0]):
        return PoolingForm("index", 0, None, Result(0, 0, op.window.taps))
    if not isinstance(op, MaxPool | AveragePool | Reduce) or not on_bytes(node):
        return None
    (x,), y = node.inputs, node.output
    kind = op.kind if isinstance(op, Reduce) else {MaxPool: "max", AveragePool: "mean"}[type(op)]
    count = x.size // max(y.size, 1) if isinstance(op, Reduce) else op.window.taps
    if kind in ("max", "min"):
        return PoolingForm(kind, zero(x), None, Result.of(node)) if same_encoding(x, y) else None
    if kind == "prod" or not 0 < count < _MOST_SUMMED_BYTES:
        return None
    if isinstance(op, AveragePool):
        if same_encoding(x, y) and op.counted == NO_PADDING and op.window.dilation == (1, 1):
            return PoolingForm("average", zero(x), None, Result.of(node))
        if op.counted != op.window.padding:
            return None
    multiplier = Multiplier.of(scale(x) / scale(y))
    return PoolingForm("sum", zero(x), multiplier.divided_by(count) if kind == "mean" else multiplier, Result.of(node))
