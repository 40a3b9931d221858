"""Schedules, clipping and weight updates."""

from __future__ import annotations

import math

from gradlet.ir import Node, Tensor
from gradlet.kernels.f32.quads import QUAD_HEADERS
from gradlet.kernels.kernel import Kernel, kernel_for
from gradlet.ops.optimizers import (
    LARGEST_TRUST_RATIO,
    ClipGradient,
    Coefficients,
    MovingAverage,
    NormFactor,
    Reciprocal,
    Update,
)
from gradlet.targets.cores import Target


def _log(value: float) -> float:
    """Taken here in double precision: 1 - 0.999^t from a float 0.999 is wrong in its fifth digit."""
    return math.log(value) if value else -100.0


@kernel_for(Coefficients)
def coefficients(node: Node, op: Coefficients, target: Target) -> Kernel:
    optimizer = op.optimizer
    log_betas = [] if optimizer.kind == "sgd" else [_log(optimizer.beta1), _log(optimizer.beta2)]
    params = {"schedule": optimizer.lr, "log_factor": _log(optimizer.lr.factor), "log_betas": log_betas}
    reads = {"step": node.inputs[0], "scale": node.inputs[1]}
    return Kernel("coefficients", reads, {"y": node.output}, params, cycles=700)


@kernel_for(Reciprocal)
def share(node: Node, op: Reciprocal, target: Target) -> Kernel:
    return Kernel("share", {"samples": node.inputs[0]}, {"y": node.output})


@kernel_for(NormFactor)
def norm_factor(node: Node, op: NormFactor, target: Target) -> Kernel:
    return Kernel("norm_factor", {"squares": node.inputs[0]}, {"y": node.output}, {"limit": op.limit}, cycles=80)


@kernel_for(ClipGradient)
def condition(node: Node, op: ClipGradient, target: Target) -> Kernel:
    gradient, squares = node.outputs
    writes = {"g": gradient, "squares": squares}
    return Kernel("condition", {"factor": node.inputs[2]}, writes, {"limit": op.limit}, units=gradient.size, cycles=35)


@kernel_for(MovingAverage)
def blend(node: Node, op: MovingAverage, target: Target) -> Kernel:
    params = {"keep": op.keep, "take": op.take}
    return Kernel("blend", {"x": node.inputs[1]}, {"average": node.output}, params, units=node.output.size, cycles=20)


@kernel_for(Update)
def update(node: Node, op: Update, target: Target) -> Kernel:
    """LAMB goes over the weights twice: first for the moments and norms, then for the step."""
    optimizer, size = op.optimizer, node.output.size
    gradient, factor, rates = node.inputs[-3:]
    names = [*("w", "m", "v")[: 1 + optimizer.moments], *["g"] * op.clears]
    reads = ({} if op.clears else {"g": gradient}) | {"factor": factor, "coefficients": rates}
    writes = dict(zip(names, node.outputs, strict=True))
    params = {"o": optimizer, "clears": op.clears}
    if optimizer.kind == "lamb":
        params |= {"size": size, "largest_ratio": LARGEST_TRUST_RATIO}
        return Kernel("lamb", reads, writes, params, {"norms": Tensor("norms", (3,))}, units=2 * size, cycles=95)
    template, cycles = ("sgd", 18 + 8 * optimizer.moments) if optimizer.kind == "sgd" else ("adam", 70)
    return Kernel(template, reads, writes, params, units=size, cycles=cycles, headers=QUAD_HEADERS)
