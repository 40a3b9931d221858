"""The kernel for a product, and the float layers without a window: dense, matrix products and sums over rows."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from gradlet.ir import Node, Tensor
from gradlet.kernels.epilogue import has_gate_of_bits, over_gate, store_cycles
from gradlet.kernels.f32.product import Block, Product, Strides, simplified
from gradlet.kernels.f32.tile import Tile
from gradlet.kernels.f32.tiling import Tiling, choose_tiling
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.index import Value, variable
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.kernels.nest import nest, strides_in
from gradlet.kernels.units import Cut, ceil_div
from gradlet.ops import Dense, DenseBiasGrad, DenseInputGrad, DenseWeightGrad, MatMul, Reduce
from gradlet.targets.cores import DSP, LANES, QUAD_HEADERS, InstructionSet

_LARGEST_BAND, _LARGEST_TILE = 20_000, 50_000
"""Cycles, beyond which each is more than one unit."""
_LONGEST_OPENED = 96


class ProductParams(Params):
    tiling: Tiling
    by_band: bool
    """Whether a unit is a band of tiles. Otherwise it is one tile, or one of the `parts` of a tile's sum."""
    parts: Cut
    by_lane: bool
    """Whether results are stored one at a time."""
    scale: float
    may_open: bool
    """Whether sums may start as their first product. Without a bias that can leave -0, which a layer must not."""

    def opens(self, tile: Tile) -> bool:
        """It saves clearing the sums and one addition each, for one more step of code."""
        product, counts = tile.product, {block.counts for block in tile.product.blocks}
        is_one_loop = len(product.levels) == len(counts) == self.parts.units == 1 and not tile.has_remainder
        is_worth_it = tile.height == self.tiling.heights[0] > 1 and 1 < product.blocks[0].counts[0] <= _LONGEST_OPENED
        return self.may_open and product.is_matrix and tile.isa.float_lanes == 1 and is_one_loop and is_worth_it

    @cached_property
    def table(self) -> dict[str, tuple[int, ...]]:
        """What the kernel needs to know of each block. Bands are numbered through all the blocks."""
        blocks = self.tiling.product.blocks
        bands = [self.tiling.bands(block.rows) for block in blocks]
        ends = tuple(itertools.accumulate(map(sum, bands)))
        table = {"begin": (0, *ends[:-1]), "end": ends, "tall": tuple(tall for tall, _ in bands)}
        table["width"] = tuple(block.width for block in blocks)
        table |= {name: tuple(getattr(block.start, name) for block in blocks) for name in "aby"}
        return table | {f"count{n}": counts for n, counts in enumerate(zip(*(b.counts for b in blocks), strict=True))}

    @cached_property
    def varying(self) -> list[str]:
        """The columns of the table that are in the C. The others are literals."""
        return [name for name, values in self.table.items() if len(set(values)) > 1]

    def of_block(self, name: str) -> Value:
        return variable(f"block->{name}") if name in self.varying else self.table[name][0]

    def count(self, level: int) -> Value:
        """The trips that a unit makes of one loop of the sum."""
        is_variable = f"count{level}" in self.varying or (level == 0 and self.parts.units > 1)
        return variable(f"count{level}") if is_variable else self.of_block(f"count{level}")

    def origin(self, array: str) -> Value:
        """Where the unit's block starts in a, b, y or the bias, past the `done` trips of earlier parts."""
        product = self.tiling.product
        start = product.repeats.locate(array, variable("repeat"))
        if array == "bias":
            return start
        done = variable("done") if self.parts.units > 1 else 0
        step: int = getattr(product.levels[0], array)
        return self.of_block(array) + start + done * step


def product_kernel(
    node: Node, product: Product, reads: Mapping[str, Tensor], isa: InstructionSet, shape: str, scale: float = 1.0
) -> Kernel:
    """`reads` are a, then b and bias if there are any."""
    tiling = choose_tiling(simplified(product), isa)
    product = tiling.product
    starts = [block.start.y for block in product.blocks]
    starts += [product.row.y, product.line.y, *product.repeats.strides.get("y", ())]
    splits_nibbles = has_gate_of_bits(node) and any(start % LANES for start in starts)
    by_lane = splits_nibbles or (product.column.y != 1 and product.columns > 1)
    parts = _parts(node, tiling)
    tiles = _tile_cycles(node, tiling, by_lane, parts.each)
    is_parted = parts.units > 1
    by_band = not is_parted and (len(tiles) == 1 or sum(tiles) <= _LARGEST_BAND)
    finding = 8 * len(product.blocks) + 20 * len(product.repeats.extents) + 20 * tiling.heights[0]
    return Kernel(
        "f32/product",
        reads,
        {"y": node.output},
        ProductParams(
            tiling, by_band, parts, by_lane, scale, "bias" in reads or not (node.is_forward and node.op.is_layer)
        ),
        units=math.prod(product.repeats.extents) * tiling.down * (1 if by_band else len(tiles) * parts.units),
        cycles=finding + (140 if is_parted else 40) + (sum(tiles) if by_band else max(tiles)),
        shape=shape,
        headers=QUAD_HEADERS,
        scratch={"unfinished": Tensor("unfinished", (tiling.heights[0], tiling.widths[0]))} if is_parted else {},
        in_place=over_gate(node),
        label=node.op.kind if isinstance(node.op, Reduce) else None,
    )


def _parts(node: Node, tiling: Tiling) -> Cut:
    """Cuts the trips of the sum's outermost loop."""
    longest = max(1, *(block.counts[0] for block in tiling.product.blocks))
    parts = ceil_div(max(_tile_cycles(node, tiling, False, longest)), _LARGEST_TILE)
    grain = tiling.unroll if len(tiling.product.levels) == 1 else 1
    return Cut.even(longest, ceil_div(longest, parts * grain), grain)


def _tile_cycles(node: Node, tiling: Tiling, by_lane: bool, trips: int) -> list[int]:
    """A bound on each tile of the costliest band."""
    product, height = tiling.product, tiling.heights[0]
    # The estimate has a plain store, of 5 cycles, for each result already.
    tiles, storing = [], store_cycles(node) - 5 + (12 if by_lane else 0)
    for width, count in zip(tiling.widths, (product.columns // tiling.widths[0], 1), strict=False):
        tile = replace(tiling.tile(height, width), isa=DSP)
        sums = max(tile.cost((min(block.counts[0], trips), *block.counts[1:]), 1.0) for block in product.blocks)
        tiles += [math.ceil(1.08 * sums) + height * width * storing + 15] * count
    return tiles


def _matrices(rows: int, columns: int, depth: int, a_transposed: bool = False, b_transposed: bool = False) -> Product:
    return Product(
        (Block(Strides(), 1, rows, (depth,)),),
        (Strides(rows if a_transposed else 1, 1 if b_transposed else columns),),
        columns,
        Strides(0, depth if b_transposed else 1, 1),
        Strides(1 if a_transposed else depth, 0, columns),
    )


def _backwards(product: Product) -> Product:
    """The same product of one block and one loop, with each sum starting from its last term."""
    (block,), (level,) = product.blocks, product.levels
    return replace(product, blocks=(replace(block, start=level * (block.counts[0] - 1)),), levels=(level * -1,))


def dense(node: Node, op: Dense | DenseInputGrad | DenseWeightGrad, isa: InstructionSet) -> Kernel:
    layer = Geometry.of(node)
    reads = named("a b bias", node.inputs)
    if isinstance(op, Dense):
        product = _matrices(layer.places, layer.per_group, layer.depth, b_transposed=True)
    elif isinstance(op, DenseInputGrad):
        product = replace(_matrices(layer.places, layer.depth, layer.per_group), density=op.density)
    else:
        product = replace(_matrices(layer.per_group, layer.depth, layer.places, a_transposed=True), density=op.density)
        product = _backwards(product) if op.reverse else product
        reads = named("a b", node.inputs[::-1])
    return product_kernel(node, product, reads, isa, layer.label)


def matmul(node: Node, op: MatMul, isa: InstructionSet) -> Kernel:
    (a, b), y, depth = node.inputs, node.output, op.macs(node) // node.output.size
    product = _matrices(y.shape[-2], y.shape[-1], depth, op.transpose_a, op.transpose_b)
    strides = {name: strides_in(each.shape, y.shape)[:-2] for name, each in (("a", a), ("b", b), ("y", y))}
    product = replace(product, repeats=nest(y.shape[:-2], strides))
    return product_kernel(node, product, {"a": a, "b": b}, isa, dims(y.shape[-2], depth, y.shape[-1]))


def _sums(rows: int, terms: int, columns: int) -> Product:
    block, row = Block(Strides(), 1, rows, (terms,)), Strides(terms * columns, 0, columns)
    return Product((block,), (Strides(columns),), columns, Strides(1, 0, 1), row, kind="sum")


def bias_grad(node: Node, op: DenseBiasGrad, isa: InstructionSet) -> Kernel:
    (dy,), columns = node.inputs, node.output.size
    product = _sums(1, dy.shape[0], columns)
    product = _backwards(product) if op.reverse else product
    return product_kernel(node, product, {"a": dy}, isa, dims(dy.shape[0], columns))


def sum_of_rows(node: Node, op: Reduce, isa: InstructionSet) -> Kernel | None:
    """Bias gradients and global means: neighbouring axes are summed, and the last is not among them."""
    (x,), y = node.inputs, node.output
    axes = [axis for axis in sorted(op.axes) if x.shape[axis] > 1]
    if op.kind not in ("sum", "mean") or x.dtype != "float32" or not axes:
        return None
    columns = math.prod(x.shape[axes[-1] + 1 :])
    terms = x.size // y.size
    if columns == 1 or math.prod(x.shape[axes[0] : axes[-1] + 1]) != terms:
        return None
    product = _sums(y.size // columns, terms, columns)
    return product_kernel(node, product, {"a": x}, isa, dims(terms, columns), 1 / terms if op.kind == "mean" else 1.0)
