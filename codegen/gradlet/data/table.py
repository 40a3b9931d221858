"""Split delimited text into a header and rows of cells, and read the cells as numbers."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gradlet.data.headings import names_label
from gradlet.data.numerals import decimal_marks, is_missing, is_number, other_mark, to_float
from gradlet.data.rows import ROWS_SURVEYED, Row, sort_rows, usual_width
from gradlet.data.wording import listing, spans
from gradlet.errors import GradletError
from gradlet.ir import Array

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SEPARATOR_LINE = re.compile(r'(?i)"?sep=([^"\n])"?[,;\t ]*\n')
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
_COMMENT = re.compile(r"#(?! *[,;\t|]| +[-+.\d]+ )")
"""Not a '#' that is a cell of its own."""
_AMBIGUOUS = "may have a decimal mark or a thousands separator"


@dataclass(frozen=True)
class Table:
    """Rows of equal length. `header` holds empty names where the file has none."""

    header: list[str]
    rows: list[Row]
    columns: list[int]
    """The columns that hold anything."""
    delimiter: str
    notes: list[str]
    """The rows that were skipped, and what was guessed about the header."""

    def column_names(self, columns: Sequence[int]) -> str:
        names = [self.header[column] for column in columns]
        return spans("column", [column + 1 for column in columns]) + (f" ({listing(names, 8)})" if any(names) else "")

    def place(self, sample: int, column: int) -> str:
        return f"row {self.rows[sample].line}, {self.column_names([column])}"

    def is_text(self, column: int) -> bool:
        cells = [row.cells[column] for row in self.rows[:ROWS_SURVEYED] if not is_missing(row.cells[column])]
        return 2 * sum(map(is_number, cells)) < len(cells)

    def has_words(self, column: int) -> bool:
        return not all(is_number(cell) or is_missing(cell) for cell in {row.cells[column] for row in self.rows})

    def has_numbers(self, column: int) -> bool:
        return any(is_number(row.cells[column]) for row in self.rows)

    def text(self, columns: Sequence[int]) -> Array:
        return np.array([[row.cells[column] for column in columns] for row in self.rows])

    def numbers(self, columns: Sequence[int]) -> Array:
        cells = [row.cells[column] for row in self.rows for column in columns]
        if self.delimiter == ";":
            self._refuse_thousands_points(cells, columns)
        try:
            values = np.fromiter(map(float, cells), np.float64, len(cells))
        except ValueError:
            values = np.array(self._spelled_numbers(cells, columns))
        return values.reshape(len(self.rows), len(columns))

    def _refuse_thousands_points(self, cells: list[str], columns: Sequence[int]) -> None:
        """Where semicolons are the custom, a column of 987 and 1.234 may well hold whole numbers."""
        if any("," in cell or ("." in cell and len(decimal_marks(cell)) < 2) for cell in cells):
            return
        for position, column in enumerate(columns):
            has_point = ["." in cell for cell in cells[position :: len(columns)]]
            if any(has_point) and not all(has_point):
                sample = has_point.index(True)
                cell = self.rows[sample].cells[column]
                raise GradletError(
                    f"{self.place(sample, column)}: {cell!r} {_AMBIGUOUS}; save the file with commas between the cells"
                )

    def _spelled_numbers(self, cells: list[str], columns: Sequence[int]) -> list[float]:
        def place(cell: str) -> str:
            sample, position = divmod(cells.index(cell), len(columns))
            return self.place(sample, columns[position])

        marks = {cell: decimal_marks(cell) for cell in dict.fromkeys(cells)}
        for cell, possible in marks.items():
            if not possible:
                problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
                raise GradletError(f"{place(cell)}: {problem}; put a plain number there or delete the row")
        votes = Counter(possible for possible in marks.values() if len(possible) == 1)
        usual = "," if self.delimiter == ";" else "."
        mark = votes.most_common(1)[0][0] if votes else usual
        # 1,234 is either about one or about a thousand, unless a cell such as 1,234.5 shows that digits are grouped.
        is_grouped = any("," in cell and "." in cell for cell in marks)
        for cell, possible in marks.items():
            if mark not in possible or (other_mark(mark) in cell and not is_grouped):
                problem = _AMBIGUOUS
                if len(possible) == 1:
                    problem = f"has the decimal mark '{possible}', but other cells have '{mark}'"
                raise GradletError(
                    f"{place(cell)}: {cell!r} {problem}; save all numbers with a decimal point and no grouping"
                )
        values = {cell: to_float(cell, mark) for cell in marks}
        return [values[cell] for cell in cells]


def read_table(content: bytes) -> Table:
    text = _decode(content)
    if declared := _SEPARATOR_LINE.match(text):
        delimiter, text = declared[1], text[declared.end() - 1 :]
    else:
        delimiter = _delimiter(text)
    found = sort_rows(_split(io.StringIO(text), delimiter))
    header, rows = found.header, found.samples
    usual = usual_width(rows)
    width = len(header) or usual
    # The last columns, such as notes after the label, may be mostly empty.
    ends = {usual, *(column + 1 for column, name in enumerate(header) if names_label(name))}
    for row in rows:
        if len(row.cells) in ends:
            row.cells.extend([""] * (width - len(row.cells)))
        if len(row.cells) != width:
            raise GradletError(
                f"row {row.line}, column {min(len(row.cells), width) + 1}: the row ends at column {len(row.cells)}, "
                f"but {'the header has' if header else 'other rows have'} {width} columns; correct or delete the row"
            )
    header = header or [""] * width
    columns = [column for column in range(width) if header[column] or any(row.cells[column] for row in rows)]
    return Table(header, rows, columns, delimiter, found.notes)


def _decode(content: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None)
    start = content[:400]
    if encoding is None and 3 * start.count(0) > len(start):
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    # Loggers that allocate their file ahead leave zeros after the last row.
    text = _INVISIBLE.sub("", text).rstrip("\0")
    if "\0" in text:
        raise GradletError("this is not a text table; give an .npz, .npy or CSV file, named with its extension")
    if text.startswith("version https://git-lfs"):
        raise GradletError("this is a Git LFS pointer, not the data; run `git lfs pull`")
    return re.sub(r"\r+\n|\r", "\n", text)


def _delimiter(text: str) -> str:
    """The one that yields the most numbers. The last lines decide, because titles come first."""
    lines = [line for line in text.rstrip("\n\t ,;").rsplit("\n", 40)[-40:] if not _COMMENT.match(line)]

    def score(delimiter: str) -> tuple[int, bool, float]:
        cells = [cell.strip().strip('"') for line in lines for cell in line.split(delimiter) if cell.strip()]
        numbers = sum(map(is_number, cells))
        # A tie with the comma means decimal commas.
        is_unmistakable = delimiter not in ", " and 2 * sum(delimiter in line for line in lines) >= len(lines)
        return numbers, is_unmistakable, numbers / max(len(cells), 1)

    return max(",;\t| ", key=score)


def _split(lines: Iterable[str], delimiter: str) -> list[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            # A heading may span lines, but a stray quote must not swallow samples.
            if reader.line_num > line and any("\n" in cell and _holds_samples(cell, delimiter) for cell in record):
                raise csv.Error("a quote is not closed")
            if cells:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise GradletError(f"row {line}: {error}; check the row's quotes") from error
    return rows


def _holds_samples(cell: str, delimiter: str) -> bool:
    return any(is_number(part.strip()) for part in cell.partition("\n")[2].split(delimiter))
