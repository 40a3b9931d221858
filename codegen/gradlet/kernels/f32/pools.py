"""Float pools. Average pools with a single divisor are products, and are with the convolutions."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gradlet.ir import Node, Shape
from gradlet.kernels.f32.quads import LANES, QUAD_HEADERS, finish_cycles
from gradlet.kernels.kernel import USUAL_STEPS, Kernel, kernel_for
from gradlet.ops.pool import AveragePool, AveragePoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndex
from gradlet.ops.window import NO_PADDING, Window
from gradlet.targets.cores import Target

_MOST_UNROLLED_TAPS = 4


def geometry(window: Window, image: Shape, result: Shape) -> dict[str, Any]:
    """`image` is what the window slides over, and `result` has a position for each place that it stops."""
    return asdict(window) | {"image": image, "result": result}


@kernel_for(MaxPool, MaxPoolIndex, priority=1, epilogue=USUAL_STEPS)
def max_pool(node: Node, op: MaxPool | MaxPoolIndex, target: Target) -> Kernel | None:
    (x,), y, window = node.inputs, node.output, op.window
    if y.dtype == "int32" or window.dilation != (1, 1) or node.epilogue.gate:
        return None
    is_index, channels = isinstance(op, MaxPoolIndex), y.shape[3]
    is_unrolled = window.padding == NO_PADDING and window.taps <= _MOST_UNROLLED_TAPS
    loops = 0 if is_unrolled else -(-channels // LANES) * (10 * window.taps + 15 * window.size[0] + 30) + 30
    return Kernel(
        "f32/max_pool",
        {"x": x},
        {"y": y},
        geometry(window, x.shape, y.shape) | {"is_index": is_index, "is_unrolled": is_unrolled},
        units=y.size // channels,
        cycles=channels * ((8 + 2 * is_index) * window.taps + finish_cycles(node)) + loops + 60,
        label="max_pool_index" if is_index else "max_pool",
        headers=QUAD_HEADERS,
    )


@kernel_for(MaxPoolGrad, epilogue=USUAL_STEPS)
def max_pool_grad(node: Node, op: MaxPoolGrad, target: Target) -> Kernel | None:
    """It visits only the maxima, so it cannot clamp or gate what it adds onto."""
    (dy, indices), y, epilogue = node.inputs, node.output, node.epilogue
    if epilogue.clamp or (epilogue.onto and epilogue.gate):
        return None
    channels = dy.shape[3]
    cycles = channels * (35 + finish_cycles(node)) + 60
    share = cycles // (5 * LANES) * LANES
    clearing = 0 if epilogue.onto else -(-y.size // share)
    overlaps = any(span > stride for span, stride in zip(op.window.span, op.window.stride, strict=True))
    params = {"clearing": clearing, "share": share, "elements": y.size, "overlaps": overlaps}
    return Kernel(
        "f32/max_pool_grad",
        {"dy": dy, "indices": indices},
        {"y": y},
        geometry(op.window, y.shape, dy.shape) | params,
        units=clearing + dy.size // channels,
        cycles=cycles,
        label="max_pool_dx",
        headers=QUAD_HEADERS,
    )


@kernel_for(MaxPool, MaxPoolIndex, AveragePool, epilogue=USUAL_STEPS)
def plain_pool(node: Node, op: MaxPool | MaxPoolIndex | AveragePool, target: Target) -> Kernel:
    """Any window and any epilogue, an element at a time."""
    (x,), y = node.inputs, node.output
    kind = {MaxPool: "max_pool", MaxPoolIndex: "max_pool_index", AveragePool: "average_pool"}[type(op)]
    params = geometry(op.window, x.shape, y.shape) | {"kind": kind, "counted": getattr(op, "counted", None)}
    return Kernel("plain/pool", {"x": x}, {"y": y}, params, units=y.size, cycles=150 + 45 * op.window.taps, label=kind)


@kernel_for(AveragePoolGrad, epilogue=USUAL_STEPS)
def plain_average_pool_grad(node: Node, op: AveragePoolGrad, target: Target) -> Kernel:
    (dy,), y = node.inputs, node.output
    params = geometry(op.window, op.to, dy.shape) | {"counted": op.counted}
    cycles = 100 + op.window.taps * (40 + 10 * sum(op.window.size))
    return Kernel("plain/pool_grad", {"dy": dy}, {"y": y}, params, units=y.size, cycles=cycles, label="average_pool_dx")
