"""What is being tuned, and the simulated users that every candidate meets."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gradlet import pipeline
from gradlet.data import Dataset
from gradlet.errors import GradletError
from gradlet.ir import Array, Model
from gradlet.recipe import Recipe

Options = Mapping[str, Any]
_EPISODES, _MOST_USERS, _MOST_TESTED = 8, 8, 250


@dataclass(frozen=True, eq=False)
class Episode:
    """One lesson of one user, as rows of the data."""

    learned: Array
    tested: Array


@dataclass(frozen=True, eq=False)
class Study:
    path: Path
    recipe: Options
    options: Options
    """With the recipe, what the user has settled. No candidate changes those keys."""
    data: Dataset
    episodes: Sequence[Episode]
    classes: int
    """0 for a regression."""
    factory: Dataset | None = None
    """Half of the factory's samples, for the candidates that use them."""
    old: Dataset | None = None
    """The other half, which shows what a candidate forgets."""

    def read(self, candidate: Options) -> tuple[Model, Recipe]:
        return pipeline.read(self.path, self.recipe, {**self.options, **candidate})

    def settles(self, *keys: str) -> bool:
        table = self.recipe.get("optimizer")
        given = {*self.recipe, *self.options} - ({"optimizer"} if isinstance(table, Mapping) else set())
        given |= {"optimizer" if key == "kind" else key for key in table} if isinstance(table, Mapping) else set()
        return ("optimizer" in keys and "optimizer" in self.options) or not given.isdisjoint(keys)

    def error(self, outputs: Array, targets: Array) -> float:
        """The share of wrong answers, or the mean absolute error."""
        if self.classes:
            return float(np.mean(outputs.reshape(len(targets), -1).argmax(1) != targets.reshape(-1)))
        return float(np.abs(outputs.reshape(targets.shape) - targets).mean())


@dataclass(frozen=True)
class Outcome:
    """Of a candidate, as means over the episodes that it ran."""

    options: Options
    error: float
    old_error: float | None
    """On the factory's held-out samples."""
    change: float
    """How far it takes the model's answers from the file's. A fresh head takes them all the way, which is infinite."""
    ram: int = 0
    cycles: int = 0

    @property
    def merit(self) -> float:
        """Lower is better."""
        return self.error + (self.old_error or 0)


def rows_of(data: Dataset, rows: Array) -> Dataset:
    inputs, targets = (tuple(array[rows] for array in arrays) for arrays in (data.inputs, data.targets))
    return dataclasses.replace(data, inputs=inputs, targets=targets)


def draw_episodes(labels: Array | None, groups: Array, shots: int, seed: int) -> tuple[list[Episode], list[str]]:
    """Each user learns from `shots` of their own samples of each class, and is tested on their others. With notes."""
    rng, strata = np.random.default_rng(seed), np.zeros(len(groups), int) if labels is None else labels
    kinds, names = np.unique(strata), np.unique(groups)
    if labels is not None and len(kinds) < 2:
        raise GradletError("the data holds only one class, so every candidate would be right; give two or more")
    pools = {name: [np.flatnonzero((groups == name) & (strata == kind)) for kind in kinds] for name in names.tolist()}
    users = [name for name, own in pools.items() if min(map(len, own)) > shots]
    if not users:
        most, whose = max(min(map(len, own)) for own in pools.values()), " in one group" * (len(names) > 1)
        each, remedy = " of every class" * (labels is not None), f", or use --shots {most - 1}" * (most > 1)
        raise GradletError(
            f"too few samples: {shots} to learn from and one to test on make {shots + 1}{each}{whose}, "
            f"but there are only {most}; record more{remedy}"
        )
    left_out = len(names) - len(users)
    notes = [f"{left_out} of the {len(names)} groups have too few samples, and are left out"] if left_out else []
    chosen, episodes = [users[n] for n in rng.permutation(len(users))[:_MOST_USERS]], []
    tests = {name: rng.permutation(np.concatenate(pools[name])) for name in chosen}
    for number in range(-(-_EPISODES // len(chosen)) * len(chosen)):
        user = chosen[number % len(chosen)]
        learned = np.concatenate([rng.choice(pool, shots, replace=False) for pool in pools[user]])
        tested = tests[user][~np.isin(tests[user], learned)][: 2 * _MOST_TESTED // min(max(len(chosen), 2), 4)]
        episodes.append(Episode(learned, tested))
    return episodes, notes


def without_unused(data: Dataset, episodes: Sequence[Episode]) -> tuple[Dataset, list[Episode]]:
    used = np.unique(np.concatenate([rows for each in episodes for rows in (each.learned, each.tested)]))
    renumbered = [Episode(np.searchsorted(used, each.learned), np.searchsorted(used, each.tested)) for each in episodes]
    return rows_of(data, used), renumbered
