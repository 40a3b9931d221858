"""The nodes that say how far a sample's features lie from those that were learned."""

import numpy as np

from gradlet.ir import Builder, Source, Tensor, constant
from gradlet.ops import Dense, Discriminant, Groups, Reduce
from gradlet.ops.compose import apply, reshape
from gradlet.select.added import Measured

CENTRE, WHITENING, PROTOTYPES, GAINS, THRESHOLD = (
    f"novelty/{name}" for name in ("centre", "whitening", "prototypes", "gains", "threshold")
)
_UNFITTED = 1e6
"""The score of every sample until something is learned."""
_WIDEST_WHITENING = 128


def add_novelty_variables(measured: Measured, source: Source, groups: Groups) -> None:
    rows = groups.count - groups.has_modes
    measured.add(source, CENTRE, np.zeros((1, groups.size)), "mean", is_solved=True)
    measured.add(source, WHITENING, np.zeros((groups.width, groups.width)), is_solved=True)
    measured.add(source, PROTOTYPES, np.eye(1, groups.size)[None].repeat(rows, 1), "mean", is_solved=True)
    measured.add(source, GAINS, np.full((1, rows), _UNFITTED), is_solved=True)
    measured.add(source, THRESHOLD, [0], "variance", is_solved=True)


def add_novelty(builder: Builder, features: Tensor, groups: Groups, measured: Measured) -> Tensor:
    """The score, of shape [1, 1], as `Discriminant.score` has it. The gains hold the threshold."""
    z = reshape(builder, _whitened(builder, features, measured[CENTRE], measured[WHITENING]), (1, 1, -1))
    distances = _squared_length(builder, apply(builder, "sub", z, measured[PROTOTYPES]))
    score = builder.add(Reduce("min", (1,), True), apply(builder, "mul", distances, measured[GAINS]))
    if groups.has_modes:
        return score
    length = apply(builder, "add", _squared_length(builder, z), groups.size)
    return apply(builder, "mul", score, apply(builder, "rsqrt", length))


def add_misfit(builder: Builder, features: Tensor, factory: Discriminant) -> Tensor:
    """One less the cosine to the nearest of the factory's classes."""
    whitening, prototypes = factory.whitening, factory.prototypes
    if factory.groups.width <= _WIDEST_WHITENING:
        z = _whitened(builder, features, constant(factory.centre[None]), constant(whitening, "factory's whitening"))
    else:
        # The whole matrix would take more flash than the model.
        factor = np.linalg.inv(whitening)
        gains = np.tile(1 / np.linalg.norm(factor, axis=1), factory.groups.columns)
        prototypes = (prototypes.reshape(-1, len(factor)) @ factor.T).reshape(prototypes.shape) * gains
        z = apply(builder, "mul", apply(builder, "sub", features, constant(factory.centre)), constant(gains))
    z = reshape(builder, z, (1, -1))
    directions = constant(prototypes / (np.linalg.norm(prototypes, axis=1, keepdims=True) + 1e-30), "factory's classes")
    nearest = builder.add(Reduce("max", (1,)), builder.add(Dense(), z, directions))
    shortness = apply(builder, "rsqrt", apply(builder, "add", _squared_length(builder, z), 1e-12))
    return apply(builder, "sub", 1, apply(builder, "mul", nearest, shortness))


def _whitened(builder: Builder, features: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    centred = apply(builder, "sub", features, centre)
    if features.size > whitening.shape[0]:
        centred = reshape(builder, centred, (1, -1, whitening.shape[0]))
    return builder.add(Dense(), centred, whitening)


def _squared_length(builder: Builder, x: Tensor) -> Tensor:
    return builder.add(Reduce("sum", (x.rank - 1,)), apply(builder, "square", x))
