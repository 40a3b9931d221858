"""Ops that rearrange a tensor in a way that is fixed at compile time."""

import math

from gradlet.formats.onnx.call import Call, Translator
from gradlet.formats.shapes import expand_dims, regroup, squeeze
from gradlet.ir import Tensor, limits, require
from gradlet.ops import Broadcast, Concat, Slice, broadcast_shape
from gradlet.ops.compose import axis_of, pad, reshape, split, transpose


def distinct_axes(axes: list[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"an axis is repeated in {axes[:16]}")
    return found


def _reshape(call: Call) -> Tensor:
    x, extents = call.input(0), call.setting("shape", 1)
    require(len(extents) <= limits.MAX_RANK, f"a tensor cannot have {len(extents)} dimensions")
    if not call.attribute("allowzero", 0):
        extents = [extent or x.shape[axis] for axis, extent in enumerate(extents)]
    return reshape(call.builder, x, extents)


def _flatten(call: Call) -> Tensor:
    x, axis = call.input(0), call.attribute("axis", 1)
    require(abs(axis) <= x.rank, f"there is no axis {axis} among {x.rank}")
    return reshape(call.builder, x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _squeeze(call: Call) -> Tensor:
    x = call.input(0)
    axes = distinct_axes(call.setting("axes", 1, [axis for axis, n in enumerate(x.shape) if n == 1]), x.rank)
    return squeeze(call.builder, x, axes)


def _unsqueeze(call: Call) -> Tensor:
    x, given = call.input(0), call.setting("axes", 1)
    axes = set(distinct_axes(given, x.rank + len(given)))
    extents = iter(x.shape)
    return reshape(call.builder, x, [1 if axis in axes else next(extents) for axis in range(x.rank + len(axes))])


def _transpose(call: Call) -> Tensor:
    x = call.input(0)
    return transpose(call.builder, x, call.attribute("perm", range(x.rank)[::-1]))


def _concat(call: Call) -> Tensor:
    inputs = call.inputs()
    axis = axis_of(call.attribute("axis"), max(x.rank for x in inputs))
    parts = [x for x in inputs if x.size] or inputs
    return parts[0] if len(parts) == 1 else call.add(Concat(axis), *parts)


def _split(call: Call) -> list[Tensor]:
    x, count = call.input(0), len(call.node.output)
    axis = axis_of(call.attribute("axis", 0), x.rank)
    extent = x.shape[axis]
    share = -(-extent // count)
    sizes = call.setting("split", 1) or [min(share, max(extent - part * share, 0)) for part in range(count)]
    require(len(sizes) == count == call.attribute("num_outputs", count), f"its parts do not match its {count} outputs")
    return split(call.builder, x, axis, sizes)


def _slice(call: Call) -> Tensor:
    x, starts, ends = call.input(0), call.setting("starts", 1), call.setting("ends", 2)
    axes = distinct_axes(call.setting("axes", 3, list(range(len(starts)))), x.rank)
    ranges = [range(extent) for extent in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, call.setting("steps", 4, [1] * len(axes)), strict=True):
        # Unlike Python, ONNX holds a start before the first element to that element when it steps backwards too.
        taken = ranges[axis][max(start, -x.shape[axis]) : end : step]
        if len(taken) == 1:
            taken = range(taken[0], taken[0] + 1)
        ranges[axis] = taken or range(0)
    return x if ranges == [range(extent) for extent in x.shape] else call.add(Slice(tuple(ranges)), x)


def _pad(call: Call) -> Tensor:
    x, amounts = call.input(0), call.setting("pads", 1)
    axes = distinct_axes(call.setting("axes", 3, list(range(x.rank))), x.rank)
    require(len(amounts) == 2 * len(axes), f"{len(amounts)} pads for {len(axes)} axes")
    pairs = {axis: (amounts[k], amounts[k + len(axes)]) for k, axis in enumerate(axes)}
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    given = mode == "constant" and call.has(2) and call.input(2).size
    value = call.scalar(2) if given else call.attribute("value", 0.0)
    wanted = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "constant" and any(min(pair) < -extent for pair, extent in zip(wanted, x.shape, strict=True)):
        # The crop reaches past the data, into what the other end adds.
        x = pad(call.builder, x, [(max(before, 0), max(after, 0)) for before, after in wanted], mode, value)
        wanted = [(min(before, 0), min(after, 0)) for before, after in wanted]
    require(all(sum(pair) >= -n for pair, n in zip(wanted, x.shape, strict=True)), "it crops more than there is")
    return pad(call.builder, x, wanted, mode, value)


def _expand(call: Call) -> Tensor:
    x = call.input(0)
    shape = broadcast_shape(x.shape, tuple(call.setting("shape", 1)))
    return reshape(call.builder, x, shape) if math.prod(shape) == x.size else call.add(Broadcast(shape), x)


def _tile(call: Call) -> Tensor:
    x, repeats = call.input(0), call.setting("repeats", 1)
    require(len(repeats) == x.rank and min(repeats, default=0) >= 0, f"it cannot repeat {list(x.shape)} that way")
    for axis, count in enumerate(repeats):
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if count != 1:
            copies = call.add(Broadcast((*before, count, extent, *after)), expand_dims(call.builder, x, axis))
            x = reshape(call.builder, copies, [*before, count * extent, *after])
    return x


def _regroup(call: Call, parts: list[int], order: list[int], shape: list[int]) -> Tensor:
    require(call.attribute("blocksize") > 0, "its block size must be positive")
    return regroup(call.builder, call.input(0), parts, order, shape)


def _depth_to_space(call: Call) -> Tensor:
    (batch, channels, rows, columns), block = call.input(0).shape, call.attribute("blocksize")
    depth = channels // block**2
    shape = [batch, depth, rows * block, columns * block]
    if call.choice("mode", "DCR", "CRD") == "DCR":
        return _regroup(call, [batch, block, block, depth, rows, columns], [0, 3, 4, 1, 5, 2], shape)
    return _regroup(call, [batch, depth, block, block, rows, columns], [0, 1, 4, 2, 5, 3], shape)


def _space_to_depth(call: Call) -> Tensor:
    (batch, channels, rows, columns), block = call.input(0).shape, call.attribute("blocksize")
    parts = [batch, channels, rows // block, block, columns // block, block]
    order = [0, 3, 5, 1, 2, 4] if call.choice("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    return _regroup(call, parts, order, [batch, channels * block**2, rows // block, columns // block])


OPERATORS: dict[str, Translator] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
