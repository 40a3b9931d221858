"""Mean loss, accuracy and mean absolute error, accumulated in a struct that the caller owns."""

from dataclasses import dataclass
from typing import Self

from gradlet.ir import Tensor
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.ops import LossKind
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
        return cls(scored_outputs(design))


def scored_outputs(design: Design) -> list[Scored]:
    """Of the losses that compare an output with a target."""
    arguments = design.programs["evaluate"].arguments
    targets = {tensor.name: tensor for tensor in arguments.targets}
    scored = []
    for number, term in enumerate(design.job.terms):
        if term.target and term.output is not None:
            output, target = arguments.outputs[term.output], targets[term.target.name]
            classes, spacing = (term.target.classes, term.class_spacing) if term.target.classes else (1, 1)
            scored.append(Scored(number, term.kind, output, target, classes, spacing, term.threshold))
    return scored
