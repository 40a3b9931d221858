"""Losses, dropout, checks and counters."""

import numpy as np

from gradlet.ir import Node
from gradlet.kernels.kernel import Kernel, Params, dims, named
from gradlet.ops import LOSSES, Check, Count, CountStep, Loss, LossGrad, RandomDrop, RandomKey, Trace
from gradlet.targets.cores import SMOOTH_HEADERS, InstructionSet


class LossParams(Params):
    op: Loss | LossGrad
    terms: int
    classes: int | None
    takes_labels: bool


def loss(node: Node, op: Loss | LossGrad, isa: InstructionSet) -> Kernel:
    z, kind = node.inputs[0], LOSSES[op.kind]
    width = z.shape[-1] if kind.has_classes else 1
    params = LossParams(op, z.size // width, width if kind.has_classes else None, kind.target == "label")
    reads = named("z target weight", node.inputs)
    writes = {"y": node.output}
    shape = dims(z.size)
    cycles = 200 + 130 * width if kind.activation else 40
    if isinstance(op, Loss):
        return Kernel("generic/loss", reads, writes, params, params.terms, cycles, shape, SMOOTH_HEADERS, label=op.kind)
    label = f"{op.kind}_dx"
    return Kernel(
        "generic/loss_grad",
        reads,
        writes,
        params,
        params.terms,
        cycles,
        shape,
        SMOOTH_HEADERS,
        in_place=(z,),
        label=label,
    )


def random_key(node: Node, op: RandomKey, isa: InstructionSet) -> Kernel:
    return Kernel("generic/random_key", named("seed step sample", node.inputs), {"key": node.output}, cycles=100)


def dropout(node: Node, op: RandomDrop, isa: InstructionSet) -> Kernel:
    x, key = node.inputs
    return Kernel("generic/dropout", {"x": x, "key": key}, {"y": node.output}, op, x.size, 40, in_place=(x,))


class CheckParams(Params):
    allowed: range | None
    limit_bits: int


def check(node: Node, op: Check, isa: InstructionSet) -> Kernel:
    (x,), allowed = node.inputs, op.allowed
    if allowed and x.dtype.startswith("u"):
        allowed = range(allowed.stop)
    label = "outside" if allowed else "not_finite" if op.limit == Check.limit else "beyond"
    params = CheckParams(allowed, int(np.float32(op.limit).view(np.uint32)))
    return Kernel("generic/check", {"x": x}, {}, params, x.size, 20, status=op.status, label=label)


def count(node: Node, op: Count, isa: InstructionSet) -> Kernel:
    return Kernel("generic/count", {}, {"counter": node.output}, op)


def count_step(node: Node, op: CountStep, isa: InstructionSet) -> Kernel:
    return Kernel("generic/count_step", {}, named("step seed", node.outputs), label="count_step")


def trace(node: Node, op: Trace, isa: InstructionSet) -> Kernel:
    """It has no template: the emitter writes a macro in place of this call."""
    return Kernel("trace", {"x": node.inputs[0]}, {}, cycles=0)
