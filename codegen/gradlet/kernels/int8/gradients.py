"""The backward pass of quantised layers, in integers.

Gradients are float between kernels. A kernel scales a block of them to fill 16 bits or more, multiplies by the int8
weights or activations where those lie, and scales the sums back. Channels whose gradient is zero cost only a look.
"""

from gradlet.ir import Node, Op, Tensor, rounded_up
from gradlet.kernels.epilogue import has_gate_of_bits
from gradlet.kernels.geometry import POINT, Geometry
from gradlet.kernels.int8 import backward
from gradlet.kernels.int8.backward import STORE_CYCLES, UNIT_CYCLES, BackwardParams, backward_kernel, coding_of
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import Cut, ceil_div
from gradlet.targets.cores import InstructionSet

_BLOCK_ROWS = 16
"""Rows that share one widening of the int8 operand, which then costs under a sixth of a cycle per MAC."""
_SMALL_SCRATCH = 4096
_CHUNK, _LONGEST_SUM = 8, 256
"""Terms that gradlet_tile takes at a time, and the most that 32 bits are sure to hold."""


class Tiling(Params):
    """A block of rows of gradients, narrowed to int16, meets one panel of 4 columns after another."""

    blocks: Cut
    bands: Cut
    """Of a block's rows. A unit multiplies one band by one panel."""
    panels: Cut
    lanes: int
    """Neighbouring columns that are sure to belong to one tap."""
    padded: int
    """Terms of a row, in whole chunks."""
    is_long: bool

    @property
    def scratch(self) -> dict[str, Tensor]:
        heights = {"rows": self.blocks.each, "panel": 4}
        return {name: Tensor(name, (height, self.padded), "int16") for name, height in heights.items()}


def _tiling(layer: Geometry, rows: int, terms: int, room: int, storing: int) -> tuple[Tiling, int]:
    """With the cycles of a unit's tiles. A block has whole pairs of rows, and fits in about `room` bytes."""
    padded = rounded_up(terms, _CHUNK)
    blocks = Cut.even(rows, min(max(room, _SMALL_SCRATCH) // (4 * padded), _BLOCK_ROWS // 2), 2)
    is_long = padded > _LONGEST_SUM
    tile_cycles = 110 + 9 * padded + 8 * storing + (160 * ceil_div(padded, _LONGEST_SUM) if is_long else 0)
    bands = Cut.even(blocks.each, UNIT_CYCLES // tile_cycles, 2)
    lanes = 1 if layer.depth % 4 else 4
    return Tiling(blocks, bands, Cut(layer.terms, 4), lanes, padded, is_long), bands.each // 2 * tile_cycles


class InputGradParams(BackwardParams):
    tiling: Tiling
    scans: Cut
    narrows: Cut
    sweeps: Cut | None
    """Overlapping windows add into the output, so the first units clear it and the last gate it."""
    widens_words: bool
    skips_gated: bool
    """Whether a tile looks at its bits of the gate first, and does nothing if all are clear."""


def input_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Per block of places: scan for the live channels, narrow their gradients, then multiply."""
    if not backward.takes_input_grad(node, depthwise=False):
        return None
    (dy, weight) = node.inputs
    layer = Geometry.of(node).in_one_row()
    coding = coding_of(node)
    is_pointwise = layer.window == POINT
    in_fours = layer.depth % 4 == 0
    scattering = 25 if in_fours else 75
    storing = STORE_CYCLES if is_pointwise else scattering
    tiling, cycles = _tiling(layer, layer.places, layer.per_group, dy.nbytes // 2, storing)
    widens_words = weight.dtype == "int8" and layer.terms % 4 == 0 and not coding.zero_point
    cycles += 150 + (12 if widens_words else 36) * tiling.padded
    block, narrow_cycles = tiling.blocks.each, 130 + 17 * tiling.padded
    scans = Cut.even(layer.per_group, cycles // (75 + 8 * block))
    narrows = Cut.even(block, cycles // narrow_cycles)
    units = (
        layer.groups * tiling.blocks.units * (scans.units + narrows.units + tiling.panels.units * tiling.bands.units)
    )
    sweeps = None if is_pointwise else Cut.even(node.output.size, cycles // STORE_CYCLES)
    if sweeps:
        units += (0 if node.epilogue.onto else sweeps.units) + (sweeps.units if node.epilogue.gate else 0)
    skips_gated = has_gate_of_bits(node) and is_pointwise and in_fours
    params = InputGradParams(layer, coding, tiling, scans, narrows, sweeps, widens_words, skips_gated)
    scratch = tiling.scratch | {"live": Tensor("live", (2 + tiling.padded,), "uint32")}
    cycles = 200 + max(cycles, narrows.each * narrow_cycles)
    return backward_kernel(node, "int8/input_grad", params, units, cycles, scratch)


class OuterParams(BackwardParams):
    columns: Cut


class WeightGradParams(BackwardParams):
    tiling: Tiling
    widens_pairs: bool


def weight_grad(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Per block of output channels: narrow each over all places, then multiply. One place needs neither."""
    if not backward.takes_weight_grad(node):
        return None
    (x, dy) = node.inputs
    layer = Geometry.of(node).in_one_row()
    storing = backward.result_cycles(node)
    if layer.window == POINT and layer.places == 1:
        columns = Cut.even(layer.depth, UNIT_CYCLES // (storing + 10))
        outer = OuterParams(layer, coding_of(node), columns)
        cycles = 200 + columns.each * (storing + 10)
        return backward_kernel(node, "int8/outer", outer, dy.size * columns.units, cycles, {})
    tiling, cycles = _tiling(layer, layer.per_group, layer.places, dy.nbytes // 4, storing)
    widens_pairs = (
        tiling.lanes == 4 and x.dtype == "int8" and (layer.result[2] % 2 == 0 or layer.result[2] == layer.places)
    )
    params = WeightGradParams(layer, coding_of(node), tiling, widens_pairs)
    units = layer.groups * tiling.blocks.units * (tiling.blocks.each + tiling.panels.units * tiling.bands.units)
    cycles += 300 + (50 if tiling.lanes == 4 else 140) * tiling.padded
    scratch = tiling.scratch | {"peaks": Tensor("peaks", (tiling.blocks.each,), "uint32")}
    return backward_kernel(node, "int8/weight_grad", params, units, cycles, scratch)
