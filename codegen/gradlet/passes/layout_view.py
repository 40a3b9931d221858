"""Transposes and reshapes that have not been carried out yet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gradlet.ir import Builder, Order, Shape, Source, Tensor, limits
from gradlet.ops.compose import reshape, transpose

Run = tuple[int, int]
"""A count of elements, and the stride between them."""


@dataclass(frozen=True)
class LazyLayout:
    """A tensor of `shape` whose elements, in order, are found by walking through `base` in nested `runs`.

    Runs are as long as they can be, so two views of one base are the same rearrangement only if their runs are equal.
    """

    base: Tensor
    runs: tuple[Run, ...]
    shape: Shape
    source: Source | None = None
    """The op that asked for the rearrangement."""

    @staticmethod
    def of(base: Tensor) -> LazyLayout:
        return LazyLayout(base, _joined([(base.size, 1)]), base.shape)

    @property
    def is_plain(self) -> bool:
        """Whether the elements are already in order."""
        return len(self.runs) <= 1

    def reshaped(self, shape: Shape) -> LazyLayout:
        return replace(self, shape=shape)

    def with_runs(self, runs: Iterable[Run]) -> LazyLayout:
        return replace(self, runs=_joined(runs))

    def transposed(self, order: Order) -> LazyLayout | None:
        """None where one Transpose of the base could not do it."""
        shape = tuple(self.shape[axis] for axis in order)
        if same_layout(self.shape, order, tuple(range(len(order)))):
            return self.reshaped(shape)
        axes = self.runs_by_axis()
        if axes is None:
            return None
        moved = self.with_runs(run for axis in order for run in axes[axis]).reshaped(shape)
        return moved if len(moved.runs) <= limits.MAX_RANK else None

    def runs_by_axis(self) -> list[list[Run]] | None:
        """None where an axis ends partway through a run and does not divide it."""
        pending = list(reversed(self.runs))
        axes: list[list[Run]] = []
        for extent in self.shape:
            axes.append([])
            while extent > 1:
                count, stride = pending.pop()
                if extent % count:
                    if count % extent:
                        return None
                    pending.append((count // extent, stride))
                    count, stride = extent, stride * count // extent
                axes[-1].append((count, stride))
                extent //= count
        return axes

    def stored_order(self) -> Order:
        """The axes from the outermost in memory to the innermost, as far as they have such an order."""
        axes = self.runs_by_axis()
        if axes is None:
            return tuple(range(len(self.shape)))
        long = sorted((axis for axis, runs in enumerate(axes) if runs), key=lambda a: -min(s for _, s in axes[a]))
        return _with_unit_axes(long, self.shape, self.base.shape)

    def rearrange(self, builder: Builder) -> Tensor:
        """A tensor with the view's elements in order, though perhaps not in its shape."""
        if self.is_plain:
            return self.base
        if order := self._order_of_base_axes():
            return transpose(builder, self.base, order)
        stored = sorted(self.runs, key=lambda run: -run[1])
        grouped = reshape(builder, self.base, [count for count, _ in stored])
        return transpose(builder, grouped, [stored.index(run) for run in self.runs])

    def _order_of_base_axes(self) -> Order | None:
        """The Transpose that works on the base as it is shaped, if there is one."""
        shape, places = self.base.shape, {}
        for axis in long_axes(shape):
            inner, outer = math.prod(shape[axis + 1 :]), math.prod(shape[axis:])
            holders = [k for k, (n, stride) in enumerate(self.runs) if inner % stride == 0 and n * stride % outer == 0]
            if not holders:
                return None
            places[axis] = holders[0]
        return _with_unit_axes(sorted(places, key=lambda axis: places[axis]), shape, self.shape)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent != 1]


def without_units(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def same_layout(shape: Shape, first: Order, second: Order) -> bool:
    """Whether two orders differ in unit axes alone."""
    return [axis for axis in first if shape[axis] != 1] == [axis for axis in second if shape[axis] != 1]


def _with_unit_axes(long: Sequence[int], shape: Shape, goal: Shape) -> Order:
    """Completes an order of the long axes, so that it turns `shape` into `goal` if it can: that saves a Reshape."""
    fits = len(goal) == len(shape) and without_units(goal) == tuple(shape[axis] for axis in long)
    units, others = (axis for axis, extent in enumerate(shape) if extent == 1), iter(long)
    return tuple(next(units if extent == 1 else others) for extent in (goal if fits else shape))


def _joined(runs: Iterable[Run]) -> tuple[Run, ...]:
    joined: list[Run] = []
    for count, stride in runs:
        if joined and joined[-1][1] == count * stride:
            joined[-1] = (joined[-1][0] * count, stride)
        elif count != 1:
            joined.append((count, stride))
    return tuple(joined)
