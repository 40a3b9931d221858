"""Dense layers on a single row, where each weight is used once and a product's tiles have nothing to share."""

from gradlet.ir import Node
from gradlet.kernels.epilogue import over_gate, store_cycles
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.kernels.units import Cut, ceil_div
from gradlet.ops import Dense, DenseInputGrad, DenseWeightGrad
from gradlet.targets.cores import LANES, QUAD_HEADERS, InstructionSet

_SHORTEST_DOT = 16
"""Below this, adding up the lanes costs more than they save."""
_TALLEST_BAND = 64
_LONGEST_ROW = 64
"""A load reaches across four rows of a matrix that is no wider."""
_FEWEST_RESULTS, _BAND_QUADS, _QUADS_TOGETHER, _LONGEST_UNROLL = 8, 4, 3, 4


class MatvecParams(Params):
    bands: Cut
    depth: int
    unroll: int
    along: int
    across: int
    """Floats between the weights of one sum's terms, and between those of neighbouring sums."""
    per_pointer: int
    """Sums whose weights one pointer reaches."""

    def load_groups(self, width: int, steps: int) -> list[list[tuple[int, int]]]:
        """The step and first sum of each quad of weights, as many together as fit in registers. Their loads overlap."""
        quads = [(step, start) for step in range(steps) for start in range(0, width, LANES)]
        return [quads[start : start + _QUADS_TOGETHER] for start in range(0, len(quads), _QUADS_TOGETHER)]


def matvec(node: Node, op: Dense | DenseInputGrad, isa: InstructionSet) -> Kernel | None:
    """Without vectors, short sums gain nothing from lanes that must be added up. The bits are those of a product."""
    (x, weight, *_), y = node.inputs, node.output
    rows, columns = weight.shape
    skips_zeros = isinstance(op, DenseInputGrad) and op.density < 1
    is_small_vector = x.size * y.size == weight.size and columns <= _LONGEST_ROW and rows <= 4 * _LONGEST_ROW
    if isa.float_lanes != 1 or skips_zeros or not is_small_vector or y.size < _FEWEST_RESULTS:
        return None
    bands, depth = Cut.even(y.size, _BAND_QUADS, LANES), x.size
    unroll = max(steps for steps in range(1, _LONGEST_UNROLL + 1) if depth % steps == 0)
    along, across = (1, columns) if isinstance(op, Dense) else (columns, 1)
    per_pointer = min(((isa.load_reach - unroll) // across + 1) // LANES * LANES, bands.each)
    params = MatvecParams(bands, depth, unroll, along, across, per_pointer)
    width = bands.longest
    cycles = depth * (3 * width + 5) + depth // unroll * 10 + width * (2 + store_cycles(node)) + 30
    reads, shape = named("x w bias", node.inputs), dims(columns, rows)
    return Kernel("f32/matvec", reads, {"y": y}, params, bands.units, cycles, shape, QUAD_HEADERS, {}, over_gate(node))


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
    cycles = params.rows.each * (5 * width + 14 if node.epilogue.onto else 3 * width + 12) + 4 * width + 40
    return Kernel("f32/outer", {"x": x, "dy": dy}, {"y": y}, params, units, cycles, dims(columns, rows), QUAD_HEADERS)
