"""Functions of one operand with 16 bits in or out, for which a table of every value would be too long.

runtime_c/gradlet_int16.h has their C. Each curve maps centered inputs to steps of the output.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gradlet.integer.exponential import decay, half_reciprocal, reciprocal
from gradlet.integer.fixed_point import Multiplier, WideMultiplier, high_product, nearest, wrapped
from gradlet.integer.forms import Result, arithmetic, is_operand, is_short, multiplier_for, scale, stored_bounds, zero
from gradlet.ir import Arithmetic, Array, Node, Tensor
from gradlet.ops import Clip, Convert, Map

SHORT_MAX = (1 << 15) - 1
DECAY_BITS = 25
"""Of fraction, in what `Decay` takes the exponential of."""
_FAR = 24
"""exp(-24) is 0 in Q31."""
_FINEST_STEP = 2.0**-20
"""Below this, the exponential's own error would show in the output."""
_INTERPOLATED = ("exp", "gelu", "gelu_tanh", "log", "rsqrt")


@dataclass(frozen=True, eq=False)
class Ramp:
    """A slope on each side of zero: requantising, clipping, the absolute value and leaky ReLU."""

    negative: Multiplier | WideMultiplier
    positive: Multiplier | WideMultiplier
    is_mirrored: bool = False
    """The negative side falls."""

    def __call__(self, steps: Array) -> Array:
        return np.where(steps < 0, self.negative(-steps if self.is_mirrored else steps), self.positive(steps))


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Straight lines between 513 points."""

    table: Array

    @staticmethod
    def of(function: Callable[[Array], Array], first: Array, last: Array, gain: Array) -> "Interpolation":
        """In the precision of its arguments. Each point is moved by half of the error in the middle of its line."""

        def whole(real: Array) -> Array:
            return nearest(np.nan_to_num(real)).astype(gain.dtype)

        step, numbers = (last - first) / 512, np.arange(513, dtype=gain.dtype)
        places = first + numbers * step
        points, middles = function(places) * gain, function(places[:-1] + step / 2) * gain
        errors = whole((points[1:] + whole(points[:-1])) / 2) - whole(middles)
        table = np.append(whole(points[:-1]) - whole(errors / 2), whole(function(last) * gain))
        return Interpolation(np.clip(table, -SHORT_MAX - 1, SHORT_MAX).astype(np.int16))

    def __call__(self, steps: Array) -> Array:
        index = 256 + (steps >> 7)
        slope = np.diff(self.table)[index].astype(np.int64)
        return np.asarray((self.table[index] + (slope * (steps & 127) + 64 >> 7)).astype(np.int16), np.int64)


@dataclass(frozen=True, eq=False)
class TabledSigmoid:
    """LiteRT's 16-bit sigmoid and tanh. The input times `factor` / 2^`shift` has 3 * 4096 steps to a unit."""

    is_tanh: bool
    factor: int
    shift: int

    @property
    def table(self) -> Array:
        """The sigmoid at every 24th, raised by half of what straight lines between those fall short of it."""
        points = 2**16 / (1 + np.exp(-np.arange(-1, 256) / 24))
        return np.append(nearest(points[1:-1] - np.diff(points, 2) / 16), 2**16 - 1).astype(np.uint16)

    def __call__(self, steps: Array) -> Array:
        x, bits = steps * self.factor + (1 << self.shift >> 1) >> self.shift, 8 if self.is_tanh else 9
        table, index = self.table.astype(np.int64), np.minimum(np.abs(x) >> bits, 254)
        value = (table[index] << bits) + (np.abs(x) & (1 << bits) - 1) * np.diff(table)[index]
        value = np.where(np.abs(x) >> bits > 254, 0xFFFF << 8 if self.is_tanh else SHORT_MAX << 10, value)
        if self.is_tanh:
            return np.asarray(np.where(x < 0, (1 << 23) - value + 127, value - (1 << 23) + 128) >> 8)
        return np.asarray(np.where(x < 0, (1 << 25) - value + 511, value + 512) >> 10)


@dataclass(frozen=True, eq=False)
class CellSigmoid:
    """The sigmoid and tanh of the integer LSTM, computed in 16 bits throughout."""

    is_tanh: bool
    fraction_bits: int

    def __call__(self, steps: Array) -> Array:
        total = (1 << 15) + decay(np.abs(steps), self.fraction_bits - self.is_tanh, 15)
        if self.is_tanh:
            return np.asarray(np.sign(steps) * np.minimum(4 * half_reciprocal(total, 15) - (1 << 15), SHORT_MAX))
        upper = reciprocal(total, 15)
        return np.where(steps == 0, 1 << 14, np.where(steps < 0, SHORT_MAX - upper, upper))


@dataclass(frozen=True, eq=False)
class Decay:
    """exp(-steps * scale) in Q31, for steps that are not negative."""

    reach: int
    multiplier: Multiplier

    @staticmethod
    def of(step: float, y: Tensor) -> "Decay | None":
        """If it is good enough for `y`."""
        if step > 1 or scale(y) < _FINEST_STEP:
            return None
        return Decay(min(math.ceil(_FAR / step), 1 << 16), Multiplier.of(step * 2**DECAY_BITS))

    def __call__(self, steps: Array) -> Array:
        return decay(self.multiplier(np.minimum(steps, self.reach)), DECAY_BITS)


@dataclass(frozen=True, eq=False)
class TrueSigmoid:
    """The sigmoid and tanh to a small part of a step."""

    is_tanh: bool
    decay: Decay
    multiplier: WideMultiplier

    def __call__(self, steps: Array) -> Array:
        small = self.decay(np.abs(steps))
        upper = reciprocal((1 << 31) + small)
        if self.is_tanh:
            return self.multiplier(np.sign(steps) * (2 * upper - (1 << 31)))
        return self.multiplier(np.where(steps < 0, high_product(small, upper), upper))


Curve = Ramp | Interpolation | TabledSigmoid | CellSigmoid | TrueSigmoid


@dataclass(frozen=True, eq=False)
class CurveForm:
    x_zero: int
    curve: Curve
    result: Result

    def __call__(self, x: Array) -> Array:
        return self.result(self.curve(wrapped(x) - self.x_zero))


def curve_form(node: Node) -> CurveForm | None:
    if not isinstance(node.op, Map | Clip | Convert) or node.epilogue.tensors or len(node.outputs) > 1:
        return None
    op, x, y = node.op, node.inputs[0], node.output
    if not (is_operand(x) and is_operand(y) and (is_short(x) or is_short(y))):
        return None
    result = Result.of(node)
    if isinstance(op, Clip):
        low, high = np.clip(stored_bounds(y, op.bounds), result.low, result.high).tolist()
        result = replace(result, low=low, high=high)
    with np.errstate(all="ignore"):
        curve = _ramp(node) or (_smooth(op, x, y) if isinstance(op, Map) else None)
    return CurveForm(zero(x), curve, result) if curve else None


def _ramp(node: Node) -> Ramp | None:
    op, x, y = node.op, node.inputs[0], node.output
    rising = multiplier_for(node, scale(x) / scale(y))
    if isinstance(op, Convert | Clip) or op == Map("abs"):
        return Ramp(rising, rising, isinstance(op, Map))
    if op == Map("prelu") and (slope := node.inputs[1]).data is not None and slope.size == 1 and not slope.quant:
        falls = bool(slope.data.item() < 0) and isinstance(rising, WideMultiplier)
        real = scale(x) * slope.data.item() / scale(y)
        return Ramp(multiplier_for(node, -real if falls else real), rising, falls)
    return None


def _smooth(op: Map, x: Tensor, y: Tensor) -> Curve | None:
    is_sigmoid, is_tanh = op.function in ("sigmoid", "tanh"), op.function == "tanh"
    if arithmetic(y) is Arithmetic.LSTM:
        return CellSigmoid(is_tanh, -round(math.log2(scale(x)))) if is_sigmoid else None
    if arithmetic(y) is not Arithmetic.USUAL and x.dtype == y.dtype and not (zero(x) or zero(y)):
        if op.function in _INTERPOLATED:
            return _interpolation(op, np.array(scale(x), np.float32), np.array(scale(y), np.float32))
        if is_sigmoid and math.isclose(scale(y), 2**-15, rel_tol=1e-3) and 2**-30 < scale(x) < 1:
            return _tabled_sigmoid(is_tanh, scale(x))
    if is_sigmoid and (falling := Decay.of(scale(x) * (2 if is_tanh else 1), y)):
        return TrueSigmoid(is_tanh, falling, WideMultiplier.of(2.0**-31 / scale(y)))
    return None


def _interpolation(op: Map, step: Array, y_step: Array) -> Interpolation:
    least, most = y_step * -(SHORT_MAX + 1), y_step * SHORT_MAX

    def function(real: Array) -> Array:
        values = op.evaluate(real.astype(np.float64)).astype(np.float32)
        undefined = {"log": least, "rsqrt": most}.get(op.function)
        return values if undefined is None else np.where(real > 0, values, undefined)

    return Interpolation.of(function, step * -(SHORT_MAX + 1), step * SHORT_MAX, 2**16 / (most - least))


def _tabled_sigmoid(is_tanh: bool, step: float) -> TabledSigmoid:
    """A scale that is nearly 2^-12, or for tanh 2^-11, counts as that."""
    for power in range(2 if is_tanh else 1):
        if abs(math.log2(step) + 12 - power) < 1e-3:
            return TabledSigmoid(is_tanh, 3 << power, 0)
    factor, shift = step * 3 * 4096, 0
    while factor <= SHORT_MAX / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    return TabledSigmoid(is_tanh, int(factor), shift)
