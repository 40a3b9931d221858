"""Int8 convolutions and dense layers: rows of inputs against rows of weights."""

from __future__ import annotations

import numpy as np

from gradlet.integer.forms import LayerForm
from gradlet.ir import Node, Shape, Tensor, constant
from gradlet.kernels.int8.tiling import (
    MOST_VECTOR_SUMS,
    bias_of,
    blocks,
    geometry,
    on_target,
    rescaling_of,
    size_table,
    tunable_form,
    tuned_headers,
)
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.ops.conv import Conv
from gradlet.ops.linear import Dense
from gradlet.ops.window import Window
from gradlet.targets.cores import Target

_LARGEST_OFFSET = 4000
_POINT = Window((1, 1))


def _unroll(depth: int, most: int) -> int:
    """Steps of four terms in a trip: as many as leave few over, since those are written out too."""
    steps = depth // 4
    return max(steps, 1) if steps <= most else min(range(most, 2, -1), key=lambda unroll: steps % unroll)


def _far(offset: int) -> int:
    """The cycles that a step loses when its loads lie further apart than an instruction can say."""
    return 8 * (offset > _LARGEST_OFFSET)


def _uncentered(form: LayerForm, weight: Tensor) -> dict[str, Tensor]:
    """For kernels that leave the input's zero point in: its share of each sum is known where the weights are frozen."""
    bias = bias_of(form)
    if weight.data is None:
        return {"bias": bias}
    offsets = -form.x_zero * weight.data.reshape(bias.size, -1).sum(1, np.int64)
    reads = {"offsets": constant((offsets + (0 if bias.data is None else bias.data)).astype(np.int32), "offsets")}
    return reads | ({"bias": bias} if bias.data is None else {})


@kernel_for(Dense, priority=2, epilogue=USUAL_STEPS, quantized=True)
def dense(node: Node, op: Dense, target: Target) -> Kernel | None:
    form, (outputs, depth) = tunable_form(node), node.inputs[1].shape
    x = (1, 1, node.output.size // outputs, depth)
    return product(node, form, node.inputs[1], _POINT, x, target) if form else None


@kernel_for(Conv, priority=2, epilogue=USUAL_STEPS, quantized=True)
def conv(node: Node, op: Conv, target: Target) -> Kernel | None:
    form = tunable_form(node) if op.groups == 1 else None
    return product(node, form, node.inputs[1], op.window, node.inputs[0].shape, target) if form else None


def product(node: Node, form: LayerForm, weight: Tensor, window: Window, x: Shape, target: Target) -> Kernel | None:
    """Each output pixel is its window, laid out as a row, times the rows of weights."""
    y = (x[0], *window.output(x), weight.shape[0])
    if y[1:3] == (1, 1) and window == Window((x[1], x[2]), window.stride):
        window, x = _POINT, (x[0], 1, 1, window.taps * x[3])
    if y[3] > 1 and node.output.size > y[3]:
        return (_helium_conv if target.helium else _conv)(node, form, weight, window, x, y, target)
    return _by_rows(node, form, weight, x, y, target) if window == _POINT else None


def _by_rows(node: Node, form: LayerForm, weight: Tensor, x: Shape, y: Shape, target: Target) -> Kernel:
    rescaling, tables = rescaling_of(node, form, target.dsp)
    depth, tile = x[3], 4 if y[3] >= 4 else min(y[3], 2)
    tile_cycles = 40 + tile * rescaling.cycles + depth // 4 * (10 + 5 * max(tile, 2) + _far(3 * depth)) + depth % 4 * 24
    params = blocks(y[3], tile, tile_cycles)
    params |= {"depth": depth, "unroll": _unroll(depth, 4), "rescaling": rescaling}
    starts = _uncentered(form, weight) if target.helium else {"bias": bias_of(form)}
    return Kernel(
        "int8/dense",
        {"x": node.inputs[0], "w": weight, **starts, **tables, "layer": size_table(form, _POINT, x, y)},
        {"y": node.output},
        params,
        units=node.output.size // y[3] * params["blocks"],
        cycles=60 + params["block"] // tile * on_target(tile_cycles, target),
        headers=tuned_headers(target),
    )


def _conv(node: Node, form: LayerForm, weight: Tensor, window: Window, x: Shape, y: Shape, target: Target) -> Kernel:
    rescaling, tables = rescaling_of(node, form, target.dsp)
    depth = window.taps * x[3]
    pitch = -(-depth // 4) * 4
    if pitch > depth and weight.data is not None:
        weight, depth = (
            constant(np.pad(weight.data.reshape(y[3], -1), ((0, 0), (0, pitch - depth))), weight.name),
            pitch,
        )
    is_direct = window == _POINT and x[3] % 4 == 0
    tile_cycles = 30 + 4 * rescaling.cycles + depth // 4 * (23 + _far(2 * depth)) + depth % 4 * 20
    patch_cycles = 30 + 3 * depth + (0 if is_direct else 100 + 60 * window.taps + 3 * depth * (x[3] % 4 > 0))
    params = geometry(window, x) | blocks(y[3], 2, tile_cycles)
    params |= {
        "rescaling": rescaling,
        "depth": depth,
        "pitch": pitch,
        "unroll": _unroll(depth, 8),
        "is_direct": is_direct,
    }
    return Kernel(
        "int8/conv",
        {"x": node.inputs[0], "w": weight, "bias": bias_of(form), **tables, "layer": size_table(form, window, x, y)},
        {"y": node.output},
        params,
        scratch={"patches": Tensor("patches", (2, pitch), "int16")},
        units=-(-y[0] * y[1] * y[2] // 2) * params["blocks"],
        cycles=on_target(40 + 2 * patch_cycles + params["block"] // 2 * tile_cycles, target),
        headers=tuned_headers(target),
    )


def _helium_conv(
    node: Node, form: LayerForm, weight: Tensor, window: Window, x: Shape, y: Shape, target: Target
) -> Kernel:
    (rescaling, tables), starts = rescaling_of(node, form, False), _uncentered(form, weight)
    depth, is_direct = window.taps * x[3], window == _POINT
    tile_cycles = 30 + 4 * rescaling.cycles + 6 * depth
    params = geometry(window, x) | blocks(y[3], 2, tile_cycles, MOST_VECTOR_SUMS)
    params |= {"rescaling": rescaling, "depth": depth, "is_direct": is_direct}
    scratch = {"sums": Tensor("sums", (2, params["block"]), "uint32")}
    if "bias" in starts:
        scratch["starts"] = Tensor("starts", y[3:], "uint32")
    if not is_direct:
        scratch["patches"] = Tensor("patches", (2, depth), "int8")
    return Kernel(
        "int8/helium_conv",
        {"x": node.inputs[0], "w": weight, **starts, **tables, "layer": size_table(form, window, x, y)},
        {"y": node.output},
        params,
        scratch=scratch,
        units=-(-y[0] * y[1] * y[2] // 2) * params["blocks"],
        cycles=300 + 90 * window.taps + 4 * depth + params["block"] // 2 * tile_cycles,
        label="int8_conv",
        headers=tuned_headers(target),
    )
