"""Cuts a product into the tiles that suit its shape and the target's registers."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradlet.kernels.f32.product import Product
from gradlet.kernels.f32.tile import Tile
from gradlet.kernels.units import ceil_div
from gradlet.targets.cores import LANES, InstructionSet

_LONGEST_BODY = 220
"""Instructions in an inner loop, so that it fits a flash cache of 1 KB."""


@dataclass(frozen=True)
class Tiling:
    """Each block's rows go into bands of the first height while they last, then of the second. Likewise columns."""

    product: Product
    heights: tuple[int, ...]
    widths: tuple[int, ...]
    unroll: int
    skips: bool
    isa: InstructionSet

    def tile(self, height: int, width: int) -> Tile:
        """A tile for a few leftover columns runs too little to be worth unrolling."""
        is_main = width == self.widths[0] or 4 * width >= self.product.columns
        return Tile(self.product, self.isa, height, width, self.unroll if is_main else 1, self.skips)

    def bands(self, rows: int) -> tuple[int, int]:
        """Of each height."""
        return rows // self.heights[0], rows % self.heights[0] // self.heights[-1]

    @property
    def across(self) -> int:
        return ceil_div(self.product.columns, self.widths[0])

    @property
    def down(self) -> int:
        return sum(sum(self.bands(block.rows)) for block in self.product.blocks)

    def expected_cost(self) -> float:
        product, total = self.product, 0.0
        for number, height in enumerate(self.heights):
            tiles = [self.tile(height, width) for width in self.widths]
            for block in product.blocks:
                costs = [tile.cost(block.counts, product.density) for tile in tiles]
                band = product.columns // self.widths[0] * costs[0] + sum(costs[1:])
                total += self.bands(block.rows)[number] * (band + 25 + (0 if product.is_even else 8 * height))
        return total * math.prod(product.repeats.extents)

    def instructions(self) -> float:
        """In all the inner loops."""
        tiles = itertools.starmap(self.tile, itertools.product(self.heights, self.widths))
        return sum(tile.step_size * (tile.unroll + 1 if tile.has_remainder else tile.unroll) for tile in tiles)


def _shapes(product: Product, isa: InstructionSet) -> Iterator[tuple[int, int, bool]]:
    """The heights and quads that fit the registers, and whether to skip zeros."""
    if not isa.float_lanes:
        yield 1, 1, product.is_matrix
        return
    # Gathered or lanewise operands take more registers.
    heights = (5,) if product.gathers else isa.tile_heights
    if not product.is_matrix:
        heights = (5, 1, 1, 1)
    yield from ((height, 1, False) for height in range(1, heights[0] + 1))
    yield from ((1, quads, False) for quads in range(2, len(heights) + 1))
    if product.is_matrix and product.density < 1 and (not product.gathers or isa.dual_issues):
        yield from ((1, quads, True) for quads in range(1, len(isa.tile_heights) + 1))
    if product.is_matrix and not product.gathers:
        yield from ((height, 2, False) for height in range(2, heights[1] + 1))


def _candidates(product: Product, isa: InstructionSet) -> Iterator[Tiling]:
    rows = {block.rows for block in product.blocks}
    for height, quads, skips in _shapes(product, isa):
        if height > max(rows) or (quads - 1) * LANES >= product.columns:
            continue
        width = min(quads * LANES, product.columns)
        heights = tuple(filter(None, (height, math.gcd(*(count % height for count in rows)))))
        widths = tuple(filter(None, (width, product.columns % width)))
        for unroll in (1,) if skips else isa.unrolls:
            tiling = Tiling(product, heights, widths, unroll, skips, isa)
            body = unroll * tiling.tile(height, width).step_size
            if unroll == 1 or (unroll <= max(product.inner_counts) and body <= _LONGEST_BODY):
                yield tiling


def _price(tiling: Tiling) -> float:
    """Time, with a charge for code: 80 more instructions must save 320 cycles and a further 1%."""
    instructions = tiling.instructions()
    return (tiling.expected_cost() + 4 * instructions) * (1 + instructions / 8000)


@functools.lru_cache(maxsize=1024)
def choose_tiling(product: Product, isa: InstructionSet) -> Tiling:
    return min(_candidates(product, isa), key=_price)
