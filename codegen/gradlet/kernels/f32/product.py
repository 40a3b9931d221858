"""The one computation behind every float layer, in every direction: sums of products over strided operands.

    y[row, column] = sum over k of a[row, k] * b[k, column]

Padding is never stored or multiplied. Instead the rows fall into blocks, each with its own range of k.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from gradlet.kernels.nest import Nest


@dataclass(frozen=True)
class Strides:
    """Floats by which each array is entered, or by which it moves on."""

    a: int = 0
    b: int = 0
    y: int = 0

    def __mul__(self, times: int) -> Strides:
        return Strides(self.a * times, self.b * times, self.y * times)


@dataclass(frozen=True)
class Block:
    """A grid of rows that sum over the same terms."""

    start: Strides
    lines: int
    width: int
    counts: tuple[int, ...]
    """Trips of each loop of the sum."""

    @property
    def rows(self) -> int:
        return self.lines * self.width


@dataclass(frozen=True)
class Product:
    blocks: tuple[Block, ...]
    levels: tuple[Strides, ...]
    """The loops of the sum, outermost first."""
    columns: int
    column: Strides
    """If `a` moves with the column too, as in a depthwise layer, it does so one float at a time."""
    row: Strides = Strides()
    line: Strides = Strides()
    """From one line of a block's grid to the next."""
    repeats: Nest = field(default_factory=lambda: Nest((1,), {}))
    """Images, groups or matrices, for each of which the whole is done again. It may move a, b, y and the bias."""
    kind: Literal["matrix", "lanewise", "sum"] = "matrix"
    """In the last two, each column has its own `a`. A sum has no `b`."""
    density: float = 1.0
    """The fraction of `a` that is expected not to be zero."""

    @property
    def is_matrix(self) -> bool:
        return self.kind == "matrix"

    @property
    def gathers(self) -> bool:
        """Whether the columns of `b` lie apart."""
        return self.is_matrix and self.column.b != 1 and self.columns > 1

    @cached_property
    def inner_counts(self) -> frozenset[int]:
        return frozenset(block.counts[-1] for block in self.blocks)

    @cached_property
    def is_even(self) -> bool:
        """Whether the rows of each block lie a constant stride apart."""
        return all(block.lines == 1 for block in self.blocks)


def simplified(product: Product) -> Product:
    """The same sums in the same order, in the fewest loops."""
    blocks = product.blocks
    if all(block.width == 1 for block in blocks):
        product = replace(product, row=product.line)
    if all(block.lines == 1 or product.line == product.row * block.width for block in blocks):
        blocks = tuple(replace(block, lines=1, width=block.rows) for block in blocks)

    levels: list[Strides] = []
    trips: list[list[int]] = []
    for number, level in enumerate(product.levels):
        counts = [block.counts[number] if math.prod(block.counts) else 0 for block in blocks]
        if max(counts) <= 1 and (levels or number + 1 < len(product.levels)):
            continue
        if levels and all(levels[-1] == level * count for count in counts if count):
            levels.pop()
            counts = [outer * inner for outer, inner in zip(trips.pop(), counts, strict=True)]
        levels.append(level)
        trips.append(counts)
    # An empty sum needs only its outermost loop to be empty, which lets the others keep a constant count.
    trips[1:] = [[count or max(counts) for count in counts] for counts in trips[1:]]
    blocks = tuple(
        replace(block, counts=counts) for block, counts in zip(blocks, zip(*trips, strict=True), strict=True)
    )
    return replace(product, blocks=blocks, levels=tuple(levels))
