"""Tell a header of numbers, such as pandas' 0,1,2,3,0 or a spectrum's wavelengths, from a first sample."""

import itertools
from collections.abc import Sequence
from typing import Literal

from gradlet.data.headings import is_known
from gradlet.data.numerals import decimal_marks, is_number, to_float

Verdict = Literal["header", "ambiguous", "likely sample", "sample"]

_ENOUGH_ROWS = 8
"""With fewer, it means little that one row differs from the rest."""


def judge_first_row(first: list[str], below: Sequence[list[str]]) -> Verdict:
    """A header has to look like one, and unlike the rows below it."""
    # Logs that were joined repeat their header.
    columns = list(zip(*(row for row in below if row != first), strict=True))
    if not columns:
        return "sample"
    if any(is_known(cell) and cell not in column for cell, column in zip(first, columns, strict=True)):
        return "header"
    odd = sum(map(_stands_out, first, columns))
    numbers = [cell for cell in first if is_number(cell)]
    runs = counting_runs(numbers)
    if runs and not first[0] and any(columns[0]):  # pandas' index has no name.
        return "header"
    # Many short runs are more likely flags.
    longest = max(runs) if runs and len(runs) <= max(runs) else 0
    if odd and longest >= 3 and len(first) >= 4:
        return "header"
    if (odd and longest >= 2) or (longest >= 4 and len(numbers) == len(first) >= 5):
        return "ambiguous"
    is_shuffled_count = len(numbers) >= 4 and set(numbers) == set(map(str, range(len(numbers))))
    ascends = _ascends(numbers[1:]) or _ascends(numbers[:-1]) or _ascends(numbers)
    if 2 * odd > len(first) and (is_shuffled_count or (ascends and len(columns[0]) >= _ENOUGH_ROWS)):
        return "ambiguous"
    return "likely sample" if odd and (runs or ascends) else "sample"


def counting_runs(cells: Sequence[str]) -> list[int]:
    """The lengths of the runs 0, 1, ... that the cells consist of, if they do. pandas counts each joined frame anew."""
    runs: list[int] = []
    for cell in cells:
        # Read and saved again, a second 0 becomes 0.1.
        number = cell.removesuffix(".1") if len(runs) > 1 or (runs and cell == "0.1") else cell
        if number == "0":
            runs.append(1)
        elif runs and number == str(runs[-1]):
            runs[-1] += 1
        else:
            return []
    return runs


def _values(cells: Sequence[str]) -> list[float]:
    return [to_float(cell, marks[0]) for cell in cells if (marks := decimal_marks(cell))]


def _ascends(cells: Sequence[str]) -> bool:
    values = _values(cells)
    return len(values) >= 3 and all(left < right for left, right in itertools.pairwise(values))


def _is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdecimal()


def _stands_out(cell: str, column: Sequence[str]) -> bool:
    values, is_long = _values(column), len(column) >= _ENOUGH_ROWS
    if 2 * len(values) <= len(column):
        return cell not in column and (is_number(cell) or (is_long and 2 * len(set(column)) <= len(column)))
    if not decimal_marks(cell) or (_is_whole(cell) and 2 * sum(map(_is_whole, column)) <= len(column)):
        return True
    low, high = min(values), max(values)
    return is_long and not low - (high - low) <= _values([cell])[0] <= high + (high - low)
