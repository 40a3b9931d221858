"""Tiled int8 convolutions and dense layers.

They read weights in the IR's layout, so trained ones are as fast as frozen ones and the backward pass shares one copy
in flash. Image sizes, padding and zero points come at run time, so strips of a layer, and like layers, share code.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradlet.integer.fixed_point import Multiplier
from gradlet.integer.forms import Layer, Result, layer_form
from gradlet.ir import Node, Shape, Tensor, constant
from gradlet.lowering.kernel import Kernel, kernel_for
from gradlet.lowering.kernels.int8_plain import HEADERS, scale_tables
from gradlet.ops.conv import Conv, Depthwise
from gradlet.ops.linear import Dense
from gradlet.ops.window import NO_PADDING, Window
from gradlet.targets import Target

_UNIT_CYCLES = 16_000
_MOST_VECTOR_SUMS = 64
_MOST_UNROLLED_TAPS = 9
_POINT = Window((1, 1))


@dataclass(frozen=True)
class Rescaling:
    """How a kernel turns sums into stored values."""

    stride: int | None
    """Words of `scales` per channel, where the layer rounds once."""
    is_quick: bool
    is_signed: bool
    shrinks: bool
    """Every multiplier is small enough for the shorter form of its rescaling."""
    saturates: bool
    """The output's type alone bounds it."""

    @property
    def cycles(self) -> int:
        return (6 if self.is_quick else 36) + (0 if self.saturates else 8)


def tuned_headers(target: Target) -> tuple[str, ...]:
    return (*HEADERS, "gradlet_int8_dsp.h", *(["gradlet_int8_helium.h"] if target.helium else []))


def quick_pairs(multiplier: Multiplier) -> Tensor | None:
    """What gradlet_rescale_quickly takes, if it applies."""
    is_used = multiplier.fraction > 0
    if (is_used & (multiplier.exponent > -2)).any():
        return None
    pairs = np.stack([2 * multiplier.fraction - (1 << 32), is_used << 32 + multiplier.exponent], -1)
    return constant(pairs.astype(np.int32), "scales")


def saturates(y: Tensor, result: Result) -> bool:
    limits = np.iinfo(y.dtype)
    return limits.min < 0 and (result.low, result.high) == (limits.min, limits.max)


def _rescaling(node: Node, form: Layer, may_be_quick: bool) -> tuple[Rescaling, dict[str, Tensor]]:
    (tables, stride), multiplier, result = scale_tables(form), form.multiplier, form.result
    pairs, shrinks = None, False
    if isinstance(multiplier, Multiplier):
        pairs = quick_pairs(multiplier) if may_be_quick else None
        shrinks = not pairs and bool(((multiplier.exponent < 0) | (multiplier.fraction == 0)).all())
    else:
        shrinks = bool((multiplier.shift > 32).all())
    is_signed = bool(pairs) and result.low < result.zero
    rescaling = Rescaling(stride, bool(pairs), is_signed, shrinks, saturates(node.output, result))
    return rescaling, {"scales": pairs} if pairs else tables


def _tunable_form(node: Node) -> Layer | None:
    form = layer_form(node)
    is_signed = node.inputs[0].dtype == node.inputs[1].dtype == "int8"
    return form if form and is_signed and not form.weight_zeros.any() else None


def _table(form: Layer, window: Window, x: Shape, y: Shape, delay: int = 0) -> Tensor:
    """In the order of gradlet_int8.h."""
    result, (top, _), (left, _) = form.result, *window.padding
    entries = [
        form.x_zero,
        result.zero,
        result.low,
        result.high,
        y[0] * y[1] * y[2],
        *x[1:3],
        *y[1:3],
        top,
        left,
        delay,
    ]
    return constant(np.array(entries, np.int32), "sizes and zero points")


def _blocks(outputs: int, tile: int, tile_cycles: int, most: int | None = None) -> dict[str, int]:
    """Divides the output channels evenly, in whole tiles, into blocks that are short enough to be units."""
    tiles = -(-outputs // tile)
    limit = max(min(_UNIT_CYCLES // tile_cycles, (most or outputs + tile) // tile), 1)
    per_block = -(-tiles // -(-tiles // limit))
    return {"outputs": outputs, "tile": tile, "block": per_block * tile, "blocks": -(-tiles // per_block)}


def _unroll(depth: int, most: int) -> int:
    """Steps of four terms in a trip: as many as leave few over, since those are written out too."""
    steps = depth // 4
    return max(steps, 1) if steps <= most else min(range(most, 2, -1), key=lambda unroll: steps % unroll)


def _bias(form: Layer) -> Tensor:
    return form.bias or constant(np.zeros(form.weight_zeros.shape, np.int32), "no bias")


def _uncentered(form: Layer, weight: Tensor) -> dict[str, Tensor]:
    """For kernels that leave the input's zero point in: its share of each sum is known where the weights are frozen."""
    bias = _bias(form)
    if weight.data is None:
        return {"bias": bias}
    offsets = -form.x_zero * weight.data.reshape(bias.size, -1).sum(1, np.int64)
    reads = {"offsets": constant((offsets + (0 if bias.data is None else bias.data)).astype(np.int32), "offsets")}
    return reads | ({"bias": bias} if bias.data is None else {})


def _geometry(window: Window, x: Shape) -> dict[str, Any]:
    shape = {"size": window.size, "stride": window.stride, "dilation": window.dilation}
    return shape | {"inputs": x[3], "is_batched": x[0] > 1}


@kernel_for(Dense, priority=2, epilogue=True, quantized=True)
def dense(node: Node, op: Dense, target: Target) -> Kernel | None:
    form, (outputs, depth) = _tunable_form(node), node.inputs[1].shape
    x = (1, 1, node.output.size // outputs, depth)
    return form and _product(node, form, node.inputs[1], _POINT, x, target)


@kernel_for(Conv, priority=2, epilogue=True, quantized=True)
def conv(node: Node, op: Conv, target: Target) -> Kernel | None:
    form = _tunable_form(node) if op.groups == 1 else None
    return form and _product(node, form, node.inputs[1], op.window, node.inputs[0].shape, target)


def _product(node: Node, form: Layer, weight: Tensor, window: Window, x: Shape, target: Target) -> Kernel | None:
    """Each output pixel is its window, laid out as a row, times the rows of weights."""
    y = (x[0], *window.output(x), weight.shape[0])
    if y[1:3] == (1, 1) and window == Window(x[1:3], window.stride):
        window, x = _POINT, (x[0], 1, 1, window.taps * x[3])
    if y[3] > 1 and node.output.size > y[3]:
        return (_helium_conv if target.helium else _conv)(node, form, weight, window, x, y, target)
    return _by_rows(node, form, weight, x, y, target) if window == _POINT else None


def _by_rows(node: Node, form: Layer, weight: Tensor, x: Shape, y: Shape, target: Target) -> Kernel:
    rescaling, tables = _rescaling(node, form, target.dsp)
    depth, tile = x[3], 4 if y[3] >= 4 else min(y[3], 2)
    tile_cycles = 40 + tile * rescaling.cycles + depth // 4 * (10 + 5 * max(tile, 2)) + depth % 4 * 24
    params = _blocks(y[3], tile, tile_cycles) | {"depth": depth, "unroll": _unroll(depth, 4), "rescaling": rescaling}
    starts = _uncentered(form, weight) if target.helium else {"bias": _bias(form)}
    return Kernel(
        "int8/dense",
        {"x": node.inputs[0], "w": weight, **starts, **tables, "layer": _table(form, _POINT, x, y)},
        {"y": node.output},
        params,
        units=node.output.size // y[3] * params["blocks"],
        cycles=60 + params["block"] // tile * _on_target(tile_cycles, target),
        headers=tuned_headers(target),
    )


def _on_target(cycles: int, target: Target) -> int:
    """Without the DSP extension, products are taken one at a time."""
    return cycles if target.dsp else 3 * cycles


def _conv(node: Node, form: Layer, weight: Tensor, window: Window, x: Shape, y: Shape, target: Target) -> Kernel:
    rescaling, tables = _rescaling(node, form, target.dsp)
    depth = window.taps * x[3]
    pitch = -(-depth // 4) * 4
    if pitch > depth and weight.data is not None:
        weight, depth = (
            constant(np.pad(weight.data.reshape(y[3], -1), ((0, 0), (0, pitch - depth))), weight.name),
            pitch,
        )
    is_direct = window == _POINT and x[3] % 4 == 0
    tile_cycles = 30 + 4 * rescaling.cycles + depth // 4 * 23 + depth % 4 * 20
    patch_cycles = 30 + 3 * depth + (0 if is_direct else 100 + 45 * window.taps + 3 * depth * (x[3] % 4 > 0))
    params = _geometry(window, x) | _blocks(y[3], 2, tile_cycles) | {"rescaling": rescaling}
    params |= {"depth": depth, "pitch": pitch, "unroll": _unroll(depth, 8), "is_direct": is_direct}
    return Kernel(
        "int8/conv",
        {"x": node.inputs[0], "w": weight, "bias": _bias(form), **tables, "layer": _table(form, window, x, y)},
        {"y": node.output},
        params,
        scratch={"patches": Tensor("patches", (2, pitch), "int16")},
        units=-(-y[0] * y[1] * y[2] // 2) * params["blocks"],
        cycles=_on_target(40 + 2 * patch_cycles + params["block"] // 2 * tile_cycles, target),
        headers=tuned_headers(target),
    )


def _helium_conv(node: Node, form: Layer, weight: Tensor, window: Window, x: Shape, y: Shape, target: Target) -> Kernel:
    (rescaling, tables), starts = _rescaling(node, form, False), _uncentered(form, weight)
    depth, is_direct = window.taps * x[3], window == _POINT
    tile_cycles = 30 + 4 * rescaling.cycles + 6 * depth
    params = _geometry(window, x) | _blocks(y[3], 2, tile_cycles, _MOST_VECTOR_SUMS)
    params |= {"rescaling": rescaling, "depth": depth, "is_direct": is_direct}
    scratch = {"sums": Tensor("sums", (2, params["block"]), "uint32")}
    if "bias" in starts:
        scratch["starts"] = Tensor("starts", y[3:], "uint32")
    if not is_direct:
        scratch["patches"] = Tensor("patches", (2, depth), "int8")
    return Kernel(
        "int8/helium_conv",
        {"x": node.inputs[0], "w": weight, **starts, **tables, "layer": _table(form, window, x, y)},
        {"y": node.output},
        params,
        scratch=scratch,
        units=-(-y[0] * y[1] * y[2] // 2) * params["blocks"],
        cycles=300 + 90 * window.taps + 4 * depth + params["block"] // 2 * tile_cycles,
        label="int8_conv",
        headers=tuned_headers(target),
    )


@kernel_for(Depthwise, priority=2, epilogue=True, quantized=True)
def depthwise(node: Node, op: Depthwise, target: Target) -> Kernel | None:
    if not (form := _tunable_form(node)):
        return None
    (x, weight), y, window = node.inputs[:2], node.output, op.window
    inputs, outputs = x.shape[3], y.shape[3]
    if inputs == 1 and outputs > 1 and weight.data is not None:
        rows = constant(weight.data.reshape(-1, outputs).T, weight.name)
        return _product(node, form, rows, window, x.shape, target)
    if outputs < 4 or (inputs < outputs and outputs // inputs % 4) or not _always_meets(window, x.shape):
        return None
    tile = 8 if target.helium and inputs == outputs >= 8 else 4
    rescaling, tables = _rescaling(node, form, target.dsp and tile == 4)
    is_unrolled, has_short_rows = window.taps <= _MOST_UNROLLED_TAPS, window.size[1] <= _MOST_UNROLLED_TAPS
    tap_cycles = 12 + 3 * (inputs < outputs) + 8 * (not has_short_rows)
    tile_cycles = 35 + tile * rescaling.cycles + window.taps * tap_cycles + 14 * window.size[0]
    params = _geometry(window, x.shape) | _blocks(outputs, tile, tile_cycles, _MOST_VECTOR_SUMS if tile == 8 else None)
    params |= {"rescaling": rescaling, "is_unrolled": is_unrolled, "has_short_rows": has_short_rows}
    delay = _delay(window, x, y) if outputs % tile == 0 else 0
    scratch = {"ring": Tensor("ring", (delay, outputs), "int8")} if delay else {}
    if tile == 8:
        scratch["sums"] = Tensor("sums", (params["block"],), "uint32")
    return Kernel(
        "int8/depthwise",
        {"x": x, "w": weight, "bias": _bias(form), **tables, "layer": _table(form, window, x.shape, y.shape, delay)},
        {"y": y},
        params,
        scratch=scratch,
        in_place=(x,) if delay else (),
        units=(y.size // outputs + delay) * params["blocks"],
        cycles=_on_target(160 + params["block"] // tile * (tile_cycles + 10 * bool(delay)), target),
        headers=tuned_headers(target),
    )


def _always_meets(window: Window, x: Shape) -> bool:
    """Whether every window has a tap inside the image."""
    return window.padding == NO_PADDING or all(
        max(window.padding[axis]) < window.span[axis] and window.dilation[axis] <= x[1 + axis] for axis in (0, 1)
    )


def _delay(window: Window, x: Tensor, y: Tensor) -> int:
    """How many pixels late results must be written for them to replace the input, or 0 if that saves too little."""
    if (x.shape, x.dtype, window.stride) != (y.shape, y.dtype, (1, 1)):
        return 0
    delay = window.padding[0][0] * x.shape[2] + window.padding[1][0] + 1
    return delay if 4 * delay * x.shape[3] <= x.size else 0
