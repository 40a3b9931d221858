"""The backward pass of quantised layers, in integers.

Gradients are float between kernels. A kernel scales a block of them to fill 16 bits or more, multiplies by the int8
weights or activations where those lie, and scales the sums back. Channels whose gradient is zero cost only a look.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from gradlet.ir import Node, Op, Shape, Tensor, constant
from gradlet.lowering.kernel import Kernel, kernel_for
from gradlet.lowering.kernels.int8_updates import ROUNDING_HEADER, rounding_constants, rounding_params
from gradlet.ops.conv import ConvTranspose, ConvWeightGrad, DepthwiseInputGrad, DepthwiseWeightGrad
from gradlet.ops.linear import DenseInputGrad, DenseWeightGrad
from gradlet.ops.rounding import RoundedDescent, is_bytes
from gradlet.ops.window import Window
from gradlet.targets import Target

_HEADERS = (ROUNDING_HEADER, "gradlet_gradients.h")
_POINT = Window((1, 1))
_UNIT_CYCLES = 12_000
"""What a unit's share of a loop is cut to."""
_BLOCK_ROWS = 16
"""Rows that share one widening of the int8 operand, which then costs under a sixth of a cycle per MAC."""
_SMALL_SCRATCH = 4096
_CHUNK = 8
"""Terms that gradlet_tile takes at a time."""
_STACK = 192
"""These kernels call shared functions, which call others."""
_STORE_CYCLES, _DESCENT_CYCLES = 30, 130


@dataclass(frozen=True)
class Layer:
    """A dense layer is a 1x1 convolution over a row of positions."""

    window: Window
    image: Shape
    result: Shape
    groups: int = 1

    @staticmethod
    def of(op: Op, x: Shape, dy: Shape) -> Layer:
        window, groups = getattr(op, "window", _POINT), getattr(op, "groups", 1)
        if window == _POINT:
            x, dy = ((1, 1, math.prod(shape[:-1]), shape[-1]) for shape in (x, dy))
        return Layer(window, x, dy, groups)

    @property
    def is_pointwise(self) -> bool:
        return self.window == _POINT

    @property
    def positions(self) -> int:
        return math.prod(self.result[:3])

    @property
    def depth(self) -> int:
        """Input channels of a group."""
        return self.image[3] // self.groups

    @property
    def width(self) -> int:
        """Output channels of a group."""
        return self.result[3] // self.groups

    @property
    def columns(self) -> int:
        return self.window.taps * self.depth

    @property
    def lanes(self) -> int:
        """Neighbouring columns that are sure to belong to one tap."""
        return 4 if self.depth % 4 == 0 else 1

    @property
    def plane(self) -> tuple[int, int]:
        """Rows and columns of one padded channel."""
        return self.image[1] + sum(self.window.padding[0]), self.image[2] + sum(self.window.padding[1])


def _pieces(count: int, each: int) -> int:
    return -(-count // each)


def _share(count: int, cycles: int, limit: int = _UNIT_CYCLES) -> int:
    """How many of `count` items, of `cycles` each, go in one unit."""
    return _pieces(count, _pieces(count, max(limit // cycles, 1)))


def _block_rows(rows: int, terms: int, room: int) -> int:
    """An even number that divides `rows` about evenly, and whose int16 copy fits in about `room` bytes."""
    most = min(max(max(room, _SMALL_SCRATCH) // (2 * terms) // 2 * 2, 2), _BLOCK_ROWS)
    return 2 * _pieces(_pieces(rows, _pieces(rows, most)), 2)


def _tiling(rows: int, terms: int, room: int, finish: int) -> tuple[dict[str, int], dict[str, Tensor], int]:
    """Params, scratch, and the cycles of a unit's tiles."""
    padded = _CHUNK * _pieces(terms, _CHUNK)
    block, tile_cycles = _block_rows(rows, padded, room), 110 + 9 * padded + 8 * finish
    tile_cycles += 160 * _pieces(padded, 256) * (padded > 256)
    span = 2 * _share(block // 2, tile_cycles)
    params = {"block": block, "blocks": _pieces(rows, block), "span": span, "spans": _pieces(block, span)}
    scratch = {"rows": Tensor("rows", (block, padded), "int16"), "panel": Tensor("panel", (4, padded), "int16")}
    return params | {"padded": padded}, scratch, span // 2 * tile_cycles


def _weights(weight: Tensor) -> tuple[dict[str, Tensor], dict[str, Any]]:
    assert weight.quant
    params = {"per_channel": weight.quant.axis is not None, "zero_point": weight.quant.zero_points[0]}
    return {"w": weight, "scales": constant(weight.quant.scales, "scales")}, params


def _takes_input_grad(node: Node, axis: int) -> bool:
    dy, weight = node.inputs
    is_plain = not (dy.quant or node.output.quant or node.epilogue.factor or node.epilogue.clamp)
    return is_plain and is_bytes(weight, axis)


@kernel_for(DenseInputGrad, ConvTranspose, priority=5, epilogue=True, quantized=True)
def input_grad(node: Node, op: Op, target: Target) -> Kernel | None:
    """Per block of positions: find the live channels, narrow their gradients, then multiply 4 columns at a time.

    Overlapping windows add into the output, so there its rows are cleared first and gated last.
    """
    if not _takes_input_grad(node, 0):
        return None
    (dy, weight), y = node.inputs, node.output
    layer, (reads, params) = Layer.of(op, y.shape, dy.shape), _weights(weight)
    finish = _STORE_CYCLES if layer.is_pointwise else 25 if layer.lanes == 4 else 75
    tiling, scratch, cycles = _tiling(layer.positions, layer.width, dy.nbytes // 2, finish)
    cycles += 150 + (12 if layer.columns % 4 == 0 and not params["zero_point"] else 36) * tiling["padded"]
    scan_cycles, narrow_cycles = 75 + 8 * tiling["block"], 130 + 17 * tiling["padded"]
    scanned, narrowed = _share(layer.width, scan_cycles, cycles), _share(tiling["block"], narrow_cycles, cycles)
    scans, narrows = _pieces(layer.width, scanned), _pieces(tiling["block"], narrowed)
    steps = scans + narrows + _pieces(layer.columns, 4) * tiling["spans"]
    sweep = _share(y.size, _STORE_CYCLES, cycles)
    sweeps = 0 if layer.is_pointwise else _pieces(y.size, sweep)
    clears, gates = sweeps * (not node.epilogue.onto), sweeps * bool(node.epilogue.gate)
    params |= {"layer": layer, "scanned": scanned, "scans": scans, "narrowed": narrowed, "narrows": narrows}
    params |= {"steps": steps, "size": y.size, "sweep": sweep, "clears": clears, "gates": gates}
    return Kernel(
        "int8_training/input_grad",
        {"dy": dy} | reads,
        {"y": y},
        params | tiling,
        scratch | {"live": Tensor("live", (2 + tiling["padded"],), "uint32")},
        units=clears + layer.groups * tiling["blocks"] * steps + gates,
        cycles=200 + max(cycles, narrowed * narrow_cycles),
        stack=_STACK,
        label="int8_dx",
        headers=_HEADERS,
    )


@kernel_for(DepthwiseInputGrad, priority=5, epilogue=True, quantized=True)
def depthwise_input_grad(node: Node, op: DepthwiseInputGrad, target: Target) -> Kernel | None:
    """Per channel: each nonzero gradient is spread over a padded plane, which is then copied out, even over `dy`."""
    if not _takes_input_grad(node, 3):
        return None
    (dy, weight), y = node.inputs, node.output
    layer, (reads, params) = Layer(op.window, y.shape, dy.shape), _weights(weight)
    multiplier, taps = dy.shape[3] // y.shape[3], op.window.taps
    rows, columns = op.window.size
    spread_cycles = multiplier * (40 + dy.shape[2] * (35 + 10 * rows + (5 if columns <= 12 else 11) * taps))
    copy_cycles = 20 + y.shape[2] * _STORE_CYCLES
    spread, copy = _share(dy.shape[1], spread_cycles), _share(y.shape[1], copy_cycles)
    spreads, copies = _pieces(dy.shape[1], spread), _pieces(y.shape[1], copy)
    params |= {"layer": layer, "spread": spread, "spreads": spreads, "copy": copy, "copies": copies}
    params["largest"] = min((2**31 - 1) // (255 * taps * multiplier) - 1, 1 << 20)
    start_cycles = multiplier * (60 + 10 * dy.shape[1] * dy.shape[2]) + y.shape[1] * (40 + 2 * y.shape[2])
    phases = start_cycles, spread * spread_cycles, copy * copy_cycles
    is_one_unit = spreads == copies == 1 and sum(phases) <= _UNIT_CYCLES
    params["steps"] = 1 if is_one_unit else 1 + spreads + copies
    params["unrolled"] = max(n for n in range(1, 5) if y.shape[2] % n == 0)
    params["trims"] = op.window.dilation[0] == 1 and 4 * max(op.window.padding[0]) >= y.shape[1] and rows > 3
    return Kernel(
        "int8_training/depthwise_input_grad",
        {"dy": dy} | reads,
        {"y": y},
        params,
        {"plane": Tensor("plane", layer.plane, "uint32"), "peak": Tensor("peak", (1,), "uint32")},
        in_place=(dy,) if dy.shape == y.shape else (),
        units=y.shape[0] * y.shape[3] * params["steps"],
        cycles=200 + (sum(phases) if is_one_unit else max(phases)),
        stack=_STACK,
        label="int8_depthwise_dx",
        headers=_HEADERS,
    )


@kernel_for(DenseWeightGrad, ConvWeightGrad, DepthwiseWeightGrad, priority=5, epilogue=True, quantized=True)
def weight_grad(node: Node, op: Op, target: Target) -> Kernel | None:
    x, dy = node.inputs
    if not is_bytes(x) or dy.quant or node.epilogue.gate or node.epilogue.clamp:
        return None
    return _weight_grad(op, x, dy, node.output, _STORE_CYCLES)


@kernel_for(RoundedDescent, quantized=True)
def descent(node: Node, op: RoundedDescent, target: Target) -> Kernel:
    """The weight gradient's kernel, with each element going straight into its weight."""
    weight, x, dy, coefficients, key = node.inputs
    kernel = _weight_grad(op.slope, x, dy, node.output, _DESCENT_CYCLES)
    reads = {"coefficients": coefficients, "key": key} | rounding_constants(op.rounding, op.offset)
    params = {**kernel.params, "r": rounding_params(weight, op.rounding)}
    label, headers = f"{kernel.label}_sgd", ("gradlet.h", "gradlet_tensors.h", *kernel.headers)
    return replace(
        kernel, reads={**kernel.reads, **reads}, params=params, status="DIVERGED", label=label, headers=headers
    )


def _weight_grad(op: Op, x: Tensor, dy: Tensor, y: Tensor, finish: int) -> Kernel:
    assert x.quant
    if isinstance(op, DepthwiseWeightGrad):
        layer, make = Layer(op.window, x.shape, dy.shape), _depthwise_weight_grad
    else:
        layer = Layer.of(op, x.shape, dy.shape)
        make = _outer_product if layer.is_pointwise and layer.positions == 1 else _tiled_weight_grad
    kernel = make(layer, dy, finish)
    params = {"layer": layer, "x_scale": x.quant.scales[0], "zero_point": x.quant.zero_points[0], "r": None}
    return replace(
        kernel,
        reads={"x": x, "dy": dy},
        writes={"y": y},
        params={**kernel.params, **params},
        stack=_STACK,
        headers=_HEADERS,
    )


def _outer_product(layer: Layer, dy: Tensor, finish: int) -> Kernel:
    span = _share(layer.depth, finish + 10)
    params = {"span": span, "spans": _pieces(layer.depth, span)}
    units, cycles = dy.size * params["spans"], 200 + span * (finish + 10)
    return Kernel("int8_training/outer_product", {}, {}, params, units=units, cycles=cycles, label="int8_outer")


def _tiled_weight_grad(layer: Layer, dy: Tensor, finish: int) -> Kernel:
    """Per block of output channels: narrow each over all positions, then multiply 4 columns at a time."""
    tiling, scratch, cycles = _tiling(layer.width, layer.positions, dy.nbytes // 4, finish)
    steps = tiling["block"] + _pieces(layer.columns, 4) * tiling["spans"]
    return Kernel(
        "int8_training/weight_grad",
        {},
        {},
        tiling | {"steps": steps},
        scratch | {"peaks": Tensor("peaks", (tiling["block"],), "uint32")},
        units=layer.groups * tiling["blocks"] * steps,
        cycles=300 + cycles + (50 if layer.lanes == 4 else 140) * tiling["padded"],
        label="int8_dw",
    )


def _depthwise_weight_grad(layer: Layer, dy: Tensor, finish: int) -> Kernel:
    """Per channel: copy the input to a padded plane, list the nonzero gradients, then sum a few taps at a time."""
    together = max(n for n in range(1, 8) if layer.window.size[1] % n == 0)
    plane = (layer.image[0], *layer.plane)
    scratch = {
        "plane": Tensor("plane", plane, "int16"),
        "places": Tensor("places", (2 + layer.positions,), "uint32"),
        "values": Tensor("values", (layer.positions,), "int16"),
    }
    steps = 2 + layer.window.taps // together
    sum_cycles = layer.positions * (14 + 5 * together) + together * finish
    return Kernel(
        "int8_training/depthwise_weight_grad",
        {},
        {},
        {"together": together, "steps": steps},
        scratch,
        units=dy.shape[3] * steps,
        cycles=300 + max(24 * math.prod(plane), 55 * layer.positions, sum_cycles),
        label="int8_depthwise_dw",
    )
