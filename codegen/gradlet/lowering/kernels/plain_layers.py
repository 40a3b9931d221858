"""Convolutions, pools and matrix products as plain loops: any shape, any epilogue, one output element per unit."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gradlet.ir import Node, Op, Shape
from gradlet.lowering.kernel import Kernel, kernel_for
from gradlet.lowering.loops import nest, strides_in
from gradlet.ops.conv import Conv, ConvTranspose, ConvWeightGrad, Depthwise, DepthwiseInputGrad, DepthwiseWeightGrad
from gradlet.ops.linear import Dense, DenseInputGrad, DenseWeightGrad, MatMul
from gradlet.ops.pool import AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndex
from gradlet.ops.window import Window
from gradlet.targets import Target


def geometry(window: Window, image: Shape, result: Shape) -> dict[str, Any]:
    """`image` is what the window slides over, and `result` has a position for each place that it stops."""
    return asdict(window) | {"image": image, "result": result}


def _kernel(template: str, node: Node, names: str, params: dict[str, Any], terms: int, label: str) -> Kernel:
    reads = dict(zip(names.split(), node.inputs, strict=False))
    params["bias"] = "bias" in reads
    return Kernel(
        template, reads, {"y": node.output}, params, units=node.output.size, cycles=150 + 45 * terms, label=label
    )


def _weights(op: Op, window: Window, inputs: int, outputs: int) -> dict[str, Any]:
    """A depthwise layer is a convolution with a group per input, whose weight has its outputs innermost."""
    if isinstance(op, Conv | ConvTranspose | ConvWeightGrad):
        depth = inputs // op.groups
        return {"depth": depth, "per_group": outputs // op.groups, "weight_strides": (window.taps * depth, depth)}
    return {"depth": 1, "per_group": outputs // inputs, "weight_strides": (1, outputs)}


@kernel_for(Conv, Depthwise, epilogue=True)
def conv(node: Node, op: Conv | Depthwise, target: Target) -> Kernel:
    x, y = node.inputs[0].shape, node.output.shape
    params = geometry(op.window, x, y) | _weights(op, op.window, x[3], y[3])
    return _kernel("plain/conv", node, "x w bias", params, op.window.taps * params["depth"], "conv")


@kernel_for(ConvTranspose, DepthwiseInputGrad, epilogue=True)
def conv_input_grad(node: Node, op: ConvTranspose | DepthwiseInputGrad, target: Target) -> Kernel:
    x, y = node.output.shape, node.inputs[0].shape
    params = geometry(op.window, x, y) | _weights(op, op.window, x[3], y[3])
    return _kernel("plain/conv_input_grad", node, "dy w", params, op.window.taps * params["per_group"], "conv_dx")


@kernel_for(ConvWeightGrad, DepthwiseWeightGrad, epilogue=True)
def conv_weight_grad(node: Node, op: ConvWeightGrad | DepthwiseWeightGrad, target: Target) -> Kernel:
    x, y = (tensor.shape for tensor in node.inputs)
    params = geometry(op.window, x, y) | _weights(op, op.window, x[3], y[3])
    return _kernel("plain/conv_weight_grad", node, "x dy", params, y[0] * y[1] * y[2], "conv_dw")


@kernel_for(MaxPool, MaxPoolIndex, AveragePool, epilogue=True)
def pool(node: Node, op: MaxPool | MaxPoolIndex | AveragePool, target: Target) -> Kernel:
    kind = {MaxPool: "max_pool", MaxPoolIndex: "max_pool_index", AveragePool: "average_pool"}[type(op)]
    params = geometry(op.window, node.inputs[0].shape, node.output.shape)
    params |= {"kind": kind, "counted": getattr(op, "counted", None)}
    return _kernel("plain/pool", node, "x", params, op.window.taps, kind)


@kernel_for(MaxPoolGrad, AveragePoolGrad, epilogue=True)
def pool_grad(node: Node, op: MaxPoolGrad | AveragePoolGrad, target: Target) -> Kernel:
    params = geometry(op.window, op.to, node.inputs[0].shape) | {"counted": getattr(op, "counted", None)}
    return _kernel("plain/pool_grad", node, "dy indices", params, 4 * op.window.taps, "pool_dx")


@kernel_for(Dense, DenseInputGrad, DenseWeightGrad, MatMul, epilogue=True)
def matmul(node: Node, op: Op, target: Target) -> Kernel:
    (a, b), y = node.inputs[:2], node.output
    names, transposed = "a b bias", (False, isinstance(op, Dense))
    batches = nest([1], {"a": [0], "b": [0]})
    if isinstance(op, DenseWeightGrad):
        names, transposed, a = "b a", (True, False), b
    if isinstance(op, MatMul):
        transposed, outer = (op.transpose_a, op.transpose_b), y.shape[:-2]
        batches = nest(outer, {name: strides_in(x.shape, y.shape)[:-2] for name, x in (("a", a), ("b", b))})
    columns, rows = y.shape[-1], y.shape[-2] if isinstance(op, MatMul) else y.size // y.shape[-1]
    depth = op.macs(node) // y.size
    params = {
        "batches": batches,
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "a_strides": (1, rows) if transposed[0] else (depth, 1),
        "b_strides": (1, depth) if transposed[1] else (columns, 1),
    }
    return _kernel("plain/matmul", node, names, params, depth, "matmul")
