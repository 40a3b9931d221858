"""Least squares from running statistics. runtime_c/gradlet_least_squares.h explains them."""

import numpy as np

from gradlet.ir import Array
from gradlet.ops.effects import Guard, InPlace
from gradlet.ops.groups import MOST_SAMPLES


def factor_size(features: int, values: int) -> int:
    return features * (features + 1) // 2 + features * values


def unpacked_factor(packed: Array, features: int, length: int) -> Array:
    factor = np.zeros((features, length))
    factor[np.triu_indices(features, m=length)] = packed
    return factor


class AddToFactor(InPlace):
    """(count, origin, means, factor, features, targets)"""

    overwrites = (0, 1, 2, 3)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        count, origin, means, packed, x, y = inputs
        sample = np.concatenate([x.reshape(-1), y.reshape(-1)])
        origin, kept = origin if count.item() else sample, 0.5 if count.item() >= MOST_SAMPLES else 1.0
        delta, before = sample - origin - means, kept * count
        rows = [*(unpacked_factor(packed, x.size, sample.size) * kept**0.5), delta * np.sqrt(before / (before + 1))]
        factor = np.asarray(np.linalg.qr(np.array(rows), mode="r"))[np.triu_indices(x.size, m=sample.size)]
        return before + 1, origin, means + delta / (before + 1), factor


class FitLeastSquares(InPlace, Guard):
    """(weight, bias, the statistics as AddToFactor has them). It refuses if no feature varies."""

    floor: float
    """The share of the mean variance that every feature is taken to have, while the samples are few."""
    overwrites = (0, 1)

    def refuses(self, *inputs: Array) -> bool:
        return self._solution(*inputs) is None

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        return self._solution(*inputs) or inputs[:2]

    def _solution(self, *inputs: Array) -> tuple[Array, Array] | None:
        old, _, count, origin, means, packed = inputs
        size = old.shape[1]
        left, right = np.split(unpacked_factor(packed, size, origin.size), [size], 1)
        squares = (left**2).sum(0)
        if not squares.mean() > 1e-24:
            return None
        scarcity = 0.1 * max(1 - count.item() / (2 * size), 0) if size > 16 else 0
        ridge = np.where(squares > 1e-24, 1e-9 * squares + scarcity * (squares + self.floor * squares.mean()), 1)
        orthogonal, triangle = np.linalg.qr(np.concatenate([left, np.diag(ridge**0.5)]))
        weight, centre = np.linalg.solve(triangle, orthogonal[:size].T @ right).T, origin + means
        return (weight, centre[size:] - weight @ centre[:size]) if np.abs(weight).max() <= 1e20 else None
