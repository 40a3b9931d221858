"""Reading data for a compiled folder. Recordings and logs go through its own front end, in C."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradlet.artifact.folder import Folder
from gradlet.data import make_dataset
from gradlet.data.columns import Layout
from gradlet.data.dataset import reconstructs, takes_names
from gradlet.data.files import Reading, is_table, naming_the_file, read_file
from gradlet.data.logs import Log, LogChoice, read_log
from gradlet.data.recordings import clips_of, read_recordings
from gradlet.data.sequences import in_recordings
from gradlet.data.table import read_table
from gradlet.data.values import BadValueError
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
    choice: LogChoice | None = None,
) -> Reading:
    """As `read_file`, and also from a folder of recordings or a log."""
    settings, keeps_state = folder.recipe.get("front_end"), "stream" in folder.manifest
    with naming_the_file(path):
        if choice and not (settings and is_table(path)):
            raise GradletError("--columns, --target and --horizon are for a CSV log, and a recipe with a [front_end]")
        if settings and path.is_dir():
            return _from_recordings(folder, path, class_names, may_add)
        if settings and is_table(path):
            table = read_table(path.read_bytes())
            if choice or len(table.columns) < folder.inputs[0].size:
                known = like.input_names if isinstance(like, Layout) else like
                known = known if len(known) == settings["channels"] else ()
                log = read_log(table, settings["channels"], folder.targets, choice or LogChoice(), known)
                return _from_log(folder, log, class_names, may_add)
    return read_file(path, folder.inputs, folder.targets, class_names, may_add=may_add, like=like, in_order=keeps_state)


def _from_recordings(folder: Folder, path: Path, class_names: Sequence[str] | None, may_add: bool) -> Reading:
    settings, span = folder.recipe["front_end"], folder.manifest["front_end"]["samples"]
    if "rate" not in settings:
        raise GradletError("recordings need a rate to be brought to; add `rate` to the recipe's [front_end]")
    library, notes, parts, labels = Library(folder), Counter[str](), [], []
    full_scale, keeps_state = 2**15 if settings["sample_type"] == "int16" else 1, "stream" in folder.manifest
    is_labelled = len(folder.targets) == 1 and takes_names(folder.targets[0])
    for recording in read_recordings(path, settings["rate"], settings["channels"], notes):
        if is_labelled and recording.label is None:
            raise GradletError(f"{recording.path.name} lies in no class's folder; move it into one")
        samples = recording.samples * full_scale
        for clip in [samples] if keeps_state and len(samples) > span else clips_of(samples, span):
            parts.append(prepare(library, clip if full_scale == 1 else np.rint(clip).astype(np.int32)))
            labels += [recording.label] * len(parts[-1])
    y = np.array(labels) if is_labelled else None
    data = make_dataset(np.concatenate(parts), y, folder.inputs, folder.targets, class_names, may_add)
    said = tuple(f"{count} file{'s were' if count > 1 else ' was'} {what}" for what, count in sorted(notes.items()))
    data = in_recordings(data, list(map(len, parts)), is_labelled) if keeps_state else data
    return Reading(data, None, is_labelled, notes=said)


def _from_log(folder: Folder, log: Log, class_names: Sequence[str] | None, may_add: bool) -> Reading:
    table, entry, keeps_state = log.table, folder.manifest["front_end"], "stream" in folder.manifest
    x, y, notes = prepare(Library(folder), log.signal()), None, list(table.notes)
    ends = entry["samples"] - 1 + entry["hop"] * np.arange(len(x))
    used = [f"signal: {table.column_names(log.signal_columns)}, in windows of {entry['samples']:,} rows"]
    if log.target_columns:
        values, class_names = log.target_rows(folder.targets[0], class_names, may_add)
        # A stream must see every step, so there the label is that of a window's last row.
        usable, y = log.targets(values, ends, 1 if keeps_state else entry["samples"], folder.targets[0])
        x, ends = x[usable], ends[usable]
        used.append(
            f"target: {table.column_names(log.target_columns)}" + f", {log.horizon} rows on" * bool(log.horizon)
        )
        if not (log.horizon or usable.all()):
            notes.append(f"left out {np.sum(~usable):,} windows in which the label changes")
    elif folder.targets and not reconstructs(folder.inputs, folder.targets):
        raise GradletError("no column is named 'label' or 'target'; name one with --target, or forecast with --horizon")
    if ignored := sorted(set(table.columns) - {*log.signal_columns, *log.target_columns}):
        notes.append(f"ignored {table.column_names(ignored)}")
    if log.is_order_guessed:
        notes.append("the model is taken to expect the signal's columns in this order; --columns gives another")
    try:
        data = make_dataset(x, y, folder.inputs, folder.targets, class_names, may_add)
    except BadValueError as error:
        column = (log.target_columns or log.signal_columns)[0]
        raise GradletError(f"{table.place(ends[error.sample] + log.horizon, column)}: {error.problem}") from None
    names = tuple(table.header[column] for column in log.signal_columns)
    data = replace(in_recordings(data, [len(data)]) if keeps_state else data, columns=names if all(names) else ())
    return Reading(data, None, y is not None and log.has_names(folder.targets[0]), notes=tuple(notes), used=tuple(used))
