"""Reductions, global pools and the ops that work along one axis."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.onnx.constants import cast, positions
from gradlet.formats.onnx.elementwise import power
from gradlet.formats.onnx.movement import distinct_axes
from gradlet.formats.shapes import expand_dims, flip
from gradlet.ir import Tensor, constant, require
from gradlet.ops import ArgMax, Broadcast, Reduce
from gradlet.ops.compose import axis_of, pad, reshape, softmax

_OF_EMPTY_AXIS = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf, "mean": math.nan}


def _reduced(call: Call, op: Reduce, x: Tensor) -> Tensor:
    if not all(x.shape[axis] for axis in op.axes):
        require(x.is_real or op.kind in ("sum", "prod"), "an axis is empty")
        shape = replace(op, kind="sum").shape(x)
        return cast(call, call.add(Broadcast(shape), constant(_OF_EMPTY_AXIS[op.kind])), x.dtype)
    if x.dtype == "bool":
        return cast(call, _reduced(call, op, cast(call, x, "float32")), "bool")
    return call.add(op, x) if op.axes else x


def _reduction(call: Call, kind: Any) -> Reduce:
    rank = call.input(0).rank
    axes = call.setting("axes", 1) or ([] if call.attribute("noop_with_empty_axes", 0) else list(range(rank)))
    return Reduce(kind, tuple(sorted(distinct_axes(axes, rank))), bool(call.attribute("keepdims", 1)))


def _reduce(kind: str, call: Call, before: str | None = None, after: str | None = None) -> Tensor:
    x = call.input(0)
    require(x.is_real or not after, f"{x.dtype} is not supported; cast it to float")
    y = _reduced(call, _reduction(call, kind), call.map(before, x) if before else x)
    return call.map(after, y) if after else y


def _log_sum_exp(call: Call) -> Tensor:
    x, total = call.input(0), _reduction(call, "sum")
    require(x.is_real, f"{x.dtype} is not supported; cast it to float")
    # Held finite, so that infinite elements do not cancel it.
    peak = call.map("minimum", call.map("maximum", _reduced(call, Reduce("max", total.axes, True), x), -3e38), 3e38)
    y = call.map("log", _reduced(call, total, call.map("exp", call.map("sub", x, peak))))
    return call.map("add", y, reshape(call.builder, peak, y.shape))


def _global_pool(call: Call, kind: Any, x: Tensor) -> Tensor:
    return _reduced(call, Reduce(kind, tuple(range(2, x.rank)), keep=True), x)


def _global_lp_pool(call: Call) -> Tensor:
    order = call.attribute("p", 2)
    return power(call, _global_pool(call, "sum", power(call, call.map("abs", call.input(0)), order)), 1 / order)


def _arg_extreme(smallest: bool, call: Call) -> Tensor:
    x = call.input(0)
    axis = axis_of(call.attribute("axis", 0), x.rank)
    if smallest:
        # For integers -1 - x reverses the order without overflow, signed or not.
        x = call.map("neg", x) if x.is_real else call.map("sub", -1, x)
    if call.attribute("select_last_index", 0):
        y = call.map("sub", x.shape[axis] - 1, call.add(ArgMax(axis, "int64"), flip(call.builder, x, axis)))
    else:
        y = call.add(ArgMax(axis, "int64"), x)
    return expand_dims(call.builder, y, axis) if call.attribute("keepdims", 1) else y


def _along_axis(function: Callable[[Call, Tensor, int], Tensor], call: Call) -> Tensor:
    """Before opset 13 these ops work on everything from their axis on, as if it were flattened."""
    x = call.input(0)
    axis = axis_of(call.attribute("axis", -1 if call.version >= 13 else 1), x.rank)
    if call.version >= 13:
        return function(call, x, axis)
    flat = reshape(call.builder, x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    return reshape(call.builder, function(call, flat, axis), x.shape)


def _hardmax(call: Call, x: Tensor, axis: int) -> Tensor:
    winner = expand_dims(call.builder, call.add(ArgMax(axis), x), axis)
    return cast(call, call.map("equal", winner, positions(call, x.shape[axis], x.rank - 1 - axis, "int32")), x.dtype)


def _cumulative(function: str, neutral: float, call: Call) -> Tensor:
    """Combines the tensor with itself shifted by 1, 2, 4, ... places."""
    x = call.input(0)
    axis = axis_of(call.scalar(1), x.rank)

    def shifted(x: Tensor, places: int) -> Tensor:
        pair = (-places, places) if call.attribute("reverse", 0) else (places, -places)
        return pad(call.builder, x, [pair if k == axis else (0, 0) for k in range(x.rank)], value=neutral)

    if call.attribute("exclusive", 0) and x.size:
        x = shifted(x, 1)
    for doubling in range(max(x.shape[axis] - 1, 0).bit_length()):
        x = call.map(function, x, shifted(x, 1 << doubling))
    return x


OPERATORS: dict[str, Translator] = {
    **{f"Reduce{kind.title()}": partial(_reduce, kind) for kind in ("max", "mean", "min", "prod", "sum")},
    "ArgMax": partial(_arg_extreme, False),
    "ArgMin": partial(_arg_extreme, True),
    "CumProd": partial(_cumulative, "mul", 1),
    "CumSum": partial(_cumulative, "add", 0),
    "GlobalAveragePool": lambda call: _global_pool(call, "mean", call.input(0)),
    "GlobalLpPool": _global_lp_pool,
    "GlobalMaxPool": lambda call: _global_pool(call, "max", call.input(0)),
    "Hardmax": partial(_along_axis, _hardmax),
    "LogSoftmax": partial(_along_axis, lambda call, x, axis: softmax(call.builder, x, axis, log=True)),
    "ReduceL1": partial(_reduce, "sum", before="abs"),
    "ReduceL2": partial(_reduce, "sum", before="square", after="sqrt"),
    "ReduceLogSum": partial(_reduce, "sum", after="log"),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": partial(_reduce, "sum", before="square"),
    "Softmax": partial(_along_axis, lambda call, x, axis: softmax(call.builder, x, axis)),
}
