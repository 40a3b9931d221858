"""What a flush makes of the running statistics, in NumPy, and the form in which the C's results are compared."""

from collections.abc import Sequence

import numpy as np

from gradlet.ir import Array, Tensor
from gradlet.ops.least_squares import unpacked_factor
from gradlet.reference.float32 import ULP, Float32, Refused
from gradlet.reference.runner import Reference
from gradlet.select.novelty import CENTRE, PROTOTYPES, WHITENING
from gradlet.tools.library import Status
from gradlet.tools.verify.compare import GRADIENT_TOLERANCE, Claim, largest
from gradlet.tools.verify.verdict import Key

SOLVED_TOLERANCE = 1e-3
"""A solver magnifies its own rounding by the covariance's condition, which shrinkage bounds."""


def flush_statistics(reference: Reference, arithmetic: Float32) -> Status:
    """As NAME_flush in templates/model.c.j2."""

    def counted(name: str) -> bool:
        return name in reference.state.statistics and bool(reference.values[reference.state.statistics[name]].any())

    has_begun = reference.values[reference.state.step].any() or counted("observations")
    due = {"recalibrate": counted("unapplied"), "solve": counted("unsolved") or not has_begun, "set_threshold": True}
    try:
        for program, is_due in due.items():
            if is_due and program in reference.design.programs:
                values = reference.values
                reference.run(program, (), arithmetic)
                reference.history += ((program, (), values),) * (program == "recalibrate")
    except Refused as refusal:
        return Status[refusal.status]
    return Status.OK


def replayed(reference: Reference, arithmetic: Float32) -> tuple[Status, Reference]:
    """A flush of the statistics that its samples would have given in another arithmetic."""
    other, statistics = reference.copy(), dict[Tensor, Array]()
    for program, arrays, values in reference.history:
        other.values = {**values, **statistics}
        try:
            other.run(program, arrays, arithmetic)
        except Refused:
            continue
        statistics = {tensor: other.values[tensor] for tensor in other.state.statistics.values()}
    other.values = reference.values | statistics
    return flush_statistics(other, arithmetic), other


def measures(reference: Reference, weights: Sequence[Array], names: Sequence[str]) -> dict[Key, Claim]:
    """Least squares are judged by the values that they fit, since like features leave the weights themselves open."""
    state, claims = reference.state, {}
    for name, slots, array in zip(names, state.slots, weights, strict=True):
        if not slots.variable.optimizer:
            claims["updates", name] = Claim(array, SOLVED_TOLERANCE if slots.variable.is_solved else GRADIENT_TOLERANCE)
    if PROTOTYPES in names:
        # A prototype is a whitened difference from the centre. That of a single mode is zero, but for rounding.
        centre, whitening, prototypes = (weights[names.index(name)] for name in (CENTRE, WHITENING, PROTOTYPES))
        noise = 16 * ULP * largest(centre) * largest(np.abs(whitening).sum(-1))
        claims["updates", PROTOTYPES] = Claim(prototypes, SOLVED_TOLERANCE, noise)
    if "factor" in state.statistics:
        origin, means, packed = (reference.values[state.statistics[name]] for name in ("origin", "means", "factor"))
        weight, bias = weights[0].reshape(weights[1].size, -1), weights[1].reshape(-1)
        size = weight.shape[1]
        factor, centre = unpacked_factor(packed, size, origin.size)[:, :size], (origin + means)[:size]
        for name, rows, offset in ((names[0], factor, 0), (names[1], centre[None], bias)):
            slack = 16 * ULP * np.abs(rows) @ np.abs(weight.T)
            claims["updates", name] = Claim(rows @ weight.T + offset, SOLVED_TOLERANCE, slack)
    return claims
