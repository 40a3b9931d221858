"""What the backward kernels of quantised layers have in common."""

from dataclasses import replace

from gradlet import ops
from gradlet.integer.forms import is_bytes
from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.epilogue import has_gate_of_bits
from gradlet.kernels.generic.optimizers import rounding_constants
from gradlet.kernels.geometry import POINT, Geometry
from gradlet.kernels.int8.packed import Layout, Packed
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.kernels.units import ceil_div

HEADERS = ("gradlet_rounding.h", "gradlet_packed.h", "gradlet_gradients.h", "gradlet_lanes.h")
UNIT_CYCLES = 12_000
"""What a unit's part of a loop is cut to."""
STORE_CYCLES = 30
"""A bound on scaling, gating and storing one float."""
LONGEST_SUM = 256
"""The most products of a gradient and a centered byte that 32 bits are sure to hold."""
LONGEST_LIST = 1 << 16
"""Lists of channels and of places have entries of 16 bits."""
STACK = 192
"""These kernels call shared functions, which call others."""
_DESCENT_CYCLES = 140


class Coding(Params):
    """Of the operand in bytes: x for a weight gradient, and for an input gradient the weight."""

    zero_point: int
    scale: float | None
    """A weight's scales come at run time instead."""
    per_channel: bool


class BackwardParams(Params):
    layer: Geometry
    coding: Coding

    @property
    def source(self) -> Layout:
        """Of the output's gradient."""
        return Layout(self.layer.places, self.layer.result[3])

    @property
    def target(self) -> Layout:
        """Of the input's gradient."""
        return Layout.of(Tensor("image", self.layer.image))


def coding_of(node: Node) -> Coding:
    x, weight = (tensor.quant for tensor in node.inputs)
    quant = x or weight
    assert quant
    return Coding(quant.zero_points[0], x.scales[0] if x else None, quant.axis is not None)


def is_input_grad(node: Node) -> bool:
    """Whether it has a kernel here, once its gradient is packed."""
    if not isinstance(node.op, ops.DenseInputGrad | ops.ConvTranspose | ops.DepthwiseInputGrad):
        return False
    dy, weight = node.inputs
    is_plain = not (dy.quant or node.output.quant or node.epilogue.factor or node.epilogue.clamp)
    is_depthwise = isinstance(node.op, ops.DepthwiseInputGrad)
    return is_plain and ops.is_byte_weight(weight, is_depthwise) and dy.shape[-1] <= LONGEST_LIST


def is_weight_grad(node: Node) -> bool:
    return isinstance(node.op, ops.WeightGrad) and is_bytes(node.inputs[0]) and not node.inputs[1].quant


def can_gate_packed(node: Node) -> bool:
    return not node.epilogue.gate or has_gate_of_bits(node)


def takes(node: Node) -> bool:
    assert isinstance(node.op, ops.LayerGrad)
    can_store = not isinstance(node.output, Packed) or can_gate_packed(node)
    if reads_floats(node):
        return can_store and (is_input_grad(node) or is_weight_grad(node))
    return can_store and isinstance(node.inputs[node.op.dy_index], Packed)


def reads_floats(node: Node) -> bool:
    """A dense layer on one row does, since a step for each of its values would make them larger."""
    layer = Geometry.of(node)
    return layer.window == POINT and layer.places == 1 and not layer.is_depthwise


def shift_for(terms: int) -> int:
    """What partial sums are shifted down by, so that so many terms fit in 32 bits."""
    return (ceil_div(terms, LONGEST_SUM) - 1).bit_length()


def slope_cycles(node: Node) -> int:
    """A bound on storing one element of a weight's gradient."""
    return _DESCENT_CYCLES if node.epilogue.find(ops.StoreRounded) else STORE_CYCLES


def row_cycles(node: Node, rows: int) -> int:
    """A bound on storing some rows of 4 sums of an input's gradient. All the rows above may have to be shifted."""
    if not isinstance(node.output, Packed):
        return 100 + 4 * STORE_CYCLES * rows
    layout = Layout.of(node.output)
    each = 70 + (80 if node.epilogue.onto else 0) + (90 if node.epilogue.gate and layout.channels % 4 else 0)
    return 700 + each * rows + 56 * max(layout.rows - rows, 0)


def backward_kernel(
    node: Node,
    template: str,
    params: BackwardParams,
    units: int,
    cycles: int,
    scratch: dict[str, Tensor],
    channels: int = 4,
) -> Kernel:
    """With a rounding store, a weight's gradient goes straight into the weight, for some `channels` at a time."""
    reads = named("x dy", node.inputs)
    if quant := node.inputs[1].quant:
        reads = named("dy w", node.inputs) | {"scales": constant(quant.scales, "scales")}
    if isinstance(node.epilogue.onto, Packed):
        scratch = scratch | {"old_steps": Tensor("old_steps", (params.target.pitch,), "uint32")}
    shape = params.layer.label
    kernel = Kernel(template, reads, {"y": node.output}, params, units, cycles, shape, HEADERS, scratch, stack=STACK)
    if rounding := node.epilogue.find(ops.StoreRounded):
        return replace(
            kernel,
            reads=reads | rounding_constants(rounding, rounding.offset),
            scratch=scratch | {"rates": Tensor("rates", (channels,), "int32"), "far": Tensor("far", (channels,))},
            status="DIVERGED",
            headers=("gradlet.h", "gradlet_tensors.h", *HEADERS),
        )
    return kernel


def buffers(dtype: str, **sizes: int) -> dict[str, Tensor]:
    return {name: Tensor(name, (size,), dtype) for name, size in sizes.items()}
