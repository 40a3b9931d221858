import itertools

import numpy as np
import pytest

from gradlet import pipeline
from gradlet.api import read_job
from gradlet.memory.lifetimes import Interval
from gradlet.memory.placement import live_bytes, place
from gradlet.select.losses import with_assumed_losses
from support import needs

MODELS = [name for name in needs.corpus_models("*/*.tflite", "*/*.onnx", "*/*.circle") if "lstm_int8" not in name]
RECIPES = [
    {"train": "all", "optimizer": "sgd", "batch_size": 1},
    {"train": "last:1"},
    {"train": "all"},
]


def height(intervals):
    offsets = place(intervals)
    for (a, at_a), (b, at_b) in itertools.combinations(zip(intervals, offsets, strict=True), 2):
        assert a.last < b.first or b.last < a.first or at_a + a.nbytes <= at_b or at_b + b.nbytes <= at_a
    return max(offset + interval.nbytes for interval, offset in zip(intervals, offsets, strict=True))


def test_it_finds_what_largest_first_misses():
    intervals = [Interval(0, 0, 12), Interval(0, 1, 8), Interval(1, 2, 8), Interval(2, 2, 12), Interval(1, 1, 4)]
    assert height(intervals) == 20


@pytest.mark.parametrize("count", [30, 400])
def test_saved_activations_among_temporaries(count):
    rng = np.random.default_rng(count)
    intervals = [Interval(2 * i, 4 * count - 2 * i, 4 * int(rng.integers(1, 99))) for i in range(count)]
    intervals += [Interval(t, t + 1, 4 * int(rng.integers(1, 99))) for t in range(0, 4 * count, 3)]
    assert height(intervals) <= 1.05 * live_bytes(intervals).max()
    assert place(intervals) == place(intervals)


@pytest.mark.parametrize(("number", "name"), list(enumerate(MODELS)), ids=MODELS)
def test_corpus_arenas_are_within_5_percent_of_the_lower_bound(number, name):
    """The small models with each usual recipe; the large ones take turns."""
    is_small = needs.corpus(name).stat().st_size < 30_000
    for options in RECIPES if is_small and "unrolled" not in name else [RECIPES[number % len(RECIPES)]]:
        model, recipe = read_job(needs.corpus(name), None, options)
        plan = pipeline.place(pipeline.design(pipeline.select(model, with_assumed_losses(model, recipe))))
        assert plan.lower_bound_bytes <= plan.arena_bytes <= 1.05 * plan.lower_bound_bytes
