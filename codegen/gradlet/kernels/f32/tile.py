"""One tile of a product: how it addresses its operands, the order of its loads and products, and what they cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from gradlet.kernels.f32.product import Product
from gradlet.kernels.f32.quads import LANES, reach

_SLACK = 32
"""Floats of a load's reach that are left for the steps and quads of a tile."""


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

    product: Product
    helium: bool
    height: int
    width: int
    unroll: int
    skips: bool
    """Whether it tests each `a` for zero. Only tiles of one row do."""

    @cached_property
    def lanes(self) -> list[int]:
        """Of each quad."""
        return [min(self.width - start, LANES) for start in range(0, self.width, LANES)]

    @cached_property
    def certain_steps(self) -> int:
        """Where one trip covers the longest inner loop, it leaves early for shorter ones: after this many or more."""
        counts = self.product.inner_counts
        return min(counts) if self.unroll == max(counts) > 1 else self.unroll

    @property
    def leaves_early(self) -> bool:
        return self.certain_steps < self.unroll

    @cached_property
    def has_remainder(self) -> bool:
        return not self.leaves_early and any(count % self.unroll for count in self.product.inner_counts)

    @property
    def _reach(self) -> int:
        """Into `a`, which a matrix product reads with scalar loads."""
        return reach(self.helium and not self.product.is_matrix)

    @cached_property
    def rows_per_pointer(self) -> int:
        return (self._reach - _SLACK) // max(self.product.row.a, 1) + 1 if self.product.is_even else 1

    @cached_property
    def pointers(self) -> tuple[int, int]:
        """Into `a`, and into `b`, where the limits are those of gradlet_comb."""
        stride = self.product.column.b if self.product.gathers and not self.helium else 1
        lanes_per_pointer = self.width if stride < 80 else 2 if stride < 240 else 1
        return -(-self.height // self.rows_per_pointer), -(-self.width // lanes_per_pointer)

    @cached_property
    def hops(self) -> tuple[bool, bool]:
        """For `a` and `b`: whether steps lie too far apart for offsets, so that the pointers move before each."""
        product, level = self.product, self.product.levels[-1]
        rows = product.row.a * (min(self.height, self.rows_per_pointer) - 1)
        a = level.a * (self.unroll - 1) + rows + self.width * (not product.is_matrix)
        # GCC reaches only a quarter as far backwards.
        b = max(level.b, -4 * level.b) * (self.unroll - 1)
        return a > self._reach, b >= _SLACK // 2 if product.gathers else b + self.width > reach(self.helium)

    def address(self, term: Term) -> tuple[int, int]:
        """Of a term's `a`: the row whose pointer reaches it, and the offset from that."""
        further = term.row % self.rows_per_pointer
        step = 0 if self.hops[0] else term.step * self.product.levels[-1].a
        return term.row - further, further * self.product.row.a + step + term.quad * LANES

    def is_doubleword(self, terms: tuple[Term, ...]) -> bool:
        """Whether these are two neighbours in `a`."""
        pointer, offset = self.address(terms[0])
        are_neighbours = [self.address(term) for term in terms[1:]] == [(pointer, offset + 1)]
        return are_neighbours and not (self.hops[0] and terms[0].step != terms[1].step)

    @property
    def _pairs_steps(self) -> bool:
        """Whether two steps of a row come in one doubleword load."""
        return self.helium and self.product.is_matrix and self.product.levels[-1].a == 1 and self.width <= LANES

    @property
    def _batch_size(self) -> int:
        """Products whose operands fit in registers beside the sums."""
        quads = len(self.lanes)
        if self.helium:
            return 2 if self.product.is_matrix and quads == 1 else 1
        if self.product.is_matrix and self.height > 1:
            return self.height * quads
        return 2 if self.height * quads <= (5 if self.skips else 4) else 1

    def batches(self, steps: int) -> list[Batch]:
        """None runs on past a step after which the tile may leave."""
        product, size, certain = self.product, self._batch_size, self.certain_steps
        terms = [Term(*each) for each in itertools.product(range(steps), range(self.height), range(len(self.lanes)))]
        if self._pairs_steps:
            terms.sort(key=lambda term: (term.step // 2 * 2 if term.step < certain else term.step, term.row))
        runs = [tuple(run) for _, run in itertools.groupby(terms, lambda term: max(term.step, certain - 1))]
        loaded_a: set[Term] = set()
        loaded_b: set[Term] = set()
        return [
            Batch(
                _fresh((Term(term.step, 0, term.quad) for term in some if product.kind != "sum"), loaded_b),
                _fresh((Term(term.step, term.row, 0 if product.is_matrix else term.quad) for term in some), loaded_a),
                some,
            )
            for some in (run[start : start + size] for run in runs for start in range(0, len(run), size))
        ]

    @cached_property
    def step_cost(self) -> float:
        """Of one term for the whole tile: Cortex-M4 cycles, or Helium instructions."""
        product, height, width, quads = self.product, self.height, self.width, len(self.lanes)
        if self.helium:
            loads = quads + 2 * bool(width % LANES and not product.gathers)
            is_paired = (self._pairs_steps and self.unroll > 1) or (product.row.a == 1 and quads == 1)
            if product.is_matrix:
                return loads + height * (quads + (0.5 if is_paired else 1))
            return loads * (product.kind != "sum") + height * (quads + loads)
        sums = height * width
        work = {"matrix": height + width + 2 * sums, "lanewise": width + 3 * sums, "sum": 2 * sums}[product.kind]
        stalls = height * (self.lanes[-1] == 1)
        return work + stalls + math.ceil(height * quads / self._batch_size)

    def cost(self, counts: tuple[int, ...], density: float) -> float:
        """Of the whole tile, with a plain store for each result."""
        pointers, branch = sum(self.pointers), 2 if self.helium else 4
        hopping = self.pointers[0] * self.hops[0] + self.pointers[1] * self.hops[1]
        step = self.step_cost + hopping * (1 - 1 / self.unroll)
        if self.skips:
            step = density * (step + 2) + branch + 1
        looping = 2 * counts[-1] if self.leaves_early else sum(divmod(counts[-1], self.unroll)) * (pointers + branch)
        cost = counts[-1] * step + looping + 2 * branch * self.has_remainder
        for count in reversed(counts[:-1]):
            cost = count * (cost + pointers + 2 * branch)
        return cost + 10 + 3 * pointers + 6 * self.height * (len(self.lanes) if self.helium else self.width)


def _fresh(needed: Iterable[Term], loaded: set[Term]) -> tuple[Term, ...]:
    new = tuple(term for term in dict.fromkeys(needed) if term not in loaded)
    loaded.update(new)
    return new
