"""Which of a model's rarer branches the samples have reached: clamps, classes, clipping and a schedule's phases."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from gradlet.integer.forms import is_bytes, stored_bounds
from gradlet.ir import Array, Node
from gradlet.ops import Clip, ClipGradient, Loss, Map, NormFactor

Goal = tuple[str, Hashable]
"""Its kind, and what tells it from the others of that kind."""


class Coverage:
    """Watches NumPy's runs."""

    def __init__(self) -> None:
        self.goals: set[Goal] = set()
        self.reached: set[Goal] = set()

    def __call__(self, node: Node, reads: list[Array], results: tuple[Array, ...]) -> None:
        for kind, side, is_reached in _branches(node, reads, results):
            goal = kind, (node.source if kind != "clipping" else None, side)
            self.goals.add(goal)
            if is_reached:
                self.reached.add(goal)

    def count(self, kind: str) -> tuple[int, int]:
        """How many were reached, and of how many."""
        reached, goals = (sum(each == kind for each, _ in goals) for goals in (self.reached, self.goals))
        return reached, goals

    def lacks(self, kind: str) -> bool:
        reached, goals = self.count(kind)
        return reached < goals


def _branches(node: Node, reads: list[Array], results: tuple[Array, ...]) -> Iterator[tuple[str, str, object]]:
    op = node.op
    if isinstance(op, NormFactor):
        yield "clipping", "norm", results[0].item() < 0.9
    elif isinstance(op, ClipGradient) and op.limit:
        yield "clipping", "value", np.abs(reads[0]).max() * reads[2].item() > 1.1 * op.limit
    elif not node.is_forward or not results:
        return
    elif bounds := (op.bounds if isinstance(op, Clip) else node.epilogue.clamp):
        y = results[0]
        low, high = stored_bounds(node.output, bounds) if node.output.quant else np.array(bounds, np.float32).tolist()
        if math.isfinite(low):
            yield "clamps", "low", (y <= low).any()
        if math.isfinite(high):
            yield "clamps", "high", (y >= high).any()
    elif op == Map("hard_swish"):
        x = node.inputs[0].decode(reads[0])
        yield "clamps", "low", (x < -3).any()
        yield "clamps", "high", (x > 3).any()
    elif op in (Map("maximum"), Map("minimum")):
        a, b = (tensor.decode(stored) for tensor, stored in zip(node.inputs, reads, strict=False))
        yield "clamps", "low", (a < b).any()
        yield "clamps", "high", (a > b).any()
    elif isinstance(op, Loss) and op.kind == "huber":
        distance = np.abs(reads[0].reshape(-1) - reads[1].reshape(-1))
        yield "clamps", "low", (distance < op.delta).any()
        yield "clamps", "high", (distance > op.delta).any()
    elif is_bytes(node.output) and not op.moves_data:
        low, high = stored_bounds(node.output, None)
        yield "saturation", "low", (results[0] == low).any()
        yield "saturation", "high", (results[0] == high).any()
