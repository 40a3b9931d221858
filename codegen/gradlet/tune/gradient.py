"""Gradient candidates, run in their own generated C. One build serves every rate and every count of epochs."""

import math
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gradlet import pipeline
from gradlet.artifact.folder import open_folder, write_folder
from gradlet.data import Dataset
from gradlet.errors import GradletError
from gradlet.ir import Array
from gradlet.tools.library import Diverged
from gradlet.tools.trainer import Trainer
from gradlet.train.programs import Design
from gradlet.tune.study import Episode, Options, Outcome, Study, rows_of

_RATES = {"sgd": (0.1, 0.03, 0.01, 0.003, 0.001), "adam": (0.03, 0.01, 0.003, 0.001, 0.0003)}
_EPOCHS = (1, 3, 10, 30, 100)
_MOST_MACS = 4e9
"""Of one simulated lesson. More epochs than that are not tried."""
_HEATS, _FINALISTS = 2, 2
"""Every rate runs this many episodes, and only that many rates go on."""


def candidates(study: Study) -> list[Options]:
    layers = sorted({p.layer for p in pipeline.select(*study.read(_plain(study))).parameters if p.layer is not None})
    selections = ["last:1", "last:2", "all"][: len(layers)]
    if layers[2:]:
        selections[2:2] = [f"{layers[0]},last:1", "all:bias,last:1"]
    trains = [{}] if study.settles("train") else [{"train": selection} for selection in selections]
    optimizers: list[Options] = [
        {"optimizer": "adam"},
        {"optimizer": "sgd"} | ({} if study.settles("batch_size") else {"batch_size": 1}),
    ]
    # Cached features pay where the first layer is frozen.
    return [
        train | dict(optimizer) | ({"cache_features": True} if _is_cached(study, train, layers) else {})
        for train in trains
        for optimizer in ([{}] if study.settles("optimizer") else optimizers)
    ]


def _plain(study: Study) -> Options:
    return {} if study.settles("train") else {"train": "none"}


def _is_cached(study: Study, train: Options, layers: Sequence[int]) -> bool:
    is_tail = train.get("train") in ("last:1", "last:2")[: len(layers) - 1]
    return is_tail and not study.settles("cache_features", "calibrate", "batch_norm")


def simulate(study: Study, options: Options, bar: float) -> list[Outcome] | str:
    """For the rates that do best, or why it cannot be compiled. Those far worse than `bar` in the heats stop there."""
    try:
        kind = study.read(options)[1].optimizer.kind
        rates = (0.0,) if study.settles("lr") or "method" in options else _RATES["sgd" if kind == "sgd" else "adam"]
        design = pipeline.design(pipeline.select(*study.read({**options, **({"lr": rates[0]} if rates[0] else {})})))
        files = pipeline.emit(pipeline.link(design, pipeline.place(design), study.path))
    except GradletError as error:
        return str(error)
    with tempfile.TemporaryDirectory(prefix="gradlet-") as scratch, warnings.catch_warnings(action="ignore"):
        write_folder(Path(scratch), files)
        lessons = _Lessons(study, Trainer(open_folder(Path(scratch))), design)
        factors = {rate: rate / rates[0] if rate else 1.0 for rate in rates}
        runs = {rate: [lessons.run(each, factors[rate]) for each in study.episodes[:_HEATS]] for rate in rates}
        best = {rate: float(np.mean(results, 0)[:, :2].sum(1).min()) for rate, results in runs.items()}
        finalists = sorted(rates, key=best.__getitem__)[:_FINALISTS]
        # The gentlest rate that is about as good may well forget least.
        finalists += [rate for rate in reversed(rates) if best[rate] <= 1.25 * best[finalists[0]]][:1]
        outcomes = []
        for rate in dict.fromkeys(finalists):
            if best[rate] <= 2 * bar + 0.02 * bool(study.classes):
                runs[rate] += [lessons.run(each, factors[rate]) for each in study.episodes[_HEATS:]]
            for epochs, (new_error, old_error, change) in zip(
                lessons.epochs, np.mean(runs[rate], 0).tolist(), strict=True
            ):
                chosen = {**options, **({"lr": rate} if rate else {}), "epochs": epochs}
                outcomes.append(Outcome(chosen, new_error, old_error if study.old else None, change))
        return outcomes


class _Lessons:
    def __init__(self, study: Study, trainer: Trainer, design: Design) -> None:
        self.study, self.trainer, self.output = study, trainer, design.job.model.graph.outputs[0]
        self.data, self.old = self._cached(study.data, design), study.old and self._cached(study.old, design)
        graph = design.programs["train_features" if design.cut else "train"].graph
        macs = len(study.episodes[0].learned) * sum(node.op.macs(node) + 5000 for node in graph.nodes)
        affordable = [count for count in _EPOCHS if count * macs <= _MOST_MACS] or [1]
        is_settled = study.settles("epochs") or design.recipe.is_one_pass
        self.epochs = [design.recipe.epochs] if is_settled else affordable[-3:]
        self.before = None if design.job.classifier or design.recipe.is_one_pass else self._outputs(self.data)

    def _cached(self, data: Dataset, design: Design) -> Dataset:
        return (
            Dataset((self.trainer.extract(data),), data.targets) if design.cut and not design.recipe.calibrate else data
        )

    def _outputs(self, data: Dataset) -> Array:
        return self.output.decode(self.trainer.predict(data)).reshape(len(data), -1)

    def run(self, episode: Episode, factor: float) -> Array:
        """For each count of epochs: the error, that on the old samples, and the change."""
        learned, tested = rows_of(self.data, episode.learned), rows_of(self.data, episode.tested)
        results, done = np.full((len(self.epochs), 3), math.inf), 0
        self.trainer.reset()
        self.trainer.scale_rate(factor)
        for row, epochs in zip(results, self.epochs, strict=True):
            try:
                self.trainer.fit(learned, epochs=epochs - done)
            except Diverged:
                break
            outputs, done = self._outputs(tested), epochs
            row[0] = self.study.error(outputs, tested.targets[0])
            row[1] = self.study.error(self._outputs(self.old), self.old.targets[0]) if self.old else 0
            row[2] = math.inf if self.before is None else np.abs(outputs - self.before[episode.tested]).mean()
        return np.where(np.isnan(results), math.inf, results)
