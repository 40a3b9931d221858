"""What the backward kernels of quantised layers have in common."""

from dataclasses import replace

from gradlet.integer.forms import is_bytes
from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.generic.optimizers import rounding_constants
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.ops import StoreRounded, is_byte_weight

HEADERS = ("gradlet_rounding.h", "gradlet_gradients.h")
UNIT_CYCLES = 12_000
"""What a unit's part of a loop is cut to."""
STORE_CYCLES = 30
"""A bound on scaling, gating and storing one result."""
_DESCENT_CYCLES = 130
_STACK = 192
"""These kernels call shared functions, which call others."""


class Coding(Params):
    """Of the operand in bytes: x for a weight gradient, and for an input gradient the weight."""

    zero_point: int
    scale: float | None
    """A weight's scales come at run time instead."""
    per_channel: bool


class BackwardParams(Params):
    layer: Geometry
    coding: Coding


def coding_of(node: Node) -> Coding:
    x, weight = (tensor.quant for tensor in node.inputs)
    quant = x or weight
    assert quant
    return Coding(quant.zero_points[0], x.scales[0] if x else None, quant.axis is not None)


def takes_input_grad(node: Node, depthwise: bool) -> bool:
    dy, weight = node.inputs
    is_plain = not (dy.quant or node.output.quant or node.epilogue.factor or node.epilogue.clamp)
    return is_plain and is_byte_weight(weight, depthwise)


def takes_weight_grad(node: Node) -> bool:
    return is_bytes(node.inputs[0]) and not node.inputs[1].quant


def result_cycles(node: Node) -> int:
    return _DESCENT_CYCLES if node.epilogue.find(StoreRounded) else STORE_CYCLES


def backward_kernel(
    node: Node, template: str, params: BackwardParams, units: int, cycles: int, scratch: dict[str, Tensor]
) -> Kernel:
    """With a rounding store, each element of a weight's gradient goes straight into the weight."""
    reads = named("x dy", node.inputs)
    if quant := node.inputs[1].quant:
        reads = named("dy w", node.inputs) | {"scales": constant(quant.scales, "scales")}
    shape = params.layer.label
    kernel = Kernel(template, reads, {"y": node.output}, params, units, cycles, shape, HEADERS, scratch, stack=_STACK)
    if rounding := node.epilogue.find(StoreRounded):
        reads = reads | rounding_constants(rounding, rounding.offset)
        return replace(kernel, reads=reads, status="DIVERGED", headers=("gradlet.h", "gradlet_tensors.h", *HEADERS))
    return kernel
