"""`observe` and `novelty` on the PC."""

import numpy as np

from gradlet.data import Dataset
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.select.calibration import SAMPLES
from gradlet.tools.library import Library, Status, succeed


def observe(library: Library, data: Dataset) -> None:
    absent = [None] * (0 if data.targets else len(library.folder.targets))
    for index in range(len(data)):
        rows = (array[index : index + 1] for array in (*data.inputs, *data.targets))
        succeed(library.call("observe", library.state, library.arena, *rows, *absent), index)


def novelty(library: Library, data: Dataset) -> Array:
    scores = np.empty(len(data), np.float32)
    for index in range(len(data)):
        rows = (array[index : index + 1] for array in (*data.inputs, scores))
        status = library.call("novelty", library.state, library.arena, *rows)
        if status == Status.NO_FIT:
            raise GradletError(
                "novelty has no threshold yet, which takes three samples that can be held out: two of a class, or "
                "some fifteen for an autoencoder; train on more, and flush"
            )
        succeed(status, index)
    return scores


def awaits_calibration(library: Library) -> bool:
    """Whether training would be refused, since nothing has been standardised."""
    entry = next((each for each in library.folder.manifest["parameters"] if each["name"] == SAMPLES), None)
    samples = np.ones(1, np.float32)
    if entry:
        library.call("get_weights", library.state, entry["offset"], 1, samples)
    return not samples[0] > 0
