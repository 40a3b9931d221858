"""Read the files that `gradlet train` is given, and show how they were read."""

from collections.abc import Sequence
from pathlib import Path

from gradlet.artifact.folder import Folder
from gradlet.data import Dataset, read_dataset
from gradlet.errors import GradletError


def read_training_data(
    folder: Folder, training: Path, validation: Path | None, class_names: Sequence[str] = ()
) -> tuple[Dataset, Dataset | None]:
    """`class_names` are those known so far, by number. The training set's are the whole list to keep, or None."""
    data = read_dataset(training, folder.inputs, folder.targets, class_names or None)
    held_out = read_dataset(validation, folder.inputs, folder.targets, data.class_names) if validation else None
    if held_out is not None and held_out.class_names and not data.class_names:
        raise GradletError(f"{validation} names its classes but {training} numbers them; label both the same way")
    if data.class_names:
        print("classes: " + ", ".join(f"{number} = {name}" for number, name in enumerate(data.class_names)))
    return data, held_out
