"""Arithmetic, comparisons and activations."""

import math
from functools import partial, reduce

import numpy as np

from gradlet.formats.onnx.activations import ACTIVATIONS, ActivationKind
from gradlet.formats.onnx.call import Call, Translator, Value
from gradlet.formats.onnx.constants import cast
from gradlet.ir import Tensor, constant, require
from gradlet.ops import Broadcast, Clip, Dropout

_LARGEST = float(np.finfo(np.float32).max)
_SAME_NAME = "Abs Add And Ceil Cos Div Equal Erf Exp Floor Less Log Mul Neg Not Or Round Sign Sin Sqrt Sub Where"


def _direct(function: str, call: Call) -> Tensor:
    return call.map(function, *call.inputs())


def _swapped(function: str, call: Call) -> Tensor:
    return call.map(function, call.input(1), call.input(0))


def _variadic(function: str, call: Call) -> Tensor:
    return reduce(partial(call.map, function), call.inputs())


def _activation(kind: ActivationKind, call: Call) -> Tensor:
    x = call.input(0)
    if not x.is_real:
        return call.map("maximum", x, 0)  # The schemas let only Relu take integers.
    return kind.build(call.builder, x, *(call.attribute(name, default) for name, default in kind.defaults.items()))


def _gelu(call: Call) -> Tensor:
    return call.map("gelu" if call.choice("approximate", "none", "tanh") == "none" else "gelu_tanh", call.input(0))


def _clip(call: Call) -> Tensor:
    x = call.input(0)
    if not x.is_real or any(call.has(slot) and call.known(slot) is None for slot in (1, 2)):
        for slot, function in ((1, "maximum"), (2, "minimum")):
            x = call.map(function, x, call.input(slot)) if call.has(slot) else x
        return x
    low, high = call.scalar(1, call.attribute("min", -math.inf)), call.scalar(2, call.attribute("max", math.inf))
    require(not math.isnan(low) and not math.isnan(high), "a bound is not a number")
    low = -math.inf if low <= -_LARGEST else low
    high = math.inf if high >= _LARGEST else high
    return x if (low, high) == (-math.inf, math.inf) else call.add(Clip((min(low, high), high)), x)


def power(call: Call, x: Tensor, exponent: float) -> Tensor:
    if function := {2.0: "square", 0.5: "sqrt", -0.5: "rsqrt"}.get(exponent):
        return call.map(function, x)
    if exponent == 3:
        return call.map("mul", call.map("square", x), x)
    return x if exponent == 1 else call.map("pow", x, exponent)


def _pow(call: Call) -> Tensor:
    x, exponent = call.input(0), call.known(1)
    if not x.is_real:
        require(exponent is not None and x.data is not None, "powers of integers must be constant; cast to float")
        return cast(call, call.map("pow", x, call.input(1)), x.dtype)
    if exponent is not None and exponent.size == 1 and exponent.ndim <= x.rank:
        return power(call, x, float(exponent.item()))
    return call.map("pow", x, cast(call, call.input(1), "float32"))


def _mod(call: Call) -> Tensor:
    a, b = call.inputs()
    quotient = call.map("div", a, b)
    if a.is_real:
        quotient = call.map("mul", call.map("sign", quotient), call.map("floor", call.map("abs", quotient)))
    rest = call.map("sub", a, call.map("mul", quotient, b))
    if a.is_real:
        # Where the divisor is infinite, that product is not a number.
        rest = call.map("where", call.map("less", call.map("abs", a), call.map("abs", b)), a, rest)
    if call.choice("fmod", 0, 1):
        return rest
    opposed = call.map("less", call.map("mul", call.map("sign", rest), call.map("sign", b)), 0)
    return call.map("where", opposed, call.map("add", rest, b), rest)


def _cosh(call: Call) -> Tensor:
    x = call.input(0)
    return call.map("mul", call.map("add", call.map("exp", x), call.map("exp", call.map("neg", x))), 0.5)


def _expm1(call: Call) -> Tensor:
    """By an identity that keeps small results exact."""
    x = call.input(0)
    return call.map("mul", call.map("tanh", call.map("mul", x, 0.5)), call.map("add", call.map("exp", x), 1))


def _is_inf(call: Call) -> Tensor:
    x = call.input(0)
    positive, negative = call.attribute("detect_positive", 1), call.attribute("detect_negative", 1)
    if not positive and not negative:
        return call.map("less", x, x)
    if negative:
        x = call.map("abs" if positive else "neg", x)
    return call.map("less", _LARGEST, x)


def _dropout(call: Call) -> list[Value]:
    """Before opset 12 the file cannot say that it is active, and the op then does nothing."""
    rate = call.scalar(1, 0.5) if call.scalar(2, False) else 0
    if rate:
        return [call.add(Dropout(rate), call.input(0))]
    if not any(call.node.output[1:]) or call.version < 10:
        return [call.raw(0)]
    return [call.raw(0), call.add(Broadcast(call.input(0).shape), constant(True))]


OPERATORS: dict[str, Translator] = {
    **{name: partial(_direct, name.lower()) for name in _SAME_NAME.split()},
    **{name: partial(_activation, kind) for name, kind in ACTIVATIONS.items()},
    "Clip": _clip,
    "Cosh": _cosh,
    "Dropout": _dropout,
    "Expm1": _expm1,
    "Gelu": _gelu,
    "Greater": partial(_swapped, "less"),
    "GreaterOrEqual": partial(_swapped, "less_equal"),
    "IsInf": _is_inf,
    "IsNaN": lambda call: call.map("not", call.map("equal", call.input(0), call.input(0))),
    "LessOrEqual": partial(_direct, "less_equal"),
    "Max": partial(_variadic, "maximum"),
    "Mean": lambda call: call.map("mul", _variadic("add", call), 1 / len(call.values)),
    "Min": partial(_variadic, "minimum"),
    "Mod": _mod,
    "PRelu": partial(_direct, "prelu"),
    "Pow": _pow,
    "Reciprocal": lambda call: call.map("div", 1, call.input(0)),
    "Sinh": lambda call: call.map("mul", call.map("tanh", call.input(0)), _cosh(call)),
    "Sum": partial(_variadic, "add"),
    "Tan": lambda call: call.map("div", _direct("sin", call), _direct("cos", call)),
    "Xor": lambda call: call.map("not", _direct("equal", call)),
}
