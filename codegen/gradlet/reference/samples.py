"""Made-up samples that exercise a model: finite where it takes roots or logarithms, and far from its predictions."""

import numpy as np

from gradlet.ir import Array, Tensor
from gradlet.ops import Check, Loss
from gradlet.reference.runner import Reference
from gradlet.train.programs import Design


def index_limit(design: Design) -> int:
    """A plain integer input is safe below this, since it may be an index into any table."""
    graph = design.programs.get("evaluate", design.programs["predict"]).graph
    checks = (node.op for node in graph.walk() if isinstance(node.op, Check))
    return min((check.allowed.stop for check in checks if check.allowed and check.status != "BAD_LABEL"), default=2)


def integer_range(tensor: Tensor, design: Design) -> range:
    """The values that a made-up input of integers may hold."""
    if tensor.dtype == "bool":
        return range(2)
    limits = np.iinfo(tensor.dtype)
    return range(limits.min, limits.max + 1) if tensor.quant else range(min(index_limit(design), limits.max))


def draw_sample(reference: Reference, rng: np.random.Generator) -> list[Array]:
    """Inputs, then targets."""
    design = reference.design
    name = "evaluate" if "evaluate" in design.programs else "predict"
    graph, arguments = design.programs[name].graph, design.programs[name].arguments
    targets = [np.zeros(tensor.shape, tensor.dtype) for tensor in arguments.targets]
    for positive in (False, True):
        inputs = [_draw_input(tensor, design, rng, positive) for tensor in arguments.inputs]
        is_finite = all(np.isfinite(array).all() for array in reference.run(name, inputs + targets))
        values = reference.intermediates
        guards = ((node.op, values.get(node.inputs[0])) for node in graph.nodes if isinstance(node.op, Check))
        if is_finite and not any(x is not None and check.refuses(x) for check, x in guards):
            break
    losses = [node for node in graph.nodes if isinstance(node.op, Loss)]
    terms = [term for term in design.job.terms if term.target]
    for number, (node, term) in enumerate(zip(losses, terms, strict=True)):
        z, shape = reference.intermediates[node.inputs[0]], targets[number].shape
        if term.kind.target == "label":
            z = z[..., : term.live]
            # The predicted class would give a gradient that is mostly rounding error.
            drawn = (z.argmax(-1) + rng.integers(1, z.shape[-1], z.shape[:-1])) % z.shape[-1]
        elif term.kind.target == "distribution":
            drawn = rng.dirichlet(np.ones(z.shape[-1]), z.shape[:-1])
        else:
            drawn = rng.uniform(0, 1, shape)
        targets[number] = np.reshape(drawn, shape).astype(targets[number].dtype)
    return inputs + targets


def _draw_input(tensor: Tensor, design: Design, rng: np.random.Generator, positive: bool) -> Array:
    if tensor.dtype != "float32":
        values = integer_range(tensor, design)
        return rng.integers(values.start, values.stop, tensor.shape).astype(tensor.dtype)
    return np.asarray(rng.uniform(0.1, 1, tensor.shape) if positive else rng.normal(0, 1, tensor.shape), np.float32)
