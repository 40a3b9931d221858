"""Sort a table's rows into its header, its samples and the rest."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from gradlet.data.headings import is_known
from gradlet.data.numerals import is_missing, is_number
from gradlet.data.numeric_headers import judge_first_row
from gradlet.data.wording import spans
from gradlet.errors import GradletError

ROWS_SURVEYED = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class SortedRows:
    header: list[str]
    samples: list[Row]
    """Damaged ones too, to be reported."""
    notes: list[str]
    """What was skipped or guessed."""


def sort_rows(rows: list[Row]) -> SortedRows:
    comments = _comments(rows)
    survey = [row for row in rows if row.line not in comments][:ROWS_SURVEYED]
    survey = [row for row in survey if any(map(is_number, row.cells))]
    width = usual_width(survey)
    full = [row for row in survey if len(row.cells) == width]
    numeric = _numeric_columns(full)
    valid = [row for row in full if all(is_number(row.cells[column]) for column in numeric)] or full

    header_row = _header([row for row in rows if row.line < valid[0].line], width, _words(valid))
    first = next((row for row in full if 2 * sum(map(is_number, row.cells)) > len(numeric)), full[0])
    verdict = judge_first_row(first.cells, [row.cells for row in full if row.line > first.line])
    # What looks like a header above may be a title or a row of group names.
    is_named_above = header_row and (any(map(is_known, header_row.cells)) or not any(map(is_known, first.cells)))
    notes = []
    if verdict == "header" and not is_named_above:
        header_row, valid = first, [row for row in valid if row != first] or full[-1:]
        notes.append(f"row {first.line} holds numbers, but is taken for the header")
    elif verdict == "ambiguous" and not header_row:
        raise GradletError(f"row {first.line} may be a header or a sample; delete it, or put names above it")
    elif verdict != "sample" and first == valid[0] and (verdict != "likely sample" or not header_row):
        notes.append(f"row {first.line} is taken for a sample; delete it if it is a header")
    labels = _words(valid)
    header, header_line = (_names(header_row, width), header_row.line) if header_row else ([], 0)

    def reason_to_skip(row: Row) -> str | None:
        if row.line < header_line:
            return "above the header"
        # Logs that were joined repeat their header.
        if header and sorted(names := _names(row, width)) == sorted(header):
            if names == header:
                return "the header again"
            if not all(map(is_number, names)):
                raise GradletError(f"row {row.line} repeats the header in another order; give all rows one order")
        if row.line in comments:
            return "comment"
        if row.line < valid[0].line and not _is_sample(row, width, labels):
            return "text above the first sample"
        return None

    samples = []
    skipped: dict[str, list[int]] = {}
    for row in rows:
        if row.line == header_line:
            continue
        if reason := reason_to_skip(row):
            skipped.setdefault(reason, []).append(row.line)
        else:
            samples.append(row)
    if not samples:
        raise _no_samples()
    if skipped:
        notes.append("skipped " + "; ".join(f"{spans('row', lines)} ({reason})" for reason, lines in skipped.items()))
    return SortedRows(header, samples, notes)


def usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows[:ROWS_SURVEYED])
    return max(counts, key=lambda width: (counts[width] * width, width))


def _no_samples() -> GradletError:
    return GradletError("it has no rows of numbers; give one sample a row, with commas, semicolons or tabs between")


def _numeric_columns(rows: list[Row]) -> list[int]:
    columns = zip(*(row.cells for row in rows), strict=True)
    return [column for column, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]


def _words(rows: list[Row]) -> set[str]:
    return {cell for row in rows for cell in row.cells if cell and not is_number(cell)}


def _may_be_comment(row: Row) -> bool:
    first = row.cells[0]
    # '#N/A' and '#3' are cells.
    if not first.startswith("#") or is_missing(first):
        return False
    return not first[1:2].strip() or not any(map(is_number, row.cells))


def _comments(rows: list[Row]) -> set[int]:
    """Their lines. A row is none if it is a whole sample whose first cell is '#'."""
    marked = [row for row in rows if _may_be_comment(row)]
    plain = [row for row in rows if not _may_be_comment(row) and any(map(is_number, row.cells))]
    survey = plain or [row for row in marked if row.cells[0] == "#" and any(map(is_number, row.cells))]
    if not survey:
        raise _no_samples()
    width = usual_width(survey)
    numeric = _numeric_columns([row for row in survey if len(row.cells) == width][:ROWS_SURVEYED])
    first_cells = {row.cells[0] for row in plain}
    comments = set()
    for row in marked:
        has_values = len(row.cells) == width and 2 * sum(map(is_number, row.cells)) >= max(len(numeric), 1)
        if has_values and row.cells[0] == "#":
            continue
        if has_values and 0 not in numeric and row.cells[0].lstrip("# ") not in first_cells:
            raise GradletError(f"row {row.line} may be a comment or a sample; delete the row, or the '#' in front")
        comments.add(row.line)
    return comments


def _names(row: Row, width: int) -> list[str]:
    """A header's cells, which numpy.savetxt writes behind '# '."""
    if row.cells[0] == "#" and len(row.cells) == width + 1:
        return row.cells[1:]
    return [row.cells[0].lstrip("# "), *row.cells[1:]]


def _header(above: list[Row], width: int, labels: set[str]) -> Row | None:
    """The row that names the columns, among titles and rows of units."""
    candidates = []
    for row in above:
        names = _names(row, width)
        known = sum(map(is_known, names))
        is_whole = len(names) == width and not _is_sample(Row(row.line, names), width, labels)
        is_partial = len(names) > 2 and not any(map(is_number, names))
        if is_whole or (known and (len(names) >= width or is_partial)):
            # Group names and units repeat. Units follow the names, but other comments come before them.
            place = (False, row.line) if row.cells[0].startswith("#") else (True, -row.line)
            candidates.append((len(names) == width, known, len(set(names) - {""}), place, row))
    return max(candidates)[-1] if candidates else None


def _is_sample(row: Row, width: int, labels: set[str]) -> bool:
    """Whether a row above the first valid sample is a damaged one, and no title such as 'Rate,100'."""
    cells = [cell for cell in row.cells if cell]
    numbers = sum(map(is_number, cells))
    if set(cells) == {"-"}:  # Units that do not apply.
        return False
    if all(cell in labels or is_missing(cell) or is_number(cell) for cell in cells):
        return True
    if len(row.cells) == width:
        return numbers > 0 or not labels.isdisjoint(cells)
    return numbers > 1 or is_number(cells[0])
