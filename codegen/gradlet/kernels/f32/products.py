"""The kernel for a product, and the float layers without a window: dense, matrix products and sums over rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from gradlet.ir import Node, Tensor
from gradlet.kernels.f32.product import Block, Product, Strides, simplified
from gradlet.kernels.f32.quads import LANES, QUAD_HEADERS, finish_cycles, has_gate_of_bits, over_gate
from gradlet.kernels.f32.tiling import Tiling, choose_tiling
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.linear import Dense, DenseInputGrad, DenseWeightGrad, MatMul
from gradlet.ops.reduce import Reduce
from gradlet.targets.cores import Target

_LARGEST_STRIP, _LARGEST_TILE = 20_000, 50_000
"""Cycles, beyond which each is more than one unit."""


def product_kernel(
    node: Node, product: Product, reads: Mapping[str, Tensor], target: Target, label: str, scale: float = 1.0
) -> Kernel:
    """`reads` are a, then b and bias if there are any. A unit is a strip of tiles, a tile, or part of its sum."""
    tiling = choose_tiling(simplified(product), target)
    product = tiling.product
    starts = [
        product.row.y,
        product.line.y,
        *product.repeats.strides.get("y", ()),
        *(b.start.y for b in product.blocks),
    ]
    splits_nibbles = has_gate_of_bits(node) and any(start % LANES for start in starts)
    by_lane = bool(splits_nibbles or (product.column.y != 1 and product.columns > 1))
    longest = max(block.counts[0] for block in product.blocks)
    share = _share(node, tiling, longest)
    parts = -(-longest // share) if share < longest else 1
    start, tiles = _cycles(node, tiling, by_lane, share)
    by_strip = parts == 1 and (len(tiles) == 1 or sum(tiles) <= _LARGEST_STRIP)
    params = {
        "tiling": tiling,
        "by_strip": by_strip,
        "parts": parts,
        "share": share,
        "table": _table(tiling),
        "bias": "bias" in reads,
        "scale": scale,
        "by_lane": by_lane,
    }
    return Kernel(
        "f32/product",
        reads,
        {"y": node.output},
        params,
        {"unfinished": Tensor("unfinished", (tiling.heights[0], tiling.widths[0]))} if parts > 1 else {},
        in_place=over_gate(node),
        units=math.prod(product.repeats.extents) * tiling.down * (1 if by_strip else len(tiles) * parts),
        cycles=start + 100 * (parts > 1) + (sum(tiles) if by_strip else max(tiles)),
        label=label,
        headers=QUAD_HEADERS,
    )


def _table(tiling: Tiling) -> dict[str, tuple[int, ...]]:
    """What the kernel needs to know of each block. Strips are numbered through all the blocks."""
    blocks = tiling.product.blocks
    strips = [tiling.strips(block.rows) for block in blocks]
    ends = tuple(itertools.accumulate(map(sum, strips)))
    table = {
        "begin": (0, *ends[:-1]),
        "end": ends,
        "tall": tuple(tall for tall, _ in strips),
        "width": tuple(block.width for block in blocks),
    }
    table |= {name: tuple(getattr(block.start, name) for block in blocks) for name in "aby"}
    return table | {f"count{n}": counts for n, counts in enumerate(zip(*(b.counts for b in blocks), strict=True))}


def _share(node: Node, tiling: Tiling, longest: int) -> int:
    """How many trips of the sum's outermost loop go into one unit."""
    parts = -(-max(_cycles(node, tiling, False, longest)[1]) // _LARGEST_TILE)
    grain = tiling.unroll if len(tiling.product.levels) == 1 else 1
    return longest if parts == 1 else -(-longest // (parts * grain)) * grain


def _cycles(node: Node, tiling: Tiling, by_lane: bool, share: int) -> tuple[int, list[int]]:
    """Bounds on finding the costliest strip, and on each of its tiles."""
    product, height = tiling.product, tiling.heights[0]
    tiles = []
    for width, count in zip(tiling.widths, (product.columns // tiling.widths[0], 1), strict=False):
        tile = replace(tiling.tile(height, width), helium=False)
        sums = max(tile.cost((min(block.counts[0], share), *block.counts[1:]), 1.0) for block in product.blocks)
        # The estimate has a plain store for each result already.
        tiles += [math.ceil(1.08 * sums) + height * width * (finish_cycles(node) - 5 + 12 * by_lane) + 15] * count
    return 8 * len(product.blocks) + 20 * len(product.repeats.extents) + 20 * height + 40, tiles


def _matrices(
    rows: int, columns: int, depth: int, a_transposed: bool, b_transposed: bool, density: float = 1.0
) -> Product:
    return Product(
        (Block(Strides(), 1, rows, (depth,)),),
        (Strides(rows if a_transposed else 1, 1 if b_transposed else columns),),
        columns,
        Strides(0, depth if b_transposed else 1, 1),
        Strides(1 if a_transposed else depth, 0, columns),
        density=density,
    )


@kernel_for(Dense, priority=1, epilogue=USUAL_STEPS)
def dense(node: Node, op: Dense, target: Target) -> Kernel:
    columns, depth = node.inputs[1].shape
    product = _matrices(node.output.size // columns, columns, depth, False, True)
    return product_kernel(node, product, dict(zip(("a", "b", "bias"), node.inputs, strict=False)), target, "dense")


@kernel_for(DenseInputGrad, priority=1, epilogue=USUAL_STEPS)
def dense_input_grad(node: Node, op: DenseInputGrad, target: Target) -> Kernel:
    dy, weight = node.inputs
    depth, columns = weight.shape
    product = _matrices(dy.size // depth, columns, depth, False, False, op.density)
    return product_kernel(node, product, {"a": dy, "b": weight}, target, "dense_dx")


@kernel_for(DenseWeightGrad, priority=1, epilogue=USUAL_STEPS)
def dense_weight_grad(node: Node, op: DenseWeightGrad, target: Target) -> Kernel:
    (x, dy), (rows, columns) = node.inputs, node.output.shape
    product = _matrices(rows, columns, dy.size // rows, True, False, op.density)
    return product_kernel(node, product, {"a": dy, "b": x}, target, "dense_dw")


@kernel_for(MatMul, priority=1, epilogue=USUAL_STEPS)
def matmul(node: Node, op: MatMul, target: Target) -> Kernel:
    (a, b), y = node.inputs, node.output
    product = _matrices(y.shape[-2], y.shape[-1], op.macs(node) // y.size, op.transpose_a, op.transpose_b)
    strides = {name: strides_in(each.shape, y.shape)[:-2] for name, each in (("a", a), ("b", b), ("y", y))}
    product = replace(product, repeats=nest(y.shape[:-2], strides))
    return product_kernel(node, product, {"a": a, "b": b}, target, "matmul")


@kernel_for(Reduce, priority=1, epilogue=USUAL_STEPS)
def sum_of_rows(node: Node, op: Reduce, target: Target) -> Kernel | None:
    """Bias gradients and global means: neighbouring axes are summed, and the last is not among them."""
    (x,), y = node.inputs, node.output
    axes = [axis for axis in sorted(op.axes) if x.shape[axis] > 1]
    if op.kind not in ("sum", "mean") or x.dtype != "float32" or not axes:
        return None
    columns, terms = math.prod(x.shape[axes[-1] + 1 :]), x.size // y.size
    if columns == 1 or math.prod(x.shape[axes[0] : axes[-1] + 1]) != terms:
        return None
    block, row = Block(Strides(), 1, y.size // columns, (terms,)), Strides(terms * columns, 0, columns)
    product = Product((block,), (Strides(columns),), columns, Strides(1, 0, 1), row, kind="sum")
    return product_kernel(node, product, {"a": x}, target, op.kind, 1 / terms if op.kind == "mean" else 1.0)
