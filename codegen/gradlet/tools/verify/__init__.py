"""`gradlet verify`: every public function of a folder's C against NumPy's run of the same model and recipe.

The reference keeps every gradient and applies it afterwards, so it shares neither the order of updates nor any
kernel, fusion or memory plan with the C. docs/verify.md describes the method.
"""

import numpy as np
from tqdm import tqdm

from gradlet.artifact.folder import Folder
from gradlet.artifact.manifest import Port
from gradlet.data import Dataset
from gradlet.tools.players import BoardFull, Player
from gradlet.tools.verify import statistics, training
from gradlet.tools.verify.aborting import check_aborts
from gradlet.tools.verify.checkpoints import check_checkpoints
from gradlet.tools.verify.compatible import check_compatible
from gradlet.tools.verify.features import check_features, check_keep_if_better, extracted
from gradlet.tools.verify.front_end import check_front_end
from gradlet.tools.verify.metrics import check_metrics
from gradlet.tools.verify.publishing import check_publishing
from gradlet.tools.verify.replay import check_replay
from gradlet.tools.verify.samples import Sample
from gradlet.tools.verify.spares import check_spares
from gradlet.tools.verify.streams import check_streams
from gradlet.tools.verify.subject import Subject
from gradlet.tools.verify.summary import summarise
from gradlet.tools.verify.trial import trial
from gradlet.tools.verify.verdict import Finding, Verdict

__all__ = ["TRACING", "Finding", "Verdict", "verify"]

TRACING = ("-DGRADLET_TRACING",)
_SAMPLES_PER_TRIAL = 32


def verify(folder: Folder, play: Player, data: Dataset | None = None, progress: bool = False) -> Verdict:
    """`play` must have been built with TRACING. `data` is checked as well as the made-up samples."""
    with np.errstate(all="ignore"):
        try:
            return _verify(Subject(folder, play), data, progress)
        except BoardFull:
            return _verify(Subject(folder, play, has_flash=False), data, progress)


def _verify(subject: Subject, data: Dataset | None, progress: bool) -> Verdict:
    functions, extremes = subject.functions, subject.sampler.extreme(8 if subject.is_small else 2)
    training.check_predictions(subject, extremes)
    if "evaluate" in functions:
        training.check_refusals(subject)
        check_metrics(subject)
    descends = bool(subject.design.state.trained)
    if descends:
        training.check_batches(subject)
        training.check_glitches(subject)
        training.check_schedules(subject)
        training.check_extremes(subject, extremes)
    if subject.folder.is_one_pass:
        statistics.check_one_pass(subject, extremes)
    elif "novelty" in functions:
        statistics.check_held_out(subject, extremes)
    if "calibrate" in subject.folder.recipe:
        statistics.check_calibration(subject)
    if "save" in functions and subject.has_flash:
        check_checkpoints(subject)
    if "load_compatible" in functions and subject.has_flash:
        check_compatible(subject)
    if "extract" in functions:
        _check_personalising(subject, extremes)
    if "stream_reset" in functions:
        check_streams(subject)
    if "train_abort" in functions:
        check_aborts(subject)
    if "publish" in functions:
        check_publishing(subject)
    if "front_end_feed" in functions:
        check_front_end(subject)
    if "self_test" in functions:
        _check_self_test(subject)
    if data is not None:
        _check_data(subject, data, progress)
    if descends:
        training.check_other_weights(subject, extremes)
    if subject.folder.trained_count:
        training.check_classes(subject)
    summarise(subject)
    return subject.verdict


def _check_personalising(subject: Subject, extremes: list[Sample]) -> None:
    if cached := extracted(subject, [subject.sampler.ordinary() for _ in range(7)]):
        check_features(subject, cached, extremes)
        for function, check in (
            ("keep_if_better", check_keep_if_better),
            ("add_class", check_spares),
            ("replay_add", check_replay),
        ):
            if function in subject.functions:
                check(subject, cached)


def _check_self_test(subject: Subject) -> None:
    programs = subject.design.programs
    arguments = programs.get("train", programs["predict"]).arguments
    buffers = [Port(t.name, t.shape, t.dtype) for t in (*arguments.inputs, *arguments.targets, *arguments.outputs)]
    with trial(subject, "testing itself") as run:
        run.init(is_calibrated=False)
        with run.changing_nothing():
            run.expect(run.call("self_test", run.state, run.arena, *buffers))


def _check_data(subject: Subject, data: Dataset, progress: bool) -> None:
    with tqdm(total=len(data), desc="samples", leave=False, disable=None if progress else True) as bar:
        for start in range(0, len(data), _SAMPLES_PER_TRIAL):
            if subject.verdict.has_failed:
                return
            rows = range(start, min(start + _SAMPLES_PER_TRIAL, len(data)))
            samples = [Sample([x[row, ...] for x in data.inputs], [y[row, ...] for y in data.targets]) for row in rows]
            training.check_samples(subject, samples, f"on your samples {rows[0]} to {rows[-1]}", predicts=True)
            bar.update(len(rows))
    subject.verdict.reached.append(f"your {len(data):,} samples")
