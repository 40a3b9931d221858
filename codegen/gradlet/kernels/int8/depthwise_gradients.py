"""The backward pass of quantised depthwise layers, four channels at a time.

One operand's channels are first copied side by side into a plane, whose rows have zeros for the padding.
"""

import math
from dataclasses import replace

import numpy as np

from gradlet.ir import Node, Op, constant
from gradlet.kernels.geometry import Axis, Geometry
from gradlet.kernels.int8 import backward
from gradlet.kernels.int8.backward import LONGEST_SUM, UNIT_CYCLES, BackwardParams, backward_kernel, buffers, coding_of
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import Cut
from gradlet.targets.cores import InstructionSet

_BLOCK_PIXELS = 128
"""Whose sums are packed together."""
_TERM_CYCLES = 14
_MOST_UNROLLED, _WIDEST_WRITTEN_OUT = 16, 8


class Meeting(Params):
    """The taps that bring a gradient to one pixel of an axis: how many, the first, and the place that it comes from."""

    count: int
    tap: int
    place: int


def _steps(axis: Axis) -> tuple[int, int]:
    """From one term of a meeting to the next: how many taps on, and how many places back."""
    common = math.gcd(axis.stride, axis.dilation)
    return axis.stride // common, axis.dilation // common


def _meeting(axis: Axis, pixel: int, places: range | None = None) -> Meeting:
    shifts = ((tap, *divmod(pixel - axis.pixel(0, tap), axis.stride)) for tap in range(axis.taps))
    terms = [(tap, place) for tap, place, rest in shifts if not rest and (places is None or place in places)]
    return Meeting(len(terms), *terms[0]) if terms else Meeting(0, 0, 0)


class InputGradParams(BackwardParams):
    plane_width: int
    margin: int
    copies: Cut
    blocks: Cut
    """Of the image's lines."""
    bands: Cut
    phases: tuple[Meeting, ...]
    """For the first pixels of a line. Behind them, each comes again with the next place."""
    down_steps: tuple[int, int]
    along_steps: tuple[int, int]
    unrolled_rows: int
    """The most rows of taps that meet a pixel, if they are few enough to be written out."""


def input_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Each pixel gathers its gradient from the plane, so the result may overwrite `dy`."""
    layer = Geometry.of(node)
    if not backward.takes(node) or layer.per_group > 1 or layer.window.taps > LONGEST_SUM:
        return None
    down, along = layer.axes
    phases = tuple(_meeting(along, pixel) for pixel in range(min(along.stride, along.pixels)))
    if along.pixels <= _WIDEST_WRITTEN_OUT and 4 * along.taps > 3 * along.pixels:
        # So much of such a line is padding that each pixel gets its own code, which leaves that out.
        phases = tuple(_meeting(along, pixel, range(along.places)) for pixel in range(along.pixels))
    if not any(phase.count for phase in phases):
        return None
    margin = max(0, *((phase.count - 1) * _steps(along)[1] - phase.place for phase in phases if phase.count))
    width = margin + max(along.places, (along.pixels - 1) // len(phases) + max(phase.place for phase in phases) + 1)
    meetings = [_meeting(down, pixel, range(down.places)) for pixel in range(down.pixels)]
    rows = max(meeting.count for meeting in meetings)
    summing = 90 + along.pixels * (40 + rows * (20 + _TERM_CYCLES * max(phase.count for phase in phases)))
    unrolled = rows if rows * sum(phase.count for phase in phases) <= _MOST_UNROLLED else 0
    copying = 100 + 24 * width
    copies = Cut.even(layer.image[0] * down.places, UNIT_CYCLES // copying)
    blocks = Cut.even(layer.image[0] * down.pixels, _BLOCK_PIXELS // along.pixels)
    bands = Cut.even(blocks.each, UNIT_CYCLES // summing)
    params = InputGradParams(
        layer, coding_of(node), width, margin, copies, blocks, bands, phases, _steps(down), _steps(along), unrolled
    )
    pixels, taps = blocks.each * along.pixels, layer.window.taps
    scratch = buffers("int16", plane=4 * width * copies.count, taps=4 * taps)
    scratch |= buffers("int32", sums=4 * pixels) | buffers("uint32", units=4)
    units = params.source.quads * (copies.units + blocks.units * (bands.units + 1))
    cycles = 200 + max(150 + 45 * taps + copies.each * copying, bands.each * summing, backward.row_cycles(node, pixels))
    kernel = backward_kernel(node, "int8/depthwise_input_grad", params, units, cycles, scratch)
    table = constant(np.array([(each.count, each.tap, each.place) for each in meetings], np.int32), "meetings")
    is_alike = layer.image == layer.result and node.output.dtype == node.inputs[0].dtype
    return replace(kernel, reads={**kernel.reads, "meetings": table}, in_place=node.inputs[:1] if is_alike else ())


class WeightGradParams(BackwardParams):
    plane_width: int
    copies: Cut
    taps: Cut
    runs: Cut
    """Of a line's places. With a shift, each run is summed on its own."""
    shift: int
    widens_lanes: bool


def weight_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Centers the input in the plane, and sums one tap at a time."""
    if not backward.takes(node):
        return None
    layer = Geometry.of(node)
    down, along = layer.axes
    width, shift = along.pixels + sum(layer.window.padding[1]), backward.shift_for(layer.places)
    runs = Cut.even(along.places, LONGEST_SUM)
    widens_lanes = layer.per_group == 1 and layer.groups % 4 == 0 and node.inputs[0].dtype == "int8"
    copying = (120 + 30 * width) if widens_lanes else (250 + 50 * width)
    line_cycles = 30 + _TERM_CYCLES * along.places + (90 * runs.units if shift else 0)
    summing = 80 + layer.image[0] * (30 + down.places * line_cycles) + 4 * backward.slope_cycles(node)
    copies = Cut.even(layer.image[0] * down.pixels, UNIT_CYCLES // copying)
    taps = Cut.even(layer.window.taps, UNIT_CYCLES // summing)
    params = WeightGradParams(layer, coding_of(node), width, copies, taps, runs, shift, widens_lanes)
    scratch = buffers("int16", plane=4 * width * copies.count) | buffers("int32", sums=4 * taps.each)
    units = params.source.quads * (copies.units + taps.units)
    cycles = 500 + max(copies.each * copying, taps.each * summing)
    return backward_kernel(node, "int8/depthwise_weight_grad", params, units, cycles, scratch)
