"""Depthwise layers on a scalar FPU, a line of one channel at a time.

Neighbouring windows overlap, so each loaded value serves several taps, which a product's tiles cannot make use of.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradlet.ir import Node, Op, constant
from gradlet.kernels.epilogue import over_gate, store_cycles
from gradlet.kernels.geometry import Axis, Geometry
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.kernels.units import Cut
from gradlet.ops import Depthwise, DepthwiseWeightGrad
from gradlet.targets.cores import LANES, QUAD_HEADERS, InstructionSet

_WIDEST_SEGMENT, _WIDEST_WINDOW, _LOADS_TOGETHER, _PRODUCTS_IN_FLIGHT = 8, 7, 10, 3
"""Between them they fill the 32 registers."""
_LONGEST_UNIT = 50_000


class Term(NamedTuple):
    """y += a * b, as positions along one axis of each."""

    y: int
    a: int
    b: int


class Step(NamedTuple):
    """One statement. A move or a load names its pointer; a product or a sum, its term."""

    action: str
    pointer: str = ""
    position: int = 0
    offset: int = 0
    term: Term = Term(0, 0, 0)


class Run(Params):
    """Neighbouring segments of a line that meet the padding alike, and so share their code."""

    count: int
    width: int
    start: Term
    stride: Term
    """These two are in floats."""
    steps: tuple[Step, ...]
    moved: Term
    """How far the steps leave the pointers from where they found them."""


class LinesParams(Params):
    runs: tuple[Run, ...]
    channels: int
    pitch: Term
    """Floats from one row of a sum's terms to the next, and from one line of results to the next."""
    width: int
    """Of a weight's gradient, all of whose segments add to the same sums. Otherwise 0."""

    @property
    def segments(self) -> int:
        return 1 if self.width else sum(run.count for run in self.runs)


def depthwise(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """A forward layer is taken whatever its image, so that a strip gets the kernel of the whole."""
    layer = Geometry.of(node)
    (down, along), channels, is_slope = layer.axes, layer.image[3], isinstance(op, DepthwiseWeightGrad)
    overlaps = along.dilation == 1 and along.stride <= 2 and along.stride < along.taps <= _WIDEST_WINDOW
    if isa.float_lanes != 1 or layer.per_group > 1 or channels % LANES or not overlaps:
        return None
    columns, (results, a_width, b_width) = _terms(along, op), _extents(along, op)
    cut = Cut.even(along.places if is_slope else results, _WIDEST_SEGMENT // along.stride, along.stride)
    runs = _runs(columns, cut, channels, isa.load_reach, is_slope)
    rows = _terms(down, op)
    lines = [[term for term in rows if term.y == line] for line in range(_extents(down, op).y)]
    longest = max(lines, key=len)
    a_step, b_step = (longest[1].a - longest[0].a, longest[1].b - longest[0].b) if longest[1:] else (0, 0)
    pitch = Term(results * channels, a_step * a_width * channels, b_step * b_width * channels)
    params = LinesParams(runs, channels, pitch, results if is_slope else 0)

    costs = [sum(2 if step.action == "move" else 1 for step in run.steps) + 14 for run in runs]
    row = sum(run.count * cost for run, cost in zip(runs, costs, strict=True)) if is_slope else max(costs)
    cycles = 90 + LANES * (30 + len(longest) * row + (params.width or cut.longest) * (store_cycles(node) + 4))
    if is_slope and (layer.image[0] > 1 or cycles > _LONGEST_UNIT):
        return None
    table = [
        (len(terms), (image * _extents(down, op).a + first.a) * a_width * channels, first.b * b_width * channels)
        for image in range(layer.image[0])
        for terms in lines
        for first in terms[:1] or [Term(0, 0, 0)]
    ]
    reads = named("a b bias", node.inputs) | {"lines": constant(np.array(table, np.int32), "lines")}
    units, shape = len(table) * params.segments * channels // LANES, layer.label
    writes = {"y": node.output}
    return Kernel("f32/lines", reads, writes, params, units, cycles, shape, QUAD_HEADERS, {}, over_gate(node))


def _as_term(op: Op, pixel: int, place: int, tap: int) -> Term:
    if isinstance(op, DepthwiseWeightGrad):
        return Term(tap, pixel, place)
    return Term(place, pixel, tap) if isinstance(op, Depthwise) else Term(pixel, place, tap)


def _extents(axis: Axis, op: Op) -> Term:
    return _as_term(op, axis.pixels, axis.places, axis.taps)


def _terms(axis: Axis, op: Op) -> list[Term]:
    """In the order of `a`, which for a forward sum is that of its taps."""
    meetings = ((axis.pixel(place, tap), place, tap) for place in range(axis.places) for tap in range(axis.taps))
    terms = (_as_term(op, *meeting) for meeting in meetings if 0 <= meeting[0] < axis.pixels)
    return sorted(terms, key=lambda term: (term.a, term.y))


def _runs(terms: Sequence[Term], cut: Cut, channels: int, reach: int, is_slope: bool) -> tuple[Run, ...]:
    runs: list[Run] = []
    for left in range(0, cut.count, cut.each):
        own = [term for term in terms if left <= (term.b if is_slope else term.y) < left + cut.each]
        origin = Term(0 if is_slope else left, own[0].a if own else 0, left if is_slope else 0)
        steps = tuple(_steps([_between(origin, term) for term in own], channels, reach))
        moved = Term(0, *(sum(s.offset for s in steps if (s.action, s.pointer) == ("move", name)) for name in "ab"))
        start, width = Term(*(position * channels for position in origin)), min(cut.each, cut.count - left)
        if runs and (runs[-1].steps, runs[-1].width) == (steps, width):
            stride = runs[-1].stride if runs[-1].count > 1 else _between(runs[-1].start, start)
            runs[-1] = replace(runs[-1], count=runs[-1].count + 1, stride=stride)
        else:
            runs.append(Run(1, width, start, Term(0, 0, 0), steps, moved))
    return tuple(runs)


def _between(first: Term, second: Term) -> Term:
    return Term(second.y - first.y, second.a - first.a, second.b - first.b)


def _steps(terms: Sequence[Term], channels: int, reach: int) -> Iterator[Step]:
    """Loads in a row, which overlap, and then products. Each is added some products later, so that nothing waits."""
    at = {"a": 0, "b": 0}

    def loads(pointer: str, positions: set[int]) -> Iterator[Step]:
        for position in sorted(positions):
            if (offset := position * channels - at[pointer]) > reach:
                yield Step("move", pointer, offset=offset)
                at[pointer] += offset
            yield Step("load", pointer, position, position * channels - at[pointer])

    yield from loads("b", {term.b for term in terms})
    waiting: list[Term] = []
    for _, grouped in itertools.groupby(terms, lambda term: term.a // _LOADS_TOGETHER):
        group = list(grouped)
        yield from loads("a", {term.a for term in group})
        for term in group:
            if len(waiting) == _PRODUCTS_IN_FLIGHT:
                yield Step("add", term=waiting.pop(0))
            yield Step("multiply", term=term)
            waiting.append(term)
    yield from (Step("add", term=term) for term in waiting)
