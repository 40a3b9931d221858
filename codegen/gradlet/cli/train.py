"""Train on the PC with the generated C: a preview of what the device will learn."""

import argparse
import sys
from pathlib import Path

from gradlet.artifact.folder import Folder, open_folder
from gradlet.cli.options import add_folder_argument
from gradlet.data import Dataset, read_dataset
from gradlet.errors import GradletError
from gradlet.tools.curves import add_curves
from gradlet.tools.library import Diverged
from gradlet.tools.trainer import Epoch, Metrics, Trainer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--data", type=Path, metavar="FILE", required=True, help=".npz, one of a .npy pair, or CSV")
    parser.add_argument("--validate", type=Path, metavar="FILE", help="scored before training and after each epoch")
    parser.add_argument("--epochs", type=int, metavar="N", default=10, help="passes over the data (default: 10)")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="resumed if it exists; saved after each epoch")
    parser.add_argument("--report", action="store_true", help="add the curves to the folder's report.html")


def run(arguments: argparse.Namespace) -> int:
    folder, checkpoint = open_folder(arguments.folder), arguments.checkpoint
    if not folder.trained_count:
        raise GradletError(f"{folder.path} trains nothing; compile it with another --train")
    if arguments.epochs < 1:
        raise GradletError(f"--epochs must be 1 or more, not {arguments.epochs}")
    if checkpoint and not checkpoint.parent.is_dir():
        raise GradletError(f"cannot write {checkpoint}: its folder does not exist")
    data, held_out = _read_data(folder, arguments.data, arguments.validate)
    trainer = Trainer(folder)
    if checkpoint and checkpoint.exists():
        is_whole = trainer.load(checkpoint)
        detail = f" at step {trainer.step}" if is_whole else ": weights only, a fresh optimizer"
        print(f"resumed {checkpoint}{detail}")

    def finish(epoch: Epoch) -> None:
        validation = f"   validation {_spell(epoch.validation)}" if epoch.validation else ""
        print(f"epoch {epoch.number:2}   {_spell(epoch.train)}{validation}", flush=True)
        if checkpoint:
            trainer.save(checkpoint)

    scored, where = (data, "training") if held_out is None else (held_out, "validation")
    try:
        before = trainer.evaluate(scored)
        validate = None if held_out is None else (held_out, None)
        history = trainer.fit(data, epochs=arguments.epochs, validate=validate, progress=True, on_epoch=finish)
        after = history[-1].validation or trainer.evaluate(data)
    except Diverged as error:
        print(f"gradlet: {arguments.data}: {error}", file=sys.stderr)
        return 1
    print(f"before   {where} {_spell(before)}\nafter    {where} {_spell(after)}")
    if arguments.report:
        print(f"added the curves to {add_curves(folder, history)}")
    return 0


def _read_data(folder: Folder, training: Path, validation: Path | None) -> tuple[Dataset, Dataset | None]:
    data = read_dataset(training, folder.inputs, folder.targets)
    held_out = read_dataset(validation, folder.inputs, folder.targets, data.class_names) if validation else None
    if held_out is not None and held_out.class_names and not data.class_names:
        raise GradletError(f"{validation} names its classes but {training} numbers them; label both the same way")
    if data.class_names:
        print("classes: " + ", ".join(f"{number} = {name}" for number, name in enumerate(data.class_names)))
    return data, held_out


def _spell(metrics: Metrics) -> str:
    accuracy = "" if metrics.accuracy is None else f"  accuracy {metrics.accuracy:.1%}"
    return f"loss {metrics.loss:.4f}{accuracy}" + ("" if metrics.mae is None else f"  MAE {metrics.mae:.4f}")
