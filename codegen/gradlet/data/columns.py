"""Decide which columns of a table feed which of a model's ports."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gradlet.artifact.manifest import Port
from gradlet.data.dataset import Ports, reconstructs, takes_names
from gradlet.data.headings import may_name_index, names_index, names_label, names_notes, normalized
from gradlet.data.numeric_headers import counting_runs
from gradlet.data.table import Table
from gradlet.data.values import is_label
from gradlet.data.wording import listing
from gradlet.errors import GradletError
from gradlet.ir import Array

_SMALLEST_IMAGE = 16


@dataclass(frozen=True)
class Layout:
    """A table's columns for each input and target, in the order of the port's elements."""

    table: Table
    inputs: list[list[int]]
    targets: list[list[int]]
    """Empty where the input is the target."""
    guesses: tuple[str, ...] = ()

    @property
    def used(self) -> set[int]:
        return {column for own in self.inputs + self.targets for column in own}

    @property
    def input_names(self) -> tuple[str, ...]:
        """Empty unless the header names them all."""
        names = tuple(self.table.header[column] for own in self.inputs for column in own)
        return names if all(names) else ()

    def noting(self, guess: str) -> "Layout":
        return replace(self, guesses=(*self.guesses, guess))

    def moved(self, table: Table, place: Mapping[int, int]) -> "Layout":
        """For another table, which has each column at its `place`."""
        inputs = [[place[column] for column in own] for own in self.inputs]
        return Layout(table, inputs, [[place[column] for column in own] for own in self.targets])


def find_layout(table: Table, inputs: Ports, targets: Ports) -> Layout:
    columns, widths = _usable_columns(table, inputs, targets)
    assigned, guesses = _assign(table, columns, [*inputs, *targets][: len(widths)], widths, len(inputs))
    assigned[len(inputs) :] = [_in_numbered_order(table, own) for own in assigned[len(inputs) :]]
    fed = [column for own in assigned[: len(inputs)] for column in own]
    if _counts_rows(table, fed[0]):
        guesses.append(f"{table.column_names(fed[:1])} counts the rows, but is taken for an input")
    return Layout(table, assigned[: len(inputs)], assigned[len(inputs) :], tuple(guesses))


def _in_numbered_order(table: Table, columns: list[int]) -> list[int]:
    """A target's columns such as label_2, label_0, label_1 say which element each is."""
    by_name = {table.header[column].casefold(): column for column in columns}
    stem = next(iter(by_name)).rstrip("0123456789")
    ordered = [f"{stem}{position}" for position in range(len(columns))]
    return [by_name[name] for name in ordered] if set(ordered) == set(by_name) else columns


def _counts_rows(table: Table, column: int) -> bool:
    cells = [row.cells[column] for row in table.rows]
    return len(cells) > 4 and (counting_runs(cells) == [len(cells)] or counting_runs(["0", *cells]) == [len(cells) + 1])


def _widths(target: Port) -> list[int]:
    """How many columns a target may take: class numbers, or a value for each class."""
    if target.classes is None:
        return [target.size]
    if is_label(target):
        return [target.size, target.size * target.classes]
    return [target.size // target.classes, target.size]


def _usable_columns(table: Table, inputs: Ports, targets: Ports) -> tuple[list[int], list[int]]:
    """The columns to read, and how many of them each port takes. An autoencoder's target may take none."""
    sizes = [port.size for port in inputs]
    layouts = [[*sizes, *widths] for widths in itertools.product(*map(_widths, targets))]
    port_names = {normalized(port.name) for port in [*inputs, *targets]}
    header = table.header
    others = [column for column in table.columns if any(header) and normalized(header[column]) not in port_names]
    unused = {column for column in others if names_index(header[column])}
    doubtful = {column for column in others if may_name_index(header[column])} - unused
    labels = {column for column in table.columns if names_label(header[column])}
    # pandas leaves the heading of its index empty.
    unused |= {column for column in doubtful if column == table.columns[0] and not header[column]}
    if labels:
        # Beside a named label, other text can only be notes.
        unlabelled = [column for column in others if not names_label(_stem(header[column]))]
        unused |= {column for column in unlabelled if not table.has_numbers(column)}
    notes = {column for column in others if names_notes(header[column]) and not table.has_numbers(column)}
    if reconstructs(inputs, targets):
        layouts.append(sizes)
    if sizes in layouts:
        unused |= labels.intersection(others)
    for extra in (set(), notes, notes | doubtful, notes | doubtful & {table.columns[0]}, doubtful):
        dropped = unused | extra
        columns = [column for column in table.columns if column not in dropped]
        for widths in layouts:
            if sum(widths) == len(columns):
                return columns, widths

    found = len(table.columns) - len(unused)
    aside = f" besides {table.column_names(sorted(unused))}" if unused else ""
    target_widths = " or ".join(str(total) for total in sorted({sum(widths) - sum(sizes) for widths in layouts}))
    if found > sum(layouts[0]):
        remedy = "delete the other columns, or name a time or index column 'timestamp' or 'index' in a header"
    else:
        remedy = "put a whole sample on each row" + (", and rename a column that is an input" if unused else "")
    raise GradletError(
        f"row {table.rows[0].line} has {found} columns{aside}, but the model takes {sum(sizes)} for its inputs and "
        f"{target_widths} for its targets; {remedy}"
    )


def _assign(
    table: Table, columns: list[int], ports: list[Port], widths: list[int], inputs: int
) -> tuple[list[list[int]], list[str]]:
    """Each port's columns: those named after it, and otherwise the next in order. Also what that guesses."""
    free = list(columns)
    guesses = []
    claimed: dict[int, list[int]] = {}

    def claim(position: int, own: list[int]) -> None:
        if len(own) == widths[position]:
            claimed[position] = list(own)
            free[:] = sorted(set(free) - set(own))

    has_one_target = len(ports) == inputs + 1
    for position, port in enumerate(ports):
        if not (has_one_target and normalized(port.name) == "y"):
            claim(position, [column for column in free if _is_named(table.header[column], port.name)])
    if has_one_target and inputs not in claimed:
        own = _marked_target(table, free, ports[inputs], widths[inputs])
        if not own:
            own = _likely_target(table, free, ports[inputs], widths[inputs])
            guesses.append(
                f"no column is named 'label' or 'target', so the target is taken from {table.column_names(own)}"
            )
        claim(inputs, own)
    elif any(position not in claimed for position in range(inputs, len(ports))):
        guesses.append(
            f"the targets are taken to follow the inputs, as {listing(port.name for port in ports[inputs:])}"
        )
    rest = iter(free)
    assigned = [claimed.get(position) or list(itertools.islice(rest, width)) for position, width in enumerate(widths)]
    return assigned, guesses


def _stem(heading: str) -> str:
    return normalized(heading).rstrip("0123456789")


def _is_named(heading: str, name: str) -> bool:
    return bool(_stem(heading)) and normalized(name) in (normalized(heading), _stem(heading))


def _marked_target(table: Table, columns: list[int], target: Port, width: int) -> list[int]:
    """The columns of a model's only target, if names or text show them."""
    if len(columns) == width:
        return columns
    named = [column for column in columns if names_label(_stem(table.header[column]))]
    if len(named) == width:
        return named
    if named:
        raise GradletError(
            f"'{target.name}' takes {width} of the {len(columns)} columns here, but the header marks "
            f"{listing(table.header[column] for column in named)} as targets; check the columns and their names"
        )
    if width == 1 and takes_names(target) and (text := [column for column in columns if table.is_text(column)]):
        return text[-1:]
    return []


def _likely_target(table: Table, columns: list[int], target: Port, width: int) -> list[int]:
    first, last = columns[:width], columns[-width:]
    # pandas numbers the inputs and the targets apart.
    runs = counting_runs([table.header[column] for column in columns])
    if len(runs) == 2 and runs.count(width) == 1:
        return first if runs[0] == width else last
    stems = [_stem(table.header[column]) for column in columns]
    # Next to a lone x, or a z, y is a coordinate.
    if stems.count("y") == width and "z" not in stems and (stems.count("x") != 1 or len(columns) == 2):
        return [column for column, stem in zip(columns, stems, strict=True) if stem == "y"]
    if target.classes is None and (width > 1 or any(table.header)):
        return last
    numbers = table.numbers(columns)
    return first if _label_is_first(table, columns, numbers[:, :width], numbers[:, -width:], target) else last


def _label_is_first(table: Table, columns: list[int], first: Array, last: Array, target: Port) -> bool:
    """Tell by the values which end of the rows holds the label."""
    classes = target.classes or 2
    if not _could_be_labels(first, classes):
        return False
    if target.classes is None:
        # The target may be any real number, so only a 0/1 column in front raises a doubt.
        if set(np.unique(first)) != {0, 1}:
            return False
    elif not _could_be_labels(last, classes):
        return True
    elif len(columns) > _SMALLEST_IMAGE and first.any() != last.any():
        # An image's corner is blank throughout.
        return bool(first.any())
    raise GradletError(
        f"either {table.column_names(columns[:1])} or {table.column_names(columns[-1:])} could be the target; "
        "add a header that names the right one 'label'"
    )


def _could_be_labels(values: Array, classes: int) -> bool:
    """True also with a few typos or numbering from 1: those are to be reported, not to move the label elsewhere."""
    if values.shape[1] == classes and np.mean(np.isclose(values.sum(axis=1), 1, atol=0.02)) >= 0.75:
        return True
    is_class = np.isin(values, np.arange(classes + 1))
    return bool(values.shape[1] != classes and np.mean(is_class) >= 0.75 and len(np.unique(values[~is_class])) <= 2)
