"""Dense layers on a single row, where each weight is used once and a product's tiles have nothing to share."""

from __future__ import annotations

from gradlet.ir import Node
from gradlet.kernels.f32.quads import LANES, QUAD_HEADERS, finish_cycles, reach
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.ops.linear import Dense, DenseWeightGrad
from gradlet.targets.cores import Target

_SHORTEST_DOT = 16
"""Below this, adding up the lanes costs more than they save."""
_TALLEST_BAND = 64


@kernel_for(Dense, priority=2, epilogue=USUAL_STEPS)
def dot(node: Node, op: Dense, target: Target) -> Kernel | None:
    rows, depth = node.inputs[1].shape
    if node.output.size != rows or depth < _SHORTEST_DOT or node.epilogue.tensors or not target.fpu:
        return None
    height = min(rows, LANES)
    unroll = (4 if depth >= 64 and rows * depth >= 4096 else 2) * (1 + (target.helium and depth >= 32))
    params = {
        "rows": rows,
        "depth": depth,
        "height": height,
        "unroll": unroll,
        "together": 1 if target.helium else 2,
        "per_pointer": (reach(target.helium) - LANES * unroll) // depth + 1,
        "bias": len(node.inputs) > 2,
    }
    trips = depth // (LANES * unroll)
    return Kernel(
        "f32/dot",
        dict(zip(("x", "w", "bias"), node.inputs, strict=False)),
        {"y": node.output},
        params,
        units=-(-rows // height),
        cycles=depth * (13 * height + 5) // 4 + trips * (height + 6) + height * (12 + finish_cycles(node)) + 30,
        label="dense",
        headers=QUAD_HEADERS,
    )


@kernel_for(DenseWeightGrad, priority=2, epilogue=USUAL_STEPS)
def outer(node: Node, op: DenseWeightGrad, target: Target) -> Kernel | None:
    (x, dy), (rows, columns) = node.inputs, node.output.shape
    if dy.size != rows or node.epilogue.gate or node.epilogue.clamp:
        return None
    # A narrower band at the end doubles the code, which is long without Helium.
    widths = [min(LANES * quads, columns) for quads in (range(6 + target.helium, 2, -1) if target.fpu else (1,))]
    width = min(widths, key=lambda each: -(-columns // each) * (1.4 if columns % each and not target.helium else 1))
    bands, across = -(-rows // _TALLEST_BAND), -(-columns // width)
    height = -(-rows // bands)
    return Kernel(
        "f32/outer",
        {"x": x, "dy": dy},
        {"y": node.output},
        {"rows": rows, "columns": columns, "height": height, "width": width, "across": across},
        units=-(-rows // height) * across,
        cycles=height * (5 * width + (14 if node.epilogue.onto else 8)) + 4 * width + 40,
        label="dense_dw",
        headers=QUAD_HEADERS,
    )
