"""The trial of spare classes: waking one, training it, and putting it back to sleep."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradlet.ir import Array
from gradlet.reference.float32 import Float32
from gradlet.tools.library import Status
from gradlet.tools.verify.compare import Claim, largest
from gradlet.tools.verify.features import joined
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial
from gradlet.tools.verify.twin import Lost, Twin
from gradlet.train.spares import classifier_slots

_GLITCH = 30
"""The C refuses samples whose scores differ by a little more than this factor."""
_TOLERANCE = 1e-3
"""The new row is a ratio of differences between scores."""


def check_spares(subject: Subject, cached: Sequence[Sample]) -> None:
    classes, first = (subject.folder.manifest["classes"][key] for key in ("count", "first_spare"))
    with trial(subject, "adding and removing classes") as run:

        def expect_live(labels: set[int]) -> None:
            for label in {-1, 0, first - 1, first, classes - 1, classes}:
                run.expect_result(run.call("has_class", run.state, label), 0 <= label < first or label in labels)

        expect_live(set())
        run.train(cached[0])
        with run.changing_nothing():
            for label in (-1, 0, classes):
                run.expect(run.call("add_class", run.state, run.arena, label, 1, cached[0].features), Status.BAD_LABEL)
            for label in (-1, 0, first, classes):
                run.expect(run.call("remove_class", run.state, label), Status.BAD_LABEL)
        for label, samples in ((classes - 1, cached[:5]), (first, cached[5:7] or cached)):
            _add(run, label, samples)
            expect_live({label})
            run.answer("predict", samples[0])
            for sample in samples[:2]:
                targets = [np.full_like(each, label) if each.dtype.kind == "i" else each for each in sample.targets]
                run.train(replace(sample, targets=targets))
                run.flush()
            run.train(cached[0])
            run.expect(run.call("remove_class", run.state, label))
            run.then(lambda label=label: _clear(run.twin, label))  # type: ignore[misc]
            run.check_state()
            expect_live(set())
            run.flush()


def _add(run: Trial, label: int, samples: Sequence[Sample]) -> None:
    twin = run.twin
    reply = run.call("add_class", run.state, run.arena, label, len(samples), joined(samples)[0])
    weights = run.read_weights()

    def check() -> None:
        _clear(twin, label)
        weight, bias, live = (slots.variable.tensor for slots in classifier_slots(twin.state))
        values = {tensor: twin.reference.values[tensor].astype(float) for tensor in (weight, bias, live)}
        described = [twin.reference.copy().run("describe", sample.inputs, Float32()) for sample in samples]
        rows, scores = (np.array(column) for column in zip(*described, strict=True))
        shares, row = _imprinted(rows, scores, values[live] > 0)
        twin.expect_status(reply)
        values[weight][label] = (row + shares @ values[weight].reshape(len(shares), -1)).reshape(weight.shape[1:])
        values[bias][label], values[live][label] = shares @ values[bias], 1
        twin.reference.values |= values
        found = twin.split(weights.arrays[0])
        for name, array, expected in zip(run.subject.names, found, twin.reference.weights(), strict=True):
            twin.compare("classes", name, Claim(array, _TOLERANCE), expected)
        twin.adopt(found)

    run.then(check, "add_class")


def _imprinted(rows: Array, scores: Array, live: Array) -> tuple[Array, Array]:
    """As runtime_c/gradlet_classes.h explains: each live class's share of the new row, and what is added to those."""
    count, mean = len(rows), rows.mean(0)
    ranked = np.sort(scores[:, live], 1)
    is_tied = ranked.shape[1] > 1 and (ranked[:, -1] - ranked[:, -2]).min() < _TOLERANCE * largest(ranked)
    sizes = np.abs(scores).max(1)
    may_hold_glitch = sizes.max() > _GLITCH * max(sizes.min(), 1)
    if is_tied or may_hold_glitch or mean @ mean < 1e-20:
        raise Lost
    winners = np.where(live, scores, -np.inf).argmax(1)
    shares = 0.25 * live / live.sum() + 0.75 * np.bincount(winners, minlength=len(live)) / count
    behind = ranked[:, -1] - scores[:, live] @ shares[live]
    margin = max(behind.std(), behind.mean() * (0.5 / count if count < 4 else 0.125), 1e-3)
    return shares, mean * (behind.mean() + margin) / (mean @ mean)


def _clear(twin: Twin, label: int) -> None:
    for tensor in (tensor for slots in classifier_slots(twin.state) for tensor in slots.tensors):
        twin.reference.values[tensor] = cleared = twin.reference.values[tensor].copy()
        cleared[label] = 0
