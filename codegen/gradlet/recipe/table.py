"""Typed access to one table of a recipe, with messages that name the key and the remedy."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from gradlet.errors import GradletError

_LARGEST_FLOAT = 1e38


def suggestion(word: str, choices: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"


class Table:
    def __init__(self, values: object, path: str, keys: Collection[str] | None) -> None:
        if not isinstance(values, Mapping):
            raise GradletError(f"{path} must be a table of keys, not {values!r}")
        self.values: Mapping[str, Any] = values
        self.prefix = f"{path}." if path else ""
        for key in values:
            if keys is not None and key not in keys:
                raise GradletError(f"unknown key '{self.prefix}{key}'; {suggestion(str(key), keys)}")

    def refuse(self, key: str, expected: str) -> NoReturn:
        found = f", not {self.values[key]!r}" if key in self.values else ", and is missing"
        raise GradletError(f"{self.prefix}{key} must be {expected}{found}")

    def only(self, keys: Collection[str], kind: str) -> None:
        for key in self.values:
            if key not in keys:
                raise GradletError(f"{self.prefix}{key} has no meaning for {kind}; remove it, or change the kind")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values.get(key, default)
        return value if isinstance(value, str) else self.refuse(key, "a string in quotes")

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or value not in choices:
            self.refuse(key, f"one of {', '.join(choices)}")
        return value

    def choices(self, key: str, choices: Collection[str]) -> tuple[str, ...]:
        """One, or a list of several. They come back in the order of `choices`."""
        value = self.values.get(key, [])
        chosen = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(each, str) and each in choices for each in chosen):
            self.refuse(key, f"a list out of {', '.join(choices)}")
        return tuple(choice for choice in choices if choice in chosen)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.values.get(key, default)
        return value if isinstance(value, bool) else self.refuse(key, "true or false")

    def integer(self, key: str, default: int | None = None, least: int = 1, most: int = 2**31 - 1) -> int:
        value = self.values.get(key, default)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
            self.refuse(key, f"a whole number from {least} to {most}")
        return int(value)

    def optional_integer(self, key: str, least: int = 1, most: int = 2**31 - 1) -> int | None:
        return self.integer(key, None, least, most) if key in self.values else None

    def number(self, key: str, default: float | None = None, positive: bool = False, below: float = math.inf) -> float:
        value = self.values.get(key, default)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not is_number or not 0 <= value < min(below, _LARGEST_FLOAT) or (positive and not value):
            limit = f" and below {below:g}" if below < math.inf else ""
            self.refuse(key, f"a number {'above 0' if positive else 'of 0 or more'}{limit}")
        return float(value)

    def table(self, key: str, keys: Collection[str] | None) -> Table:
        return Table(self.values.get(key, {}), self.prefix + key, keys)

    def tables(self, key: str, keys: Collection[str]) -> list[Table]:
        value = self.values.get(key, [])
        if isinstance(value, Mapping):
            value = [value]
        if not isinstance(value, list | tuple):
            self.refuse(key, f"written as [[{key}]] tables")
        return [Table(each, f"{self.prefix}{key}[{index}]", keys) for index, each in enumerate(value)]
