"""Int8 convolutions and dense layers: rows of inputs against rows of weights."""

from dataclasses import replace

import numpy as np

from gradlet.integer.forms import LayerForm
from gradlet.ir import Node, Op, Tensor, constant, rounded_up
from gradlet.kernels.geometry import POINT, Geometry
from gradlet.kernels.int8.tiling import TiledParams, bias_of, channel_blocks, rescaling_of, size_table, tunable_form
from gradlet.kernels.kernel import Kernel, Params
from gradlet.kernels.units import Cut, ceil_div
from gradlet.ops import Window
from gradlet.targets.cores import InstructionSet

_LARGEST_OFFSET = 4000
_SHORTEST_COPY_LOOP, _SHORTEST_WIDENING_LOOP = 24, 32
_FEWEST_PIXELS_IN_THREES, _MOST_MIXED_PIXELS = 9, 50
_MOST_UNROLLED_VECTORS = 10
_PANEL_VECTORS = 7
_FRUGAL_BLOCK = 32
_THUMB1_RESCALING_CYCLES = 100


class Unrolling(Params):
    """`count` bytes. A loop takes `looped` of them, `trip` at once, and the steps for the rest are written out."""

    count: int
    looped: int
    trip: int = 4

    @property
    def whole(self) -> int:
        return self.count // 4 * 4


def _along_sum(depth: int, most: int) -> Unrolling:
    """Up to `most` fours in a trip: as many as leave few over."""
    fours = depth // 4
    unroll = max(fours, 1) if fours <= most else min(range(most, 2, -1), key=lambda each: fours % each)
    return Unrolling(depth, fours // unroll * unroll * 4 if fours // unroll > 1 else 0, 4 * unroll)


class DenseParams(TiledParams):
    terms: Unrolling


class ConvParams(TiledParams):
    is_direct: bool
    """Whether a pixel's window lies in the image as one row already."""
    copies_rows: bool
    """Whether a row of the window is one run of the image."""
    terms: Unrolling
    pitch: int
    dual_issues: bool
    pixels: int
    is_mixed: bool
    """Whether the last pixels go by twos, so that none is done twice."""

    @property
    def is_near(self) -> bool:
        """Whether the offset of a vector load reaches over a whole patch."""
        return self.pitch <= 128

    @property
    def keeps_patches(self) -> bool:
        """Whether two patches fit in the vector registers beside the weights."""
        return self.pitch <= 48

    def widening(self, count: int) -> Unrolling:
        whole = count // 4 * 4
        trip = next(trip for trip in (16, 8, 4) if whole % trip == 0)
        return Unrolling(count, whole if whole >= _SHORTEST_WIDENING_LOOP else 0, trip)

    def copying(self, count: int) -> Unrolling:
        return Unrolling(count, count // 4 * 4 if count >= _SHORTEST_COPY_LOOP else 0)


def _far(offset: int) -> int:
    """The cycles that a step loses when its loads lie further apart than an instruction can say."""
    return 8 if offset > _LARGEST_OFFSET else 0


def _uncentered(form: LayerForm, weight: Tensor) -> dict[str, Tensor]:
    """For kernels that leave the input's zero point in: its part of each sum is known where the weights are frozen."""
    bias = bias_of(form)
    if weight.data is None:
        return {"bias": bias}
    offsets = -form.x_zero * weight.data.reshape(bias.size, -1).sum(1, np.int64)
    reads = {"offsets": constant((offsets + (0 if bias.data is None else bias.data)).astype(np.int32), "offsets")}
    return reads | ({"bias": bias} if bias.data is None else {})


def tiled(node: Node, op: Op, isa: InstructionSet) -> Kernel | None:
    form = tunable_form(node)
    layer = Geometry.of(node)
    if form and node.output.dtype == "int32":  # Inside an LSTM. The other kernels store at most 16 bits.
        return _by_rows(node, form, node.inputs[1], layer, isa)
    return product(node, form, node.inputs[1], layer, isa) if form and layer.groups == 1 else None


def product(node: Node, form: LayerForm, weight: Tensor, layer: Geometry, isa: InstructionSet) -> Kernel | None:
    """Each output pixel is its window, laid out as a row, times the rows of weights."""
    if layer.result[1:3] == (1, 1) and layer.window == Window((layer.image[1], layer.image[2]), layer.window.stride):
        layer = replace(layer, window=POINT, image=(layer.image[0], 1, 1, layer.terms))
    if layer.result[3] > 1 and layer.places > 1:
        return _by_pairs(node, form, weight, layer, isa)
    if layer.window != POINT:
        return None
    return (_by_panels if isa.has_vectors else _by_rows)(node, form, weight, layer, isa)


def _by_panels(node: Node, form: LayerForm, weight: Tensor, layer: Geometry, isa: InstructionSet) -> Kernel:
    """The input is cut into the fewest panels that fit in the vector registers, as like in size as can be."""
    rescaling, tables = rescaling_of(node, form, isa, on_vectors=True)
    depth, starts = layer.depth, _uncentered(form, weight)
    panel = Cut.even(depth, _PANEL_VECTORS, 16).each
    terms = Unrolling(depth, depth // panel * panel, panel)
    tile_cycles = 30 + 2 * rescaling.cycles + depth
    blocks = channel_blocks(layer, 2, tile_cycles, on_vectors=True)
    params = DenseParams(layer.sizeless(), rescaling, blocks, 1, terms)
    scratch = {name: Tensor(name, (blocks.each,), "uint32") for name in ["sums", *["starts"] * ("bias" in starts)]}
    reads = {"x": node.inputs[0], "w": weight, **starts, **tables, "sizes": size_table(form, layer)}
    units, cycles = layer.places * blocks.units, 200 + depth + blocks.each // 2 * tile_cycles
    shape = params.layer.label
    return Kernel(
        "int8/vector_dense", reads, {"y": node.output}, params, units, cycles, shape, isa.int8_headers, scratch
    )


def _by_rows(node: Node, form: LayerForm, weight: Tensor, layer: Geometry, isa: InstructionSet) -> Kernel:
    rescaling, tables = rescaling_of(node, form, isa)
    depth = layer.depth
    tile = 4 if layer.per_group >= 4 else min(layer.per_group, 2)
    tile_cycles = 40 + tile * rescaling.cycles + depth // 4 * (10 + 5 * max(tile, 2) + _far(3 * depth)) + depth % 4 * 24
    blocks = channel_blocks(layer, tile, tile_cycles)
    params = DenseParams(layer.sizeless(), rescaling, blocks, tile, _along_sum(depth, 4))
    reads = {"x": node.inputs[0], "w": weight, "bias": bias_of(form), **tables, "sizes": size_table(form, layer)}
    units = layer.places * blocks.units
    cycles = 60 + blocks.each // tile * tile_cycles * isa.int8_slowdown
    return Kernel("int8/dense", reads, {"y": node.output}, params, units, cycles, params.layer.label, isa.int8_headers)


def _by_pairs(node: Node, form: LayerForm, weight: Tensor, layer: Geometry, isa: InstructionSet) -> Kernel:
    """Two or three pixels at a time. Their windows, laid out as rows, are its patches."""
    rescaling, tables = rescaling_of(node, form, isa, isa.has_vectors)
    window, depth, is_ragged = layer.window, layer.terms, layer.depth % 4 > 0
    is_direct = window == POINT and (isa.has_vectors or isa.is_thumb1 or not is_ragged)
    pixels = 2
    if isa.has_vectors:
        template, starts, pitch = "int8/vector_conv", _uncentered(form, weight), depth
        steps = (depth - 1) // 16
        terms = Unrolling(depth, 16 * steps if steps >= _MOST_UNROLLED_VECTORS else 0, 16)
        tile_cycles = 30 + 4 * rescaling.cycles + depth
        blocks = channel_blocks(layer, 2, tile_cycles, on_vectors=True)
        if isa.is_frugal and blocks.each > _FRUGAL_BLOCK:
            blocks = Cut.even(layer.result[3], _FRUGAL_BLOCK // 2, 2)
        cycles = 300 + 90 * window.taps + 4 * depth + blocks.each // 2 * tile_cycles
        scratch = {"sums": Tensor("sums", (2, blocks.each), "uint32")}
        if "bias" in starts:
            scratch["starts"] = Tensor("starts", layer.result[3:], "uint32")
        if not is_direct:
            scratch["patches"] = Tensor("patches", (2, pitch), "int8")
    elif isa.is_thumb1:
        template, starts, pitch = "int8/thumb1_conv", {"bias": bias_of(form)}, depth
        terms = Unrolling(depth, depth // 8 * 8 if depth >= 16 else 0, 8)
        tile_cycles = 60 + 4 * _THUMB1_RESCALING_CYCLES + 28 * depth
        blocks = channel_blocks(layer, 2, tile_cycles // isa.int8_slowdown)
        cycles = 200 + 30 * depth + (0 if is_direct else 400 + 100 * window.taps) + blocks.each // 2 * tile_cycles
        scratch = {"patches": Tensor("patches", (depth,), "uint32")}
    else:
        template = "int8/conv"
        starts = {"bias": bias_of(form)}
        pitch = rounded_up(depth, 4)
        if pitch > depth and weight.data is not None:
            weight = constant(np.pad(weight.data.reshape(-1, depth), ((0, 0), (0, pitch - depth))), weight.name)
            depth = pitch
        gains = isa.has_dsp and not isa.dual_issues and layer.places >= _FEWEST_PIXELS_IN_THREES and not _far(6 * depth)
        pixels = 3 if gains and not isa.is_frugal else 2
        terms = _along_sum(depth, 10 if pixels == 3 else 8)
        step_cycles = 9 + 7 * pixels + _far(2 * depth)
        tile_cycles = 30 + 2 * pixels * rescaling.cycles + depth // 4 * step_cycles + depth % 4 * 10 * pixels
        blocks = channel_blocks(layer, 2, tile_cycles)
        patch_cycles = 30 + (6 if is_ragged else 3) * depth + (0 if is_direct else 100 + 60 * window.taps)
        cycles = (50 + pixels * patch_cycles + blocks.each // 2 * tile_cycles) * isa.int8_slowdown
        scratch = {"patches": Tensor("patches", (pixels, pitch), "int16")}
    copies_rows = window.dilation[1] == 1 and window.size[1] > 1
    is_mixed = pixels == 3 and layer.places % 3 > 0 and layer.places <= _MOST_MIXED_PIXELS
    params = ConvParams(
        layer.sizeless(), rescaling, blocks, 2, is_direct, copies_rows, terms, pitch, isa.dual_issues, pixels, is_mixed
    )
    reads = {"x": node.inputs[0], "w": weight, **starts, **tables, "sizes": size_table(form, layer)}
    units, shape = ceil_div(layer.places, pixels) * blocks.units, params.layer.label
    return Kernel(template, reads, {"y": node.output}, params, units, cycles, shape, isa.int8_headers, scratch)
