"""Short forms and composites that readers and later stages share, each written once in terms of the primitives."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gradlet.ir import Builder, Tensor, constant, limits, require
from gradlet.ops.elementwise import Convert, Map
from gradlet.ops.movement import Gather, Pad, Reshape, Slice, Transpose
from gradlet.ops.reduce import Reduce, Softmax


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def apply(builder: Builder, function: str, *operands: Tensor | float) -> Tensor:
    tensors = (each if isinstance(each, Tensor) else constant(float(each)) for each in operands)
    return builder.add(Map(function), *tensors)


def to_float(builder: Builder, x: Tensor) -> Tensor:
    return builder.add(Convert(), x) if x.quant else x


def reshape(builder: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """One extent may be -1."""
    extents = [int(extent) for extent in shape]
    if extents.count(-1) == 1:
        known = Tensor("shape", tuple(extent for extent in extents if extent != -1)).size
        extents[extents.index(-1)] = x.size // known if known > 0 else 0
    return x if tuple(extents) == x.shape else builder.add(Reshape(tuple(extents)), x)


def transpose(builder: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    axes = tuple(axis_of(axis, x.rank) for axis in order)
    return x if axes == tuple(range(x.rank)) else builder.add(Transpose(axes), x)


def move_axis(builder: Builder, x: Tensor, old: int, new: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != axis_of(old, x.rank)]
    order.insert(axis_of(new, x.rank), axis_of(old, x.rank))
    return transpose(builder, x, order)


def narrow(builder: Builder, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    return x if (start, stop) == (0, x.shape[axis]) else builder.add(Slice.along(x.shape, axis, start, stop), x)


def split(builder: Builder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    fits = min(sizes, default=-1) >= 0 and sum(sizes) == x.shape[axis_of(axis, x.rank)]
    require(fits, f"cannot split axis {axis} of {list(x.shape)} into {list(sizes[:16])}")
    stops = np.cumsum(sizes).tolist()
    return [narrow(builder, x, axis, stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


def pad(
    builder: Builder,
    x: Tensor,
    amounts: Sequence[tuple[int, int]],
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant",
    value: float = 0.0,
) -> Tensor:
    """`amounts` is (before, after) per axis. A negative amount crops."""
    require(len(amounts) == x.rank, f"{len(amounts)} pairs of pads for {x.rank} axes")
    for axis, (before, after) in enumerate(amounts):
        require(max(before, after) <= limits.MAX_ELEMENTS, "the padding is absurdly large")
        x = narrow(builder, x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
    grown = [(max(int(before), 0), max(int(after), 0)) for before, after in amounts]
    if mode == "constant":
        ranges = tuple(range(before, before + n) for (before, _), n in zip(grown, x.shape, strict=True))
        shape = tuple(n + sum(pair) for pair, n in zip(grown, x.shape, strict=True))
        return x if shape == x.shape else builder.add(Pad(ranges, shape, value), x)
    for axis, pair in enumerate(grown):
        if any(pair):
            require(x.shape[axis], "cannot extend an empty axis")
            x = builder.add(Gather(axis), x, constant(np.pad(np.arange(x.shape[axis], dtype=np.int32), pair, mode)))
    return x


def softmax(builder: Builder, x: Tensor, axis: int, log: bool = False) -> Tensor:
    return move_axis(builder, builder.add(Softmax(log), move_axis(builder, x, axis, -1)), -1, axis)


def standardize(builder: Builder, x: Tensor, axes: Sequence[int], epsilon: float, center: bool = True) -> Tensor:
    """Zero mean and unit variance over `axes`: the heart of layer, instance and group norm; uncentred, of RMS norm."""
    mean = Reduce("mean", tuple(sorted(axis_of(axis, x.rank) for axis in axes)), keep=True)
    if center:
        x = apply(builder, "sub", x, builder.add(mean, x))
    variance = builder.add(mean, apply(builder, "square", x))
    return apply(builder, "mul", x, apply(builder, "rsqrt", apply(builder, "add", variance, epsilon)))
