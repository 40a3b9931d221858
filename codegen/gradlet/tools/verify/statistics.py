"""Trials of what rests on running statistics: learning in one pass, novelty and calibration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gradlet.artifact.checkpoint import OPTIMIZER
from gradlet.ir import Array
from gradlet.ops.groups import FEATURES, KEY, LARGEST_KEY, MOST_SAMPLES, sample_key
from gradlet.reference.float32 import Float32
from gradlet.reference.runner import Reference
from gradlet.tools.verify.checkpoints import newest_record, region_for
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.trial import Trial, trial

_LESSON = 20
"""Fewer than any model keeps. Which ones it drops hangs on the last bits of their features."""
_ROUND = 13
_GLITCHES = (2**44, 2**12)


def check_one_pass(subject: Subject, extremes: Sequence[Sample]) -> None:
    samples = list(_in_two_modes(subject, _LESSON))
    with trial(subject, "learning in one pass") as run:
        run.flush()
        for number, sample in enumerate((*samples, samples[3])):
            run.train(sample, sliced=number % 4 == 1 and "train_begin" in subject.functions, quiet=number == 2)
            if number in (0, 2, _LESSON // 2):
                run.flush(sliced=True)
                _answer(run, subject.sampler.ordinary())
        if "observe" in subject.functions and not subject.design.recipe.calibrate:
            for sample in (subject.sampler.ordinary(), samples[0], *subject.sampler.spoiled()):
                run.observe(sample)
        for _ in range(2):
            run.flush()
        for sample in (samples[0], subject.sampler.ordinary(), *extremes[:2], *subject.sampler.spoiled()):
            _answer(run, sample)
        for sample in subject.sampler.glitches(_GLITCHES):
            run.train(sample)
    with trial(subject, "after a million samples") as run:
        run.train(samples[0])
        run.set_statistic("counts" if subject.design.job.edited.groups else "count", MOST_SAMPLES - 2)
        for sample in samples[1:8]:
            run.train(sample)
        run.flush()
    if "kept" in subject.design.state.statistics and subject.has_flash:
        _check_kept(subject)


def _in_two_modes(subject: Subject, count: int) -> Iterator[Sample]:
    """Half of them lie apart, so that there are modes to tell from each other."""
    has_modes = (groups := subject.design.job.edited.groups) and groups.has_modes
    for number in range(count):
        yield subject.sampler.drawn(1 / 8, 16 * (number % 2)) if has_modes else subject.sampler.ordinary()


def _answer(run: Trial, sample: Sample) -> None:
    for function in ("predict", "evaluate", "novelty"):
        if function in run.subject.functions and (function != "predict" or all(map(_is_finite, sample.inputs))):
            run.answer(function, sample)


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())


def _check_kept(subject: Subject) -> None:
    """Once there are more samples than room, each that is kept must be a whole one under its own key."""
    statistics = subject.design.state.statistics
    kept, names = statistics["kept"], list(statistics)
    behind = sum(statistics[name].nbytes for name in names[names.index("kept") :])
    samples = [subject.sampler.ordinary() for _ in range(kept.shape[0] * 3 // 2)]
    with trial(subject, "keeping samples for its threshold") as run:
        written = [None] * (len(run.folder.outputs) + 1)
        for sample in samples:
            run.expect(run.script.call("train", run.state, run.arena, *sample.arrays, *written))
        flash = region_for(run, run.folder.manifest["checkpoint"]["bytes"])
        run.expect(run.script.call("save", run.state, run.arena, flash))
        dump = run.script.read(flash.region)

        def check() -> None:
            if record := newest_record(run.twin, dump, run.folder.manifest["checkpoint"]["identity"]):
                rows = np.frombuffer(record.sections()[OPTIMIZER][-behind:], "<f4", kept.size).reshape(kept.shape)
                known = np.array([_features(subject, sample) for sample in samples])
                gaps = np.abs(rows[:, None, FEATURES:] - known).max(2).min(1)
                is_whole = gaps.max() <= 1e-3 * np.abs(known).max()
                is_keyed = all(row[KEY] == sample_key(row[FEATURES:]) for row in rows if row[KEY])
                if len(np.unique(known, axis=0)) == len(known):
                    run.twin.expect("whether the kept samples are whole", bool(is_whole and is_keyed), True)
                    # Of keys that are spread evenly, the largest two thirds seldom reach down this far.
                    run.twin.expect("whether the largest keys are kept", rows[:, KEY].min() > LARGEST_KEY / 40, True)

        run.then(check, "train")


def _features(subject: Subject, sample: Sample) -> Array:
    reference = Reference(subject.design)
    reference.run("train", sample.arrays, Float32())
    return reference.values[subject.design.state.statistics["origin"]]


def check_held_out(subject: Subject, extremes: Sequence[Sample]) -> None:
    """An autoencoder's threshold."""
    drawn = (subject.sampler.ordinary() for _ in range(200))
    held_out = [sample for sample in drawn if sample_key(sample.targets[0]) < LARGEST_KEY // 5][:6]
    with trial(subject, "setting its threshold") as run:
        run.answer("novelty", held_out[0])
        for number, sample in enumerate((*held_out, subject.sampler.ordinary(), held_out[2])):
            run.train(sample)
            if number % 2:
                run.flush(sliced=True)
        if not subject.design.recipe.calibrate:
            for sample in (subject.sampler.ordinary(), *subject.sampler.spoiled()):
                run.observe(sample)
        run.flush()
        for sample in (subject.sampler.ordinary(), *extremes[:2], *subject.sampler.spoiled()):
            run.answer("novelty", sample)


def check_calibration(subject: Subject) -> None:
    """The second round has drifted from the first, by enough that aligning should help."""
    sampler = subject.sampler
    with trial(subject, "calibrating") as run:
        run.init(is_calibrated=False)
        run.check_state()
        if subject.folder.trained_count and subject.design.recipe.calibrate == "standardize":
            run.train(sampler.ordinary())
        for spread, middle in ((1, 0.5), (1 / 8, 16), (2, -1)):
            for number in range(_ROUND):
                sample = sampler.drawn(spread, middle)
                run.observe(sample if number % 3 else replace(sample, targets=[]))
                if number in (0, 5):
                    run.flush()
            for sample in (*sampler.spoiled(), *sampler.glitches(_GLITCHES)):
                run.observe(sample)
            run.flush(sliced=True)
            run.answer("predict", sampler.drawn(spread, middle))
