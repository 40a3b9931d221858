"""Dense layers on a single row, where each weight is used once and a product's tiles have nothing to share."""

from gradlet.ir import Node
from gradlet.kernels.epilogue import store_cycles
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.kernels.units import Cut, ceil_div
from gradlet.ops import Dense, DenseWeightGrad
from gradlet.targets.cores import LANES, QUAD_HEADERS, InstructionSet

_SHORTEST_DOT = 16
"""Below this, adding up the lanes costs more than they save."""
_TALLEST_BAND = 64


class DotParams(Params):
    bands: Cut
    trips: Cut
    """Of the loop along the sum."""
    loads_together: int
    rows_per_pointer: int


def dot(node: Node, op: Dense, isa: InstructionSet) -> Kernel | None:
    rows, depth = node.inputs[1].shape
    if node.output.size != rows or depth < _SHORTEST_DOT or node.epilogue.tensors or not isa.float_lanes:
        return None
    height = min(rows, LANES)
    trip = LANES * (4 if depth >= 64 and rows * depth >= 4096 else 2)
    if isa.has_vectors and depth >= 32:
        trip *= 2
    bands = Cut(rows, height)
    together = 1 if isa.has_vectors else 2
    params = DotParams(bands, Cut(depth, trip), together, (isa.load_reach - trip) // depth + 1)
    cycles = depth * (13 * height + 5) // 4 + depth // trip * (height + 6) + height * (12 + store_cycles(node)) + 30
    reads = named("x w bias", node.inputs)
    return Kernel("f32/dot", reads, {"y": node.output}, params, bands.units, cycles, dims(depth, rows), QUAD_HEADERS)


class OuterParams(Params):
    rows: Cut
    columns: Cut


def outer(node: Node, op: DenseWeightGrad, isa: InstructionSet) -> Kernel | None:
    (x, dy), y, (rows, columns) = node.inputs, node.output, node.output.shape
    if dy.size != rows or node.epilogue.gate or node.epilogue.clamp:
        return None
    widest = len(isa.tile_heights)
    widths = [min(LANES * quads, columns) for quads in range(widest, min(widest - 1, 2), -1)]
    # Leftover columns double the code, which is long without vectors.
    penalty = 1 if isa.has_vectors else 1.4
    width = min(widths, key=lambda each: ceil_div(columns, each) * (penalty if columns % each else 1))
    params = OuterParams(Cut.even(rows, _TALLEST_BAND), Cut(columns, width))
    units = params.rows.units * params.columns.units
    cycles = params.rows.each * (5 * width + (14 if node.epilogue.onto else 8)) + 4 * width + 40
    return Kernel("f32/outer", {"x": x, "dy": dy}, {"y": y}, params, units, cycles, dims(columns, rows), QUAD_HEADERS)
