"""Ops that move strips of rows, for running several layers a few rows at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gradlet.ir import Array, Loop, Node, Op, Shape, Tensor
from gradlet.ops.effects import InPlace


def with_rows(shape: Shape, axis: int, count: int) -> Shape:
    return (*shape[:axis], count, *shape[axis + 1 :])


@dataclass(frozen=True)
class Rows:
    """Which rows of a tensor a strip holds: `count` from start + trip * step. Some may lie outside the tensor."""

    axis: int
    start: int
    step: int
    count: int
    extent: int

    def at(self, trip: Array) -> tuple[Array, Array]:
        """The places in the strip that are inside the tensor, and their rows."""
        rows = self.start + int(trip.item()) * self.step + np.arange(self.count)
        places = np.flatnonzero((rows >= 0) & (rows < self.extent))
        return places, rows[places]

    def copy(self, destination: Array, to: Array, source: Array, indices: Array) -> Array:
        destination.swapaxes(0, self.axis)[to] = source.swapaxes(0, self.axis)[indices]
        return destination


class Blank(Op):
    """A tensor of one value, in any encoding."""

    to: Shape
    fill: float

    def shape(self, *inputs: Tensor) -> Shape:
        return self.to

    def evaluate(self, *inputs: Array) -> Array:
        return np.full(self.to, self.fill)


class TakeRows(Op):
    """(x, trip): a strip of x, with `fill` in the rows outside it."""

    rows: Rows
    fill: float
    moves_data = True

    def shape(self, *inputs: Tensor) -> Shape:
        return with_rows(inputs[0].shape, self.rows.axis, self.rows.count)

    def evaluate(self, *inputs: Array) -> Array:
        x, trip = inputs
        places, rows = self.rows.at(trip)
        strip = np.full(with_rows(x.shape, self.rows.axis, self.rows.count), self.fill, x.dtype)
        return self.rows.copy(strip, places, x, rows)


class SlideRows(InPlace):
    """(window, strip, trip): drops the oldest rows and appends the strip's, or `fill` for those outside the tensor."""

    rows: Rows
    fill: float

    def evaluate(self, *inputs: Array) -> Array:
        window, strip, trip = inputs
        places, _ = self.rows.at(trip)
        newest = self.rows.copy(np.full_like(strip, self.fill), places, strip, places)
        return np.concatenate([np.split(window, [self.rows.count], self.rows.axis)[1], newest], self.rows.axis)


class PutRows(InPlace):
    """(y, strip, trip): writes the strip's rows to their places in y."""

    rows: Rows

    def evaluate(self, *inputs: Array) -> Array:
        y, strip, trip = inputs
        places, rows = self.rows.at(trip)
        return self.rows.copy(y.copy(), rows, strip, places)


class RowLoop(Loop):
    """A loop that runs layers on strips. Its first carry counts the trips."""

    layers: Mapping[Tensor, Node] = field(default_factory=dict, compare=False)
    """For each strip that the body computes, the node that it stands for."""
