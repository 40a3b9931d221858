"""Printing the accuracy of each class, and a confusion matrix in a form that fits the screen."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gradlet.cli.table import print_table, printable
from gradlet.tools.confusion import Confusion, Counts

_SCREEN, _WIDEST_NAME = 120, 32
_LARGEST_GRID = 16
_MISTAKES_SHOWN = 3


def print_confusion(confusion: Confusion, names: Sequence[str], subject: str) -> None:
    """Classes without a name go by their numbers."""
    if len(confusion.matrices) > 1:
        print(f"accuracy by label on {subject}")
        _print_labels(confusion.matrices)
        return
    (counts,) = confusion.matrices
    labels = [printable(name, _WIDEST_NAME) for name in names] + [*map(str, range(len(names), confusion.classes))]
    rows: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for (true, predicted), count in counts.items():
        rows[true][predicted] = count
    shown = sorted(set().union(*counts)) if confusion.classes > _LARGEST_GRID else range(confusion.classes)
    if len(shown) <= _LARGEST_GRID:
        print(f"confusion matrix on {subject}: a row for each true class, a column for each predicted one")
        _print_grid({number: rows[number] for number in shown}, labels)
    else:
        print(f"confusion matrix on {subject}: a row for each true class, with its commonest mistakes")
        cells = [(labels[true], *_score(true, row), _mistakes(true, row, labels)) for true, row in sorted(rows.items())]
        print_table(["class", "samples", "accuracy", "taken for"], cells)


def _print_grid(rows: dict[int, Counter[int]], labels: Sequence[str]) -> None:
    firsts = headings = [labels[number] for number in rows]
    if sum(max(len(heading), 5) + 2 for heading in headings) + max(map(len, firsts)) + 20 > _SCREEN:
        headings = [str(number) for number in rows]
        firsts = [
            number if name == number else f"{number} {name}" for number, name in zip(headings, firsts, strict=True)
        ]
    cells: list[list[str | int]] = [
        [first, *_score(true, row), *(row[predicted] for predicted in rows)]
        for first, (true, row) in zip(firsts, rows.items(), strict=True)
    ]
    print_table(["class", "samples", "accuracy", *headings], cells)


def _print_labels(matrices: Sequence[Counts]) -> None:
    cells: list[list[str | int]] = []
    for label, counts in enumerate(matrices):
        accuracy = _share(counts[1, 1] + counts[0, 0], counts.total())
        cells.append([str(label), accuracy, counts[1, 1], counts[1, 0], counts[0, 1], counts[0, 0]])
    print_table(["label", "accuracy", "1 as 1", "1 as 0", "0 as 1", "0 as 0"], cells)


def _score(true: int, row: Counter[int]) -> tuple[int, str]:
    return row.total(), _share(row[true], row.total())


def _share(part: int, whole: int) -> str:
    return (f"{part / whole:.1%}" if whole else "-").rjust(len("accuracy"))


def _mistakes(true: int, row: Counter[int], labels: Sequence[str]) -> str:
    wrong = sorted((predicted for predicted in row if predicted != true), key=lambda each: (-row[each], each))
    parts = [f"{labels[predicted]} ({row[predicted]:,})" for predicted in wrong[:_MISTAKES_SHOWN]]
    if rest := sum(row[predicted] for predicted in wrong[_MISTAKES_SHOWN:]):
        parts.append(f"others ({rest:,})")
    return ", ".join(parts)
