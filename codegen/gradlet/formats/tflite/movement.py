"""Ops that reshape, join, split or pad tensors, and those that make tensors from shapes."""

import math

import numpy as np

from gradlet.formats.shapes import expand_dims, select, squeeze
from gradlet.formats.tflite.elementwise import activate
from gradlet.formats.tflite.scope import Call, Translator, check_computable, encoded_as
from gradlet.formats.tflite.tensors import extents
from gradlet.ir import Tensor, constant, limits, require
from gradlet.ops import Broadcast, Concat, broadcast_shape
from gradlet.ops.compose import axis_of, pad, reshape, split, transpose


def _shape_input(call: Call, slot: int) -> tuple[int, ...]:
    shape = call.ints(slot)
    require(len(shape) <= limits.MAX_RANK, f"a shape has over {limits.MAX_RANK} dimensions")
    return tuple(shape)


def _rearranged(call: Call) -> Tensor:
    """A weight keeps its per-channel scales on the way to its layer."""
    x = call.encoded(0)
    return x if x.size and call.output.is_per_channel else call.input(0)


def _reshape(call: Call) -> Tensor:
    if call.has(1) and call.input(1).rank == 1:
        shape = _shape_input(call, 1)
    elif (listed := call.options("ReshapeOptions").newShape) is not None:
        # Old converters wrote a scalar's shape as [0].
        shape = () if extents(listed, call.output.name) == (0,) else extents(listed, call.output.name)
    else:
        shape = call.output.shape
    return reshape(call.builder, _rearranged(call), shape)


def _squeeze(call: Call) -> Tensor:
    x = call.input(0)
    axes = [axis_of(axis, x.rank) for axis in extents(call.options("SqueezeOptions").squeezeDims, x.name)]
    return squeeze(call.builder, x, axes or [axis for axis, extent in enumerate(x.shape) if extent == 1])


def _transpose(call: Call) -> Tensor:
    x = _rearranged(call)
    return transpose(call.builder, x, call.ints(1, x.rank))


def _join(call: Call, parts: list[Tensor], axis: int) -> Tensor:
    require(parts, "it has no inputs")
    axis = axis_of(axis, parts[0].rank)
    parts = [encoded_as(call.builder, part, call.output) for part in [p for p in parts if p.size] or parts]
    return parts[0] if len(parts) == 1 else call.emit(Concat(axis), *parts)


def _concatenation(call: Call) -> Tensor:
    options = call.options("ConcatenationOptions")
    joined = _join(call, [call.input(slot) for slot in call.slots], options.axis)
    return activate(call.builder, joined, options.fusedActivationFunction)


def _pack(call: Call) -> Tensor:
    axis = call.options("PackOptions").axis
    return _join(call, [expand_dims(call.builder, call.input(slot), axis) for slot in call.slots], axis)


def _unpack(call: Call) -> list[Tensor]:
    x = call.input(0)
    axis, count = axis_of(call.options("UnpackOptions").axis, x.rank), len(call.operator.outputs)
    require(x.shape[axis] == count, f"axis {axis} of {list(x.shape)} does not unpack into {count}")
    return [select(call.builder, x, axis, row) for row in range(count)]


def _split(call: Call) -> list[Tensor]:
    x, count = call.input(1), len(call.operator.outputs)
    axis = axis_of(call.integer(0), x.rank)
    return split(call.builder, x, axis, [x.shape[axis] // count] * count)


def _split_v(call: Call) -> list[Tensor]:
    x, sizes = call.input(0), call.ints(1, len(call.operator.outputs))
    axis = axis_of(call.integer(2), x.rank)
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return split(call.builder, x, axis, sizes)


def _pad_amounts(call: Call, x: Tensor) -> list[tuple[int, int]]:
    amounts = call.pairs(1, x.rank)
    require(all(min(pair) >= 0 for pair in amounts), "its padding is negative")
    return amounts


def _pad(call: Call) -> Tensor:
    x = call.input(0)
    value = call.array(2) if call.has(2) else np.zeros(())
    fits = not call.has(2) or (value.dtype.kind == "f" if x.is_real else value.dtype == x.dtype)
    require(value.size == 1 and fits, f"its padding value is not one {x.dtype}")
    return pad(call.builder, x, _pad_amounts(call, x), value=float(value.item()))


def _mirror_pad(call: Call) -> Tensor:
    x, mode = call.input(0), call.options("MirrorPadOptions").mode
    require(mode in (0, 1), f"there is no mirror mode {mode}")
    amounts = _pad_amounts(call, x)
    fits = all(max(pair) <= max(extent - 1 + mode, 0) for pair, extent in zip(amounts, x.shape, strict=True))
    require(fits, f"its padding is wider than the input, {list(x.shape)}")
    return pad(call.builder, x, amounts, "symmetric" if mode else "reflect")


def _broadcast(call: Call, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape == shape else call.add(Broadcast(shape), x)


def _tile(call: Call) -> Tensor:
    x = call.input(0)
    for axis, times in enumerate(call.ints(1, x.rank)):
        if times != 1:
            before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            copies = _broadcast(call, reshape(call.builder, x, (before, 1, after)), (before, times, after))
            x = reshape(call.builder, copies, (*x.shape[:axis], times * x.shape[axis], *x.shape[axis + 1 :]))
    return x


def _fill(call: Call) -> Tensor:
    value = call.input(1)
    require(value.size == 1, "its value is not one number")
    known = call.builder.value(value)
    return _broadcast(call, value if known is None else constant(known), _shape_input(call, 0))


def _zeros_like(call: Call) -> Tensor:
    check_computable(call.output)
    zero = constant(np.zeros((), "float32" if call.output.is_real else call.output.dtype))
    return _broadcast(call, zero, call.input(0).shape)


def _range(call: Call) -> Tensor:
    bounds = [call.array(slot) for slot in range(3)]
    require(all(bound.size == 1 and np.isfinite(bound).all() for bound in bounds), "it needs three finite numbers")
    start, limit, delta = (bound.item() for bound in bounds)
    require(delta and (limit - start) / delta >= 0, f"steps of {delta} do not lead from {start} to {limit}")
    count = math.ceil((limit - start) / delta)
    call.reserve((count,), 8 * count)
    return constant((start + delta * np.arange(count)).astype(bounds[0].dtype))


def _broadcast_args(call: Call) -> Tensor:
    return constant(np.array(broadcast_shape(_shape_input(call, 0), _shape_input(call, 1)), np.int64))


OPERATORS: dict[str, Translator] = {
    "BROADCAST_ARGS": _broadcast_args,
    "BROADCAST_TO": lambda call: _broadcast(call, call.input(0), _shape_input(call, 1)),
    "CONCATENATION": _concatenation,
    "EXPAND_DIMS": lambda call: expand_dims(call.builder, call.input(0), call.integer(1)),
    "FILL": _fill,
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda call: constant(np.int32(call.input(0).rank)),
    "RESHAPE": _reshape,
    "SHAPE": lambda call: constant(np.array(call.input(0).shape, np.int32)),
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SQUEEZE": _squeeze,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
    "ZEROS_LIKE": _zeros_like,
}
