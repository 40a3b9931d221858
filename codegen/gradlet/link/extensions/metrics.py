"""Mean loss, accuracy and mean absolute error, accumulated in a struct that the caller owns."""

import math
from dataclasses import dataclass
from typing import Self

from gradlet.ir import Tensor
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.ops import LossKind, Transpose
from gradlet.select.losses import LossTerm
from gradlet.train.programs import Design


@dataclass(frozen=True)
class Scored:
    """An output and its target. Class j of row i is element (i / spacing * classes + j) * spacing + i % spacing."""

    loss: int
    kind: LossKind
    output: Tensor
    target: Tensor
    classes: int
    spacing: int
    threshold: float


class RunningMetrics(Extension):
    template = "metrics"
    scored: list[Scored]

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads() if "evaluate" in design.programs else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        arguments = design.programs["evaluate"].arguments
        targets = {tensor.name: tensor for tensor in arguments.targets}
        scored = []
        for number, term in enumerate(design.job.terms):
            if term.target and term.output is not None:
                output, target = arguments.outputs[term.output], targets[term.target.name]
                classes, threshold = term.target.classes or 1, 0.5 if term.is_squashed else 0.0
                scored.append(Scored(number, term.kind, output, target, classes, class_spacing(term), threshold))
        return cls(scored)


def class_spacing(term: LossTerm) -> int:
    """How far apart an output holds the classes of one row: more than 1 where its softmax is not on the last axis."""
    spacing = 1
    for node in term.path:
        if isinstance(node.op, Transpose):
            later = node.output.shape[node.op.order.index(len(node.op.order) - 1) + 1 :]
            spacing = math.prod(later)
    return spacing
