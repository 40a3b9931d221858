"""Cuts a kernel's work into units, between which a call may pause."""

from dataclasses import dataclass
from typing import Self

from gradlet.kernels.index import Value, least


def ceil_div(count: int, each: int) -> int:
    return -(-count // each)


@dataclass(frozen=True)
class Cut:
    """`count` items, `each` to a unit. The last unit may have fewer. The macro `c.each` loops over them."""

    count: int
    each: int

    @classmethod
    def even(cls, count: int, most: int, grain: int = 1) -> Self:
        """The fewest units of at most `most` grains of items, as like in size as whole grains allow."""
        grains = ceil_div(count, grain)
        return cls(count, grain * ceil_div(grains, ceil_div(grains, max(most, 1))))

    @property
    def units(self) -> int:
        return ceil_div(self.count, self.each)

    @property
    def longest(self) -> int:
        return min(self.count, self.each)

    def span(self, first: Value, last: Value | None = None) -> tuple[Value, Value]:
        """Where the items of units [first, last) start and stop; without `last`, of one unit."""
        if self.units == 1:
            return 0, self.count
        stop = (last or first + 1) * self.each
        return first * self.each, least(stop, self.count) if self.count % self.each else stop
