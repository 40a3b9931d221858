"""Quantised layers as plain loops: any shape and encoding, one output element per unit."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from gradlet.integer.fixed_point import LongMultiplier
from gradlet.integer.forms import LayerForm, layer_form
from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.kernels.nest import nest, strides_in
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.linear import Dense, MatMul
from gradlet.targets.cores import Target

HEADERS = ("gradlet_int8.h",)


def scale_tables(form: LayerForm) -> tuple[dict[str, Tensor], int | None]:
    """The constants that rescale a layer's sums and, if it rounds once, their words per channel."""
    multiplier = form.multiplier
    if isinstance(multiplier, LongMultiplier):
        rows = np.stack([multiplier.high, multiplier.low, multiplier.shift], 1).astype(np.uint32)
        is_shared = (rows == rows[0]).all()
        return {"scales": constant(rows[:1] if is_shared else rows, "scales")}, 0 if is_shared else 3
    fractions, exponents = multiplier.fraction.astype(np.int32), multiplier.exponent.astype(np.int8)
    return {"fractions": constant(fractions, "fractions"), "exponents": constant(exponents, "exponents")}, None


def _kernel(template: str, node: Node, form: LayerForm, params: dict[str, Any], cycles: int) -> Kernel:
    tables, scale_stride = scale_tables(form)
    reads = {"x": node.inputs[0], "w": node.inputs[1], **({"bias": form.bias} if form.bias else {}), **tables}
    if form.weight_zeros.any():
        reads["weight_zeros"] = constant(form.weight_zeros.astype(np.int16), "zero points")
    params |= {"x_zero": form.x_zero, "stored": form.result, "scale_stride": scale_stride}
    y = node.output
    return Kernel(f"int8/{template}", reads, {"y": y}, params, units=y.size, cycles=200 + cycles, headers=HEADERS)


@kernel_for(Conv, Depthwise, priority=1, epilogue=USUAL_STEPS, quantized=True)
def plain_conv(node: Node, op: Conv | Depthwise, target: Target) -> Kernel | None:
    if not (form := layer_form(node)):
        return None
    x, y, taps = node.inputs[0].shape, node.output.shape, op.window.taps
    groups = op.groups if isinstance(op, Conv) else x[3]
    depth = x[3] // groups
    params = asdict(op.window) | {"image": x, "result": y, "depth": depth, "per_group": y[3] // groups}
    params["weight_strides"] = (taps * depth, depth) if isinstance(op, Conv) else (1, y[3])
    return _kernel("plain_conv", node, form, params, taps * (30 + 11 * depth))


@kernel_for(Dense, MatMul, priority=1, epilogue=USUAL_STEPS, quantized=True)
def plain_matmul(node: Node, op: Dense | MatMul, target: Target) -> Kernel | None:
    if not (form := layer_form(node)):
        return None
    (x, w), y = node.inputs[:2], node.output
    columns, depth = y.shape[-1], op.macs(node) // y.size
    rows, transposed, batches = y.size // columns, (False, True), nest([1], {"x": [0], "w": [0]})
    if isinstance(op, MatMul):
        rows, transposed = y.shape[-2], (op.transpose_a, op.transpose_b)
        batches = nest(y.shape[:-2], {name: strides_in(t.shape, y.shape)[:-2] for name, t in (("x", x), ("w", w))})
    params = {
        "batches": batches,
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "x_strides": (1, rows) if transposed[0] else (depth, 1),
        "w_strides": (1, depth) if transposed[1] else (columns, 1),
    }
    return _kernel("plain_matmul", node, form, params, 13 * depth)
