"""Running statistics of samples that fall into classes or modes. runtime_c/gradlet_groups.h explains them."""

import itertools

import numpy as np

from gradlet.ir import Array, Frozen, Scalar
from gradlet.ops.effects import InPlace
from gradlet.ops.random import mix

MOST_SAMPLES = 2.0**20
MOST_MODES = 8
LARGEST_KEY = 2**23
KEY, GROUP, WEIGHT, FEATURES = range(4)
"""The columns of the kept samples."""


class Groups(Frozen):
    """How the statistics are laid out."""

    count: int
    """Among modes, one more than can last."""
    columns: int
    width: int
    has_modes: bool
    floor: float
    """The share of the mean variance that every channel is taken to have."""
    capacity: int = 0
    """Of the kept samples."""

    @property
    def size(self) -> int:
        return self.columns * self.width

    @property
    def triangle(self) -> int:
        return self.width * (self.width + 1) // 2

    def outer(self, deviations: Array, weights: Array | float = 1.0) -> Array:
        """The weighted sum of the columns' outer products, as a whole matrix."""
        rows = deviations.reshape(-1, self.columns, self.width)
        weighted = rows * np.reshape(weights, (-1, 1, 1))
        return np.asarray(weighted.reshape(-1, self.width).T @ rows.reshape(-1, self.width))

    def packed(self, matrix: Array) -> Array:
        return np.asarray(matrix[np.tril_indices(self.width)])

    def unpacked(self, triangle: Array) -> Array:
        lower = np.zeros((self.width, self.width))
        lower[np.tril_indices(self.width)] = triangle
        return np.asarray(lower + np.tril(lower, -1).T)


def sample_key(x: Array) -> float:
    bits = np.asarray(x, np.float32).reshape(-1).view(np.uint32)
    return float(1 + (mix(mix(bits, np.arange(bits.size)).sum(dtype=np.uint32), 0)[0] >> 9))


class SampleKey(Scalar):
    """(x): a number from 1 to LARGEST_KEY, which is the same for the same bits."""

    def evaluate(self, *inputs: Array) -> Array:
        return np.array([sample_key(inputs[0])])


def _keep(kept: Array, x: Array, group: int, weight: float, is_labelled: bool) -> None:
    key = sample_key(x)
    for row in kept:
        if row[KEY] == key and np.array_equal(row[FEATURES:].astype(np.float32), x.astype(np.float32)):
            row[GROUP] = row[GROUP] if row[WEIGHT] else group
            row[WEIGHT] += weight * (not is_labelled or row[GROUP] == group)
            return
    if key > (lowest := kept[kept[:, KEY].argmin()])[KEY]:
        lowest[:] = key, group, weight, *x


class KeepSample(InPlace):
    """(kept samples, x): offers a sample that is not learned."""

    def evaluate(self, *inputs: Array) -> Array:
        kept = inputs[0].copy()
        _keep(kept, inputs[1].reshape(-1), 0, 0, True)
        return kept


class AddToGroups(InPlace):
    """(counts, origin, means, scatter, any kept samples, x, and a label unless the groups are modes)"""

    groups: Groups

    @property
    def overwrites(self) -> tuple[int, ...]:
        return tuple(range(5 if self.groups.capacity else 4))

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        statistics = tuple(array.copy() for array in inputs[: len(self.overwrites)])
        counts, origin, means, scatter = statistics[:4]
        kept = statistics[4] if self.groups.capacity else np.zeros((0, FEATURES))
        x = inputs[len(statistics)].reshape(-1)
        if not counts.any():
            origin[:] = x
        halves = counts.sum() >= MOST_SAMPLES
        counts /= 1 + halves
        kept[:, WEIGHT] /= 1 + halves
        place = int(np.argmin(counts > 0) if self.groups.has_modes else inputs[-1].item())
        if len(kept):
            _keep(kept, x, place, 1, not self.groups.has_modes)
        if not self.groups.has_modes:
            added = self._join(counts, means, place, 1, x - origin)
        else:
            means[place], counts[place] = x - origin, 1
            added = self._join_nearest(counts, means, scatter, kept) if counts.all() else np.zeros_like(scatter)
        scatter[:] = scatter / (1 + halves) + added
        return statistics

    def _join(self, counts: Array, means: Array, group: int, count: float, mean: Array) -> Array:
        """Gives what that adds to the scatter."""
        delta, share = mean - means[group], count / (counts[group] + count)
        added = self.groups.outer(delta, counts[group] * share)
        means[group] += share * delta
        counts[group] += count
        return self.groups.packed(added)

    def _join_nearest(self, counts: Array, means: Array, scatter: Array, kept: Array) -> Array:
        groups, last = self.groups, len(counts) - 1
        variances = np.diag(groups.unpacked(scatter) + groups.outer(means - counts @ means / counts.sum(), counts))
        weights = np.tile(1 / (variances + groups.floor * variances.mean() + 1e-30), groups.columns)

        def cost(pair: tuple[int, int]) -> float:
            a, b = pair
            return float(weights @ (means[a] - means[b]) ** 2 / (1 / counts[a] + 1 / counts[b]))

        a, b = min(itertools.combinations(range(len(counts)), 2), key=cost)
        added = self._join(counts, means, a, counts[b], means[b])
        means[b], counts[b], counts[last] = means[last], counts[last], 0
        kept[:, GROUP] = np.select([kept[:, GROUP] == b, kept[:, GROUP] == last], [a, b], kept[:, GROUP])
        return added
