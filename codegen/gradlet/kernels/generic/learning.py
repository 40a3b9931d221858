"""Losses, dropout, checks and counters."""

from __future__ import annotations

from gradlet.ir import Node
from gradlet.kernels.kernel import Kernel, kernel_for
from gradlet.ops.effects import Check, Count, Trace
from gradlet.ops.losses import LOSSES, Loss, LossGrad
from gradlet.ops.random import RandomDrop, RandomKey
from gradlet.targets.cores import Target


@kernel_for(Loss, LossGrad)
def loss(node: Node, op: Loss | LossGrad, target: Target) -> Kernel:
    z = node.inputs[0]
    width = z.shape[-1] if LOSSES[op.kind].has_classes else 1
    rows, is_gradient = z.size // width, isinstance(op, LossGrad)
    return Kernel(
        "loss_grad" if is_gradient else "loss",
        dict(zip(("z", "target", "weight"), node.inputs, strict=False)),
        {"y": node.output},
        {"kind": op.kind, "delta": op.delta, "width": width, "rows": rows},
        in_place=(z,) if is_gradient else (),
        units=rows,
        cycles=200 + 130 * width if LOSSES[op.kind].activation else 40,
        label=op.kind + "_grad" * is_gradient,
    )


@kernel_for(RandomKey)
def random_key(node: Node, op: RandomKey, target: Target) -> Kernel:
    reads = dict(zip(("seed", "step", "sample"), node.inputs, strict=True))
    return Kernel("random_key", reads, {"key": node.output}, cycles=100)


@kernel_for(RandomDrop)
def dropout(node: Node, op: RandomDrop, target: Target) -> Kernel:
    x, key = node.inputs
    params = {"stream": op.salt, "threshold": op.threshold, "gain": 1 / (1 - op.rate)}
    return Kernel("dropout", {"x": x, "key": key}, {"y": node.output}, params, in_place=(x,), units=x.size, cycles=40)


@kernel_for(Check)
def check(node: Node, op: Check, target: Target) -> Kernel:
    (x,) = node.inputs
    is_unsigned = x.dtype.startswith("u")
    params = {"allowed": op.allowed and (op.allowed.start * (not is_unsigned), op.allowed.stop)}
    label = "outside" if op.allowed else "not_finite"
    return Kernel("check", {"x": x}, {}, params, units=x.size, cycles=20, status=op.status, label=label)


@kernel_for(Count)
def count(node: Node, op: Count, target: Target) -> Kernel:
    return Kernel("count", {}, {"counter": node.output}, {"amount": op.amount})


@kernel_for(Trace, quantized=True)
def trace(node: Node, op: Trace, target: Target) -> Kernel:
    """The emitter writes a macro in place of this call."""
    return Kernel("trace", {"x": node.inputs[0]}, {}, cycles=0)
