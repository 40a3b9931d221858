"""Read a data file of any supported kind."""

from collections.abc import Sequence
from pathlib import Path

from gradlet.data.columns import table_dataset
from gradlet.data.dataset import Dataset, Ports, make_dataset
from gradlet.data.numpy_files import read_npy_pair, read_npz
from gradlet.data.table import read_table
from gradlet.errors import GradletError

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_dataset(path: Path, inputs: Ports, targets: Ports, class_names: Sequence[str] | None = None) -> Dataset:
    """Read an .npz, a pair of .npy files or a table. `class_names` fixes the numbering of text labels."""
    try:
        return _read(Path(path), inputs, targets, class_names)
    except GradletError as error:
        raise GradletError(f"{path}: {error}") from error
    except OSError as error:
        which = "the file" if error.filename in (None, str(path)) else error.filename
        raise GradletError(f"{path}: cannot read {which}: {error.strerror or error}") from error
    except MemoryError as error:
        raise GradletError(f"{path}: the data does not fit in memory; use fewer samples") from error


def _read(path: Path, inputs: Ports, targets: Ports, class_names: Sequence[str] | None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEETS:
        raise GradletError("spreadsheet workbooks are not read; save the sheet as CSV")
    if suffix == ".npz":
        x, y = read_npz(path, inputs, targets)
    elif suffix == ".npy":
        x, y = read_npy_pair(path, inputs, targets)
    else:
        return table_dataset(read_table(path.read_bytes()), inputs, targets, class_names)
    return make_dataset(x, y, inputs, targets, class_names)
