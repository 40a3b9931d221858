"""Reductions, softmax and normalisation."""

from __future__ import annotations

from typing import Literal

import numpy as np

from gradlet.formats.tflite.elementwise import activate, finite
from gradlet.formats.tflite.layers import charge_folding
from gradlet.formats.tflite.scope import Call, Translator
from gradlet.ir import Tensor, constant, require
from gradlet.ir.builder import check_size
from gradlet.ops.compose import apply, axis_of, move_axis, reshape, standardize, to_float
from gradlet.ops.elementwise import Cast
from gradlet.ops.linear import MatMul
from gradlet.ops.pool import AveragePool
from gradlet.ops.reduce import ArgMax, Reduce, Softmax
from gradlet.ops.window import Window

Kind = Literal["sum", "mean", "max", "min", "prod"]
_SMALLEST_L2_NORM = 1e-6


def _reduction(call: Call, kind: Kind, x: Tensor) -> Reduce:
    axes = sorted({axis_of(axis, x.rank) for axis in call.ints(1)}) if x.rank else []
    return Reduce(kind, tuple(axes), bool(call.options("ReducerOptions").keepDims))


def _reduce(kind: Kind) -> Translator:
    def translate(call: Call) -> Tensor:
        x = call.input(0)
        require(x.dtype != "bool", "it is not defined for bool")
        op = _reduction(call, kind, x)
        return call.emit(op, x) if op.axes else x

    return translate


def _reduce_truth(kind: Kind) -> Translator:
    def translate(call: Call) -> Tensor:
        x, builder = call.input(0), call.builder
        require(x.dtype == "bool", f"it is not defined for {x.dtype}")
        return builder.add(Cast("bool"), builder.add(_reduction(call, kind, x), builder.add(Cast("float32"), x)))

    return translate


def _arg_extreme(call: Call) -> Tensor:
    x, builder = to_float(call.builder, call.input(0)), call.builder
    require(call.output.dtype in ("int32", "int64") and not call.output.quant, "its output must be int32 or int64")
    if call.operator.kind == "ARG_MIN":
        x = apply(builder, "neg", x if x.is_real else builder.add(Cast("int64"), x))
    return builder.add(ArgMax(axis_of(call.integer(1), x.rank), call.output.dtype), x, like=call.output)


def _cumsum(call: Call) -> Tensor:
    options, builder, axis = call.options("CumsumOptions"), call.builder, call.integer(1)
    x = move_axis(builder, call.real(0), axis, -1)
    length = x.shape[-1]
    check_size(Tensor("sums", (length, length)))
    call.scope.graph.document.spend(elements=4 * length * length)
    included = np.tri(length, k=-1 if options.exclusive else 0, dtype=np.float32)
    rows = reshape(builder, x, (-1, length))
    sums = builder.add(MatMul(), rows, constant(included if options.reverse else included.T))
    return move_axis(builder, reshape(builder, sums, x.shape), -1, axis)


def _softmax(call: Call) -> Tensor:
    beta = finite(call.options("SoftmaxOptions").beta, "beta")
    if beta == 1:
        return call.emit(Softmax(), call.input(0))
    return call.builder.add(Softmax(), apply(call.builder, "mul", call.real(0), beta))


def _l2_normalization(call: Call) -> Tensor:
    x, builder = call.real(0), call.builder
    squares = builder.add(Reduce("sum", (axis_of(-1, x.rank),), keep=True), apply(builder, "square", x))
    y = apply(builder, "mul", x, apply(builder, "rsqrt", apply(builder, "maximum", squares, _SMALLEST_L2_NORM**2)))
    return activate(builder, y, call.options("L2NormOptions").fusedActivationFunction)


def _local_response_normalization(call: Call) -> Tensor:
    options, builder, x = call.options("LocalResponseNormalizationOptions"), call.builder, call.real(0)
    require(x.rank == 4, f"expected an image of 4 dimensions, not {list(x.shape)}")
    radius = min(options.radius, x.shape[3] - 1)
    window = Window((1, 2 * radius + 1), padding=((0, 0), (radius, radius)))
    squares = reshape(builder, apply(builder, "square", x), (1, -1, x.shape[3], 1))
    charge_folding(call, squares, window)
    means = reshape(builder, builder.add(AveragePool(window, window.padding), squares), x.shape)
    energy = apply(builder, "mul", means, finite(options.alpha, "alpha") * window.taps)
    base = apply(builder, "add", energy, finite(options.bias, "bias"))
    return apply(builder, "mul", x, apply(builder, "pow", base, -finite(options.beta, "beta")))


def _epsilon(value: float) -> float:
    require(finite(value, "epsilon") >= 0, f"its epsilon is {value}")
    return value


def _per_channel(call: Call, slot: int, shape: tuple[int, ...]) -> Tensor:
    vector = to_float(call.builder, call.weight(slot))
    require(vector.is_real, f"its input {slot} is {vector.dtype}, not float or quantised")
    return reshape(call.builder, vector, () if vector.size == 1 and max(shape) > 1 else shape)


def _instance_norm(call: Call) -> Tensor:
    options, builder, x = call.options("InstanceNormOptions"), call.builder, call.real(0)
    require(x.rank in (3, 4), f"expected 3 or 4 dimensions, not {list(x.shape)}")
    # Circle's images are channels-last, but its sequences are [batch, channels, time].
    axes, channels = ((1, 2), x.shape[3:]) if x.rank == 4 else ((2,), (x.shape[1], 1))
    y = apply(builder, "mul", standardize(builder, x, axes, _epsilon(options.epsilon)), _per_channel(call, 1, channels))
    return activate(builder, apply(builder, "add", y, _per_channel(call, 2, channels)), options.fusedActivationFunction)


def _rms_norm(call: Call) -> Tensor:
    x, builder = call.real(0), call.builder
    y = standardize(builder, x, [-1], _epsilon(call.options("RmsNormOptions").epsilon), center=False)
    y = apply(builder, "mul", y, _per_channel(call, 1, x.shape[-1:]))
    # Early writers added a shift.
    return apply(builder, "add", y, _per_channel(call, 2, x.shape[-1:])) if call.has(2) else y


OPERATORS: dict[str, Translator] = {
    "ARG_MAX": _arg_extreme,
    "ARG_MIN": _arg_extreme,
    "CUMSUM": _cumsum,
    "INSTANCE_NORM": _instance_norm,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda call: call.emit(Softmax(log=True), call.input(0)),
    "MEAN": _reduce("mean"),
    "REDUCE_ALL": _reduce_truth("min"),
    "REDUCE_ANY": _reduce_truth("max"),
    "REDUCE_MAX": _reduce("max"),
    "REDUCE_MIN": _reduce("min"),
    "REDUCE_PROD": _reduce("prod"),
    "RMS_NORM": _rms_norm,
    "SOFTMAX": _softmax,
    "SUM": _reduce("sum"),
}
