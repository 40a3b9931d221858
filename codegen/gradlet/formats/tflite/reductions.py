"""Reductions, softmax and normalisation."""

from functools import partial
from typing import Literal

import numpy as np

from gradlet.formats.tflite.elementwise import activate, finite
from gradlet.formats.tflite.layers import charge_folding
from gradlet.formats.tflite.scope import Call, Translator
from gradlet.ir import Tensor, constant, require
from gradlet.ops import ArgMax, AveragePool, Cast, MatMul, Reduce, Softmax, Window
from gradlet.ops.compose import axis_of, move_axis, reshape, standardize, to_float

Kind = Literal["sum", "mean", "max", "min", "prod"]
_SMALLEST_L2_NORM = 1e-6


def _reduction(call: Call, kind: Kind, x: Tensor) -> Reduce:
    axes = sorted({axis_of(axis, x.rank) for axis in call.ints(1)}) if x.rank else []
    return Reduce(kind, tuple(axes), bool(call.options("ReducerOptions").keepDims))


def _reduce(kind: Kind, call: Call) -> Tensor:
    x = call.input(0)
    require(x.dtype != "bool", "it is not defined for bool")
    op = _reduction(call, kind, x)
    return call.emit(op, x) if op.axes else x


def _reduce_bool(kind: Kind, call: Call) -> Tensor:
    x = call.input(0)
    require(x.dtype == "bool", f"it is not defined for {x.dtype}")
    return call.add(Cast("bool"), call.add(_reduction(call, kind, x), call.add(Cast("float32"), x)))


def _arg_extreme(call: Call) -> Tensor:
    x = to_float(call.builder, call.input(0))
    require(call.output.dtype in ("int32", "int64") and not call.output.quant, "its output must be int32 or int64")
    if call.operator.kind == "ARG_MIN":
        x = call.map("neg", x if x.is_real else call.add(Cast("int64"), x))
    return call.builder.add(ArgMax(axis_of(call.integer(1), x.rank), call.output.dtype), x, like=call.output)


def _cumsum(call: Call) -> Tensor:
    builder = call.builder
    options, axis = call.options("CumsumOptions"), call.integer(1)
    x = move_axis(builder, call.real(0), axis, -1)
    length = x.shape[-1]
    call.reserve((length, length), 4 * length * length)
    included = np.tri(length, k=-1 if options.exclusive else 0, dtype=np.float32)
    rows = reshape(builder, x, (-1, length))
    sums = call.add(MatMul(), rows, constant(included if options.reverse else included.T))
    return move_axis(builder, reshape(builder, sums, x.shape), -1, axis)


def _softmax(call: Call) -> Tensor:
    beta = finite(call.options("SoftmaxOptions").beta, "beta")
    if beta == 1:
        return call.emit(Softmax(), call.input(0))
    return call.add(Softmax(), call.map("mul", call.real(0), beta))


def _l2_normalization(call: Call) -> Tensor:
    x = call.real(0)
    squares = call.add(Reduce("sum", (axis_of(-1, x.rank),), keep=True), call.map("square", x))
    y = call.map("mul", x, call.map("rsqrt", call.map("maximum", squares, _SMALLEST_L2_NORM**2)))
    return activate(call.builder, y, call.options("L2NormOptions").fusedActivationFunction)


def _local_response_normalization(call: Call) -> Tensor:
    options, x = call.options("LocalResponseNormalizationOptions"), call.real(0)
    require(x.rank == 4, f"expected an image of 4 dimensions, not {list(x.shape)}")
    radius = min(options.radius, x.shape[3] - 1)
    window = Window((1, 2 * radius + 1), padding=((0, 0), (radius, radius)))
    squares = reshape(call.builder, call.map("square", x), (1, -1, x.shape[3], 1))
    charge_folding(call, squares, window)
    means = reshape(call.builder, call.add(AveragePool(window, window.padding), squares), x.shape)
    energy = call.map("mul", means, finite(options.alpha, "alpha") * window.taps)
    base = call.map("add", energy, finite(options.bias, "bias"))
    return call.map("mul", x, call.map("pow", base, -finite(options.beta, "beta")))


def _epsilon(value: float) -> float:
    require(finite(value, "epsilon") >= 0, f"its epsilon is {value}")
    return value


def _per_channel(call: Call, slot: int, shape: tuple[int, ...]) -> Tensor:
    vector = to_float(call.builder, call.weight(slot))
    require(vector.is_real, f"its input {slot} is {vector.dtype}, not float or quantised")
    return reshape(call.builder, vector, () if vector.size == 1 and max(shape) > 1 else shape)


def _instance_norm(call: Call) -> Tensor:
    options, x = call.options("InstanceNormOptions"), call.real(0)
    require(x.rank in (3, 4), f"expected 3 or 4 dimensions, not {list(x.shape)}")
    # Circle's images are channels-last, but its sequences are [batch, channels, time].
    axes, channels = ((1, 2), x.shape[3:]) if x.rank == 4 else ((2,), (x.shape[1], 1))
    y = call.map("mul", standardize(call.builder, x, axes, _epsilon(options.epsilon)), _per_channel(call, 1, channels))
    return activate(call.builder, call.map("add", y, _per_channel(call, 2, channels)), options.fusedActivationFunction)


def _rms_norm(call: Call) -> Tensor:
    x = call.real(0)
    y = standardize(call.builder, x, [-1], _epsilon(call.options("RmsNormOptions").epsilon), center=False)
    y = call.map("mul", y, _per_channel(call, 1, x.shape[-1:]))
    # Early writers added a shift.
    return call.map("add", y, _per_channel(call, 2, x.shape[-1:])) if call.has(2) else y


OPERATORS: dict[str, Translator] = {
    "ARG_MAX": _arg_extreme,
    "ARG_MIN": _arg_extreme,
    "CUMSUM": _cumsum,
    "INSTANCE_NORM": _instance_norm,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda call: call.emit(Softmax(log=True), call.input(0)),
    "MEAN": partial(_reduce, "mean"),
    "REDUCE_ALL": partial(_reduce_bool, "min"),
    "REDUCE_ANY": partial(_reduce_bool, "max"),
    "REDUCE_MAX": partial(_reduce, "max"),
    "REDUCE_MIN": partial(_reduce, "min"),
    "REDUCE_PROD": partial(_reduce, "prod"),
    "RMS_NORM": _rms_norm,
    "SOFTMAX": _softmax,
    "SUM": partial(_reduce, "sum"),
}
