"""Ops that pick elements: slices, gathers and resizes."""

import math

import numpy as np

from gradlet.formats.shapes import expand_dims
from gradlet.formats.tflite.scope import Call, Stored, Translator
from gradlet.ir import Array, Tensor, constant, limits, require
from gradlet.ops import Cast, Gather, Reduce, Slice
from gradlet.ops.compose import axis_of, move_axis, reshape
from gradlet.ops.resize import interpolate, pick


def _take(call: Call, x: Tensor, ranges: list[range]) -> Tensor:
    return x if ranges == [range(extent) for extent in x.shape] else call.emit(Slice(tuple(ranges)), x)


def _slice(call: Call) -> Tensor:
    x = call.input(0)
    spans = zip(call.ints(1, x.rank), call.ints(2, x.rank), x.shape, strict=True)
    ranges = [range(begin, extent if size == -1 else begin + size) for begin, size, extent in spans]
    inside = all(0 <= r.start <= r.stop <= extent for r, extent in zip(ranges, x.shape, strict=True))
    require(inside, f"the slice leaves an input of {list(x.shape)}")
    return _take(call, x, ranges)


def _strided_slice(call: Call) -> Tensor:
    options, x, begins = call.options("StridedSliceOptions"), call.input(0), call.ints(1)
    count = len(begins)
    require(count <= 2 * limits.MAX_RANK, "it has too many indices")
    ends, strides = call.ints(2, count), call.ints(3, count)
    ellipses = [i for i in range(count) if options.ellipsisMask >> i & 1]
    new_axes = [i for i in range(count) if options.newAxisMask >> i & 1 and i not in ellipses]
    untouched = x.rank - (count - len(ellipses) - len(new_axes))
    require(len(ellipses) <= 1 and untouched >= 0, f"its indices do not fit an input of {list(x.shape)}")
    ranges: list[range] = []
    shape: list[int] = []
    # Without an ellipsis, one is implied at the end.
    for i in range(count if ellipses else count + 1):
        if i in new_axes:
            shape.append(1)
        elif i in ellipses or i == count:
            whole = x.shape[len(ranges) : len(ranges) + untouched]
            ranges += map(range, whole)
            shape += whole
        elif options.shrinkAxisMask >> i & 1:
            extent = x.shape[len(ranges)]
            index = 0 if options.beginMask >> i & 1 else begins[i]
            require(-extent <= index < extent, f"index {index} leaves an axis of {extent}")
            ranges.append(range(index % extent, index % extent + 1))
        else:
            require(strides[i], "a stride is 0")
            begin = None if options.beginMask >> i & 1 else begins[i]
            end = None if options.endMask >> i & 1 else ends[i]
            extent = x.shape[len(ranges)]
            if options.offset and end is not None:
                end += slice(begin, None, strides[i]).indices(extent)[0]
            ranges.append(range(extent)[begin : end : strides[i]])
            shape.append(len(ranges[-1]))
    return reshape(call.builder, _take(call, x, ranges), shape)


def _reverse(call: Call) -> Tensor:
    x = call.input(0)
    ranges = [range(extent) for extent in x.shape]
    for axis in {axis_of(axis, x.rank) for axis in call.ints(1)}:
        ranges[axis] = ranges[axis][::-1]
    return _take(call, x, ranges)


def _table(call: Call, slot: int) -> Tensor:
    """A float16 or dynamic-range table, whose rows are widened once looked up, is a float32 weight."""
    graph = call.scope.graph
    value = call.value(slot)
    output = call.operator.outputs[0]
    readers = {reader.kind for reader in graph.readers[output]}
    widened = output not in graph.outputs and readers == {"DEQUANTIZE"}
    if isinstance(value, Stored) and (widened or call.output.dtype == "float32"):
        graph.widen(output)
        return call.input(slot, as_float=True)
    return call.input(slot)


def _indices(call: Call, slot: int) -> Tensor:
    indices = call.input(slot)
    require("int" in indices.dtype and not indices.quant, f"its indices are {indices.dtype}, not plain integers")
    known = call.builder.value(indices)
    return indices if known is None else constant(known, indices.name)


def _widened(call: Call, indices: Tensor) -> Tensor:
    return indices if indices.dtype in ("int32", "int64") else call.add(Cast("int32"), indices)


def _check_known(indices: Tensor, extents: int | tuple[int, ...]) -> None:
    if indices.data is not None:
        require(np.all((indices.data >= 0) & (indices.data < np.array(extents))), "an index leaves its axis")


def _gather(call: Call) -> Tensor:
    builder = call.builder
    options = call.options("GatherOptions")
    table, indices = _table(call, 0), _indices(call, 1)
    axis = axis_of(options.axis, table.rank)
    batch = options.batchDims + (indices.rank if options.batchDims < 0 else 0)
    fits = 0 <= batch <= min(axis, indices.rank) and table.shape[:batch] == indices.shape[:batch]
    require(fits, f"batch_dims {options.batchDims} does not fit {list(table.shape)} and {list(indices.shape)}")
    if batch == 0:
        return call.emit(Gather(axis), table, indices)
    # The batches are laid end to end along the gathered axis, and each one's indices are offset to its part.
    _check_known(indices, table.shape[axis])
    batches, between = math.prod(table.shape[:batch]), math.prod(table.shape[batch:axis])
    after = table.shape[axis + 1 :]
    blocks = reshape(builder, table, (batches, between, table.shape[axis], math.prod(after)))
    rows = reshape(builder, move_axis(builder, blocks, 0, 1), (between, -1, math.prod(after)))
    flat = reshape(builder, _widened(call, indices), (batches, -1))
    offsets = constant((np.arange(batches)[:, None] * table.shape[axis]).astype(flat.dtype))
    picked = move_axis(builder, call.add(Gather(1), rows, call.map("add", flat, offsets)), 1, 0)
    return reshape(builder, picked, (*table.shape[:axis], *indices.shape[batch:], *after))


def _gather_nd(call: Call) -> Tensor:
    table, indices = _table(call, 0), _widened(call, _indices(call, 1))
    require(indices.rank and 0 < indices.shape[-1] <= table.rank, f"its indices do not fit {list(table.shape)}")
    indexed, rest = table.shape[: indices.shape[-1]], table.shape[indices.shape[-1] :]
    _check_known(indices, indexed)
    steps = constant(np.array([math.prod(indexed[axis + 1 :]) for axis in range(len(indexed))], indices.dtype))
    flat = call.add(Reduce("sum", (indices.rank - 1,)), call.map("mul", indices, steps))
    return call.emit(Gather(0), reshape(call.builder, table, (math.prod(indexed), *rest)), flat)


def _one_hot(call: Call) -> Tensor:
    indices, depth = _widened(call, _indices(call, 0)), call.integer(1)
    axis = axis_of(call.options("OneHotOptions").axis, indices.rank + 1)
    call.reserve((depth,), 8 * depth)
    classes = constant(np.arange(depth, dtype=indices.dtype).reshape(depth, *[1] * (indices.rank - axis)))
    hits = call.map("equal", expand_dims(call.builder, indices, axis), classes)
    on, off = call.array(2), call.array(3)
    require(on.size == off.size == 1 and on.dtype == off.dtype, "its on and off values are not two numbers of one type")
    return call.map("where", hits, constant(on.reshape(())), constant(off.reshape(())))


def _resized(call: Call, x: Tensor) -> list[tuple[int, int]]:
    """The two spatial axes, each with its new extent."""
    rows, columns = call.ints(1, 2)
    require(x.rank == 4 and x.size and min(rows, columns) > 0, f"cannot resize {list(x.shape)} to {rows}x{columns}")
    call.reserve((x.shape[0], rows, columns, x.shape[3]), 64 * (rows + columns))
    return [(1, rows), (2, columns)]


def _scaled_positions(old: int, new: int, align_corners: bool, half_pixel: bool) -> Array:
    """In float32, as TFLite has them: near a tie, the rounding decides which pixel is nearest."""
    ends = 1 if align_corners and new > 1 else 0
    scale = np.float32(old - ends) / np.float32(new - ends)
    return np.asarray((np.arange(new, dtype=np.float32) + np.float32(0.5 if half_pixel else 0)) * scale)


def _resize_nearest(call: Call) -> Tensor:
    options, x = call.options("ResizeNearestNeighborOptions"), call.input(0)
    for axis, new in _resized(call, x):
        positions = _scaled_positions(x.shape[axis], new, options.alignCorners, options.halfPixelCenters)
        x = pick(call.builder, x, axis, np.floor(positions.astype(np.float64) + (0.5 if options.alignCorners else 0)))
    return x


def _resize_bilinear(call: Call) -> Tensor:
    options, x = call.options("ResizeBilinearOptions"), call.real(0)
    require(not (options.alignCorners and options.halfPixelCenters), "it has align_corners and half_pixel_centers")
    for axis, new in _resized(call, x):
        positions = _scaled_positions(x.shape[axis], new, options.alignCorners, options.halfPixelCenters)
        x = interpolate(call.builder, x, axis, positions - 0.5 if options.halfPixelCenters else positions)
    return x


OPERATORS: dict[str, Translator] = {
    "EMBEDDING_LOOKUP": lambda call: call.emit(Gather(0), _table(call, 1), _indices(call, 0)),
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "ONE_HOT": _one_hot,
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
