"""The backward pass of quantised layers, in integers.

Gradients are float between kernels. A kernel scales a block of them to fill 16 bits or more, multiplies by the int8
weights or activations where those lie, and scales the sums back. Channels whose gradient is zero cost only a look.
"""

from __future__ import annotations

from dataclasses import replace

from gradlet.integer.forms import is_bytes
from gradlet.ir import AddOnto, Node, Op, Tensor
from gradlet.kernels.int8.backward import (
    HEADERS,
    STACK,
    STORE_CYCLES,
    Geometry,
    pieces,
    share,
    takes_input_grad,
    weight_operands,
)
from gradlet.kernels.int8.depthwise_gradients import depthwise_weight_grad
from gradlet.kernels.int8.updates import rounding_constants, rounding_params
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.ops.conv import ConvTranspose, ConvWeightGrad, DepthwiseWeightGrad
from gradlet.ops.linear import DenseInputGrad, DenseWeightGrad
from gradlet.ops.rounding import StoreRounded
from gradlet.targets.cores import Target

_BLOCK_ROWS = 16
"""Rows that share one widening of the int8 operand, which then costs under a sixth of a cycle per MAC."""
_SMALL_SCRATCH = 4096
_CHUNK = 8
"""Terms that gradlet_tile takes at a time."""
_DESCENT_CYCLES = 130


def _block_rows(rows: int, terms: int, room: int) -> int:
    """An even number that divides `rows` about evenly, and whose int16 copy fits in about `room` bytes."""
    most = min(max(max(room, _SMALL_SCRATCH) // (2 * terms) // 2 * 2, 2), _BLOCK_ROWS)
    return 2 * pieces(pieces(rows, pieces(rows, most)), 2)


def _tiling(rows: int, terms: int, room: int, finish: int) -> tuple[dict[str, int], dict[str, Tensor], int]:
    """Params, scratch, and the cycles of a unit's tiles."""
    padded = _CHUNK * pieces(terms, _CHUNK)
    block, tile_cycles = _block_rows(rows, padded, room), 110 + 9 * padded + 8 * finish
    tile_cycles += 160 * pieces(padded, 256) * (padded > 256)
    span = 2 * share(block // 2, tile_cycles)
    params = {"block": block, "blocks": pieces(rows, block), "span": span, "spans": pieces(block, span)}
    scratch = {"rows": Tensor("rows", (block, padded), "int16"), "panel": Tensor("panel", (4, padded), "int16")}
    return params | {"padded": padded}, scratch, span // 2 * tile_cycles


@kernel_for(DenseInputGrad, ConvTranspose, priority=5, epilogue=USUAL_STEPS, quantized=True)
def input_grad(node: Node, op: Op, target: Target) -> Kernel | None:
    """Per block of positions: find the live channels, narrow their gradients, then multiply 4 columns at a time.

    Overlapping windows add into the output, so there its rows are cleared first and gated last.
    """
    if not takes_input_grad(node, depthwise=False):
        return None
    (dy, weight), y = node.inputs, node.output
    layer, (reads, params) = Geometry.of(op, y.shape, dy.shape), weight_operands(weight)
    finish = STORE_CYCLES if layer.is_pointwise else 25 if layer.lanes == 4 else 75
    tiling, scratch, cycles = _tiling(layer.positions, layer.width, dy.nbytes // 2, finish)
    cycles += 150 + (12 if layer.columns % 4 == 0 and not params["zero_point"] else 36) * tiling["padded"]
    scan_cycles, narrow_cycles = 75 + 8 * tiling["block"], 130 + 17 * tiling["padded"]
    scanned, narrowed = share(layer.width, scan_cycles, cycles), share(tiling["block"], narrow_cycles, cycles)
    scans, narrows = pieces(layer.width, scanned), pieces(tiling["block"], narrowed)
    steps = scans + narrows + pieces(layer.columns, 4) * tiling["spans"]
    sweep = share(y.size, STORE_CYCLES, cycles)
    sweeps = 0 if layer.is_pointwise else pieces(y.size, sweep)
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
        stack=STACK,
        label="int8_dx",
        headers=HEADERS,
    )


@kernel_for(
    DenseWeightGrad, ConvWeightGrad, DepthwiseWeightGrad, priority=5, epilogue=(AddOnto, StoreRounded), quantized=True
)
def weight_grad(node: Node, op: Op, target: Target) -> Kernel | None:
    """With a rounding store, each element goes straight into its weight."""
    (x, dy), rounding = node.inputs, node.epilogue.find(StoreRounded)
    if not is_bytes(x) or dy.quant:
        return None
    kernel = _weight_grad(op, x, dy, node.output, _DESCENT_CYCLES if rounding else STORE_CYCLES, target)
    if not rounding:
        return kernel
    reads = rounding_constants(rounding, rounding.offset)
    params = {**kernel.params, "r": rounding_params(node.output, rounding)}
    label, headers = f"{kernel.label}_sgd", ("gradlet.h", "gradlet_tensors.h", *kernel.headers)
    return replace(
        kernel, reads={**kernel.reads, **reads}, params=params, status="DIVERGED", label=label, headers=headers
    )


def _weight_grad(op: Op, x: Tensor, dy: Tensor, y: Tensor, finish: int, target: Target) -> Kernel:
    assert x.quant
    if isinstance(op, DepthwiseWeightGrad):
        layer = Geometry(op.window, x.shape, dy.shape)
        kernel = depthwise_weight_grad(layer, x, finish, target)
    else:
        layer = Geometry.of(op, x.shape, dy.shape)
        make = _outer_product if layer.is_pointwise and layer.positions == 1 else _tiled_weight_grad
        kernel = make(layer, dy, finish)
    params = {"layer": layer, "x_scale": x.quant.scales[0], "zero_point": x.quant.zero_points[0], "r": None}
    return replace(
        kernel,
        reads={"x": x, "dy": dy},
        writes={"y": y},
        params={**kernel.params, **params},
        stack=STACK,
        headers=(*HEADERS, *kernel.headers),
    )


def _outer_product(layer: Geometry, dy: Tensor, finish: int) -> Kernel:
    span = share(layer.depth, finish + 10)
    params = {"span": span, "spans": pieces(layer.depth, span)}
    units, cycles = dy.size * params["spans"], 200 + span * (finish + 10)
    return Kernel("int8_training/outer_product", {}, {}, params, units=units, cycles=cycles, label="int8_outer")


def _tiled_weight_grad(layer: Geometry, dy: Tensor, finish: int) -> Kernel:
    """Per block of output channels: narrow each over all positions, then multiply 4 columns at a time."""
    tiling, scratch, cycles = _tiling(layer.width, layer.positions, dy.nbytes // 4, finish)
    steps = tiling["block"] + pieces(layer.columns, 4) * tiling["spans"]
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
