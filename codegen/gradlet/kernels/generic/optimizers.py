"""Schedules, clipping and weight updates."""

import math

import numpy as np

from gradlet.ir import Node, Tensor, constant
from gradlet.kernels.kernel import Kernel, Params
from gradlet.ops import Schedule, StoreRounded, optimizers
from gradlet.targets.cores import QUAD_HEADERS, SMOOTH_HEADERS, InstructionSet


class CoefficientsParams(Params):
    schedule: Schedule
    log_factor: float
    log_betas: list[float]


def _log(value: float) -> float:
    """Taken here in double precision: 1 - 0.999^t from a float 0.999 is wrong in its fifth digit."""
    return math.log(value) if value else -100.0


def coefficients(node: Node, op: optimizers.Coefficients, isa: InstructionSet) -> Kernel:
    optimizer, (step, scale) = op.optimizer, node.inputs
    log_betas = [] if optimizer.kind == "sgd" else [_log(optimizer.beta1), _log(optimizer.beta2)]
    params = CoefficientsParams(optimizer.lr, _log(optimizer.lr.factor), log_betas)
    return Kernel(
        "generic/coefficients",
        {"step": step, "scale": scale},
        {"y": node.output},
        params,
        cycles=700,
        headers=SMOOTH_HEADERS,
    )


def reciprocal(node: Node, op: optimizers.Reciprocal, isa: InstructionSet) -> Kernel:
    return Kernel("generic/reciprocal", {"samples": node.inputs[0]}, {"y": node.output})


def norm_factor(node: Node, op: optimizers.NormFactor, isa: InstructionSet) -> Kernel:
    return Kernel("generic/norm_factor", {"squares": node.inputs[0]}, {"y": node.output}, op, cycles=80)


def clip_gradient(node: Node, op: optimizers.ClipGradient, isa: InstructionSet) -> Kernel:
    g, squares = node.outputs
    return Kernel("generic/clip_gradient", {"factor": node.inputs[2]}, {"g": g, "squares": squares}, op, g.size, 35)


def clear_pruned(node: Node, op: optimizers.ClearPruned, isa: InstructionSet) -> Kernel:
    return Kernel("generic/clear_pruned", {"pruned": node.inputs[1]}, {"g": node.output}, op, node.output.size, 20)


def moving_average(node: Node, op: optimizers.MovingAverage, isa: InstructionSet) -> Kernel:
    return Kernel("generic/moving_average", {"x": node.inputs[1]}, {"average": node.output}, op, node.output.size, 20)


class UpdateParams(Params):
    optimizer: optimizers.Optimizer
    clears: bool
    size: int | None
    """Only LAMB needs it, so the others serve weights of any size."""
    largest_ratio: float = optimizers.LARGEST_TRUST_RATIO


def rounding_constants(rounding: StoreRounded, *identity: int) -> dict[str, Tensor]:
    """What differs between weights of one shape, and so is passed to their shared kernel."""
    numbers = constant(np.array([rounding.salt, *identity], np.uint32), "identity")
    return {"step_sizes": constant(rounding.quant.scales, "scales"), "identity": numbers}


def update(node: Node, op: optimizers.Update, isa: InstructionSet) -> Kernel | None:
    """LAMB goes over the weights twice: first for the moments and norms, then for the step."""
    optimizer, size, rounding = op.optimizer, node.output.size, node.epilogue.find(StoreRounded)
    if not rounding and any(x.quant for x in node.inputs):
        return None
    gradient, factor, rates = node.inputs[-3:]
    reads = {"factor": factor, "coefficients": rates}
    writes = dict(zip("wmv", node.outputs, strict=False))
    if op.clears:
        writes = dict(zip("wmv", node.outputs[:-1], strict=False), g=node.outputs[-1])
    else:
        reads = {"g": gradient} | reads
    is_lamb = optimizer.kind == "lamb"
    cycles = {"sgd": 18 + 8 * optimizer.moments, "lamb": 120}.get(optimizer.kind, 80)
    headers: tuple[str, ...] = () if is_lamb else QUAD_HEADERS
    if rounding:
        reads |= rounding_constants(rounding)
        cycles = 200 if optimizer.kind == "sgd" else 280
        headers = ("gradlet_rounding.h",)
    return Kernel(
        "generic/update",
        reads,
        writes,
        UpdateParams(optimizer, op.clears, size if is_lamb else None),
        units=2 * size if is_lamb else size,
        cycles=cycles,
        headers=headers,
        scratch={"norms": Tensor("norms", (3,))} if is_lamb else {},
        status="DIVERGED",
        label=optimizer.kind,
    )
