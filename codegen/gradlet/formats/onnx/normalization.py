"""Normalisation layers."""

import math
from functools import partial, reduce

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.onnx.elementwise import power
from gradlet.ir import Array, Tensor, require
from gradlet.ops import BatchNorm, Reduce, Reshape
from gradlet.ops.compose import axis_of, move_axis, narrow, pad, reshape, standardize


def _epsilon(call: Call) -> float:
    return float(call.attribute("epsilon", 1e-5))


def _batch_norm(call: Call) -> Tensor:
    """The same in training mode: whether batch statistics are used is the recipe's choice."""
    builder = call.builder
    x, *vectors = call.inputs()
    op = BatchNorm(_epsilon(call), call.attribute("momentum", 0.9))
    if x.rank == 1 or (not call.attribute("spatial", 1) and vectors[0].rank > 1):
        flat = [reshape(builder, x, [x.shape[0], -1]), *(reshape(builder, vector, [-1]) for vector in vectors)]
        return reshape(builder, call.add(op, *flat), x.shape)
    return move_axis(builder, call.add(op, move_axis(builder, x, 1, -1), *vectors), -1, 1)


def _scaled(call: Call, x: Tensor, shape: list[int] | None = None) -> Tensor:
    """Applies the scale and bias of inputs 1 and 2, first given `shape`."""
    y = x
    for slot, function in ((1, "mul"), (2, "add")):
        if vector := call.optional(slot):
            y = call.map(function, y, vector if shape is None else reshape(call.builder, vector, shape))
    require(y.shape == x.shape, f"its scale and bias do not fit an input of {list(x.shape)}")
    return y


def _trailing_axes(call: Call) -> tuple[int, ...]:
    rank = call.input(0).rank
    return tuple(range(axis_of(call.attribute("axis", -1), rank), rank))


def _layer_norm(call: Call) -> list[Tensor]:
    x, axes = call.input(0), _trailing_axes(call)
    y = _scaled(call, standardize(call.builder, x, axes, _epsilon(call)))
    if not any(call.node.output[1:]):
        return [y]
    average = Reduce("mean", axes, keep=True)
    mean = call.add(average, x)
    variance = call.add(average, call.map("squared_difference", x, mean))
    return [y, mean, call.map("rsqrt", call.map("add", variance, _epsilon(call)))]


def _rms_norm(call: Call) -> Tensor:
    return _scaled(call, standardize(call.builder, call.input(0), _trailing_axes(call), _epsilon(call), center=False))


def _per_channel(x: Tensor) -> list[int]:
    return [x.shape[1], *[1] * (x.rank - 2)]


def _instance_norm(call: Call) -> Tensor:
    x = call.input(0)
    is_grouped = x.rank == 3 and any(isinstance(n.op, Reshape) and n.output is x for n in call.builder.nodes[-8:])
    y = standardize(call.builder, x, range(2, x.rank), _epsilon(call))
    # PyTorch writes a group norm as a Reshape and this op, with ones and zeros that are not parameters.
    if is_grouped and _is_all(call.known(1), 1) and _is_all(call.known(2), 0):
        return y
    return _scaled(call, y, _per_channel(x))


def _is_all(values: Array | None, number: float) -> bool:
    return values is not None and bool((values == number).all())


def _group_norm(call: Call) -> Tensor:
    x, groups = call.input(0), call.attribute("num_groups")
    require(groups > 0 and x.shape[1] % groups == 0, f"{x.shape[1]} channels do not form {groups} groups")
    grouped = reshape(call.builder, x, [x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:])])
    y = standardize(call.builder, grouped, (2, 3), _epsilon(call))
    if call.version < 21 and call.input(1).size == groups:  # Opset 18 has one scale per group.
        return reshape(call.builder, _scaled(call, y, [groups, 1, 1]), x.shape)
    return _scaled(call, reshape(call.builder, y, x.shape), _per_channel(x))


def _lp_norm(call: Call) -> Tensor:
    x, order = call.input(0), call.choice("p", 2, 1)
    total = Reduce("sum", (axis_of(call.attribute("axis", -1), x.rank),), keep=True)
    norm = power(call, call.add(total, call.map("square" if order == 2 else "abs", x)), 1 / order)
    return call.map("div", x, call.map("where", call.map("equal", norm, 0), 1, norm))


def _local_response_norm(call: Call) -> Tensor:
    x, size = call.input(0), call.attribute("size")
    require(size > 0, "its size must be positive")
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = pad(call.builder, call.map("square", x), [(0, 0), (before, after), *[(0, 0)] * (x.rank - 2)])
    shifts = (narrow(call.builder, squares, 1, start, start + channels) for start in range(before + after + 1))
    total = call.map("mul", reduce(partial(call.map, "add"), shifts), call.attribute("alpha", 1e-4) / size)
    base = call.map("add", total, call.attribute("bias", 1.0))
    return call.map("mul", x, power(call, base, -call.attribute("beta", 0.75)))


OPERATORS: dict[str, Translator] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _local_response_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
}
