"""Plain-text tables."""

from collections.abc import Sequence

from gradlet.artifact.manifest import Memory


def printable(text: str, width: int = 200) -> str:
    """A model's name may hold anything, terminal escapes included. The end of a long one tells the most."""
    plain = "".join(character if character.isprintable() else "?" for character in text)
    return plain if len(plain) <= width else f"...{plain[3 - width :]}"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | float]], decimals: int = 3) -> None:
    """Numbers stand to the right."""
    cells = [headings, *([_spell(cell, decimals) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(not isinstance(row[column], str) for row in rows) for column in range(len(headings))]
    for row in cells:
        columns = zip(row, widths, numeric, strict=True)
        print("  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in columns).rstrip())


def _spell(cell: str | float, decimals: int) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.{decimals}f}" if isinstance(cell, float) else f"{cell:,}"


def spell_ram(memory: Memory) -> str:
    state, arena, stack = memory["state_bytes"], memory["arena_bytes"], memory["stack_bytes"]
    return f"{state + arena + stack:,} B: state {state:,}, arena {arena:,}, stack {stack:,}"
