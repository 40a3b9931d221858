"""Read the files that `gradlet train` is given, and show how they were read.

What was used goes to standard output. What was left out or guessed goes to standard error, where no pipe hides it.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from gradlet.artifact.folder import Folder
from gradlet.artifact.names import Names
from gradlet.data import Dataset
from gradlet.data.files import Reading
from gradlet.data.labels import shadow_numbers
from gradlet.data.logs import LogChoice
from gradlet.data.table import Table
from gradlet.data.wording import abridged, listing
from gradlet.errors import GradletError
from gradlet.tools.samples import read_samples

_KNOWN_CLASSES_SHOWN = 40


def read_training_data(
    folder: Folder, training: Path, validation: Path | None, known: Names, choice: LogChoice | None = None
) -> tuple[Dataset, Dataset | None]:
    """The training set's class names are the whole list to keep: those `known` so far, and any new ones."""
    first = read_samples(folder, training, known.classes or None, may_add=True, like=known.columns, choice=choice)
    _show(folder, "training", training, first)
    names, held_out = first.data.class_names, None
    if validation:
        second = read_samples(
            folder, validation, names, like=first.layout or first.data.columns or known.columns, choice=choice
        )
        held_out = second.data
        if held_out.class_names and not names:
            raise GradletError(f"{validation} names its classes but {training} numbers them; label both the same way")
        _show(folder, "validation", validation, second)
    if names:
        is_renamed = names[: len(known.classes)] != known.classes
        if is_renamed:
            _note(training, f"its classes take the place of the model file's {listing(known.classes)}")
        _show_classes(folder, training, names, 0 if is_renamed else len(known.classes))
    return first.data, held_out


def _note(path: Path, text: str) -> None:
    sys.stdout.flush()
    print(f"note: {path}: {text}", file=sys.stderr)


def _show(folder: Folder, role: str, path: Path, reading: Reading) -> None:
    data, layout = reading.data, reading.layout
    header = "" if not layout else ", under a header" if any(layout.table.header) else ", with no header"
    print(f"{role}: {len(data)} sample{'s' if len(data) > 1 else ''} from {path}{header}")
    if count := len(data.recordings):
        labelled = "at its last step" if data.labels_ends else "at every step"
        print(f"  as the steps of {count} recording{'s, each' if count > 1 else ','} scored {labelled}")
    for line in reading.used:
        print(f"  {line}")
    if layout:
        table = layout.table
        for kind, ports, assigned in (
            ("input", folder.inputs, layout.inputs),
            ("target", folder.targets, layout.targets),
        ):
            for port, columns in zip(ports, assigned, strict=False):
                print(f"  {kind}{f' {port.name!r}' if len(ports) > 1 else ''}: {_columns(table, columns)}")
        if folder.targets and not layout.targets:
            print("  target: the input")
        if ignored := sorted(set(table.columns) - layout.used):
            _note(path, f"ignored {table.column_names(ignored)}")
        for note in (*table.notes, *layout.guesses):
            _note(path, note)
    for note in reading.notes:
        _note(path, note)
    if data.class_names and not reading.has_names:
        _note(path, "it does not name its classes, so its labels are taken for the class numbers below")
    elif data.class_names and shadow_numbers(data.class_names):
        _note(path, "labels that look like numbers are taken for the class names below")


def _columns(table: Table, columns: list[int]) -> str:
    """By name alone where that tells them apart, so that two tables that match look alike."""
    names = [table.header[column] for column in columns]
    if not all(names) or len(set(table.header)) < len(table.header):
        return table.column_names(columns)
    return listing(names, 8) + (f" ({len(names)} columns)" if len(names) > 8 else "")


def _show_classes(folder: Folder, path: Path, names: Sequence[str], known: int) -> None:
    numbered = [f"{number} = {name}" for number, name in enumerate(names)]
    # Numbers that were given out in this run can be learned nowhere else.
    print(f"classes: {abridged(numbered, len(names) if len(names) > known else _KNOWN_CLASSES_SHOWN)}")
    classes = min((port.classes for port in folder.targets if port.classes), default=0)
    if 0 < known < len(names):
        _note(path, f"new classes take the next free numbers: {listing(names[known:])}, from {known}")
    elif not known and len(names) < classes:
        _note(
            path,
            f"it names {len(names)} of the model's {classes} classes, which are numbered from 0 in sorted order; "
            "if the model has learned other numbers for them, label the samples with those",
        )
