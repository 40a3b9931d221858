"""A long table with one reading a row: which columns are the signal, and each window's target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.data.dataset import Ports, takes_names
from gradlet.data.headings import may_name_index, names_index, names_label, normalized
from gradlet.data.labels import number_labels
from gradlet.data.table import Table
from gradlet.data.values import BadValueError
from gradlet.data.wording import listing
from gradlet.errors import GradletError
from gradlet.ir import Array

Names = Sequence[str] | None


@dataclass(frozen=True)
class LogChoice:
    """What the user said of a log. Columns go by name, or by number from 1."""

    columns: Sequence[str] = ()
    targets: Sequence[str] = ()
    horizon: int = 0

    def __bool__(self) -> bool:
        return bool(self.columns or self.targets or self.horizon)


@dataclass(frozen=True)
class Log:
    table: Table
    signal_columns: list[int]
    target_columns: list[int]
    horizon: int
    is_order_guessed: bool

    def signal(self) -> Array:
        """[rows, channels]"""
        return self._numbers(self.signal_columns)

    def has_names(self, port: Port) -> bool:
        first, *others = self.target_columns
        is_text = self.table.has_words(first) if port.classes else self.table.is_text(first)
        return is_text and takes_names(port) and not others

    def target_rows(self, port: Port, names: Names, may_add: bool) -> tuple[Array, Names]:
        """Text becomes class numbers. Every row is checked, since a typo would otherwise only cost its windows."""
        columns = self.target_columns
        if not self.has_names(port):
            return self._numbers(columns), names
        try:
            numbers, found = number_labels(self.table.text(columns), port, names, may_add)
            return numbers.reshape(-1, 1), found
        except BadValueError as error:
            raise GradletError(f"{self.table.place(error.sample, columns[0])}: {error.problem}") from None

    def targets(self, values: Array, ends: Array, span: int, port: Port) -> tuple[Array, Array]:
        """For windows that end at these rows: which have a target among the `values`, and those targets.

        A forecast of several values for each column runs over as many rows. A class must hold for the whole window.
        """
        is_class = values.shape[1] == 1 and bool(port.classes or self.has_names(port))
        rows = 1 if is_class or not self.horizon else max(port.size // values.shape[1], 1)
        usable = ends + self.horizon + rows <= len(values)
        if is_class and not self.horizon:
            changes = np.concatenate([[0], np.cumsum(values[1:, 0] != values[:-1, 0])])
            usable &= changes[ends] == changes[ends - span + 1]
        if not usable.any():
            raise GradletError("no window has one label throughout, or rows for its horizon; give a longer log")
        chosen = values[ends[usable, None] + self.horizon + np.arange(rows)]
        return usable, chosen.reshape(len(chosen), -1)

    def _numbers(self, columns: list[int]) -> Array:
        numbers = self.table.numbers(columns)
        for row, position in np.argwhere(~np.isfinite(numbers))[:1]:
            raise GradletError(f"{self.table.place(row, columns[position])}: it is not finite; fill in the reading")
        return numbers


def read_log(table: Table, channels: int, targets: Ports, choice: LogChoice, known: Sequence[str] = ()) -> Log:
    """`known` are the names of the columns that were learned from."""
    if targets[1:]:
        raise GradletError("a log gives one target, and the model has several; cut it into windows, as an .npz file")
    labels = [column for column in table.columns if names_label(table.header[column])]
    wanted = _named(table, choice.targets, "--target") or labels
    names = choice.columns or (known if any(table.header) else ())
    columns = _named(table, names, "--columns") or _readings(table, [] if choice.horizon else wanted, channels)
    if len(columns) != channels:
        raise GradletError(
            f"the signal is in {table.column_names(columns) if columns else 'no column'}, but the front end takes "
            f"{channels} channel{'s' * (channels > 1)}; name them with --columns"
        )
    if choice.horizon and not targets:
        raise GradletError("--horizon needs a model with a target; compile it with --values N")
    return Log(
        table,
        columns,
        (wanted or columns * bool(choice.horizon)) * bool(targets),
        choice.horizon,
        channels > 1 and not names,
    )


def _readings(table: Table, targets: list[int], channels: int) -> list[int]:
    header = table.header
    others = (column for column in table.columns if column not in targets and not names_label(header[column]))
    columns = [column for column in others if not names_index(header[column]) and not table.is_text(column)]
    sure = [column for column in columns if not (any(header) and may_name_index(header[column]))]
    return sure if len(sure) == channels else columns


def _named(table: Table, names: Sequence[str], flag: str) -> list[int]:
    columns = []
    for name in names:
        found = [column for column in table.columns if table.header[column] == name]
        found = found or [column for column in table.columns if normalized(table.header[column]) == normalized(name)]
        if not found and name.isdecimal() and int(name) - 1 in table.columns:
            found = [int(name) - 1]
        if len(found) != 1:
            have = listing(filter(None, table.header), 12) or f"1 to {len(table.header)}"
            problem = "several columns are" if found else "no column is"
            raise GradletError(f"{problem} named {name!r}; give {flag} some of {have}")
        columns += found
    return columns
