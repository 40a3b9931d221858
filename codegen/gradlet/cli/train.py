"""Train on the PC with the generated C: a preview of what the device will learn."""

import argparse
import math
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gradlet.artifact.files import locked, restored_on_failure
from gradlet.artifact.folder import Folder, open_folder
from gradlet.artifact.names import Names
from gradlet.cli.confusion import print_confusion
from gradlet.cli.options import add_folder_argument
from gradlet.cli.table import printable
from gradlet.cli.training_data import read_training_data
from gradlet.data import Dataset
from gradlet.data.logs import LogChoice
from gradlet.errors import GradletError
from gradlet.select.calibration import SAMPLES
from gradlet.tools.checkpoint_files import read_checkpoint, stored_names
from gradlet.tools.class_names import named_output, names_in_model
from gradlet.tools.confusion import confusions
from gradlet.tools.curves import add_curves, read_report
from gradlet.tools.jobs import job_of, on_signature, trains_wrongly
from gradlet.tools.library import Diverged
from gradlet.tools.trainer import Epoch, Metrics, Trainer

# As multiples of `_ordinary_loss`. Between the last two a run may yet recover, so it goes on, but is not saved.
_WORSE, _RUINED, _HOPELESS = 2, 100, 1e4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--data", type=Path, metavar="FILE", required=True, help=".npz, .npy, CSV, or a folder of WAVs")
    parser.add_argument("--validate", type=Path, metavar="FILE", help="scored before training and after each epoch")
    parser.add_argument("--epochs", type=int, metavar="N", help="passes (default: the recipe's); 0 only scores")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="resumed if it exists; saved after each epoch")
    parser.add_argument("--report", action="store_true", help="add the curves to the folder's report.html")
    parser.add_argument("--in-order", action="store_true", help="do not shuffle; test each sample before learning it")
    logs = parser.add_argument_group("for a CSV log with one reading a row, which the front end cuts into windows")
    logs.add_argument("--columns", type=_names, default=(), metavar="A,B", help="the signal's, by name or number")
    logs.add_argument("--target", type=_names, default=(), metavar="A,B", help="the target's (default: 'label')")
    logs.add_argument("--horizon", type=int, metavar="N", help="forecast the row this many after a window's last")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def run(arguments: argparse.Namespace) -> int:
    folder, checkpoint = open_folder(arguments.folder), arguments.checkpoint
    if not (folder.trained_count or folder.observes):
        raise GradletError(f"{folder.path} trains nothing; compile it with another --train")
    for flag, count, least in (("--epochs", arguments.epochs, 0), ("--horizon", arguments.horizon, 1)):
        if count is not None and count < least:
            raise GradletError(f"{flag} must be {least} or more, not {count}")
    only_scores = arguments.epochs == 0
    if only_scores and (arguments.report or arguments.in_order):
        raise GradletError("--epochs 0 only scores, so it takes neither --report nor --in-order; leave them out")
    if arguments.report:
        read_report(folder)  # A failure at the end would cost the whole run.
    try:
        with ExitStack() as guards:
            if checkpoint and not only_scores:
                guards.enter_context(locked(checkpoint))
                guards.enter_context(restored_on_failure(checkpoint))
            _train(folder, arguments)
    except Diverged as error:
        kept = f"; {checkpoint} is left as it was" if checkpoint and checkpoint.exists() else ""
        print(f"gradlet: {arguments.data}: {error}{kept}", file=sys.stderr)
        return 1
    return 0


def _train(folder: Folder, arguments: argparse.Namespace) -> None:
    checkpoint = arguments.checkpoint
    resumes = checkpoint and (checkpoint.exists() or arguments.epochs == 0)
    saved = stored_names(read_checkpoint(checkpoint, folder)[0], checkpoint) if resumes else Names()
    known = saved.classes or names_in_model(folder)
    choice = LogChoice(arguments.columns, arguments.target, arguments.horizon or 0)
    data, held_out = read_training_data(folder, arguments.data, arguments.validate, Names(known, saved.columns), choice)
    trainer = Trainer(folder)
    if trains_wrongly(folder):
        _warn(f"the release that compiled {folder.path} gave this model a wrong loss or head; compile it again")
    if doubt := on_signature(folder):
        _warn(doubt)
    if resumes:
        is_whole = trainer.load(checkpoint)
        detail = f" at step {trainer.step}" if is_whole else ": weights only, a fresh optimizer"
        print(f"{'loaded' if arguments.epochs == 0 else 'resumed'} {checkpoint}{detail}")
        if data.class_names and not known:
            _warn(f"{checkpoint} holds no class names; check that it learned these classes by the same numbers")

    if arguments.epochs == 0:
        return _score(folder, trainer, data, held_out, data.class_names or known)
    if "calibrate" in folder.recipe:
        _calibrate(folder, trainer, data)
    if not folder.trained_count:
        if held_out:
            print(f"after    validation {_spell(trainer.evaluate(held_out))}")
        return trainer.save(checkpoint) if checkpoint else None

    first = trainer.evaluate(data)
    before = first if held_out is None else trainer.evaluate(held_out)
    # A closed form cannot diverge.
    ordinary = math.inf if folder.is_one_pass else _ordinary_loss(folder, data, first)

    def finish(epoch: Epoch) -> None:
        validation = f"   validation {_spell(epoch.validation)}" if epoch.validation else ""
        print(f"epoch {epoch.number:2}   {_spell(epoch.train)}{validation}")
        _require_below(_HOPELESS * ordinary, first, epoch.train)
        if checkpoint and epoch.train.loss <= _RUINED * ordinary:
            trainer.save(checkpoint)

    with warnings.catch_warnings(record=True, action="always") as caught:
        validate = None if held_out is None else (held_out, None)
        history = trainer.fit(
            data,
            epochs=arguments.epochs,
            validate=validate,
            in_order=arguments.in_order,
            progress=True,
            on_epoch=finish,
        )
    last = trainer.evaluate(data)
    _require_below(_RUINED * ordinary, first, last)
    if checkpoint:
        trainer.save(checkpoint)

    scored, where = (data, "training") if held_out is None else (held_out, "validation")
    if last.accuracy is not None:
        _print_confusions(folder, trainer, scored, data.class_names or known, where)
    if folder.targets or not folder.is_one_pass:
        print(f"before   {where} {_spell(before)}\nafter    {where} {_spell(history[-1].validation or last)}")
    if arguments.in_order:
        print(f"in order, each sample before it was learned: {_spell(history[0].train)}")
    if "novelty" in folder.recipe:
        _print_novelty(trainer, scored, where)
    for warning in caught:
        _warn(str(warning.message))
    if last.loss > _WORSE * ordinary:
        _warn(f"the training loss rose from {first.loss:.4g} to {last.loss:.4g}; lower the learning rate")
    if arguments.report:
        print(f"added the curves to {add_curves(folder, history)}")


def _score(folder: Folder, trainer: Trainer, data: Dataset, held_out: Dataset | None, names: tuple[str, ...]) -> None:
    for scored, where in ((data, "training"), (held_out, "validation")):
        if scored is None:
            continue
        metrics = trainer.evaluate(scored)
        if metrics.accuracy is not None:
            _print_confusions(folder, trainer, scored, names, where)
        if folder.targets or not folder.is_one_pass:
            print(f"score    {where} {_spell(metrics)}")
        if "novelty" in folder.recipe:
            _print_novelty(trainer, scored, where)


def _calibrate(folder: Folder, trainer: Trainer, data: Dataset) -> None:
    """A checkpoint that is standardised already stays so, since its weights were learned in those units."""
    before = trainer.weights()
    if folder.recipe["calibrate"] == "standardize" and before.get(SAMPLES, 1):
        return
    trainer.observe(data)
    trainer.flush()
    if any(not np.array_equal(values, before[name]) for name, values in trainer.weights().items()):
        print(f"calibrated on {len(data)} samples")
    else:
        _warn("the inputs stay as they are: aligning takes 12 samples, and must fit the factory's classes better")


def _print_novelty(trainer: Trainer, data: Dataset, where: str) -> None:
    try:
        scores = trainer.predict(data) if data.recordings else trainer.novelty(data)
        print(f"novelty  {np.mean(scores > 1):.1%} of the {where} samples score above 1")
    except GradletError as error:
        _warn(str(error))


def _ordinary_loss(folder: Folder, data: Dataset, first: Metrics) -> float:
    """The first loss, or about that of a model which knows nothing if that is more: a good fit may well loosen."""
    targets, ignorant = iter(data.targets), 0.0
    for loss in folder.recipe["loss"]:
        kind, size = loss["kind"], 1.0
        target = None if kind == "model" else next(targets)
        if target is not None and not kind.endswith("entropy"):
            size = float(np.mean(np.abs(target, dtype=float) ** (2 if kind == "mse" else 1))) or 1.0
        ignorant += loss["weight"] * size
    return max(abs(first.loss), ignorant)


def _require_below(limit: float, first: Metrics, now: Metrics) -> None:
    if now.loss > limit:
        raise Diverged(
            f"training has diverged, from a loss of {first.loss:.4g} to {now.loss:.4g}; "
            "scale the data as the model expects, lower the learning rate or set optimizer.clip_norm"
        )


def _print_confusions(folder: Folder, trainer: Trainer, data: Dataset, names: tuple[str, ...], where: str) -> None:
    try:
        job = job_of(folder)
    except GradletError as error:
        _warn(f"there is no confusion matrix: {error}")
        return
    named = named_output(folder)
    for confusion in confusions(job, trainer, data):
        which = f" for {printable(folder.outputs[confusion.output].name)}" if len(folder.outputs) > 1 else ""
        is_named = named and named.position == confusion.output
        print_confusion(confusion, names if is_named else (), f"the {where} data{which}")


def _warn(message: str) -> None:
    print(f"gradlet: warning: {message}", file=sys.stderr)


def _spell(metrics: Metrics) -> str:
    accuracy = "" if metrics.accuracy is None else f"  accuracy {metrics.accuracy:.1%}"
    return f"loss {metrics.loss:.4f}{accuracy}" + ("" if metrics.mae is None else f"  MAE {metrics.mae:.4f}")
