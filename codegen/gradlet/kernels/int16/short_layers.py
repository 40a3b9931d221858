"""Layers with int16 inputs and int8 weights."""

import numpy as np

from gradlet.integer.forms import LayerForm, Result, layer_form
from gradlet.ir import Node, Op, Tensor, constant, rounded_up
from gradlet.kernels.geometry import Geometry
from gradlet.kernels.int8.plain import SHORT_HEADERS, WIDE_RESCALING_CYCLES, layer_reads
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import Cut, ceil_div
from gradlet.targets.cores import InstructionSet

_UNIT_CYCLES = 16_000
_MOST_CENTERED_TERMS = 255
"""What 32 bits hold of products of a weight and 17 bits."""


class LayerParams(Params):
    layer: Geometry
    x_zero: int
    stored: Result
    scale_stride: int | None
    blocks: Cut
    """Of the output channels. A unit is a block of them, for `pixels` pixels."""
    tile: int
    pixels: int
    sums_weights: bool = False
    """Whether the first pixels also sum each row of weights, since those learn."""


def _form(node: Node) -> LayerForm | None:
    form = layer_form(node) if (node.inputs[0].dtype, node.inputs[1].dtype) == ("int16", "int8") else None
    return form if form and not form.weight_zeros.any() else None


def tiled(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """One or two pixels, whose windows are laid out as rows, against two rows of weights."""
    form, layer, weight = _form(node), Geometry.of(node), node.inputs[1]
    if not form or layer.groups > 1:
        return None
    reads, scale_stride = layer_reads(node, form)
    pixels, tile, channels = min(layer.places, 2), min(layer.per_group, 2), layer.per_group
    scratch = {"patches": Tensor("patches", (pixels, rounded_up(layer.terms, 2)), "int16")}
    each_term = (4 + 2 * pixels) * isa.int8_slowdown
    if form.x_zero and weight.data is not None:
        reads["weight_sums"] = constant(weight.data.reshape(channels, -1).sum(1, np.int32), "weight sums")
    elif form.x_zero:
        scratch["weight_sums"], each_term = Tensor("weight_sums", (channels,), "int32"), each_term + 16
    tile_cycles = 150 + 2 * pixels * WIDE_RESCALING_CYCLES + each_term * layer.terms
    blocks = Cut.even(channels, _UNIT_CYCLES // tile_cycles, tile)
    cycles = 100 + pixels * (100 + 40 * layer.window.taps + 14 * layer.terms) + blocks.each // tile * tile_cycles
    params = LayerParams(layer, form.x_zero, form.result, scale_stride, blocks, tile, pixels, "weight_sums" in scratch)
    units = ceil_div(layer.places, pixels) * blocks.units
    headers = (*SHORT_HEADERS, "gradlet_int8_dsp.h", "gradlet_int16_layers.h")
    return Kernel("int16/conv", reads, {"y": node.output}, params, units, cycles, layer.label, headers, scratch)


def depthwise(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    """Four channels at a time, over the taps that meet the image."""
    form, layer = _form(node), Geometry.of(node)
    if not form or layer.window.taps > _MOST_CENTERED_TERMS:
        return None
    reads, scale_stride = layer_reads(node, form)
    tile = min(layer.result[3], 4)
    tile_cycles = 100 + 30 * layer.window.size[0] + tile * (WIDE_RESCALING_CYCLES + 16 * layer.window.taps)
    blocks = Cut.even(layer.result[3], _UNIT_CYCLES // tile_cycles, tile)
    params = LayerParams(layer, form.x_zero, form.result, scale_stride, blocks, tile, 1)
    units, cycles = layer.places * blocks.units, 150 + blocks.each // tile * tile_cycles
    return Kernel("int16/depthwise", reads, {"y": node.output}, params, units, cycles, layer.label, SHORT_HEADERS)
