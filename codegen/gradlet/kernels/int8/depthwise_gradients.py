"""The backward pass of quantised depthwise layers, through a padded plane: of one channel in integers, skipping zero
gradients, or on Helium of four channels in floats."""

from __future__ import annotations

import math

from gradlet.ir import Node, Tensor
from gradlet.kernels.f32.quads import LANES, QUAD_HEADERS, has_gate_of_bits
from gradlet.kernels.int8.backward import (
    HEADERS,
    STACK,
    STORE_CYCLES,
    UNIT_CYCLES,
    Geometry,
    pieces,
    share,
    takes_input_grad,
    weight_operands,
)
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.ops.conv import DepthwiseInputGrad
from gradlet.targets.cores import Target

_QUAD_HEADERS = (*QUAD_HEADERS, "gradlet_gradients_quad.h")
_LONGEST_UNROLLED_ROW = 12


def _fits_quads(layer: Geometry, coded: Tensor, target: Target) -> bool:
    """With only four channels, the plane would be as large as the gradient."""
    channels = layer.image[3]
    is_regular = channels == layer.result[3] and channels % LANES == 0 and channels > LANES
    return target.helium and is_regular and coded.dtype == "int8"


@kernel_for(DepthwiseInputGrad, priority=5, epilogue=USUAL_STEPS, quantized=True)
def depthwise_input_grad(node: Node, op: DepthwiseInputGrad, target: Target) -> Kernel | None:
    """Clears the plane, spreads each gradient over it, and copies it out, even over `dy`."""
    if not takes_input_grad(node, depthwise=True):
        return None
    (dy, weight), y = node.inputs, node.output
    layer, (reads, params) = Geometry(op.window, y.shape, dy.shape), weight_operands(weight)
    multiplier, taps, (rows, columns) = dy.shape[3] // y.shape[3], op.window.taps, op.window.size
    run = columns if columns <= _LONGEST_UNROLLED_ROW else 1
    on_quads = _fits_quads(layer, weight, target) and (has_gate_of_bits(node) or not node.epilogue.gate)
    if on_quads:
        scratch = {"plane": Tensor("plane", (*layer.plane, LANES)), "taps": Tensor("taps", (taps, LANES))}
        start_cycles, tap_cycles = 20 * taps + y.shape[1] * (20 + 6 * y.shape[2]), 10
    else:
        scratch = {"plane": Tensor("plane", layer.plane, "uint32"), "peak": Tensor("peak", (1,), "uint32")}
        start_cycles, tap_cycles = multiplier * (60 + 10 * dy.shape[1] * dy.shape[2]), 5
        start_cycles += y.shape[1] * (40 + 2 * y.shape[2])
        params["largest"] = min((2**31 - 1) // (255 * taps * multiplier) - 1, 1 << 20)
        params["unrolled"] = max(n for n in range(1, 5) if y.shape[2] % n == 0)
    spread_cycles = multiplier * (40 + dy.shape[2] * (35 + 10 * taps // run + tap_cycles * taps))
    copy_cycles = 20 + y.shape[2] * STORE_CYCLES
    spread, copy = share(dy.shape[1], spread_cycles), share(y.shape[1], copy_cycles)
    spreads, copies = pieces(dy.shape[1], spread), pieces(y.shape[1], copy)
    phases = start_cycles, spread * spread_cycles, copy * copy_cycles
    steps = 1 if spreads == copies == 1 and sum(phases) <= UNIT_CYCLES else 1 + spreads + copies
    params |= {"layer": layer, "run": run, "spread": spread, "spreads": spreads, "copy": copy, "steps": steps}
    params["trims"] = op.window.dilation[0] == 1 and 4 * max(op.window.padding[0]) >= y.shape[1] and rows > 3
    return Kernel(
        "int8_training/depthwise_input_grad" + "_quads" * on_quads,
        {"dy": dy} | reads,
        {"y": y},
        params,
        scratch,
        in_place=(dy,) if dy.shape == y.shape else (),
        units=y.shape[0] * y.shape[3] // (LANES if on_quads else 1) * steps,
        cycles=200 + (sum(phases) if steps == 1 else max(phases)),
        stack=STACK,
        label="int8_depthwise_dx",
        headers=_QUAD_HEADERS if on_quads else HEADERS,
    )


def depthwise_weight_grad(layer: Geometry, x: Tensor, finish: int, target: Target) -> Kernel:
    """Copies the input to the plane, lists the nonzero gradients, and sums a few taps at a time. The caller adds the
    operands, and `finish` is its cycles for each result."""
    on_quads, plane = _fits_quads(layer, x, target), (layer.image[0], *layer.plane)
    together = max(n for n in range(1, 6 if on_quads else 8) if layer.window.size[1] % n == 0)
    lanes, steps = LANES if on_quads else 1, 2 - on_quads + layer.window.taps // together
    scratch = {
        "plane": Tensor("plane", plane, "int16"),
        "places": Tensor("places", (2 + layer.positions,), "uint32"),
        "values": Tensor("values", (layer.positions,), "int16"),
    }
    sum_cycles = layer.positions * (14 + 5 * together) + lanes * together * finish
    return Kernel(
        "int8_training/depthwise_weight_grad" + "_quads" * on_quads,
        {},
        {},
        {"together": together, "steps": steps},
        {"plane": Tensor("plane", (*plane, LANES))} if on_quads else scratch,
        units=layer.result[3] // lanes * steps,
        cycles=300 + max(24 * math.prod(plane), 55 * layer.positions, sum_cycles),
        label="int8_depthwise_dw",
        headers=_QUAD_HEADERS * on_quads,
    )
