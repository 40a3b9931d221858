"""Element-wise ops, activations and changes of type."""

import math
from functools import partial

import numpy as np

from gradlet.formats.tflite.scope import Call, Stored, Translator, Value, check_computable, type_name
from gradlet.ir import Builder, Op, Tensor, constant, require
from gradlet.ops import RELU, Cast, Clip, Map
from gradlet.ops.compose import reshape, to_float

_RELU_N1_TO_1, _RELU6 = Clip((-1.0, 1.0)), Clip((0.0, 6.0))
_FUSED: dict[int, Op] = {1: RELU, 2: _RELU_N1_TO_1, 3: _RELU6, 4: Map("tanh")}
_REAL_FUNCTIONS = ("CEIL", "COS", "EXP", "FLOOR", "HARD_SWISH", "LOG", "ROUND", "RSQRT", "SIN", "SQRT", "TANH")


def activate(builder: Builder, x: Tensor, code: int) -> Tensor:
    """Applies a fused activation, in the encoding of `x`."""
    if code == 0:
        return x
    require(code in _FUSED, f"the fused activation {'SIGN_BIT' if code == 5 else code} is not supported")
    require(isinstance(_FUSED[code], Clip) or x.dtype == "float32", f"a fused TANH on {x.dtype} is not supported")
    return builder.add(_FUSED[code], x, like=x)


def finite(value: float, what: str) -> float:
    require(math.isfinite(value), f"its {what} is {value}")
    return value


def _unary(op: Op, call: Call, integers: bool = False) -> Tensor:
    x = call.input(0)
    require(x.is_real or (integers and x.dtype != "bool"), f"it is not defined for {x.dtype}")
    return call.emit(op, x)


def _binary(function: str, call: Call, options: str | None = None) -> Tensor:
    require(call.output.dtype != "bool", "it is not defined for bool")
    require(function != "pow" or call.output.is_real, "integer powers are not supported")
    y = call.emit(Map(function), call.input(0), call.input(1))
    return activate(call.builder, y, call.options(options).fusedActivationFunction) if options else y


def _operands(call: Call) -> list[Tensor]:
    """Two inputs of one plain type."""
    a, b = (to_float(call.builder, call.input(slot)) for slot in (0, 1))
    require(a.dtype == b.dtype, f"its operands are {a.dtype} and {b.dtype}")
    return [a, b]


def _comparison(function: str, call: Call, swap: bool = False) -> Tensor:
    a, b = _operands(call)
    return call.map(function, b, a) if swap else call.map(function, a, b)


def _logical(function: str, call: Call) -> Tensor:
    require(call.output.dtype == "bool", "its output must be bool")
    return call.emit(Map(function), *map(call.input, range(1 if function == "not" else 2)))


def _floor_divide(call: Call, a: Tensor, b: Tensor) -> Tensor:
    require(a.dtype != "bool", "it is not defined for bool")
    quotient = call.map("div", a, b)
    if a.is_real:
        return call.map("floor", quotient)
    # Integer division truncates, which is one too many where the remainder's sign opposes the divisor's.
    remainder = call.map("sub", a, call.map("mul", quotient, b))
    signs = call.map("mul", call.map("sign", remainder), call.map("sign", b))
    excess = call.map("less", signs, constant(np.zeros((), a.dtype)))
    return call.map("sub", quotient, call.add(Cast(a.dtype), excess))


def _floor_mod(call: Call) -> Tensor:
    a, b = _operands(call)
    return call.map("sub", a, call.map("mul", _floor_divide(call, a, b), b))


def _add_n(call: Call) -> Tensor:
    total = call.input(0)
    for slot in call.slots[1:]:
        total = call.emit(Map("add"), total, call.input(slot))
    return total


def _leaky_relu(call: Call) -> Tensor:
    x, slope = call.input(0), constant(finite(call.options("LeakyReluOptions").alpha, "slope"))
    require(x.is_real and call.output.is_real, f"it is not defined for {x.dtype}")
    check_computable(call.output)
    return call.builder.add(Map("prelu"), x, slope, like=call.output)


def _prelu(call: Call) -> Tensor:
    require(call.output.is_real, f"it is not defined for {call.output.dtype}")
    return call.emit(Map("prelu"), call.input(0), call.weight(1))


def _gelu(call: Call) -> Tensor:
    require(call.output.is_real, f"it is not defined for {call.output.dtype}")
    return call.emit(Map("gelu_tanh" if call.options("GeluOptions").approximate else "gelu"), call.input(0))


def _select(call: Call) -> Tensor:
    condition = call.input(0)
    a, b = (to_float(call.builder, call.input(slot)) for slot in (1, 2))
    require(condition.dtype == "bool" and a.dtype == b.dtype, "it needs a bool condition and operands of one type")
    if call.operator.kind == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = reshape(call.builder, condition, (condition.size, *[1] * (a.rank - 1)))
    return call.map("where", condition, a, b)


def _cast(call: Call) -> Value:
    value, to = call.value(0), call.output
    if isinstance(value, Stored) and (value.graph.declared(value.tensor).dtype, to.dtype) == ("float16", "float32"):
        return value
    x = call.input(0)
    require(not (x.quant or to.quant), f"casting {type_name(x)} to {type_name(to)} is not supported")
    check_computable(to)
    return x if x.dtype == to.dtype else call.builder.add(Cast(to.dtype), x, like=to)


OPERATORS: dict[str, Translator] = {
    **{kind: partial(_unary, Map(kind.lower())) for kind in _REAL_FUNCTIONS},
    **{kind: partial(_unary, Map(kind.lower()), integers=True) for kind in ("ABS", "NEG", "SIGN", "SQUARE")},
    **{kind: partial(_binary, kind.lower(), options=f"{kind.title()}Options") for kind in ("ADD", "DIV", "MUL", "SUB")},
    **{kind: partial(_binary, kind.lower()) for kind in ("MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE")},
    **{kind: partial(_comparison, kind.lower()) for kind in ("EQUAL", "LESS", "LESS_EQUAL")},
    **{f"LOGICAL_{kind}": partial(_logical, kind.lower()) for kind in ("AND", "NOT", "OR")},
    "ADD_N": _add_n,
    "CAST": _cast,
    "ELU": partial(_unary, Map("elu", (1.0,))),
    "FLOOR_DIV": lambda call: _floor_divide(call, *_operands(call)),
    "FLOOR_MOD": _floor_mod,
    "GELU": _gelu,
    "GREATER": partial(_comparison, "less", swap=True),
    "GREATER_EQUAL": partial(_comparison, "less_equal", swap=True),
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": partial(_unary, Map("sigmoid")),
    "NOT_EQUAL": lambda call: call.map("not", _comparison("equal", call)),
    "PRELU": _prelu,
    "RELU": partial(_unary, RELU),
    "RELU6": partial(_unary, _RELU6),
    "RELU_0_TO_1": partial(_unary, Clip((0.0, 1.0))),
    "RELU_N1_TO_1": partial(_unary, _RELU_N1_TO_1),
    "SELECT": _select,
    "SELECT_V2": _select,
}
