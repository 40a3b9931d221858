"""Float pools. Average pools with a single divisor are products, and are with the convolutions."""

from gradlet.ir import Node, Op
from gradlet.kernels.epilogue import store_cycles
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.kernel import Kernel, Params, named
from gradlet.kernels.units import Cut, ceil_div
from gradlet.ops import NO_PADDING, AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndex, Padding
from gradlet.targets.cores import LANES, QUAD_HEADERS, InstructionSet

_MOST_UNROLLED_TAPS = 4


class MaxPoolParams(Params):
    layer: Geometry
    is_index: bool
    is_unrolled: bool


def max_pool(node: Node, op: MaxPool | MaxPoolIndex, isa: InstructionSet) -> Kernel | None:
    (x,), y, window = node.inputs, node.output, op.window
    if y.dtype == "int32" or window.dilation != (1, 1) or node.epilogue.gate:
        return None
    layer = Geometry.of(node)
    is_unrolled = window.padding == NO_PADDING and window.taps <= _MOST_UNROLLED_TAPS
    params = MaxPoolParams(layer, isinstance(op, MaxPoolIndex), is_unrolled)
    cycles = 60 + y.shape[3] * ((10 if params.is_index else 8) * window.taps + store_cycles(node))
    if not is_unrolled:
        cycles += ceil_div(y.shape[3], LANES) * (10 * window.taps + 15 * window.size[0] + 30) + 30
    return Kernel("f32/max_pool", {"x": x}, {"y": y}, params, layer.places, cycles, layer.label, QUAD_HEADERS)


class MaxPoolGradParams(Params):
    layer: Geometry
    clears: Cut
    overlaps: bool


def max_pool_grad(node: Node, op: MaxPoolGrad, isa: InstructionSet) -> Kernel | None:
    """It visits only the maxima, so it cannot clamp or gate what it adds onto."""
    layer, y, epilogue = Geometry.of(node), node.output, node.epilogue
    if epilogue.clamp or (epilogue.onto and epilogue.gate):
        return None
    cycles = y.shape[3] * (35 + store_cycles(node)) + 60
    clears = Cut(0 if epilogue.onto else y.size, cycles // (5 * LANES) * LANES)
    overlaps = any(span > stride for span, stride in zip(op.window.span, op.window.stride, strict=True))
    reads = named("dy indices", node.inputs)
    params = MaxPoolGradParams(layer, clears, overlaps)
    units = clears.units + layer.places
    return Kernel("f32/max_pool_grad", reads, {"y": y}, params, units, cycles, layer.label, QUAD_HEADERS)


class PlainPoolParams(Params):
    layer: Geometry
    counted: Padding | None
    """For an average: the padding that counts towards its divisor."""
    is_gradient: bool


def plain_pool(node: Node, op: Op, isa: InstructionSet) -> Kernel:
    """Any window and any epilogue, an element at a time."""
    (x,), y, layer = node.inputs, node.output, Geometry.of(node)
    counted = op.counted if isinstance(op, AveragePool | AveragePoolGrad) else None
    params, window = PlainPoolParams(layer, counted, isinstance(op, AveragePoolGrad)), layer.window
    cycles = 100 + window.taps * (40 + 10 * sum(window.size)) if params.is_gradient else 150 + 45 * window.taps
    return Kernel("f32/plain_pool", {"x": x}, {"y": y}, params, y.size, cycles, layer.label)
