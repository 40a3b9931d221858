"""Comparing the C's tensors with NumPy's, each at its own scale, and telling rounding from a fault."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gradlet.ir import Array
from gradlet.reference.float32 import Float32, noisy_pairs
from gradlet.tools.verify.verdict import Finding, Key, Verdict

OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 2e-5, 1e-4
"""Of the tensor's largest element."""
NARROWED_TOLERANCE = 1e-3
"""For gradients behind a quantised layer, whose kernels round them to 16 bits."""
_UNDERFLOW = 1e-35
"""Some cores flush values below this to zero on the way."""
_QUIET_PAIRS = 2
Tensors = Mapping[Key, Array]
Rerun = Callable[[Float32], Tensors | None]
"""NumPy's results in another arithmetic, or None if it then refuses the sample."""


@dataclass(frozen=True)
class Claim:
    """What the C gave."""

    found: Array
    tolerance: float
    slack: Array | float = 0.0
    """What was lost in reading it, such as a small step in a large weight."""


def largest(array: Array | float) -> float:
    return float(np.abs(array).max(initial=0))


class _Comparison:
    def __init__(self, claim: Claim, expected: Array) -> None:
        self.expected = np.asarray(expected, float).reshape(-1)
        self.scale = largest(self.expected)
        self.errors = np.abs(claim.found.reshape(-1) - self.expected)
        self.strict = claim.tolerance * self.scale + np.reshape(claim.slack, -1) + _UNDERFLOW
        self.rounding = 0.0
        self.jumps: Array | float = 0.0

    @property
    def is_clean(self) -> bool:
        return bool((self.errors <= self.strict + self.rounding).all())

    @property
    def allowed(self) -> Array:
        allowed = self.strict + self.rounding + (0 if self.is_clean else 2 * self.jumps)
        return np.broadcast_to(allowed, self.errors.shape)

    @property
    def passes(self) -> bool:
        return bool((self.errors <= self.allowed).all())

    def widen(self, others: list[Array], is_quiet: bool) -> None:
        """Plain rounding shows in both runs of a pair. A kink shows in one, and excuses only what it moved."""
        moves = [np.nan_to_num(np.abs(other.reshape(-1) - self.expected), posinf=0) for other in others]
        if is_quiet and len(moves) == 2:
            self.rounding = max(self.rounding, 4 * min(map(largest, moves)))
        for move in moves:
            self.jumps = np.maximum(self.jumps, move)


def compare(verdict: Verdict, where: str, claims: Mapping[Key, Claim], expected: Tensors, rerun: Rerun | None) -> None:
    """Where they differ by more than the tolerance, `rerun` gets its chance to show that rounding can do that."""
    with np.errstate(all="ignore"):
        comparisons = {key: _Comparison(claim, expected[key]) for key, claim in claims.items() if claim.found.size}
        doubtful = {key: each for key, each in comparisons.items() if not each.is_clean}
        if rerun and doubtful:
            _explain(doubtful, rerun)
        for key, each in comparisons.items():
            allowed = each.allowed
            worst = int(np.argmax(each.errors / allowed))
            verdict.add(Finding(*key, float(each.errors[worst]), float(allowed[worst]), where))
            if key in doubtful and not each.is_clean:
                verdict.kinks[key] += each.passes
                continue
            verdict.clean.add(key)
            if allowed.max() < each.scale / 10:
                verdict.proven.add(key)


def _explain(doubtful: Mapping[Key, _Comparison], rerun: Rerun) -> None:
    for number, pair in enumerate(noisy_pairs()):
        runs = [run for run in map(rerun, pair) if run is not None]
        for key, each in doubtful.items():
            each.widen([run[key] for run in runs], number < _QUIET_PAIRS)
        if all(each.passes for each in doubtful.values()):
            return
