"""Element-wise functions with NumPy's broadcasting. templates/kernels/generic/functions.j2 has their C."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradlet.ir import Array, Backward, Bounds, InvalidGraph, NoGradient, Op, Shape, Tensor, Unary, inside, require


@dataclass(frozen=True)
class Function:
    """`reference` takes the operands, then the op's constants.

    There is one rule per operand: a function's name and what it is applied to, out of the output's gradient `dy`,
    the output `y` and the operands `a`, `b`, `c`. A rule of "dy" alone passes the gradient on; None means no gradient.
    """

    reference: Callable[..., Any]
    rules: tuple[str | None, ...]
    result: str | None = None
    """The output's type, where it is not that of the operands."""


def _erf(a: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(a)).astype(a.dtype)


def sigmoid(a: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -a)))


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero, and give zero for a divisor of zero."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _gelu_slope(a: Array) -> Array:
    return np.asarray(0.5 * (1 + _erf(a * 0.5**0.5)) + a * np.exp(-0.5 * a * a) / math.sqrt(2 * math.pi))


def _gelu_tanh_gate(a: Array) -> Array:
    return sigmoid(math.sqrt(8 / math.pi) * (a + 0.044715 * a**3))


def _gelu_tanh_slope(a: Array) -> Array:
    gate = _gelu_tanh_gate(a)
    return np.asarray(gate + a * gate * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * a * a))


def _final(reference: Callable[..., Any], arity: int, result: str | None = None) -> Function:
    return Function(reference, (None,) * arity, result)


FUNCTIONS: dict[str, Function] = {
    "add": Function(np.add, ("dy", "dy")),
    "sub": Function(np.subtract, ("dy", "neg dy")),
    "mul": Function(np.multiply, ("mul dy b", "mul dy a")),
    "div": Function(_divide, ("div dy b", "divisor_grad dy y b")),
    "maximum": Function(np.maximum, ("where_not_less dy a b", "where_less dy a b")),
    "minimum": Function(np.minimum, ("where_not_less dy b a", "where_less dy b a")),
    "pow": Function(np.power, ("base_grad dy a b", "exponent_grad dy y a")),
    "squared_difference": Function(lambda a, b: (a - b) ** 2, ("difference_grad dy a b", "difference_grad dy b a")),
    "prelu": Function(lambda a, b: np.where(a > 0, a, a * b), ("prelu_grad dy a b", "slope_grad dy a")),
    "where": Function(np.where, (None, "where_set dy a", "where_clear dy a")),
    "neg": Function(np.negative, ("neg dy",)),
    "abs": Function(np.abs, ("abs_grad dy a",)),
    "square": Function(np.square, ("square_grad dy a",)),
    "sqrt": Function(np.sqrt, ("sqrt_grad dy y",)),
    "rsqrt": Function(lambda a: 1 / np.sqrt(a), ("rsqrt_grad dy y",)),
    "exp": Function(np.exp, ("mul dy y",)),
    "log": Function(np.log, ("div dy a",)),
    "sin": Function(np.sin, ("sin_grad dy a",)),
    "cos": Function(np.cos, ("cos_grad dy a",)),
    "erf": Function(_erf, ("erf_grad dy a",)),
    "sigmoid": Function(sigmoid, ("sigmoid_grad dy y",)),
    "tanh": Function(np.tanh, ("tanh_grad dy y",)),
    "softplus": Function(lambda a: np.logaddexp(0, a), ("softplus_grad dy a",)),
    "elu": Function(lambda a, alpha: np.where(a > 0, a, alpha * np.expm1(np.minimum(a, 0))), ("elu_grad dy a",)),
    "gelu": Function(lambda a: 0.5 * a * (1 + _erf(a * 0.5**0.5)), ("gelu_grad dy a",)),
    "gelu_tanh": Function(lambda a: a * _gelu_tanh_gate(a), ("gelu_tanh_grad dy a",)),
    "hard_swish": Function(lambda a: a * np.clip(a + 3, 0, 6) / 6, ("hard_swish_grad dy a",)),
    "floor": _final(np.floor, 1),
    "ceil": _final(np.ceil, 1),
    "round": _final(np.rint, 1),
    "sign": _final(np.sign, 1),
    "equal": _final(np.equal, 2, "bool"),
    "less": _final(np.less, 2, "bool"),
    "less_equal": _final(np.less_equal, 2, "bool"),
    "and": _final(np.logical_and, 2, "bool"),
    "or": _final(np.logical_or, 2, "bool"),
    "not": _final(np.logical_not, 1, "bool"),
    # The rest appear only in backward passes.
    "is_equal": _final(lambda a, b: (a == b).astype(a.dtype), 2),
    "divisor_grad": _final(lambda dy, y, b: -dy * y / b, 3),
    "where_less": _final(lambda dy, a, b: np.where(a < b, dy, 0), 3),
    "where_not_less": _final(lambda dy, a, b: np.where(a < b, 0, dy), 3),
    "where_set": _final(lambda dy, a: np.where(a, dy, 0), 2),
    "where_clear": _final(lambda dy, a: np.where(a, 0, dy), 2),
    "base_grad": _final(lambda dy, a, b: np.where(b == 0, 0, dy * b * a ** (b - 1)), 3),
    "exponent_grad": _final(lambda dy, y, a: dy * y * np.log(np.where(a > 0, a, 1)), 3),
    "difference_grad": _final(lambda dy, a, b: 2 * dy * (a - b), 3),
    "prelu_grad": _final(lambda dy, a, b: np.where(a > 0, dy, dy * b), 3),
    "slope_grad": _final(lambda dy, a: np.where(a > 0, 0, dy * a), 2),
    "abs_grad": _final(lambda dy, a: dy * np.sign(a), 2),
    "square_grad": _final(lambda dy, a: 2 * dy * a, 2),
    "sqrt_grad": _final(lambda dy, y: np.where(y > 0, 0.5 * dy / np.where(y > 0, y, 1), 0), 2),
    "rsqrt_grad": _final(lambda dy, y: -0.5 * dy * y**3, 2),
    "sin_grad": _final(lambda dy, a: dy * np.cos(a), 2),
    "cos_grad": _final(lambda dy, a: -dy * np.sin(a), 2),
    "erf_grad": _final(lambda dy, a: dy * np.exp(-a * a) * (2 / math.sqrt(math.pi)), 2),
    "sigmoid_grad": _final(lambda dy, y: dy * y * (1 - y), 2),
    "tanh_grad": _final(lambda dy, y: dy * (1 - y * y), 2),
    "softplus_grad": _final(lambda dy, a: dy * sigmoid(a), 2),
    "elu_grad": _final(lambda dy, a, alpha: np.where(a > 0, dy, dy * alpha * np.exp(np.minimum(a, 0))), 2),
    "gelu_grad": _final(lambda dy, a: dy * _gelu_slope(a), 2),
    "gelu_tanh_grad": _final(lambda dy, a: dy * _gelu_tanh_slope(a), 2),
    "hard_swish_grad": _final(lambda dy, a: np.where(a <= -3, 0, np.where(a >= 3, dy, dy * (a / 3 + 0.5))), 2),
}


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(column) - {1} for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)]
    if any(len(column) > 1 for column in columns):
        raise InvalidGraph(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(max(column, default=1) for column in columns)


class Map(Op):
    function: str
    constants: tuple[float, ...] = ()
    is_pointwise = broadcasts = is_reorderable = True

    @property
    def takes_clamp(self) -> bool:
        return self.function in ("add", "sub", "mul")

    def shape(self, *inputs: Tensor) -> Shape:
        arity = len(FUNCTIONS[self.function].rules)
        require(len(inputs) == arity, f"{self.function} takes {arity} operands, not {len(inputs)}")
        return broadcast_shape(*(x.shape for x in inputs))

    def dtype(self, *inputs: Tensor) -> str:
        return FUNCTIONS[self.function].result or ("float32" if any(x.is_real for x in inputs) else inputs[-1].dtype)

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function].reference(*inputs, *self.constants))

    def gradient(self, back: Backward, index: int) -> Tensor:
        rule = FUNCTIONS[self.function].rules[index]
        if rule is None:
            raise NoGradient
        if rule == "dy":
            return back.grad
        function, *operands = rule.split()
        known = {"dy": back.grad, "y": back.output, **dict(zip("abc", back.inputs, strict=False))}
        return back.emit(Map(function, self.constants), *(known[operand] for operand in operands))


class Clip(Unary):
    """ReLU, ReLU6 and their kin. Either bound may be infinite."""

    bounds: Bounds
    is_pointwise = True

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.clip(inputs[0], *self.bounds))

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(Gate(self.bounds), back.grad, back.output)


RELU = Clip((0.0, math.inf))


class Mask(Unary):
    """One bit per element: whether it lies strictly inside the bounds."""

    bounds: Bounds

    def dtype(self, *inputs: Tensor) -> str:
        return "bits"

    def evaluate(self, *inputs: Array) -> Array:
        return inside(inputs[0], self.bounds)


class Gate(Unary):
    """(dy, y): dy where y is strictly inside the bounds, else 0. In place of y it takes the bits from Mask."""

    bounds: Bounds

    def evaluate(self, *inputs: Array) -> Array:
        dy, y = inputs
        return np.where(inside(y, self.bounds), dy, 0)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(self, back.grad, back.inputs[1])


class GateOutward(Unary):
    """(dy, gate, y): as Gate, but dy also passes where descent leads y back towards `inward_to`."""

    bounds: Bounds
    inward_to: Bounds

    def evaluate(self, *inputs: Array) -> Array:
        (dy, gate, y), (low, high) = inputs, self.inward_to
        return np.where(inside(gate, self.bounds) | np.where(dy > 0, y > high, y < low), dy, 0)


class Convert(Unary):
    """The same real values in the output tensor's encoding: quantise, dequantise, requantise or copy."""

    is_pointwise = True

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.grad


class Cast(Unary):
    """C's conversion between plain types, except that any nonzero value is true."""

    to: str
    is_pointwise = True

    def dtype(self, *inputs: Tensor) -> str:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].astype(self.to)
