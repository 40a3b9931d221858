"""Rearrangements that both readers build from the primitives."""

from collections.abc import Sequence

from gradlet.ir import Builder, Tensor, require
from gradlet.ops import Slice
from gradlet.ops.compose import axis_of, narrow, reshape, transpose


def expand_dims(builder: Builder, x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank + 1)
    return reshape(builder, x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(builder: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    require(all(x.shape[axis] == 1 for axis in axes), f"cannot squeeze axes {list(axes)} of {list(x.shape)}")
    return reshape(builder, x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


def select(builder: Builder, x: Tensor, axis: int, index: int) -> Tensor:
    """One index of an axis, without that axis."""
    return squeeze(builder, narrow(builder, x, axis, index, index + 1), [axis])


def flip(builder: Builder, x: Tensor, axis: int) -> Tensor:
    ranges = [range(extent) for extent in x.shape]
    ranges[axis] = ranges[axis][::-1]
    return builder.add(Slice(tuple(ranges)), x)


def regroup(builder: Builder, x: Tensor, parts: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Splits the axes into `parts`, transposes those, and joins them into `shape`."""
    return reshape(builder, transpose(builder, reshape(builder, x, parts), order), shape)
