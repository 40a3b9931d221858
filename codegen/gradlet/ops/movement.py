"""Ops that rearrange elements without arithmetic, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from gradlet.ir import Array, Backward, Node, Op, Order, Reach, Shape, Tensor, require


class Reshape(Op):
    to: Shape
    moves_data = True

    def shape(self, *inputs: Tensor) -> Shape:
        fits = min(self.to, default=0) >= 0 and math.prod(self.to) == inputs[0].size
        require(fits, f"cannot reshape {list(inputs[0].shape)} to {list(self.to)}")
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.to)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(Reshape(back.inputs[0].shape), back.grad)

    def view_offset(self, x: Tensor) -> int | None:
        return 0

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        shape, wanted = node.inputs[0].shape, (math.prod(self.to[:axis]), self.to[axis])
        return [Reach(own) for own, extent in enumerate(shape) if (math.prod(shape[:own]), extent) == wanted]

    def on_strip(self, axis: int, output: Shape) -> Op:
        return Reshape(output)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


class Transpose(Op):
    order: tuple[int, ...]
    moves_data = True

    def shape(self, *inputs: Tensor) -> Shape:
        (x,) = inputs
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no order of {x.rank} axes")
        return tuple(x.shape[axis] for axis in self.order)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(Transpose(inverse(self.order)), back.grad)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        return [Reach(self.order[axis])]


def _as_slices(ranges: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges)


def _with_all_rows(ranges: tuple[range, ...], axis: int, shape: Shape) -> tuple[range, ...]:
    return (*ranges[:axis], range(shape[axis]), *ranges[axis + 1 :])


def _check_ranges(ranges: tuple[range, ...], shape: Shape) -> None:
    require(len(ranges) == len(shape), f"{len(ranges)} ranges for {len(shape)} axes")
    for indices, extent in zip(ranges, shape, strict=True):
        inside = not indices or (0 <= indices[0] < extent and 0 <= indices[-1] < extent)
        require(inside, f"{indices} leaves an axis of {extent}")


class Slice(Op):
    """Takes the indices of one range per axis. Steps may be negative."""

    ranges: tuple[range, ...]
    moves_data = is_reorderable = True

    @staticmethod
    def along(shape: Shape, axis: int, start: int, stop: int) -> Slice:
        return Slice(tuple(range(start, stop) if a == axis % len(shape) else range(n) for a, n in enumerate(shape)))

    def shape(self, *inputs: Tensor) -> Shape:
        _check_ranges(self.ranges, inputs[0].shape)
        return tuple(map(len, self.ranges))

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0][_as_slices(self.ranges)])

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(Pad(self.ranges, back.inputs[0].shape), back.grad)

    def view_offset(self, x: Tensor) -> int | None:
        first, last = (int(np.ravel_multi_index([r[end] for r in self.ranges], x.shape)) for end in (0, -1))
        ascends = all(r.step > 0 or len(r) == 1 for r in self.ranges)
        return first if ascends and last - first + 1 == math.prod(map(len, self.ranges)) else None

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        rows = self.ranges[axis]
        return [Reach(axis, before=-rows.start)] if rows.step == 1 else []

    def on_strip(self, axis: int, output: Shape) -> Op:
        return Slice(_with_all_rows(self.ranges, axis, output))

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        return Slice(tuple(self.ranges[axis] for axis in order)), order


class Pad(Op):
    """The reverse of Slice: puts the input at `ranges` in a tensor of shape `to` that is otherwise `value`."""

    ranges: tuple[range, ...]
    to: Shape
    value: float = 0.0
    moves_data = is_reorderable = True

    def shape(self, *inputs: Tensor) -> Shape:
        _check_ranges(self.ranges, self.to)
        require(tuple(map(len, self.ranges)) == inputs[0].shape, "the padded ranges do not match the input")
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        padded = np.full(self.to, self.value, inputs[0].dtype)
        padded[_as_slices(self.ranges)] = inputs[0]
        return padded

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(Slice(self.ranges), back.grad)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        rows = self.ranges[axis]
        return [Reach(axis, before=rows.start, fill=self.value)] if rows.step == 1 else []

    def on_strip(self, axis: int, output: Shape) -> Op:
        return Pad(_with_all_rows(self.ranges, axis, output), output, self.value)

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        return Pad(tuple(self.ranges[a] for a in order), tuple(self.to[a] for a in order), self.value), order


class Concat(Op):
    axis: int
    moves_data = is_reorderable = True

    def shape(self, *inputs: Tensor) -> Shape:
        require(inputs and 0 <= self.axis < inputs[0].rank, f"there is no axis {self.axis} to join")
        before, after = inputs[0].shape[: self.axis], inputs[0].shape[self.axis + 1 :]
        for x in inputs:
            fits = x.rank == inputs[0].rank and (x.shape[: self.axis], x.shape[self.axis + 1 :]) == (before, after)
            require(fits, f"cannot join {list(inputs[0].shape)} and {list(x.shape)} on axis {self.axis}")
            require(x.is_real == inputs[0].is_real, f"cannot join {inputs[0].dtype} and {x.dtype}")
        return (*before, sum(x.shape[self.axis] for x in inputs), *after)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def gradient(self, back: Backward, index: int) -> Tensor:
        start = sum(x.shape[self.axis] for x in back.inputs[:index])
        stop = start + back.inputs[index].shape[self.axis]
        return back.emit(Slice.along(back.grad.shape, self.axis, start, stop), back.grad)

    def reach(self, node: Node, axis: int) -> Sequence[Reach | None]:
        return [Reach(axis) for _ in node.inputs if axis != self.axis]

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        return Concat(order.index(self.axis)), order


class Gather(Op):
    """(table, indices): NumPy's `take`. Negative indices count from the end."""

    axis: int
    moves_data = is_reorderable = is_layer = True
    parameter_roles: ClassVar = {0: "weight"}

    def shape(self, *inputs: Tensor) -> Shape:
        table, indices = inputs
        require(0 <= self.axis < table.rank, f"there is no axis {self.axis} to gather from")
        require(indices.dtype.startswith(("int", "uint")) and not indices.quant, "indices must be integers")
        extent = table.shape[self.axis]
        if indices.data is not None and indices.size:
            inside = -extent <= int(indices.data.min()) and int(indices.data.max()) < extent
            require(inside, f"an index leaves an axis of {extent}")
        return (*table.shape[: self.axis], *indices.shape, *table.shape[self.axis + 1 :])

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.take(inputs[0], inputs[1], self.axis))

    def gradient(self, back: Backward, index: int) -> Tensor:
        return back.emit(ScatterAdd(self.axis, back.inputs[0].shape), back.grad, back.inputs[1])

    def reordered(self, node: Node, order: Order) -> tuple[Op, Order]:
        """The indices' axes take the place of the gathered one."""
        count, place = node.inputs[1].rank, order.index(self.axis)
        others = [axis + count - 1 if axis > self.axis else axis for axis in order]
        return Gather(place), (*others[:place], *range(self.axis, self.axis + count), *others[place + 1 :])


class ScatterAdd(Op):
    """(values, indices): the gradient of Gather."""

    axis: int
    to: Shape

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        values, indices = inputs
        total = np.zeros(self.to, values.dtype)
        np.add.at(total, (*[slice(None)] * self.axis, indices), values)  # type: ignore[arg-type]
        return total
