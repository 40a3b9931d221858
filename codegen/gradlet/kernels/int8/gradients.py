"""The backward pass of quantised dense layers and convolutions: packed gradients times bytes, in tiles."""

from dataclasses import replace

import numpy as np

from gradlet.ir import Array, Node, Op, Tensor, constant, rounded_up
from gradlet.kernels.geometry import POINT, Geometry
from gradlet.kernels.int8 import backward
from gradlet.kernels.int8.backward import LONGEST_SUM, UNIT_CYCLES, BackwardParams, backward_kernel, buffers, coding_of
from gradlet.kernels.int8.packed import Layout
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import Cut, ceil_div
from gradlet.targets.cores import InstructionSet

_BLOCK_ROWS = 64
"""Rows that share one widening of the int8 operand, which then costs a twentieth of a cycle per MAC."""
_SMALL_SCRATCH = 8192
_CHUNK = 8
"""Terms that gradlet_tiles takes at a time."""
_RUN = 16
"""Pixels that leave the ring together."""
_SCAN_CYCLES, _RATE_CYCLES = 75, 70
_OUTER_COLUMNS = 64


class Tiling(Params):
    """A block of rows of gradients meets one panel of 4 columns after another."""

    blocks: Cut
    bands: Cut
    """Of a block's rows. A unit multiplies one band by one panel."""
    panels: Cut
    lanes: int
    """Neighbouring columns that are sure to belong to one tap."""
    padded: int
    """Terms of a row, in whole chunks."""
    shift: int

    @property
    def scratch(self) -> dict[str, Tensor]:
        return buffers("int16", rows=self.blocks.each * self.padded, panel=4 * self.padded)


def _tiling(
    layer: Geometry, rows: int, terms: int, most: int, shift: int, storing: int, per_term: int
) -> tuple[Tiling, int]:
    """With the cycles of a unit: its tiles, and `per_term` for its panel. A block has up to `most` rows, in pairs."""
    padded = rounded_up(terms, _CHUNK)
    blocks = Cut.even(rows, most // 2, 2)
    tile_cycles = 110 + 9 * padded + 8 * storing + (220 * ceil_div(padded, LONGEST_SUM) if shift else 0)
    bands = Cut.even(blocks.each, max(UNIT_CYCLES - per_term * padded, UNIT_CYCLES // 2) // tile_cycles, 2)
    lanes = 1 if layer.depth % 4 else 4
    cycles = bands.each // 2 * tile_cycles + per_term * padded
    return Tiling(blocks, bands, Cut(layer.terms, 4), lanes, padded, shift), cycles


def _most_rows(layer: Geometry, terms: int, isa: InstructionSet) -> int:
    """Of a block, which takes half the room of a large packed gradient at the most."""
    small = min(layer.result[3] * layer.terms, _SMALL_SCRATCH) if isa.is_frugal else _SMALL_SCRATCH
    return min(max(layer.places * layer.result[3], small) // (2 * rounded_up(terms, _CHUNK)), _BLOCK_ROWS)


class Ring(Params):
    """Where windows overlap, each pixel's sums wait in 32 bits until no later place adds to them."""

    pixels: int
    mask: int
    clears: Cut
    flushes: int
    """The most runs that are done after one block."""
    run: int = _RUN


def _ring(layer: Geometry, blocks: Cut, target: Layout) -> tuple[Ring, Array]:
    """Also gives the pixels that are done before each block, and at the end."""
    down, along = layer.axes
    sample, row, column = np.unravel_index(np.arange(layer.places), layer.result[:3])

    def pixels(ky: int, kx: int) -> Array:
        iy = np.clip(row * down.stride + down.pixel(0, ky), 0, down.pixels - 1)
        ix = np.clip(column * along.stride + along.pixel(0, kx), 0, along.pixels - 1)
        return np.asarray((sample * down.pixels + iy) * along.pixels + ix)

    starts = np.arange(0, layer.places, blocks.each)
    needed = np.minimum.accumulate(pixels(0, 0)[::-1])[::-1][starts]
    done = np.array([0, *(needed[1:] // _RUN * _RUN), target.rows], np.int32)
    reached = np.maximum.reduceat(pixels(down.taps - 1, along.taps - 1), starts) + 1
    held = int(max(*(reached - done[:-1]), _RUN))
    mask = (1 << (held - 1).bit_length()) - 1
    size = min(mask + 1, rounded_up(target.rows, _RUN))
    return Ring(size, mask, Cut.even(size * target.pitch, 1024), ceil_div(int(np.diff(done).max()), _RUN)), done


class InputGradParams(BackwardParams):
    tiling: Tiling
    scans: Cut
    pairs: Cut
    """Of a block's rows, as they are made ready."""
    ring: Ring | None
    strides: tuple[int, int]
    """In the weight: from one output channel to the next, and from one column to the next."""
    widens_words: bool


def input_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Lists the channels that have a gradient. Per block of places: brings those to one scale, then multiplies."""
    if not backward.takes(node):
        return None
    weight, layer, target = node.inputs[1], Geometry.of(node).in_one_row(), Layout.of(node.output)
    in_fours, has_ring = layer.depth % 4 == 0, layer.window != POINT or (layer.groups > 1 and layer.depth % 4 != 0)
    most = _most_rows(layer, layer.per_group, isa)
    if isa.is_frugal and has_ring and target.rows <= _BLOCK_ROWS:
        most //= 2  # the ring of a small image is as large as its gradient
    shift = backward.shift_for(layer.per_group * layer.window.taps)
    scattering = (15 if in_fours else 45) if has_ring else 0
    widens_words = weight.dtype == "int8" and layer.terms % 4 == 0 and not layer.is_depthwise
    tiling, cycles = _tiling(layer, layer.places, layer.per_group, most, shift, scattering, 12 if widens_words else 40)
    cycles += 400 if has_ring else 150
    block, scaling_cycles = tiling.blocks.each, 200 + 18 * tiling.padded
    scans, pairs = Cut.even(layer.per_group, cycles // _SCAN_CYCLES), Cut.even(block, cycles // scaling_cycles, 2)
    scratch = tiling.scratch | buffers("int32", sums=4 * block) | buffers("uint32", peak=1, counts=layer.groups)
    scratch |= buffers("uint16", live=layer.groups * tiling.padded)
    if not backward.reads_floats(node) or layer.groups > 1:
        scratch |= buffers("int16", factors=layer.groups * tiling.padded)
    per_block = layer.groups * (pairs.units + tiling.panels.units * tiling.bands.units)
    units, ring, tables = 2 * layer.groups * scans.units + tiling.blocks.units * per_block, None, {}
    if has_ring:
        ring, done = _ring(layer, tiling.blocks, target)
        units += ring.clears.units + tiling.blocks.units * ring.flushes * target.quads
        scratch |= buffers("int32", ring=ring.pixels * target.pitch, corners=3 * block)
        cycles, tables = max(cycles, 7 * ring.clears.each, 300 + backward.row_cycles(node, _RUN)), {"done": done}
    else:
        cycles += backward.row_cycles(node, block)
    strides = (1, layer.result[3]) if layer.is_depthwise else (layer.terms, 1)
    params = InputGradParams(layer, coding_of(node), tiling, scans, pairs, ring, strides, widens_words)
    cycles = 300 + max(cycles, pairs.each // 2 * scaling_cycles)
    kernel = backward_kernel(node, "int8/input_grad", params, units, cycles, scratch)
    return replace(kernel, reads={**kernel.reads, **{name: constant(table, name) for name, table in tables.items()}})


class OuterParams(BackwardParams):
    columns: Cut


class WeightGradParams(BackwardParams):
    tiling: Tiling
    pairs: Cut
    lists_places: bool
    """Whether a panel is just 4 channels of every pixel."""
    widens_pairs: bool


def weight_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Per block of output channels: lays each out as a row of places, then multiplies. One place needs no tile."""
    if not backward.takes(node):
        return None
    (x, dy), layer, storing = node.inputs, Geometry.of(node).in_one_row(), backward.slope_cycles(node)
    if backward.reads_floats(node):
        columns = Cut.even(layer.depth, _OUTER_COLUMNS // 4, 4)
        outer, scratch = OuterParams(layer, coding_of(node), columns), buffers("int32", sums=columns.each)
        cycles = 400 + columns.each * (storing + 10)
        return backward_kernel(node, "int8/outer", outer, dy.size * columns.units, cycles, scratch, channels=1)
    in_words = layer.depth % 4 == 0 and x.dtype == "int8"
    lists_places = in_words and layer.window == POINT and layer.places <= backward.LONGEST_LIST
    # Panels that are put together byte by byte are worth sharing among more rows.
    most = _most_rows(layer, layer.places, isa) * (1 if in_words else 2)
    per_term = 14 if lists_places else 130 if layer.depth % 4 else 50
    shift = backward.shift_for(layer.places)
    tiling, cycles = _tiling(layer, layer.per_group, layer.places, most, shift, storing, per_term)
    widens_pairs = in_words and (layer.result[2] % 2 == 0 or layer.result[2] == layer.places)
    cycles += 400
    block, turning_cycles = tiling.blocks.each, 150 + 2 * _RATE_CYCLES + 12 * tiling.padded
    pairs = Cut.even(block, (cycles - 12 * tiling.padded) // turning_cycles, 2)
    params = WeightGradParams(layer, coding_of(node), tiling, pairs, lists_places, widens_pairs)
    units = layer.groups * tiling.blocks.units * (pairs.units + tiling.panels.units * tiling.bands.units)
    scratch = tiling.scratch | buffers("int32", sums=4 * tiling.bands.each)
    if lists_places:
        scratch |= buffers("uint16", places=tiling.padded)
    cycles = max(cycles, pairs.each // 2 * turning_cycles + 12 * tiling.padded)
    return backward_kernel(node, "int8/weight_grad", params, units, cycles, scratch, channels=block)
