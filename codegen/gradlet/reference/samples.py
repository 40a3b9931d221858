"""Made-up samples that exercise a model: finite where it takes roots or logarithms, and far from its predictions."""

from __future__ import annotations

import numpy as np

from gradlet.ir import Array, Tensor
from gradlet.ops.effects import Check
from gradlet.ops.losses import Loss
from gradlet.reference.runner import Reference


def draw_sample(reference: Reference, rng: np.random.Generator) -> list[Array]:
    """Inputs, then targets."""
    programs = reference.design.programs
    name = "evaluate" if "evaluate" in programs else "predict"
    graph, arguments = programs[name].graph, programs[name].arguments
    checks = [node.op for node in graph.walk() if isinstance(node.op, Check)]
    limits = [check.allowed.stop for check in checks if check.allowed and check.status != "BAD_LABEL"]
    targets = [np.zeros(tensor.shape, tensor.dtype) for tensor in arguments.targets]
    for positive in (False, True):
        inputs = [_draw_input(tensor, rng, positive, min(limits, default=2)) for tensor in arguments.inputs]
        if all(np.isfinite(array).all() for array in reference.run(name, inputs + targets)):
            break
    losses = [(node, node.op.kind) for node in graph.nodes if isinstance(node.op, Loss)]
    lives = [term.live for term in reference.design.job.terms if term.target]
    for number, (node, kind) in enumerate(losses):
        z, shape = reference.intermediates[node.inputs[0]], targets[number].shape
        if kind == "cross_entropy":
            z = z[..., : lives[number]]
            # The predicted class would give a gradient that is mostly rounding error.
            drawn = (z.argmax(-1) + rng.integers(1, z.shape[-1], z.shape[:-1])) % z.shape[-1]
        elif kind == "soft_cross_entropy":
            drawn = rng.dirichlet(np.ones(z.shape[-1]), z.shape[:-1])
        else:
            drawn = rng.uniform(0, 1, shape)
        targets[number] = np.reshape(drawn, shape).astype(targets[number].dtype)
    return inputs + targets


def _draw_input(tensor: Tensor, rng: np.random.Generator, positive: bool, rows: int) -> Array:
    if tensor.quant:
        limits = np.iinfo(tensor.dtype)
        return rng.integers(limits.min, limits.max + 1, tensor.shape).astype(tensor.dtype)
    if tensor.dtype != "float32":
        return rng.integers(0, 2 if tensor.dtype == "bool" else rows, tensor.shape).astype(tensor.dtype)
    return np.asarray(rng.uniform(0.1, 1, tensor.shape) if positive else rng.normal(0, 1, tensor.shape), np.float32)
