"""An axis of a sliding window, cut into runs that meet the padding alike. Two axes give a product's blocks."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gradlet.kernels.geometry import Axis


@dataclass(frozen=True)
class Span:
    """`count` results, each a sum of `terms`. The rest is where the first term of the first result lies."""

    count: int
    terms: int
    pixel: int
    place: int
    tap: int


def steps_between_meetings(axis: Axis) -> tuple[int, int]:
    """From one tap that meets a pixel to the next, and between the places that they do it from, which go backwards."""
    common = math.gcd(axis.stride, axis.dilation)
    return axis.stride // common, axis.dilation // common


def _within(start: int, step: int, count: int, limit: int) -> range:
    """The indices below `count` for which start + index * step lies in [0, limit)."""
    return range(max(-(start // step), 0), min((limit - 1 - start) // step + 1, count))


def _runs(results: range, terms: Callable[[int], range]) -> Iterator[tuple[int, int, range]]:
    for same, group in itertools.groupby(results, terms):
        members = list(group)
        yield members[0], len(members), same


@functools.lru_cache(maxsize=1024)
def by_place(axis: Axis) -> tuple[Span, ...]:
    """The forward pass: each place sums over taps."""
    runs = _runs(range(axis.places), lambda place: _within(axis.pixel(place, 0), axis.dilation, axis.taps, axis.pixels))
    return tuple(
        Span(count, len(taps), axis.pixel(place, taps.start), place, taps.start) for place, count, taps in runs
    )


@functools.lru_cache(maxsize=1024)
def by_pixel(axis: Axis) -> tuple[Span, ...]:
    """The input gradient: each pixel sums over the places that meet it. The pixels of a span lie a stride apart."""
    tap_step, place_step = steps_between_meetings(axis)
    first_taps = {axis.pixel(0, tap) % axis.stride: tap for tap in range(min(tap_step, axis.taps))}

    def meeting(pixel: int) -> range:
        first = first_taps.get(pixel % axis.stride, axis.taps)
        taps = range(first, axis.taps, tap_step)
        from_end = axis.places - 1 - (pixel - axis.pixel(0, first)) // axis.stride
        valid = _within(from_end, place_step, len(taps), axis.places)
        return taps[valid.start : max(valid.stop, 0)][::-1]

    return tuple(
        Span(count, len(taps), pixel, (pixel - axis.pixel(0, taps.start)) // axis.stride, taps.start)
        for phase in range(min(axis.stride, axis.pixels))
        for pixel, count, taps in _runs(range(phase, axis.pixels, axis.stride), meeting)
    )


@functools.lru_cache(maxsize=1024)
def by_tap(axis: Axis) -> tuple[Span, ...]:
    """The weight gradient: each tap sums over places."""
    runs = _runs(range(axis.taps), lambda tap: _within(axis.pixel(0, tap), axis.stride, axis.places, axis.pixels))
    return tuple(
        Span(count, len(places), axis.pixel(places.start, tap), places.start, tap) for tap, count, places in runs
    )
