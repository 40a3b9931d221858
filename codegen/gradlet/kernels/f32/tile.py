"""One tile of a product: how it addresses its operands, the order of its loads and products, and what they cost."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gradlet.kernels.f32.actions import Action, Mac, alternated
from gradlet.kernels.f32.product import Product, Strides
from gradlet.kernels.index import Value
from gradlet.kernels.units import ceil_div
from gradlet.targets.cores import FPU, LANES, InstructionSet

_SLACK = 32
"""Floats of a load's reach that are left for the steps and quads of a tile."""
_GATHER_WAIT = 5
"""Cycles for which Helium's arithmetic waits behind a gather, or behind two in a row."""


@dataclass(frozen=True)
class Tile:
    """Sums that stay in registers from their first term to their last."""

    product: Product
    isa: InstructionSet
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
    def gathers_in_turn(self) -> bool:
        """Whether one pointer visits several gathered quads."""
        return self.product.gathers and self.skips and self.width > LANES

    @property
    def leaves_early(self) -> bool:
        return self.certain_steps < self.unroll

    @cached_property
    def has_remainder(self) -> bool:
        return not self.leaves_early and any(count % self.unroll for count in self.product.inner_counts)

    @property
    def _reach(self) -> int:
        """Into `a`, which a matrix product reads with scalar loads."""
        return FPU.load_reach if self.product.is_matrix else self.isa.load_reach

    @cached_property
    def rows_per_pointer(self) -> int:
        return (self._reach - _SLACK) // max(self.product.row.a, 1) + 1 if self.product.is_even else 1

    @cached_property
    def pointers(self) -> tuple[int, int]:
        """Into `a`, and into `b`, where the limits are those of gradlet_strided."""
        stride = self.product.column.b if self.product.gathers and not self.isa.has_vectors else 1
        lanes_per_pointer = self.width if stride < 80 or self.gathers_in_turn else 2 if stride < 240 else 1
        return ceil_div(self.height, self.rows_per_pointer), ceil_div(self.width, lanes_per_pointer)

    @cached_property
    def bump(self) -> Strides:
        """How far the pointers move before each step. They stay put where a load's offset reaches all the steps."""
        product, level = self.product, self.product.levels[-1]
        rows = product.row.a * (min(self.height, self.rows_per_pointer) - 1)
        a = level.a * (self.unroll - 1) + rows + (0 if product.is_matrix else self.width)
        # GCC reaches only a quarter as far backwards.
        b = max(level.b, -4 * level.b) * (self.unroll - 1)
        is_b_far = b >= _SLACK // 2 if product.gathers else b + self.width > self.isa.load_reach
        return Strides(level.a if a > self._reach else 0, level.b if is_b_far else 0)

    def inner_loops(self, count: Value) -> list[tuple[Value, int, Strides]]:
        """For `count` terms: each loop's trips, its steps, and how far the pointers move at the end of a trip."""
        level, bump = self.product.levels[-1], self.bump
        whole = (
            count // self.unroll,
            self.unroll,
            Strides(bump.a or level.a * self.unroll, bump.b or level.b * self.unroll),
        )
        return [whole, (count % self.unroll, 1, level)] if self.has_remainder else [whole]

    def moves_after(self, level: int, count: Value) -> tuple[Value, Value]:
        """How far `a` and `b` move at the end of an outer loop's trip, in which the next loop did `count` terms."""
        outer, below = self.product.levels[level : level + 2]
        if self.leaves_early and level + 2 == len(self.product.levels):
            below, count = self.bump, count - 1
        return outer.a - count * below.a, outer.b - count * below.b

    def b_offset(self, mac: Mac) -> int:
        return (0 if self.bump.b else mac.step * self.product.levels[-1].b) + mac.quad * LANES

    def address(self, mac: Mac) -> tuple[int, int]:
        """Of its `a`: the row whose pointer reaches it, and the offset from that."""
        further = mac.row % self.rows_per_pointer
        step = 0 if self.bump.a else mac.step * self.product.levels[-1].a
        return mac.row - further, further * self.product.row.a + step + mac.quad * LANES

    def _is_doubleword(self, macs: tuple[Mac, ...]) -> bool:
        """Whether these are two neighbours in `a`."""
        pointer, offset = self.address(macs[0])
        are_neighbours = [self.address(mac) for mac in macs[1:]] == [(pointer, offset + 1)]
        return are_neighbours and not (self.bump.a and macs[0].step != macs[1].step)

    @property
    def _pairs_steps(self) -> bool:
        """Whether two steps of a row come in one doubleword load."""
        return (
            self.isa.has_vectors and self.product.is_matrix and self.product.levels[-1].a == 1 and self.width <= LANES
        )

    @property
    def _group_size(self) -> int:
        """Macs whose operands fit in registers beside the sums."""
        quads = len(self.lanes)
        if self.isa.has_vectors:
            return 2 if self.product.is_matrix and quads == 1 else 1
        if self.product.is_matrix and self.height > 1:
            return self.height * quads
        return 2 if self.height * quads <= (5 if self.skips else 4) else 1

    def runs(self, steps: int) -> list[list[Action]]:
        """What it does for so many steps. A new run starts wherever the tile may leave."""
        certain = self.certain_steps
        macs = [Mac(*each) for each in itertools.product(range(steps), range(self.height), range(len(self.lanes)))]
        if self._pairs_steps:
            macs.sort(key=lambda mac: (mac.step // 2 * 2 if mac.step < certain else mac.step, mac.row))
        grouped = itertools.groupby(macs, lambda mac: max(mac.step, certain - 1))
        runs = [list(self._in_groups(tuple(run))) for _, run in grouped]
        if self.isa.has_vectors and self.product.is_matrix:
            return [alternated(run, self.product.gathers) for run in runs]
        return runs

    def _in_groups(self, macs: tuple[Mac, ...]) -> Iterator[Action]:
        """Loads in a row, which overlap, and then the arithmetic that they allow."""
        product, size = self.product, self._group_size
        loaded_a: set[Mac] = set()
        loaded_b: set[Mac] = set()
        for group in (macs[start : start + size] for start in range(0, len(macs), size)):
            for mac in _fresh((Mac(mac.step, 0, mac.quad) for mac in group if product.kind != "sum"), loaded_b):
                if self.bump.b and mac.starts_later_step:
                    yield Action("move b", mac)
                yield Action("load b", mac)
            needed = (Mac(mac.step, mac.row, 0 if product.is_matrix else mac.quad) for mac in group)
            of_a = () if self.skips else _fresh(needed, loaded_a)
            partner = of_a[1] if product.is_matrix and of_a and self._is_doubleword(of_a) else None
            for mac in of_a[:1] if partner else of_a:
                if self.bump.a and mac.starts_later_step:
                    yield Action("move a", mac)
                yield Action("load a", mac, partner)
            yield from (Action("mac", mac) for mac in group)

    @cached_property
    def _vector_step(self) -> tuple[float, float]:
        """Helium's instructions for one step of the whole tile, and the cycles of its busiest pipe."""
        product, height, quads = self.product, self.height, len(self.lanes)
        predicating = 2 if self.width % LANES and not product.gathers else 0
        if not product.is_matrix:
            sides = height + (product.kind != "sum")
            return height * quads + sides * (quads + predicating), sides * (2 * quads + predicating)
        pairs_steps = self._pairs_steps and self.unroll > 1
        scalars = height / 2 if pairs_steps or (product.row.a == 1 and quads == 1) else height
        waiting = _GATHER_WAIT / (2 if pairs_steps else 1) if product.gathers else predicating
        return height * quads + quads + predicating + scalars, max(2 * height * quads, 2 * quads + scalars) + waiting

    @cached_property
    def step_size(self) -> float:
        """Of one step for the whole tile: Cortex-M4 cycles, or Helium instructions."""
        if self.isa.has_vectors:
            return self._vector_step[0]
        height, width, sums = self.height, self.width, self.height * self.width
        work = {"matrix": height + width + 2 * sums, "lanewise": width + 3 * sums, "sum": 2 * sums}[self.product.kind]
        stalls = height if self.lanes[-1] == 1 else 0
        return work + stalls + math.ceil(height * len(self.lanes) / self._group_size)

    def cost(self, counts: tuple[int, ...], density: float) -> float:
        """Of the whole tile, with a plain store for each result."""
        pointers, branch = sum(self.pointers), self.isa.branch_cost
        bumped = (self.pointers[0] if self.bump.a else 0) + (self.pointers[1] if self.bump.b else 0)
        step = self.step_size + bumped * (1 - 1 / self.unroll)
        if self.isa.has_vectors:
            step = max(step, self._vector_step[1])
        if self.skips:
            step = density * (step + 2) + branch + 1
        looping = 2 * counts[-1] if self.leaves_early else sum(divmod(counts[-1], self.unroll)) * (pointers + branch)
        cost = counts[-1] * step + looping + (2 * branch if self.has_remainder else 0)
        for count in reversed(counts[:-1]):
            cost = count * (cost + pointers + 2 * branch)
        return cost + 10 + 3 * pointers + 6 * self.height * (len(self.lanes) if self.isa.has_vectors else self.width)


def _fresh(needed: Iterable[Mac], loaded: set[Mac]) -> tuple[Mac, ...]:
    new = tuple(mac for mac in dict.fromkeys(needed) if mac not in loaded)
    loaded.update(new)
    return new
