"""Kernels that move elements of any type."""

import math

import numpy as np

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.kernels.nest import Nest, nest, ranged, strides_in
from gradlet.kernels.units import Cut
from gradlet.ops import Concat, Frames, Gather, Pad, ScatterAdd, Slice, Store, Transpose
from gradlet.targets.cores import InstructionSet

_CYCLES_PER_ELEMENT = 14


class CopyParams(Params):
    chunks: Cut
    offset: int
    optional: bool


def copy_kernel(x: Tensor, y: Tensor, nbytes: int, offset: int = 0, optional: bool = False) -> Kernel:
    chunks = Cut(nbytes, 1024)
    params = CopyParams(chunks, offset, optional)
    cycles = 60 + 8 * chunks.longest
    return Kernel("generic/copy", {"x": x}, {"y": y}, params, chunks.units, cycles, dims(x.size), label="copy")


def store(node: Node, op: Store, isa: InstructionSet) -> Kernel:
    x = node.inputs[1]
    return copy_kernel(x, node.output, x.nbytes, op.offset * (x.nbytes // x.size), optional=True)


class RearrangeParams(Params):
    nest: Nest
    run: Nest
    """The innermost loop, which is unrolled. The outermost never is, since its trips are the units."""
    x_start: int = 0
    y_start: int = 0
    fills: Cut | None = None
    """For a pad, the first units set the whole output to `fill`."""
    fill: float = 0


def _with_run(loops: Nest) -> tuple[Nest, Nest]:
    cut = max(len(loops.extents) - 1, 1)
    outer, inner = (
        nest(loops.extents[part], {name: steps[part] for name, steps in loops.strides.items()})
        for part in (slice(cut), slice(cut, None))
    )
    return outer, inner


def rearrange(node: Node, op: Transpose | Slice | Frames, isa: InstructionSet) -> Kernel:
    (x,), y = node.inputs, node.output
    if isinstance(op, Slice):
        start, strides = ranged(x.shape, op.ranges)
    elif isinstance(op, Frames):
        start, strides = 0, [*strides_in(x.shape)[:-1], op.step, 1]
    else:
        start, strides = 0, [strides_in(x.shape)[axis] for axis in op.order]
    loops = nest(y.shape, {"x": strides, "y": strides_in(y.shape)})
    params, cycles = RearrangeParams(*_with_run(loops), start), _CYCLES_PER_ELEMENT * loops.inner_size
    return Kernel("generic/rearrange", {"x": x}, {"y": y}, params, loops.extents[0], cycles)


def pad(node: Node, op: Pad, isa: InstructionSet) -> Kernel:
    (x,), y = node.inputs, node.output
    start, strides = ranged(y.shape, op.ranges)
    loops = nest(x.shape, {"x": strides_in(x.shape), "y": strides})
    fills = Cut(y.size, max(loops.inner_size, 64))
    params = RearrangeParams(*_with_run(loops), 0, start, fills, y.encode(np.full((1,) * y.rank, op.value)).item(0))
    units = fills.units + loops.extents[0]
    cycles = _CYCLES_PER_ELEMENT * fills.each
    return Kernel("generic/rearrange", {"x": x}, {"y": y}, params, units, cycles, dims(*y.shape))


class ConcatParams(Params):
    widths: dict[str, int]


def concat(node: Node, op: Concat, isa: InstructionSet) -> Kernel:
    parts, y = {f"x{number}": x for number, x in enumerate(node.inputs) if x.size}, node.output
    rows = math.prod(y.shape[: op.axis])
    params = ConcatParams({name: x.size // rows for name, x in parts.items()})
    cycles = 8 * y.nbytes // rows + 60 * len(parts)
    return Kernel("generic/concat", parts, {"y": y}, params, rows, cycles, dims(y.size // rows), stack=8 * len(parts))


class GatherParams(Params):
    """The table is outer x extent x inner, and `count` indices pick along its middle axis."""

    outer: int
    extent: int
    inner: int
    count: int


def _lookup(table: Tensor, indices: Tensor, axis: int) -> tuple[GatherParams, Tensor]:
    if indices.data is not None and indices.dtype != "int32":
        indices = Tensor(indices.name, indices.shape, "int32", data=indices.data.astype(np.int32))
    outer = math.prod(table.shape[:axis])
    inner = math.prod(table.shape[axis + 1 :])
    return GatherParams(outer, table.shape[axis], inner, indices.size), indices


def gather(node: Node, op: Gather, isa: InstructionSet) -> Kernel:
    table = node.inputs[0]
    params, indices = _lookup(table, node.inputs[1], op.axis)
    reads = {"table": table, "indices": indices}
    cycles = 60 + _CYCLES_PER_ELEMENT * params.inner
    return Kernel("generic/gather", reads, {"y": node.output}, params, params.outer * params.count, cycles)


def scatter_add(node: Node, op: ScatterAdd, isa: InstructionSet) -> Kernel:
    """Adding straight onto an embedding table touches only the rows that were read. Otherwise all are cleared first."""
    params, indices = _lookup(node.output, node.inputs[1], op.axis)
    units = params.outer * (params.count if node.epilogue.onto else params.extent + params.count)
    reads = {"x": node.inputs[0], "indices": indices}
    return Kernel("generic/scatter_add", reads, {"y": node.output}, params, units, 60 + 20 * params.inner)
