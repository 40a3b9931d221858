"""Reading data for a compiled folder. Recordings go through its own front end, in C."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gradlet.artifact.folder import Folder
from gradlet.data import make_dataset
from gradlet.data.columns import Layout
from gradlet.data.dataset import takes_names
from gradlet.data.files import Reading, read_file
from gradlet.data.recordings import clips_of, read_recordings
from gradlet.errors import GradletError
from gradlet.tools.front_end import prepare
from gradlet.tools.library import Library


def read_samples(
    folder: Folder,
    path: Path,
    class_names: Sequence[str] | None = None,
    *,
    may_add: bool = False,
    like: Layout | Sequence[str] = (),
) -> Reading:
    """As `read_file`, and also from a folder of recordings."""
    if not path.is_dir() or "front_end" not in folder.recipe:
        return read_file(path, folder.inputs, folder.targets, class_names, may_add=may_add, like=like)
    try:
        return _read_folder(folder, path, class_names, may_add)
    except GradletError as error:
        raise GradletError(f"{path}: {error}") from None


def _read_folder(folder: Folder, path: Path, class_names: Sequence[str] | None, may_add: bool) -> Reading:
    settings, span = folder.recipe["front_end"], folder.manifest["front_end"]["samples"]
    if "rate" not in settings:
        raise GradletError("recordings need a rate to be brought to; add `rate` to the recipe's [front_end]")
    library, notes, inputs, labels = Library(folder), Counter[str](), [], []
    full_scale = 2**15 if settings["sample_type"] == "int16" else 1
    is_labelled = len(folder.targets) == 1 and takes_names(folder.targets[0])
    for recording in read_recordings(path, settings["rate"], settings["channels"], notes):
        if is_labelled and recording.label is None:
            raise GradletError(f"{recording.path.name} lies in no class's folder; move it into one")
        for clip in clips_of(recording.samples * full_scale, span):
            inputs.append(prepare(library, clip if full_scale == 1 else np.rint(clip).astype(np.int32))[0])
            labels.append(recording.label)
    y = np.array(labels) if is_labelled else None
    data = make_dataset(np.array(inputs), y, folder.inputs, folder.targets, class_names, may_add)
    said = tuple(f"{count} file{'s were' if count > 1 else ' was'} {what}" for what, count in sorted(notes.items()))
    return Reading(data, None, is_labelled, notes=said)
