"""Which nodes have an integer form, and its constants. The reference and the kernels both start from these."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gradlet.integer.fixed_point import LongMultiplier, Multiplier, ShortMultiplier, WideMultiplier, nearest, wrapped
from gradlet.ir import Arithmetic, Array, Bounds, Node, Tensor, constant
from gradlet.ops import NO_PADDING, AveragePool, Conv, Dense, Depthwise, Map, MatMul, MaxPool, MaxPoolIndex, Reduce

BYTE_TYPES = ("int8", "uint8")
SHORT_TYPES = ("int16", "uint16")
_BIAS_SCALE_TOLERANCE = 1e-4
_LARGEST_ADDEND = 1 << 16
"""Of an int32 inside an LSTM. It is next added to an int16, and saturates that sum as any larger one would."""


def is_bytes(tensor: Tensor) -> bool:
    """Whether it is quantised to 8 bits with one scale."""
    return tensor.dtype in BYTE_TYPES and tensor.quant is not None and len(tensor.quant.scales) == 1


def is_short(tensor: Tensor) -> bool:
    """The same for 16 bits."""
    return tensor.dtype in SHORT_TYPES and tensor.quant is not None and len(tensor.quant.scales) == 1


def is_operand(tensor: Tensor) -> bool:
    return is_bytes(tensor) or is_short(tensor)


def is_result(tensor: Tensor) -> bool:
    """What layers and binary ops give. A wider type shows the backward pass what 8 bits would have clamped."""
    return is_operand(tensor) or (tensor.dtype == "int32" and arithmetic(tensor) is Arithmetic.LSTM)


def on_bytes(node: Node) -> bool:
    return not node.epilogue.tensors and all(map(is_bytes, (*node.inputs, node.output)))


def most_summed(x: Tensor) -> int:
    """How many centered elements are sure to fit in an int32."""
    return 1 << 31 - 8 * np.dtype(x.dtype).itemsize


def arithmetic(tensor: Tensor) -> Arithmetic:
    return tensor.quant.arithmetic if tensor.quant else Arithmetic.USUAL


def rounds_to_nearest(node: Node) -> bool:
    """Whether it reads 16 bits, and has no runtime's roundings to follow."""
    return arithmetic(node.output) is Arithmetic.USUAL and any(map(is_short, node.inputs))


def multiplier_for(node: Node, real: ArrayLike) -> Multiplier | WideMultiplier:
    return (WideMultiplier if rounds_to_nearest(node) else Multiplier).of(real)


def scale(tensor: Tensor) -> float:
    assert tensor.quant
    return tensor.quant.scales[0]


def zero(tensor: Tensor) -> int:
    assert tensor.quant
    return tensor.quant.zero_points[0]


def same_encoding(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, scale(a), zero(a)) == (b.dtype, scale(b), zero(b))


def quantize(real: Array, like: Tensor, to_even: bool = False) -> Array:
    """The division is in single precision, as on the device. NaN becomes the least value."""
    limits = np.iinfo(like.dtype)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(real.astype(np.float32) / np.float32(scale(like)), nan=-np.inf)
    return np.asarray(np.clip(nearest(np.rint(steps) if to_even else steps) + zero(like), limits.min, limits.max))


def rounds_to_even(y: Tensor) -> bool:
    """As ONNX quantises. With 16 bits, one float in some hundreds is a tie."""
    return is_short(y) and arithmetic(y) is Arithmetic.USUAL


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
        if node.output.dtype == "int32":
            return Result(0, -_LARGEST_ADDEND, _LARGEST_ADDEND)
        return Result(zero(node.output), *stored_bounds(node.output, node.epilogue.clamp))

    def __call__(self, steps: Array) -> Array:
        return np.asarray(np.clip(wrapped(steps + self.zero), self.low, self.high))


@dataclass(frozen=True, eq=False)
class LayerForm:
    """bias + the sum of (x - x_zero) * (weight - weight_zero), rescaled per output channel.

    Sums of bytes have 32 bits, which wrap. Those of 16-bit inputs have 64, unless the multiplier takes only 32.
    """

    x_zero: int
    weight_zeros: Array
    bias: Tensor | None
    multiplier: Multiplier | LongMultiplier | ShortMultiplier
    result: Result
    bias_shifts: Array
    """Where a channel's bias outgrows 32 bits, it counts in steps of this power of two."""

    @property
    def is_wide(self) -> bool:
        return isinstance(self.multiplier, ShortMultiplier | WideMultiplier)


def layer_form(node: Node) -> LayerForm | None:
    op = node.op
    if not isinstance(op, Conv | Depthwise | Dense | MatMul) or node.epilogue.tensors:
        return None
    (x, weight, *biases), y = node.inputs, node.output
    weight_types = (*BYTE_TYPES, *SHORT_TYPES) if is_short(x) else BYTE_TYPES
    if not (is_operand(x) and is_result(y) and weight.quant and weight.dtype in weight_types):
        return None
    if isinstance(op, MatMul):
        channel_axis = weight.rank - (2 if op.transpose_b else 1)
    else:
        channel_axis = op.weight_axes["out"] % weight.rank
    if len(weight.quant.scales) > 1 and weight.quant.axis != channel_axis:
        return None
    units = np.broadcast_to(np.multiply(weight.quant.scales, scale(x)), y.shape[-1:])
    shifts = _bias_shifts(biases[0], units) if biases and is_short(x) else np.zeros(units.shape, np.int64)
    bias = _in_units(biases[0], units * 2.0**shifts) if biases else None
    if biases and not bias:
        return None
    weight_zeros = np.broadcast_to(weight.quant.zero_points, units.shape)
    with np.errstate(all="ignore"):
        return LayerForm(zero(x), weight_zeros, bias, _layer_multiplier(node, units), Result.of(node), shifts)


def _layer_multiplier(node: Node, units: Array) -> Multiplier | LongMultiplier | ShortMultiplier:
    (x, weight), y, is_dense = node.inputs[:2], node.output, isinstance(node.op, Dense)
    if arithmetic(y) is Arithmetic.LSTM and is_bytes(x):
        return Multiplier.of(units.astype(np.float32) / np.float32(scale(y)))
    if is_short(x) and (is_dense or rounds_to_nearest(node)):
        return WideMultiplier.of(units / scale(y))
    if isinstance(node.op, MatMul) or (weight.dtype == "uint8" and not is_dense):
        units = units.astype(np.float32).astype(np.float64)
    if is_short(x) and arithmetic(y) is not Arithmetic.LITERT_32:
        return ShortMultiplier.of(units / scale(y))
    return (LongMultiplier if is_dense else Multiplier).of(units / scale(y))


def _bias_shifts(bias: Tensor, units: Array) -> Array:
    scales = bias.quant.scales if bias.quant and bias.dtype == "int32" else units
    return np.asarray(np.clip(nearest(np.log2(scales / units)), 0, 31))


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
    multiplier: Multiplier | WideMultiplier | None
    result: Result
    positive: Multiplier | WideMultiplier | None = None
    """For prelu, where the first operand is not negative."""


def binary_form(node: Node) -> BinaryForm | None:
    if not isinstance(node.op, Map) or len(node.inputs) != 2 or node.epilogue.tensors:
        return None
    (a, b), y, function = node.inputs, node.output, node.op.function
    in_cell = arithmetic(y) is Arithmetic.LSTM
    if not (is_operand(a) and (is_result(b) if in_cell else is_operand(b)) and is_result(y)):
        return None
    zeros, result, has_shorts = (zero(a), zero(b)), Result.of(node), is_short(a) or is_short(b)
    if in_cell and function in ("add", "sub"):
        return BinaryForm(function, zeros, 0, None, None, result)
    if in_cell and y.dtype == "int16":
        places = round(math.log2(scale(y) / scale(a) / scale(b)))
        return BinaryForm(function, zeros, 0, None, Multiplier.shifting(places), result)
    if function in ("mul", "prelu"):
        precision = np.float64 if has_shorts and not in_cell else np.float32
        first, second, last = (precision(scale(tensor)) for tensor in (a, b, y))
        with np.errstate(all="ignore"):
            # With zero points, a product of 16-bit operands can outgrow 32 bits.
            kind = (
                WideMultiplier
                if rounds_to_nearest(node) or (is_short(a) and is_short(b) and any(zeros))
                else Multiplier
            )
            positive = kind.of(first / last) if function == "prelu" else None
            return BinaryForm(function, zeros, 0, None, kind.of(first * second / last), result, positive)
    if function in ("maximum", "minimum") and same_encoding(a, y) and same_encoding(b, y):
        return BinaryForm(function, zeros, 0, None, None, result)
    if function not in ("add", "sub", "maximum", "minimum") and (has_shorts or function != "squared_difference"):
        return None
    common = 2 * max(scale(a), scale(b))
    headroom, power = (7, 2) if function == "squared_difference" else (15 if has_shorts else 20, 1)
    operands = Multiplier.of(scale(a) / common), Multiplier.of(scale(b) / common)
    multiplier = Multiplier.of((common / 2**headroom) ** power / scale(y))
    return BinaryForm(function, zeros, headroom, operands, multiplier, result)


@dataclass(frozen=True, eq=False)
class PoolingForm:
    """With a multiplier, the sum of (x - x_zero) is rescaled. Without, stored values are compared or averaged."""

    kind: str
    x_zero: int
    multiplier: Multiplier | WideMultiplier | None
    result: Result


def pooling_form(node: Node) -> PoolingForm | None:
    op = node.op
    if isinstance(op, MaxPoolIndex) and is_operand(node.inputs[0]):
        return PoolingForm("index", 0, None, Result(0, 0, op.window.taps))
    if not isinstance(op, MaxPool | AveragePool | Reduce) or node.epilogue.tensors:
        return None
    (x,), y = node.inputs, node.output
    if not (is_operand(x) and is_operand(y)):
        return None
    kind = op.kind if isinstance(op, Reduce) else {MaxPool: "max", AveragePool: "mean"}[type(op)]
    count = x.size // max(y.size, 1) if isinstance(op, Reduce) else op.window.taps
    if kind in ("max", "min"):
        return PoolingForm(kind, zero(x), None, Result.of(node)) if same_encoding(x, y) else None
    if kind == "prod" or not 0 < count < most_summed(x):
        return None
    if isinstance(op, AveragePool):
        if same_encoding(x, y) and op.counted == NO_PADDING and op.window.dilation == (1, 1):
            return PoolingForm("average", zero(x), None, Result.of(node))
        if op.counted != op.window.padding:
            return None
    ratio, divisor = scale(x) / scale(y), count if kind == "mean" else 1
    if rounds_to_nearest(node):
        return PoolingForm("sum", zero(x), WideMultiplier.of(ratio / divisor), Result.of(node))
    return PoolingForm("sum", zero(x), Multiplier.of(ratio).divided_by(divisor), Result.of(node))
