"""A threshold from held-out scores. runtime_c/gradlet_threshold.h explains it."""

import math
from collections.abc import Iterable

import numpy as np

from gradlet.ir import Array
from gradlet.ops.effects import InPlace


def threshold_of(held_out: Iterable[float], share: float) -> float:
    """0 if the scores are too few."""
    scores = np.sort(list(held_out))
    count = len(scores)
    if count < 3:
        return 0.0
    tail = max(count // 4, 2)
    outliers = min(int(np.float32(count) * np.float32(share)), tail - 1)
    rarity, base = (tail + 1) / ((count + 1) * share), scores[-1 - tail]
    if rarity <= 1:
        found = np.interp((count + 1) * (1 - share) - 1, np.arange(count), scores)
    else:
        excess = (np.minimum(scores[-tail:], scores[-1 - outliers]) - base).sum()
        exponent = math.log(rarity) / (tail - outliers)
        found = base + excess * sum(exponent**power / math.factorial(power) for power in range(1, 5))
    return float(np.clip(found, 1e-12, 1e30))


class NoteScore(InPlace):
    """(notes, key, score): puts the two in the first row, unless the key is above `most`.

    That displaces the row with the same key, or else the oldest. A key of 0 marks an empty row.
    """

    most: float

    def evaluate(self, *inputs: Array) -> Array:
        notes, key, score = inputs
        if key.item() > self.most:
            return notes
        displaced = next(iter(np.flatnonzero(notes[:, 0] == key.item())), len(notes) - 1)
        return np.concatenate([[[key.item(), score.item()]], np.delete(notes, displaced, 0)])


class SetThreshold(InPlace):
    """(threshold, notes): it stays as it is while the notes are too few."""

    share: float

    def evaluate(self, *inputs: Array) -> Array:
        old, notes = inputs
        return np.array([threshold_of(notes[notes[:, 0] > 0, 1], self.share) or old.item()])
