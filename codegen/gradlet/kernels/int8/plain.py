"""Quantised layers as plain loops: any shape and encoding, one output element per unit."""

import numpy as np

from gradlet.integer.fixed_point import LongMultiplier, ShortMultiplier
from gradlet.integer.forms import LayerForm, Result, is_short, layer_form
from gradlet.ir import Node, Op, Tensor, constant
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.kernels.nest import Nest, nest, strides_in
from gradlet.ops import Dense, MatMul
from gradlet.targets.cores import InstructionSet

HEADERS = ("gradlet_int8.h",)
SHORT_HEADERS = (*HEADERS, "gradlet_int16.h")
WIDE_RESCALING_CYCLES = 330
"""Most of them for the rare sum that has to be shifted down to 31 bits."""


def headers_for(node: Node) -> tuple[str, ...]:
    return SHORT_HEADERS if any(map(is_short, node.inputs)) else HEADERS


class PlainParams(Params):
    x_zero: int
    stored: Result
    scale_stride: int | None
    walk: Geometry | tuple[Nest, Nest]
    """A convolution's shapes; or for a matrix product, the nests over its results and over the terms of one."""


def scale_tables(form: LayerForm) -> tuple[dict[str, Tensor], int | None]:
    """The constants that rescale a layer's sums and, if it rounds once, their words per channel."""
    multiplier = form.multiplier
    if isinstance(multiplier, ShortMultiplier):
        factors, shifts = multiplier.factor.astype(np.int16), multiplier.shift.astype(np.int8)
        return {"factors": constant(factors, "factors"), "shifts": constant(shifts, "shifts")}, None
    if isinstance(multiplier, LongMultiplier):
        rows = np.stack([multiplier.high, multiplier.low, multiplier.shift], 1).astype(np.uint32)
        is_shared = (rows == rows[0]).all()
        return {"scales": constant(rows[:1] if is_shared else rows, "scales")}, 0 if is_shared else 3
    fractions = multiplier.fraction.astype(np.int32)
    exponents = multiplier.exponent.astype(np.int8)
    return {"fractions": constant(fractions, "fractions"), "exponents": constant(exponents, "exponents")}, None


def layer_reads(node: Node, form: LayerForm) -> tuple[dict[str, Tensor], int | None]:
    """A layer's operands and constants, and what `scale_tables` says of those."""
    tables, scale_stride = scale_tables(form)
    reads = {"x": node.inputs[0], "w": node.inputs[1], **({"bias": form.bias} if form.bias else {}), **tables}
    if form.bias_shifts.any():
        reads["bias_shifts"] = constant(form.bias_shifts.astype(np.int8), "bias shifts")
    if form.weight_zeros.any():
        dtype = np.int32 if is_short(node.inputs[0]) else np.int16
        reads["weight_zeros"] = constant(form.weight_zeros.astype(dtype), "zero points")
    return reads, scale_stride


def _kernel(template: str, node: Node, walk: Geometry | tuple[Nest, Nest], cycles: int, shape: str) -> Kernel | None:
    if not (form := layer_form(node)):
        return None
    reads, scale_stride = layer_reads(node, form)
    params = PlainParams(form.x_zero, form.result, scale_stride, walk)
    cycles = 200 + (WIDE_RESCALING_CYCLES + cycles * 3 // 2 if is_short(node.inputs[0]) else cycles)
    return Kernel(template, reads, {"y": node.output}, params, node.output.size, cycles, shape, headers_for(node))


def conv(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    layer = Geometry.of(node)
    return _kernel("int8/plain_conv", node, layer, layer.window.taps * (30 + 11 * layer.depth), layer.label)


def matmul(node: Node, op: Dense | MatMul, isa: InstructionSet) -> Kernel | None:
    (x, w), y, depth = node.inputs[:2], node.output, op.macs(node) // node.output.size
    shape = y.shape if isinstance(op, MatMul) else (y.size // y.shape[-1], y.shape[-1])
    x_transposed, w_transposed = (op.transpose_a, op.transpose_b) if isinstance(op, MatMul) else (False, True)
    row, x_term = (1, shape[-2]) if x_transposed else (depth, 1)
    column, w_term = (depth, 1) if w_transposed else (1, shape[-1])
    x_batches, w_batches = (strides_in(each.shape, shape)[: len(shape) - 2] for each in (x, w))
    strides = {"x": [*x_batches, row, 0], "w": [*w_batches, 0, column], "channel": strides_in(shape[-1:], shape)}
    walk = nest(shape, strides), nest([depth], {"x": [x_term], "w": [w_term]})
    return _kernel("int8/plain_matmul", node, walk, 13 * depth, dims(shape[-2], depth, shape[-1]))
