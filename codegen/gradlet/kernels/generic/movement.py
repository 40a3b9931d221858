"""Kernels that move elements of any type."""

from __future__ import annotations

import math

import numpy as np

from gradlet.ir import Node, Tensor
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.effects import Store
from gradlet.ops.movement import Concat, Gather, Pad, ScatterAdd, Slice, Transpose
from gradlet.targets.cores import Target

_CYCLES_PER_ELEMENT = 14
_COPY_BYTES = 1024


def copy_kernel(x: Tensor, y: Tensor, nbytes: int, offset: int = 0, optional: bool = False) -> Kernel:
    params = {"nbytes": nbytes, "offset": offset, "optional": optional, "chunk": _COPY_BYTES}
    cycles = 60 + 8 * min(nbytes, _COPY_BYTES)
    return Kernel("copy", {"x": x}, {"y": y}, params, units=-(-nbytes // _COPY_BYTES), cycles=cycles)


@kernel_for(Store, quantized=True)
def store(node: Node, op: Store, target: Target) -> Kernel:
    x = node.inputs[1]
    return copy_kernel(x, node.output, x.nbytes, op.offset * (x.nbytes // x.size), optional=True)


def _ranged(shape: tuple[int, ...], ranges: tuple[range, ...]) -> tuple[int, list[int]]:
    strides = strides_in(shape)
    start = sum(r.start * stride for r, stride in zip(ranges, strides, strict=True))
    return start, [r.step * stride for r, stride in zip(ranges, strides, strict=True)]


@kernel_for(Transpose, Slice, quantized=True)
def rearrange(node: Node, op: Transpose | Slice, target: Target) -> Kernel:
    (x,), y = node.inputs, node.output
    if isinstance(op, Slice):
        start, strides = _ranged(x.shape, op.ranges)
    else:
        start, strides = 0, [strides_in(x.shape)[axis] for axis in op.order]
    loops = nest(y.shape, {"x": strides, "y": strides_in(y.shape)})
    cycles = _CYCLES_PER_ELEMENT * loops.inner_size
    params, label = {"nest": loops, "start": start}, type(op).__name__.lower()
    return Kernel("rearrange", {"x": x}, {"y": y}, params, units=loops.extents[0], cycles=cycles, label=label)


@kernel_for(Pad, quantized=True)
def pad(node: Node, op: Pad, target: Target) -> Kernel:
    """The first units fill the output, and the rest copy the input into it."""
    (x,), y = node.inputs, node.output
    start, strides = _ranged(y.shape, op.ranges)
    loops = nest(x.shape, {"x": strides_in(x.shape), "y": strides})
    chunk = max(loops.inner_size, 64)
    fills = -(-y.size // chunk)
    value = y.encode(np.full((1,) * y.rank, op.value)).item(0)
    params = {"nest": loops, "start": start, "size": y.size, "chunk": chunk, "fills": fills, "value": value}
    return Kernel("pad", {"x": x}, {"y": y}, params, units=fills + loops.extents[0], cycles=_CYCLES_PER_ELEMENT * chunk)


@kernel_for(Concat, quantized=True)
def concat(node: Node, op: Concat, target: Target) -> Kernel:
    parts = {f"x{number}": x for number, x in enumerate(node.inputs) if x.size}
    rows = math.prod(node.output.shape[: op.axis])
    widths = {name: x.size // rows for name, x in parts.items()}
    cycles = 8 * node.output.nbytes // rows + 60 * len(parts)
    params = {"widths": widths}
    return Kernel("concat", parts, {"y": node.output}, params, units=rows, cycles=cycles, stack=8 * len(parts))


def _gather_params(table: Tensor, indices: Tensor, axis: int) -> dict[str, int]:
    outer, inner = math.prod(table.shape[:axis]), math.prod(table.shape[axis + 1 :])
    return {"outer": outer, "extent": table.shape[axis], "inner": inner, "count": indices.size}


def _narrowed(indices: Tensor) -> Tensor:
    if indices.data is None or indices.dtype == "int32":
        return indices
    return Tensor(indices.name, indices.shape, "int32", data=indices.data.astype(np.int32))


@kernel_for(Gather, quantized=True)
def gather(node: Node, op: Gather, target: Target) -> Kernel:
    table, indices = node.inputs
    params = _gather_params(table, indices, op.axis)
    reads, units = {"table": table, "indices": _narrowed(indices)}, params["outer"] * indices.size
    return Kernel(
        "gather", reads, {"y": node.output}, params, units=units, cycles=60 + _CYCLES_PER_ELEMENT * params["inner"]
    )


@kernel_for(ScatterAdd, epilogue=USUAL_STEPS)
def scatter_add(node: Node, op: ScatterAdd, target: Target) -> Kernel | None:
    """Adding straight onto an embedding table touches only the rows that were read."""
    if node.epilogue.clamp or node.epilogue.gate:
        return None
    values, indices = node.inputs
    params = _gather_params(node.output, indices, op.axis)
    params["clears"] = 0 if node.epilogue.onto else params["outer"] * params["extent"]
    reads, units = {"x": values, "indices": _narrowed(indices)}, params["clears"] + params["outer"] * indices.size
    return Kernel("scatter_add", reads, {"y": node.output}, params, units=units, cycles=60 + 20 * params["inner"])
