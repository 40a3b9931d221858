"""Resizing, one axis at a time. Readers work out the source coordinates; their conventions differ."""

import numpy as np

from gradlet.ir import Array, Builder, Tensor, constant
from gradlet.ops.compose import apply
from gradlet.ops.movement import Gather


def pick(builder: Builder, x: Tensor, axis: int, positions: Array) -> Tensor:
    """The elements at whole `positions` along an axis, which are held to its ends."""
    indices = np.clip(positions, 0, x.shape[axis] - 1).astype(np.int32)
    if np.array_equal(indices, np.arange(x.shape[axis])):
        return x
    return builder.add(Gather(axis), x, constant(indices))


def blend(builder: Builder, x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """Output i is the sum over taps t of weights[t, i] * x[positions[t, i]]."""
    total = None
    for tap_positions, tap_weights in zip(positions, weights, strict=True):
        factors = constant(tap_weights.reshape(-1, *[1] * (x.rank - 1 - axis)))
        term = apply(builder, "mul", pick(builder, x, axis, tap_positions), factors)
        total = term if total is None else apply(builder, "add", total, term)
    return total or x


def interpolate(builder: Builder, x: Tensor, axis: int, coordinates: Array) -> Tensor:
    """Linear interpolation at real `coordinates` along an axis."""
    below = np.floor(coordinates)
    fraction = coordinates - below
    if not fraction.any():
        return pick(builder, x, axis, below)
    return blend(builder, x, axis, np.stack([below, below + 1]), np.stack([1 - fraction, fraction]))
