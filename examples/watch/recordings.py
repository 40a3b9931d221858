"""Smartwatch recordings of ten people doing seven shoulder exercises with each arm, cut into windows.

The recordings and their labels are by Burns et al. (arXiv 1802.01489). They come with the seglearn package, under its
BSD-3-Clause licence.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from importlib import metadata

import numpy as np
from numpy.typing import NDArray

WINDOW = 128
"""Readings in a window: 2.56 s at 50 Hz."""
CHANNELS = 6
"""Three axes of acceleration, then three of rotation."""
CLASSES = 7
LEFT, RIGHT = 0, 1
FACTORY_SUBJECTS, NEW_SUBJECTS = (1, 2, 3, 4, 5, 6, 7), (8, 9, 10)
SUBJECTS = FACTORY_SUBJECTS + NEW_SUBJECTS


@dataclass(frozen=True)
class Windows:
    """One row for each window. No two windows share a reading, and those of one recording are in time order."""

    x: NDArray[np.float32]
    y: NDArray[np.int32]
    subject: NDArray[np.int32]
    arm: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: NDArray[np.bool] | NDArray[np.intp]) -> Windows:
        return Windows(self.x[rows], self.y[rows], self.subject[rows], self.arm[rows])

    def of(self, *subjects: int, arm: int | None = None) -> Windows:
        chosen = self[np.isin(self.subject, subjects)]
        return chosen if arm is None else chosen[chosen.arm == arm]

    def split(self, count: int, rng: np.random.Generator) -> tuple[Windows, Windows]:
        """`count` windows of each class, drawn at random, and the rest."""
        drawn = np.zeros(len(self), np.bool)
        for label in range(CLASSES):
            drawn[rng.choice(np.flatnonzero(self.y == label), count, replace=False)] = True
        return self[drawn], self[~drawn]


def load_windows() -> Windows:
    try:
        # Importing seglearn would load SciPy and scikit-learn, only to read this file.
        file = metadata.distribution("seglearn").locate_file("seglearn/data/watch_dataset.npy")
    except metadata.PackageNotFoundError:
        sys.exit("the smartwatch recordings come with seglearn: pip install seglearn")
    data = np.load(str(file), allow_pickle=True).item()
    cut = [readings[: len(readings) // WINDOW * WINDOW].reshape(-1, WINDOW, CHANNELS) for readings in data["X"]]
    y, subject, arm = (np.repeat(data[key], list(map(len, cut))).astype(np.int32) for key in ("y", "subject", "side"))
    return Windows(np.concatenate(cut).astype(np.float32), y, subject, arm)
