"""Data for a model that keeps state: recordings, whose steps come in order."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.data.dataset import Dataset, Ports
from gradlet.errors import GradletError
from gradlet.ir import Array


def as_steps(
    x: list[Array], y: list[Array] | None, inputs: Ports, targets: Ports
) -> tuple[list[Array], list[Array] | None, list[int], bool]:
    """With a row for each step. Also gives each recording's length, and whether a target is a whole recording's."""
    first = x[0]
    if first.ndim < 2 or first.shape[1] == 1 or math.prod(first.shape[2:]) != inputs[0].size:
        return x, y, [len(first)] if first.ndim else [], False
    lead = first.shape[:2]
    if any(array.shape[:2] != lead for array in x) or any(array.shape[:1] != lead[:1] for array in y or ()):
        raise GradletError(f"{inputs[0].name!r} has {lead[0]} recordings of {lead[1]} steps; give the others as many")
    per_step = {_is_per_step(array, port, lead) for array, port in zip(y or (), targets, strict=False)}
    if len(per_step) > 1:
        raise GradletError("some targets are for each step, and some for each recording; give all in one way")
    labels_ends = per_step == {False}
    if y:
        y = [np.repeat(array, lead[1], 0) if labels_ends else array.reshape(-1, *array.shape[2:]) for array in y]
    return [array.reshape(-1, *array.shape[2:]) for array in x], y, [lead[1]] * lead[0], labels_ends


def _is_per_step(array: Array, port: Port, lead: tuple[int, ...]) -> bool:
    classes = port.classes or 1
    sizes = (port.size, port.size * classes, port.size // classes)
    return array.shape[:2] == lead and math.prod(array.shape[2:]) in sizes


def in_recordings(data: Dataset, lengths: Sequence[int], labels_ends: bool = False) -> Dataset:
    ends = itertools.accumulate(lengths, initial=0)
    return replace(data, recordings=tuple(itertools.starmap(range, itertools.pairwise(ends))), labels_ends=labels_ends)
