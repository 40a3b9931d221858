"""Numbers as spreadsheets spell them, with a decimal point or a decimal comma."""

import re

_GROUP_SPACES = " '\u00a0\u2009\u202f\u2019"
_PLAIN = str.maketrans({"\u2212": "-", **dict.fromkeys(_GROUP_SPACES)})
_NOT_FINITE = re.compile(r"(?i)[-+]?(nan|inf|infinity)")
_MISSING = re.compile(r"|NA|NULL|\?|-+|(?i:nan|n/a|#n/a|#[a-z/0]+[!?])")


def _spelling(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}{_GROUP_SPACES}]\d{{3}})+|\d+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def decimal_marks(cell: str) -> str:
    """The decimal marks under which the cell is a number: none, one or both."""
    return "".join(mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_SPELLINGS["."].fullmatch(cell) or _SPELLINGS[","].fullmatch(cell) or _NOT_FINITE.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether the cell is empty or one of the usual stand-ins for a value."""
    return bool(_MISSING.fullmatch(cell))


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def to_float(cell: str, mark: str) -> float:
    return float(cell.translate(_PLAIN).replace(other_mark(mark), "").replace(mark, "."))
