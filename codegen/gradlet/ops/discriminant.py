"""From the statistics of groups to a classifier and a score of novelty. runtime_c/gradlet_discriminant.h explains."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from gradlet.ir import Array
from gradlet.ops.effects import Guard, InPlace
from gradlet.ops.groups import FEATURES, GROUP, KEY, WEIGHT, Groups
from gradlet.ops.thresholds import threshold_of

UNSEEN = -100.0
"""The score of a class that has no sample."""


@dataclass(frozen=True)
class Summary:
    """Of some samples."""

    groups: Groups
    counts: Array
    means: Array
    scatter: Array
    """A whole matrix."""

    @staticmethod
    def of(groups: Groups, features: Array, labels: Array) -> Summary:
        counts, means = np.bincount(labels, minlength=groups.count), np.zeros((groups.count, groups.size))
        np.add.at(means, labels, features / counts[labels, None])
        return Summary(groups, counts.astype(float), means, groups.outer(features - means[labels]))

    @staticmethod
    def unpacked(groups: Groups, packed: Array) -> Summary:
        counts, means, covariance = np.split(packed.astype(float), [groups.count, groups.count * (1 + groups.size)])
        summary = Summary(groups, counts, means.reshape(groups.count, -1), groups.unpacked(covariance))
        return replace(summary, scatter=summary.scatter * groups.columns * max(summary.freedom, 1))

    def packed(self) -> Array:
        """As the C takes the factory's."""
        return np.concatenate([self.counts, self.means.reshape(-1), self.groups.packed(self.covariance)])

    @property
    def freedom(self) -> float:
        return float(np.maximum(self.counts - 1, 0).sum())

    @property
    def covariance(self) -> Array:
        return self.scatter / (self.groups.columns * max(self.freedom, 1))

    def without(self, kept: Array) -> Summary:
        group = int(kept[GROUP])
        before = self.counts[group]
        gone = min(kept[WEIGHT], before)
        counts, means, scatter = self.counts.copy(), self.means.copy(), self.scatter
        counts[group] -= gone
        if counts[group]:
            delta = kept[FEATURES:] - means[group]
            means[group] -= delta * gone / counts[group]
            scatter = scatter - self.groups.outer(delta, gone * before / counts[group])
        return Summary(self.groups, counts, means, scatter)

    def joined(self, owners: Array) -> Summary:
        shares = (owners == np.arange(len(owners))[:, None]) * self.counts
        counts = shares.sum(1)
        means = shares @ self.means / np.maximum(counts, 1e-30)[:, None]
        return Summary(
            self.groups, counts, means, self.scatter + self.groups.outer(self.means - means[owners], self.counts)
        )


@dataclass(frozen=True)
class Discriminant:
    groups: Groups
    present: Array
    """The groups that take part."""
    centre: Array
    whitening: Array
    prototypes: Array
    """Their whitened means."""

    @staticmethod
    def of(
        own: Summary, factory: Summary | None = None, least: float = 0, whole: Array | float = 0
    ) -> Discriminant | None:
        """Of the groups with over `least` samples. `whole` is the scatter before any sample was left out."""
        groups, covariance, means, is_present = own.groups, own.covariance, own.means, own.counts > least
        if factory:
            is_known, share = factory.counts > 0, own.freedom / (2 * own.freedom + 10)
            gaps = (factory.means - means)[is_known & is_present] / 2
            covariance = share * covariance + (1 - share) * factory.covariance
            covariance = covariance + groups.outer(gaps) / (max(len(gaps), 1) * groups.columns)
            means = means + (is_known / (1 + is_present))[:, None] * (factory.means - means)
            is_present = is_present | is_known
        if not is_present.any():
            return None
        centre = means[is_present].mean(0)
        between = groups.outer(means[is_present] - centre) / (is_present.sum() * groups.columns)
        within = np.maximum(covariance, 1e-4 * replace(own, scatter=own.scatter * 0 + whole).covariance)
        spread = np.diag(within + between * (0.01 if groups.has_modes else 1))
        if not spread.mean() > 1e-24:
            return None
        variances = spread + groups.floor * spread.mean()
        prior = np.diag(np.where(variances > 1e-30, variances, 1e-6 * spread.mean()))
        try:
            factor = np.linalg.cholesky(
                covariance + (0.1 * prior if groups.has_modes else 0.1 * between + 0.03 * prior)
            )
        except np.linalg.LinAlgError:
            return None
        fit = Discriminant(groups, np.flatnonzero(is_present), centre, np.linalg.inv(factor), np.zeros(()))
        return replace(fit, prototypes=fit.whitened(means[is_present]))

    def whitened(self, x: Array) -> Array:
        return np.asarray(((x - self.centre).reshape(-1, self.groups.width) @ self.whitening.T).reshape(x.shape))

    def gains(self, whitened: Array) -> Array:
        lengths = (whitened**2).sum(-1) + self.groups.size
        return np.asarray(np.ones_like(lengths) if self.groups.has_modes else lengths**-0.5)

    def score(self, x: Array) -> float:
        z = self.whitened(x)
        return float(np.min(((self.prototypes - z) ** 2).sum(1) * self.gains(self.prototypes) * self.gains(z)))

    def head(self) -> tuple[Array, Array]:
        groups, halves = self.groups, (self.prototypes**2).sum(1) / 2
        weight, bias = np.zeros((groups.count, groups.size)), np.full(groups.count, UNSEEN)
        weight[self.present] = (self.prototypes.reshape(-1, groups.width) @ self.whitening).reshape(-1, groups.size)
        bias[self.present] = halves.mean() - halves - weight[self.present] @ self.centre
        return weight, bias


def _owners(summary: Summary) -> Array:
    """For each running mode, the one that it joins."""
    owners, size = np.arange(summary.groups.count), summary.groups.size
    while (fit := Discriminant.of(joined := summary.joined(owners), whole=summary.scatter)) and len(fit.present) > 1:
        counts = joined.counts[fit.present]
        apart, a, b = min(
            (
                np.sum((fit.prototypes[a] - fit.prototypes[b]) ** 2)
                / (25 + 4 * size * (1 / counts[a] + 1 / counts[b])),
                a,
                b,
            )
            for a, b in itertools.combinations(range(len(counts)), 2)
        )
        if apart > 1 and counts.sum() >= 8 * len(counts):
            break
        owners[owners == fit.present[b]] = fit.present[a]
    return owners


class FitGroups(InPlace, Guard):
    """(what it sets, the statistics as AddToGroups has them, any factory's). It refuses if they have no solution.

    Classes set a weight and a bias. A `share` sets a centre, a whitening, prototypes, their gains and a threshold.
    """

    groups: Groups
    share: float | None
    """Of the familiar samples that may be called novel."""

    @property
    def overwrites(self) -> tuple[int, ...]:
        return tuple(range(2 * (not self.groups.has_modes) + 5 * bool(self.share)))

    def refuses(self, *inputs: Array) -> bool:
        return self._solution(inputs) is None

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        solution = self._solution(inputs) or inputs[: len(self.overwrites)]
        return tuple(np.reshape(new, old.shape) for new, old in zip(solution, inputs, strict=False))

    def _solution(self, inputs: tuple[Array, ...]) -> list[Array] | None:
        groups, (counts, origin, means, scatter, *rest) = self.groups, inputs[len(self.overwrites) :]
        kept = rest.pop(0) if self.share else np.zeros((0, FEATURES))
        factory = Summary.unpacked(groups, rest[0]) if rest else None
        own = Summary(groups, counts, origin + means, groups.unpacked(scatter))
        owners = _owners(own) if groups.has_modes else None

        def fit(summary: Summary) -> Discriminant | None:
            summary = summary if owners is None else summary.joined(owners)
            return Discriminant.of(summary, factory, groups.has_modes, own.scatter)

        if not (counts.any() and (whole := fit(own))):
            return None
        solution = [] if groups.has_modes else list(whole.head())
        if not self.share:
            return solution
        scores = []
        for row in kept[kept[:, KEY] > 0]:
            other = fit(own.without(row))
            if other and (groups.has_modes or not row[WEIGHT] or row[GROUP] in other.present):
                scores.append(other.score(row[FEATURES:]))
        threshold = threshold_of(scores, self.share)
        if groups.has_modes and not threshold:
            return None
        prototypes = np.resize(whole.prototypes, (groups.count - groups.has_modes, groups.size))
        gains = whole.gains(prototypes) / (threshold or np.inf)
        return [*solution, whole.centre, whole.whitening, prototypes, gains, np.array(threshold)]
