"""Which classes a model takes for which, by the rules of the generated metrics."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gradlet.data import Dataset
from gradlet.ir import Array
from gradlet.select.job import Job
from gradlet.select.losses import LossTerm
from gradlet.tools.trainer import Trainer

Counts = Counter[tuple[int, int]]
"""By true class and predicted class."""


@dataclass(frozen=True)
class Confusion:
    output: int
    classes: int
    matrices: list[Counts]
    """One, or one for each label where a sample has several that are each 0 or 1."""


def confusions(job: Job, trainer: Trainer, data: Dataset) -> Iterator[Confusion]:
    """One for each loss that has an accuracy. A soft target counts as its likeliest class."""
    supervised = zip((term for term in job.terms if term.target), data.targets, strict=True)
    for term, target in supervised:
        if term.kind.has_accuracy and term.output is not None:
            outputs = trainer.predict(data)
            scores = term.subject.decode(outputs[term.output] if isinstance(outputs, tuple) else outputs)
            if data.labels_ends:
                ends = [recording[-1] for recording in data.recordings]
                scores, target = scores.reshape(len(data), -1)[ends], target[ends]
            if classes := term.target and term.target.classes:
                true = target if term.kind.target == "label" else _likeliest(target, term, classes)
                yield Confusion(term.output, classes, [_counted(true, _likeliest(scores, term, classes))])
            else:
                yield Confusion(term.output, 2, _binary(term, target, scores))


def _likeliest(scores: Array, term: LossTerm, classes: int) -> Array:
    return np.asarray(scores.reshape(-1, classes, term.class_spacing).argmax(1))


def _binary(term: LossTerm, target: Array, scores: Array) -> list[Counts]:
    """A vector has a label in each element. The elements of a mask are counted together."""
    labels = term.subject.size if term.subject.size in term.subject.shape else 1
    true, predicted = target > 0.5, scores > term.threshold
    return list(map(_counted, true.reshape(-1, labels).T, predicted.reshape(-1, labels).T))


def _counted(true: Array, predicted: Array) -> Counts:
    return Counter(zip(true.ravel().astype(int).tolist(), predicted.ravel().astype(int).tolist(), strict=True))
