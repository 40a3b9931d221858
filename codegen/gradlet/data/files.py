"""Read a data file of any supported kind."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gradlet.data.columns import Layout, find_layout
from gradlet.data.dataset import Dataset, Ports, make_dataset, takes_names
from gradlet.data.labels import shadow_numbers
from gradlet.data.matching import in_learned_order, match_layout
from gradlet.data.numpy_files import read_npy_pair, read_npz, read_npz_array
from gradlet.data.sequences import as_steps, in_recordings
from gradlet.data.table import Table, read_table
from gradlet.data.values import BadValueError
from gradlet.data.wording import listing
from gradlet.errors import GradletError
from gradlet.ir import Array

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average):?")


@dataclass(frozen=True)
class Reading:
    """A file's samples, and how they were found."""

    data: Dataset
    layout: Layout | None
    """None for NumPy files."""
    has_names: bool
    """Whether the file gives its labels as text."""
    groups: Array | None = None
    """Whose each sample is, if that was asked for."""
    notes: tuple[str, ...] = ()
    """What was done to recordings or a log."""
    used: tuple[str, ...] = ()
    """Which columns of a log."""


def read_dataset(path: Path, inputs: Ports, targets: Ports, class_names: Sequence[str] | None = None) -> Dataset:
    """Read an .npz, a pair of .npy files or a table. `class_names` fixes the numbering of text labels."""
    return read_file(path, inputs, targets, class_names).data


def read_file(
    path: Path,
    inputs: Ports,
    targets: Ports,
    class_names: Sequence[str] | None,
    *,
    may_add: bool = False,
    like: Layout | Sequence[str] = (),
    group: str | None = None,
    in_order: bool = False,
) -> Reading:
    """With `may_add`, new labels take the free class numbers.

    A table's columns are matched to `like`: another table's layout, or the names of the columns that fed the inputs.
    `group` names an array or column that is neither input nor target. `in_order` reads recordings for a stream.
    """
    with naming_the_file(path):
        return _read(Path(path), inputs, targets, class_names, may_add, like, group, in_order)


def is_table(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in (".npz", ".npy", ".wav", *_SPREADSHEETS)


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except GradletError as error:
        raise GradletError(f"{path}: {error}") from error
    except OSError as error:
        which = "the file" if error.filename in (None, str(path)) else error.filename
        raise GradletError(f"{path}: cannot read {which}: {error.strerror or error}") from error
    except MemoryError as error:
        raise GradletError(f"{path}: the data does not fit in memory; use fewer samples") from error


def _read(
    path: Path,
    inputs: Ports,
    targets: Ports,
    class_names: Sequence[str] | None,
    may_add: bool,
    like: Layout | Sequence[str],
    group: str | None,
    in_order: bool,
) -> Reading:
    suffix, layout, groups = path.suffix.lower(), None, None
    if path.is_dir() or suffix == ".wav":
        raise GradletError(
            "recordings are read as a folder of WAV files, by train, tune, verify and profile, if the recipe has a "
            "[front_end]; otherwise give an .npz, .npy or CSV file"
        )
    if suffix in _SPREADSHEETS:
        raise GradletError("spreadsheet workbooks are not read; save the sheet as CSV")
    if suffix == ".npz":
        x, y = read_npz(path, inputs, targets)
        groups = None if group is None else read_npz_array(path, group)
    elif suffix == ".npy":
        if group is not None:
            raise GradletError(f"an .npy file has no array {group!r} to group by; save the arrays in one .npz")
        x, y = read_npy_pair(path, inputs, targets)
    else:
        table = read_table(path.read_bytes())
        if group is not None:
            table, groups = _without_column(table, group)
        if isinstance(like, Layout):
            layout = match_layout(table, like, inputs, targets)
        else:
            layout = in_learned_order(find_layout(table, inputs, targets), like)
        _refuse_summary_row(layout)
        x, y = _arrays(layout, targets, class_names or ())
    x, y, lengths, labels_ends = as_steps(x, y, inputs, targets) if in_order else (x, y, [], False)
    try:
        data = make_dataset(x, y, inputs, targets, class_names, may_add)
    except BadValueError as error:
        if not layout:
            raise
        columns = (layout.inputs + (layout.targets or layout.inputs))[[*inputs, *targets].index(error.port)]
        raise GradletError(f"{layout.table.place(error.sample, columns[error.element])}: {error.problem}") from error
    lengths = [len(data)] if len(lengths) == 1 else lengths
    data = replace(in_recordings(data, lengths, labels_ends), columns=layout.input_names if layout else ())
    if groups is not None and (groups.size != len(data) or groups.shape[:1] != (len(data),)):
        raise GradletError(
            f"{group!r} has shape {list(groups.shape)}, but must hold one value for each of {len(data)} samples"
        )
    has_names = any(array.dtype.kind in "US" for array in y or ())
    return Reading(data, layout, has_names, None if groups is None else groups.reshape(-1))


def _without_column(table: Table, name: str) -> tuple[Table, Array]:
    found = [column for column in table.columns if table.header[column].casefold() == name.casefold() and name]
    if len(found) != 1:
        have = f"its columns are {listing(filter(None, table.header), 12)}" if any(table.header) else "it has no header"
        raise GradletError(f"it has {'several columns' if found else 'no column'} named {name!r} to group by; {have}")
    return replace(table, columns=[column for column in table.columns if column not in found]), table.text(found)


def _refuse_summary_row(layout: Layout) -> None:
    """Its title stands in a column that is not read, so nothing else would stop it."""
    *samples, last = layout.table.rows
    column = layout.table.columns[0]
    title = last.cells[column]
    if column not in layout.used and _SUMMARY.fullmatch(title) and all(row.cells[column] != title for row in samples):
        raise GradletError(f"row {last.line} is titled {title!r}, so it is hardly a sample; delete it")


def _arrays(layout: Layout, targets: Ports, class_names: Sequence[str]) -> tuple[list[Array], list[Array] | None]:
    table = layout.table
    named = []
    for own, port in zip(layout.targets, targets, strict=False):
        is_text = table.has_words(own[0]) if port.classes else table.is_text(own[0])
        has_column_per_class = port.classes is not None and len(own) % port.classes == 0
        if takes_names(port) and (is_text or (shadow_numbers(class_names) and not has_column_per_class)):
            named.append(own)
    # One call, so that the whole file settles the decimal mark.
    numeric = sorted(layout.used.difference(*named))
    numbers = table.numbers(numeric)

    def array(own: list[int]) -> Array:
        return table.text(own) if own in named else numbers[:, np.searchsorted(numeric, own)]

    return [array(own) for own in layout.inputs], [array(own) for own in layout.targets] or None
