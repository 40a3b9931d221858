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
_COMMON_LEAN = 0.6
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
        if classes - first > 1:
            # Each way round, so that the scale of the earlier class is raised once.
            for groups in ((cached[:2], cached[2:]), (cached[2:], cached[:2])):
                run.init()
                for label, samples in enumerate(groups, first):
                    _add(run, label, samples or cached)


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
        first, matrix = run.folder.manifest["classes"]["first_spare"], values[weight].reshape(len(values[bias]), -1)
        _require_plain(rows, scores)
        if run.folder.parameters is not None:
            _imprint(matrix, values[bias], values[live] > 0, first, label, rows, scores)
        else:
            _imprint_as_first_released(matrix, values[bias], values[live] > 0, label, rows, scores)
        values[live][label] = 1
        twin.expect_status(reply)
        twin.reference.values |= values
        found = twin.split(weights.arrays[0])
        for name, array, expected in zip(run.subject.names, found, twin.reference.weights(), strict=True):
            twin.compare("classes", name, Claim(array, _TOLERANCE), expected)
        twin.adopt(found)

    run.then(check, "add_class")


def _require_plain(rows: Array, scores: Array) -> None:
    sizes = np.abs(scores).max(1)
    if sizes.max() > _GLITCH * max(sizes.min(), 1) or np.linalg.norm(rows.mean(0)) < 1e-10:
        raise Lost


def _least_margin(behind: Array) -> float:
    return float(max(behind.mean() * (0.5 / len(behind) if len(behind) < 4 else 0.125), 1e-3))


def _imprint(weight: Array, bias: Array, live: Array, first: int, label: int, rows: Array, scores: Array) -> None:
    """As runtime_c/gradlet_classes.h explains."""
    base, mean, lean = weight[:first].mean(0), rows.mean(0), _COMMON_LEAN / weight.shape[1] ** 0.5
    drift = np.abs(bias - bias[:first].mean()) / (1e-6 * (1 + abs(bias[:first].mean())))
    is_added = live & (np.arange(len(live)) >= first)
    if (is_added & (drift > 0.5) & (drift < 2)).any():
        raise Lost
    untrained = is_added & (drift < 1)
    behind = scores[:, live & ~untrained].max(1) - scores[:, :first].mean(1)
    direction = mean / np.linalg.norm(mean) - lean
    needed = (behind.mean() + max(1.25 * behind.std(), _least_margin(behind))) / (direction @ mean)
    others = weight[untrained] - base
    scales = [np.roots([_COMMON_LEAN**2 - 1, 2 * lean * row.sum(), row @ row]).max() for row in others]
    scale = max([needed, *scales])
    weight[untrained] = base + others * scale / np.reshape(scales, (-1, 1))
    weight[label], bias[label] = base + scale * direction, bias[:first].mean()


def _imprint_as_first_released(weight: Array, bias: Array, live: Array, label: int, rows: Array, scores: Array) -> None:
    """A blend of the live rows that leans to those which claim the samples, plus a multiple of their mean feature."""
    mean, ranked = rows.mean(0), np.sort(scores[:, live], 1)
    if (ranked[:, -1] - ranked[:, -2]).min() < _TOLERANCE * largest(ranked):
        raise Lost
    winners = np.where(live, scores, -np.inf).argmax(1)
    shares = 0.25 * live / live.sum() + 0.75 * np.bincount(winners, minlength=len(live)) / len(rows)
    behind = ranked[:, -1] - scores[:, live] @ shares[live]
    lead = behind.mean() + max(behind.std(), _least_margin(behind))
    weight[label], bias[label] = shares @ weight + mean * lead / (mean @ mean), shares @ bias


def _clear(twin: Twin, label: int) -> None:
    for tensor in (tensor for slots in classifier_slots(twin.state) for tensor in slots.tensors):
        twin.reference.values[tensor] = cleared = twin.reference.values[tensor].copy()
        cleared[label] = 0
