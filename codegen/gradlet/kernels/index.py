"""Integer expressions of the generated C. They fold as they are built, so `i * 1 + 0` is written `i`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Index:
    """A constant plus terms, each some C times a factor. What has no terms is an int. `//` is C's division."""

    terms: tuple[tuple[str, int], ...]
    constant: int = 0

    def __add__(self, other: Value) -> Index:
        if isinstance(other, Index):
            return Index(self.terms + other.terms, self.constant + other.constant)
        return Index(self.terms, self.constant + other)

    def __sub__(self, other: Value) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Value:
        return self * -1 + other

    def __mul__(self, factor: int) -> Value:
        if len(self.terms) > 1 and abs(factor) > 1:
            return Index(((self.operand, factor),))
        return Index(tuple((text, own * factor) for text, own in self.terms), self.constant * factor) if factor else 0

    def __floordiv__(self, divisor: int) -> Index:
        return self if divisor == 1 else variable(f"{self.operand} / {divisor}")

    def __mod__(self, divisor: int) -> Value:
        return 0 if divisor == 1 else variable(f"{self.operand} % {divisor}")

    __radd__, __rmul__ = __add__, __mul__

    def __str__(self) -> str:
        parts = [(text if abs(factor) == 1 else f"{text} * {abs(factor)}", factor) for text, factor in self.terms]
        if self.constant:
            parts.insert(len(parts) if parts[0][1] > 0 else 0, (str(abs(self.constant)), self.constant))
        text = "".join(f" {'+' if factor > 0 else '-'} {part}" for part, factor in parts)
        return text[3:] if parts[0][1] > 0 else f"-{text[3:]}"

    @property
    def operand(self) -> str:
        return f"({self})" if self.constant or len(self.terms) > 1 else str(self)


Value = Index | int


def variable(name: str) -> Index:
    return Index(((name, 1),))


class _Variables:
    def __getitem__(self, name: str) -> Index:
        return variable(name)


def least(a: Value, b: Value) -> Value:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else variable(f"gradlet_min({a}, {b})")


def past(value: Value, mark: Value) -> Value:
    """How far what is never negative lies beyond a mark, or 0."""
    return value if mark == 0 else variable(f"gradlet_max({value - mark}, 0)")


def divide(value: Index, divisor: int) -> tuple[Value, Value]:
    """Quotient and remainder of what is never negative, which take fewer instructions unsigned."""
    if divisor == 1:
        return value, 0
    unsigned = f"(unsigned){value.operand}"
    return variable(f"(int)({unsigned} / {divisor}u)"), variable(f"(int)({unsigned} % {divisor}u)")


def ravel(coordinates: Sequence[Value], shape: Sequence[int]) -> Value:
    """The position of an element in a row-major array."""
    position: Value = 0
    for coordinate, extent in zip(coordinates, shape, strict=True):
        position = position * extent + coordinate
    return position


def unravel(position: Value, shape: Sequence[int]) -> list[Value]:
    """The coordinates of a position that lies inside the array."""
    coordinates = []
    for axis, extent in enumerate(shape):
        quotient = position // math.prod(shape[axis + 1 :])
        is_outermost = math.prod(shape[:axis]) == 1
        coordinates.append(quotient if is_outermost and extent > 1 else quotient % extent)
    return coordinates


FOR_TEMPLATES = {"v": _Variables()} | {each.__name__: each for each in (least, past, divide, ravel, unravel)}
"""In a template, `v.row` is the C variable `row`."""
