"""Cuts a product into tiles that fit the target's registers, and orders the loads and products inside one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradlet.lowering.product import Product
from gradlet.lowering.quads import LANES, reach
from gradlet.targets import Target

_LONGEST_BODY = 220
"""Instructions in an inner loop, so that it fits a flash cache of 1 KB."""


@dataclass(frozen=True)
class Term:
    """One product of a tile: a step along the sum, a row, and a quad of columns."""

    step: int
    row: int
    quad: int


@dataclass(frozen=True)
class Batch:
    """Loads in a row, which overlap, and then the products that they allow."""

    b: tuple[Term, ...]
    a: tuple[Term, ...]
    products: tuple[Term, ...]


@dataclass(frozen=True)
class Tile:
    """Sums that stay in registers from their first term to their last."""

    height: int
    width: int
    unroll: int
    skips: bool
    """Whether it tests each `a` for zero. Only tiles of one row do."""

    @property
    def lanes(self) -> list[int]:
        """Of each quad."""
        return [min(self.width - start, LANES) for start in range(0, self.width, LANES)]


@dataclass(frozen=True)
class Tiling:
    """Each block's rows go into strips of the first height while they last, then of the second. Likewise columns."""

    product: Product
    heights: tuple[int, ...]
    widths: tuple[int, ...]
    unroll: int
    skips: bool
    helium: bool

    def tile(self, height: int, width: int) -> Tile:
        """Tiles for leftovers are unrolled less, since they run less."""
        is_main = width == self.widths[0] or 4 * width >= self.product.columns
        return Tile(height, width, self.unroll if is_main else 1, self.skips)

    def strips(self, rows: int) -> tuple[int, int]:
        return rows // self.heights[0], rows % self.heights[0] // self.heights[-1]

    @property
    def across(self) -> int:
        return -(-self.product.columns // self.widths[0])

    @property
    def down(self) -> int:
        return sum(sum(self.strips(block.rows)) for block in self.product.blocks)

    @property
    def gathers(self) -> bool:
        return self.product.kind == "matrix" and self.product.column.b != 1 and self.product.columns > 1

    def certain_steps(self, tile: Tile) -> int:
        """Where one trip covers the longest inner loop, it leaves early for shorter ones: after this many or more."""
        counts = [block.counts[-1] for block in self.product.blocks]
        return min(counts) if tile.unroll == max(counts) > 1 else tile.unroll

    def has_remainder(self, tile: Tile) -> bool:
        return self.certain_steps(tile) == tile.unroll and any(
            block.counts[-1] % tile.unroll for block in self.product.blocks
        )

    @property
    def rows_per_pointer(self) -> int:
        """As many as the offset in a load can reach, less room for the steps and quads."""
        return (self._reach - 32) // max(abs(self.product.row.a), 1) + 1 if self.product.is_even else 1

    @property
    def _reach(self) -> int:
        return reach(self.helium and self.product.kind != "matrix")

    def hops(self, tile: Tile) -> tuple[bool, bool]:
        """For `a` and `b`: whether steps lie too far apart for offsets, so that the pointers move before each."""
        level, rows = self.product.levels[-1], min(tile.height, self.rows_per_pointer)
        a = abs(level.a) * (tile.unroll - 1) + abs(self.product.row.a) * (rows - 1)
        a += tile.width * (self.product.kind != "matrix")
        # GCC reaches only a quarter as far backwards.
        b = max(level.b, -4 * level.b) * (tile.unroll - 1)
        return a > self._reach, b > 15 if self.gathers else b + tile.width > reach(self.helium)

    def address(self, tile: Tile, term: Term) -> tuple[int, int]:
        """Of a term's `a`: the row whose pointer reaches it, and the offset from that."""
        further = term.row % self.rows_per_pointer
        step = 0 if self.hops(tile)[0] else term.step * self.product.levels[-1].a
        return term.row - further, further * self.product.row.a + step + term.quad * LANES

    def is_doubleword(self, tile: Tile, terms: tuple[Term, ...]) -> bool:
        pointer, offset = self.address(tile, terms[0])
        return [self.address(tile, term) for term in terms[1:]] == [(pointer, offset + 1)] and not (
            self.hops(tile)[0] and terms[0].step != terms[1].step
        )

    def batches(self, tile: Tile, steps: int) -> list[Batch]:
        is_matrix = self.product.kind == "matrix"
        terms = [Term(*each) for each in itertools.product(range(steps), range(tile.height), range(len(tile.lanes)))]
        size, certain = self._batch_size(tile), self.certain_steps(tile)
        if self.helium and is_matrix and self.product.levels[-1].a == 1 and tile.width <= LANES:
            # Neighbours along the sum come in one doubleword load.
            terms.sort(key=lambda term: (term.step // 2 * 2 if term.step < certain else term.step, term.row))
        batches = []
        loaded: set[tuple[str, Term]] = set()

        def fresh(operand: str, needed: Iterator[Term]) -> tuple[Term, ...]:
            new = tuple(term for term in dict.fromkeys(needed) if (operand, term) not in loaded)
            loaded.update((operand, term) for term in new)
            return new

        runs = [tuple(run) for _, run in itertools.groupby(terms, lambda term: max(term.step, certain - 1))]
        for some in (run[start : start + size] for run in runs for start in range(0, len(run), size)):
            b = fresh("b", (Term(term.step, 0, term.quad) for term in some if self.product.kind != "sum"))
            batches.append(Batch(b, fresh("a", (Term(t.step, t.row, 0 if is_matrix else t.quad) for t in some)), some))
        return batches

    def _batch_size(self, tile: Tile) -> int:
        """Products whose operands fit beside the sums."""
        quads, is_matrix = len(tile.lanes), self.product.kind == "matrix"
        if self.helium:
            return 2 if is_matrix and quads == 1 else 1
        if is_matrix and tile.height > 1:
            return tile.height * quads
        if tile.skips:
            return 2 if quads <= 5 else 1
        return 2 if tile.height * quads <= 4 else 1

    def pointers(self, tile: Tile) -> tuple[int, int]:
        """Into `a`, and into `b`."""
        stride = self.product.column.b if self.gathers and not self.helium else 1
        lanes_per_pointer = tile.width if stride < 80 else 2 if stride < 240 else 1
        return -(-tile.height // self.rows_per_pointer), -(-tile.width // lanes_per_pointer)

    def step_cost(self, tile: Tile) -> float:
        """Of one term for the whole tile: Cortex-M4 cycles, or Helium instructions."""
        kind, quads = self.product.kind, len(tile.lanes)
        if self.helium:
            loads = quads + 2 * bool(tile.width % LANES and not self.gathers)
            is_paired = 1 in (self.product.row.a, self.product.levels[-1].a * (tile.unroll > 1)) and quads == 1
            if kind == "matrix":
                return loads + tile.height * (quads + (0.5 if is_paired else 1))
            return loads * (kind != "sum") + tile.height * (quads + loads)
        sums = tile.height * tile.width
        work = {"matrix": tile.height + tile.width + 2 * sums, "lanewise": tile.width + 3 * sums, "sum": 2 * sums}[kind]
        stalls = tile.height * (tile.lanes[-1] == 1)
        return work + stalls + math.ceil(tile.height * quads / self._batch_size(tile))

    def tile_cost(self, tile: Tile, counts: tuple[int, ...], density: float) -> float:
        pointers = sum(self.pointers(tile))
        hopping = sum(count * hops for count, hops in zip(self.pointers(tile), self.hops(tile), strict=True))
        trips, rest = divmod(counts[-1], tile.unroll)
        branch = 2 if self.helium else 4
        step = self.step_cost(tile) + hopping * (1 - 1 / tile.unroll)
        if tile.skips:
            step = density * (step + 2) + branch + 1
        cost = counts[-1] * step + (trips + rest) * (pointers + branch)
        if self.certain_steps(tile) < tile.unroll:
            cost = counts[-1] * (step + 2)
        cost += 2 * branch * self.has_remainder(tile)
        for count in reversed(counts[:-1]):
            cost = count * (cost + pointers + 2 * branch)
        return cost + 10 + 3 * pointers + tile.height * (6 * len(tile.lanes) if self.helium else 6 * tile.width)

    def expected_cost(self) -> float:
        total, (whole, tail) = 0.0, divmod(self.product.columns, self.widths[0])
        for block in self.product.blocks:
            for height, strips in zip(self.heights, self.strips(block.rows), strict=False):
                for width, tiles in zip(self.widths, (whole, bool(tail)), strict=False):
                    cost = self.tile_cost(self.tile(height, width), block.counts, self.product.density)
                    total += strips * tiles * cost
                total += strips * (25 + 8 * height * (not self.product.is_even))
        return total * math.prod(self.product.repeats.extents)

    def instructions(self) -> float:
        """In all the inner loops."""
        tiles = itertools.starmap(self.tile, itertools.product(self.heights, self.widths))
        return sum(self.step_cost(tile) * (tile.unroll + self.has_remainder(tile)) for tile in tiles)


def _shapes(product: Product, target: Target) -> Iterator[tuple[int, int, bool]]:
    """The heights and quads that fit the registers, and whether to skip zeros."""
    is_matrix, gathers = product.kind == "matrix", product.kind == "matrix" and product.column.b != 1
    if not target.fpu:
        yield 1, 1, is_matrix
        return
    tallest = 6 if target.helium and is_matrix and not gathers else 5
    yield from ((height, 1, False) for height in range(1, tallest + 1))
    if not gathers:
        widest = 6 + target.helium if is_matrix else 4
        yield from ((1, quads, False) for quads in range(2, widest + 1))
        if is_matrix and product.density < 1:
            yield from ((1, quads, True) for quads in range(1, widest + 1))
        if is_matrix:
            yield from [(2, 2, False)] + [(3, 2, False)] * target.helium


@functools.lru_cache(maxsize=1024)
def choose_tiling(product: Product, target: Target) -> Tiling:
    """The cheapest by an estimate in which a further instruction of code must save some time too."""
    candidates = []
    for height, quads, skips in _shapes(product, target):
        if height > max(block.rows for block in product.blocks) or (quads - 1) * LANES >= product.columns:
            continue
        width = min(quads * LANES, product.columns)
        heights = tuple(filter(None, (height, math.gcd(*(block.rows % height for block in product.blocks)))))
        widths = tuple(filter(None, (width, product.columns % width)))
        longest = max(block.counts[-1] for block in product.blocks)
        for unroll in (1,) if skips or not target.fpu else (1, 2, 3, 4, 5, 8):
            tiling = Tiling(product, heights, widths, unroll, skips, target.helium)
            if unroll == 1 or (
                unroll <= longest and unroll * tiling.step_cost(tiling.tile(height, width)) <= _LONGEST_BODY
            ):
                candidates.append(tiling)
    return min(
        candidates, key=lambda each: (each.expected_cost() + 4 * each.instructions()) * (1 + each.instructions() / 8000)
    )
