"""Pools, reductions and softmax on quantised tensors."""

import numpy as np

from gradlet.integer.forms import PoolingForm, Result, is_operand, is_short, most_summed, pooling_form
from gradlet.integer.softmax import softmax_form
from gradlet.ir import Node, constant
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.int8.plain import HEADERS, headers_for
from gradlet.kernels.kernel import Kernel, Params, dims
from gradlet.kernels.nest import Nest, reduction
from gradlet.kernels.units import Cut
from gradlet.ops import Pool, Reduce, Softmax
from gradlet.targets.cores import InstructionSet

_UNIT_CYCLES = 8000
_MOST_BYTES_IN_A_HALFWORD = 256


class PoolParams(Params):
    form: PoolingForm
    layer: Geometry
    blocks: Cut
    """Of the channels. A unit is one block of one pixel."""
    in_fours: bool


def pool(node: Node, op: Pool, isa: InstructionSet) -> Kernel | None:
    if not (form := pooling_form(node)):
        return None
    (x,), y, layer = node.inputs, node.output, Geometry.of(node)
    channels, per_channel = y.shape[3], 50 + 16 * op.window.size[0] + 12 * op.window.taps
    averages_fours = form.kind == "average" and op.window.taps <= _MOST_BYTES_IN_A_HALFWORD
    in_fours = isa.has_dsp and (form.kind == "max" or averages_fours) and y.dtype == "int8" and channels >= 4
    per_channel += 60 if form.multiplier and is_short(x) else 0
    per_channel += 120 if in_fours and averages_fours else 0
    blocks = Cut(channels, max(_UNIT_CYCLES // per_channel, 1) * (4 if in_fours else 1))
    cycles = 150 + per_channel * (blocks.longest // 4 + channels % 4 if in_fours else blocks.longest)
    params = PoolParams(form, layer, blocks, in_fours)
    headers = isa.int8_headers if in_fours else headers_for(node)
    return Kernel("int8/pool", {"x": x}, {"y": y}, params, layer.places * blocks.units, cycles, layer.label, headers)


class ReduceParams(Params):
    form: PoolingForm
    outputs: Nest
    terms: Nest


def reduce(node: Node, op: Reduce, isa: InstructionSet) -> Kernel | None:
    if not (form := pooling_form(node)):
        return None
    (x,), y = node.inputs, node.output
    params = ReduceParams(form, *reduction(x.shape, op.axes))
    count = x.size // y.size
    cycles, headers = 100 + 16 * count, headers_for(node)
    return Kernel("int8/reduce", {"x": x}, {"y": y}, params, y.size, cycles, dims(count), headers, label=op.kind)


class MeanParams(Params):
    start: int
    scale: float
    outputs: Nest
    terms: Nest


def mean(node: Node, op: Reduce, isa: InstructionSet) -> Kernel | None:
    """From integers straight to floats, so that the tensor never exists as floats."""
    (x,), y = node.inputs, node.output
    count = x.size // y.size
    if op.kind != "mean" or y.dtype != "float32" or not (is_operand(x) and x.encoding) or count >= most_summed(x):
        return None
    params = MeanParams(-count * x.encoding[1], x.encoding[0] / count, *reduction(x.shape, op.axes))
    return Kernel("int8/mean", {"x": x}, {"y": y}, params, y.size, 100 + 16 * count, dims(count), label="mean")


class SoftmaxParams(Params):
    width: int
    last_entry: int
    stored: Result
    factor: int
    dropped: int


def softmax(node: Node, op: Softmax, isa: InstructionSet) -> Kernel | None:
    if not (form := softmax_form(node)):
        return None
    (x,), y, width = node.inputs, node.output, node.output.shape[-1]
    reads = {"x": x, "exponentials": constant(form.exponentials.astype(np.int32), "exponentials")}
    params = SoftmaxParams(width, len(form.exponentials) - 1, form.result, *form.rescaling)
    cycles = 250 + 90 * width
    return Kernel("int8/softmax", reads, {"y": y}, params, y.size // width, cycles, dims(width), HEADERS, in_place=(x,))
