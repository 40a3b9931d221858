"""Lists of any length, short enough for a message."""

from collections.abc import Iterable, Sequence


def abridged(items: Sequence[str], limit: int) -> str:
    return ", ".join(items if len(items) <= limit else [*items[: limit - 1], "...", items[-1]])


def listing(names: Iterable[str], limit: int = 12) -> str:
    return abridged([repr(name[:40]) for name in names], limit) or "nothing"


def spans(noun: str, numbers: Sequence[int]) -> str:
    """As in 'rows 1-3, 7'."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    total = f", {len(numbers)} in all" if len(parts) > 6 else ""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {abridged(parts, 6)}{total}"
