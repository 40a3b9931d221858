"""Chooses which runs of frozen layers work on strips of rows: the cheapest set that fits a budget."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradlet.ir import Node, Reach, Tensor, limits
from gradlet.kernels.registry import find_kernel
from gradlet.kernels.units import ceil_div
from gradlet.schedule.footprints import CALL_CYCLES, Footprints, aligned, scratch_bytes
from gradlet.schedule.row_loop import Stage, on_strips, reaches, row_loop, strip_of
from gradlet.targets.cores import Target

_LONGEST_RUN = 24
_FEWEST_STRIPS = 3
_COPY_CYCLES_PER_BYTE = 2
_CODE_CYCLES = 2000
"""What the code for one more layer in a loop is taken to be worth, so that runs are no longer than they need be."""
_RAGGED_PIXELS = 2
"""A kernel wastes part of a tile on each call."""


@dataclass(frozen=True, eq=False)
class TiledRun:
    start: int
    stop: int
    peak: int
    extra_cycles: int
    stages: tuple[Stage, ...] = ()
    """Empty for a node that runs whole."""
    lead: int = 0
    trips: int = 0


@dataclass(frozen=True)
class _Need:
    axis: int
    step: int
    rows: range
    is_windowed: bool


class RowTiler:
    def __init__(self, footprints: Footprints, nodes: Sequence[Node], count: int, target: Target) -> None:
        """Only the first `count` nodes may work on strips. `self.count` is how many of them it takes charge of."""
        self.footprints, self.nodes, self.target = footprints, nodes, target
        self.before, self.during = footprints.usage(nodes)
        self.last_reads = {tensor: index for index, node in enumerate(nodes) for tensor in node.reads}
        self._runs: dict[int, list[TiledRun]] = {}
        self._strip_scratch = functools.cache(self._find_strip_scratch)
        self._reaches = functools.cache(reaches)
        self.count = count if any(self.runs_ending(stop) for stop in range(count + 1)) else 0

    def within(self, budget: int) -> list[TiledRun]:
        """The cheapest runs whose peak is within the budget, or else those with the lowest peak."""
        options = [self._options(stop, budget) for stop in range(1, self.count + 1)]
        lowest = [budget]
        for runs in options:
            lowest.append(min(max(lowest[run.start], run.peak) for run in runs))
        best: dict[int, tuple[int, TiledRun | None]] = {0: (0, None)}
        for stop, runs in enumerate(options, 1):
            fitting = [(best[r.start][0] + r.extra_cycles, r) for r in runs if r.peak <= lowest[-1] and r.start in best]
            if fitting:
                best[stop] = min(fitting, key=lambda pair: pair[0])
        chosen, stop = [], self.count
        while run := best[stop][1]:
            chosen.append(run)
            stop = run.start
        return chosen[::-1]

    def nodes_of(self, run: TiledRun) -> list[Node]:
        results = {stage.node.output for stage in run.stages if self.last_reads.get(stage.node.output, 0) >= run.stop}
        return row_loop(run.stages, results, run.lead, run.trips)

    def _options(self, stop: int, budget: int) -> list[TiledRun]:
        whole = TiledRun(stop - 1, stop, self.during[stop - 1], 0)
        is_pressed = max(self.during[max(stop - _LONGEST_RUN, 0) : stop]) > budget
        return [whole, *self.runs_ending(stop)] if is_pressed else [whole]

    def runs_ending(self, stop: int) -> list[TiledRun]:
        if stop not in self._runs:
            self._runs[stop] = []
            last = self.nodes[stop - 1] if stop else None
            if last and len(last.outputs) == 1 and self.last_reads.get(last.output, 0) >= stop:
                # Rows are the first axis that is longer than 1: the height of an image, the time of a signal.
                shape = last.output.shape
                for axis in [axis for axis, extent in enumerate(shape) if extent > 1][:1]:
                    for count in sorted({1, 2, max(shape[axis] // 32, 1), max(shape[axis] // 8, 1)}):
                        if count * _FEWEST_STRIPS <= shape[axis]:
                            self._runs[stop] += self._growing(stop, axis, count)
        return self._runs[stop]

    def _growing(self, stop: int, axis: int, count: int) -> Iterator[TiledRun]:
        """Ever longer runs that end by giving `count` rows a trip, as far as they are smaller than running whole."""
        needs: defaultdict[Tensor, list[_Need]] = defaultdict(list)
        needs[self.nodes[stop - 1].output].append(_Need(axis, count, range(count), False))
        stages: tuple[Stage, ...] = ()
        read_whole: set[Tensor] = set()
        held = aligned(1)
        working = lead = trips = trip_cycles = saved_cycles = whole_peak = 0
        for start in reversed(range(max(stop - _LONGEST_RUN, 0), stop)):
            node = self.nodes[start]
            wanted = needs[node.output] if len(node.outputs) == 1 and node.output not in read_whole else []
            if len({(need.axis, need.step) for need in wanted}) != 1:
                return
            y, axis, count, end = node.output, wanted[0].axis, wanted[0].step, max(need.rows.stop for need in wanted)
            found = self._reaches(node, axis) if count < y.shape[axis] else None
            scratch = self._strip_scratch(node, axis, count) if found else None
            if not found or scratch is None:
                return
            stage = Stage(node, axis, range(end - count, end), found)
            stages, extent = (stage, *stages), y.shape[axis]
            lead = max(lead, ceil_div(stage.rows.start, count))
            copied = 0
            for need in wanted:
                is_late = need.rows.stop < end and not need.is_windowed
                lag = _bytes(y, axis, end - (need.rows.start if is_late else need.rows.stop))
                held, copied = held + lag, copied + lag
            if self.last_reads[y] >= stop:
                held, copied = held + aligned(y.nbytes), copied + _bytes(y, axis, count)
                trips = max(trips, ceil_div(extent - stage.rows.start, count))
            busy = scratch if y in self.footprints.views else scratch + _bytes(y, axis, count)
            for x, reach in zip(node.inputs, found, strict=True):
                if not reach:
                    read_whole.add(x)
                    continue
                is_windowed = reach.span > reach.stride or reach.fill is not None
                need = _Need(reach.axis, count * reach.stride, reach.rows(stage.rows), is_windowed)
                needs[x].append(need)
                nbytes = _bytes(x, reach.axis, max(len(need.rows), need.step))
                if is_windowed:
                    held, copied = held + nbytes, copied + nbytes
                else:
                    busy += nbytes
            cycles, pixels = self.footprints.of[node].cycles, max(y.size // y.shape[-1], 1)
            trip_cycles += cycles * count // extent + cycles * _RAGGED_PIXELS // pixels + CALL_CYCLES
            trip_cycles += copied * _COPY_CYCLES_PER_BYTE
            saved_cycles += cycles - _CODE_CYCLES
            working, whole_peak = max(working, busy), max(whole_peak, self.during[start])
            peak = self.before[start] + held + working
            if peak < whole_peak and lead + trips <= limits.MAX_TRIPS:
                yield TiledRun(
                    start, stop, peak, (lead + trips) * trip_cycles - saved_cycles, stages, lead, lead + trips
                )

    def _find_strip_scratch(self, node: Node, axis: int, count: int) -> int | None:
        """None unless a kernel gives the same bits for a strip as the node's own does for the whole."""
        if node.output in self.footprints.views:
            return 0
        found: Sequence[Reach | None] = self._reaches(node, axis) or ()
        inputs = [
            strip_of(x, reach.axis, len(reach.rows(range(count)))) if reach else x
            for x, reach in zip(node.inputs, found, strict=True)
        ]
        kernel = find_kernel(on_strips(node, axis, count, inputs), self.target)
        is_exact = node.output.quant and all(x.quant for x in node.inputs)
        if kernel and (is_exact or kernel.template == self.footprints.lowered.kernels[node].template):
            return scratch_bytes(kernel)
        return None


def _bytes(tensor: Tensor, axis: int, rows: int) -> int:
    return aligned(tensor.nbytes // tensor.shape[axis] * rows)
