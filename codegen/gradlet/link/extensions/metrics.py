"""Mean loss, accuracy and mean absolute error, accumulated in a struct that the caller owns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradlet.ir import Tensor
from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.ops.movement import Transpose
from gradlet.select.losses import LossTerm
from gradlet.train.design import Design


@dataclass(frozen=True)
class Scored:
    """An output and its target. Class j of row i is element (i / spacing * classes + j) * spacing + i % spacing."""

    loss: int
    kind: str
    output: Tensor
    target: Tensor
    classes: int
    spacing: int
    threshold: float


class Metrics(Feature):
    template = "metrics"

    def applies(self, design: Design) -> bool:
        return "evaluate" in design.programs

    def values(self, unit: Module) -> Mapping[str, Any]:
        arguments = unit.design.programs["evaluate"].arguments
        targets = {tensor.name: tensor for tensor in arguments.targets}
        scored = []
        for number, term in enumerate(unit.design.job.terms):
            if term.target and term.output is not None and term.spec.kind:
                classes = term.target.classes if term.kind.has_classes else None
                output, target = arguments.outputs[term.output], targets[term.target.name]
                threshold = 0.5 if term.is_squashed else 0.0
                scored.append(Scored(number, term.spec.kind, output, target, classes or 1, _spacing(term), threshold))
        return {"scored": scored}


def _spacing(term: LossTerm) -> int:
    """How far apart an output holds the classes of one row: more than 1 where its softmax is not on the last axis."""
    spacing = 1
    for node in term.path:
        if isinstance(node.op, Transpose):
            later = node.output.shape[node.op.order.index(len(node.op.order) - 1) + 1 :]
            spacing = Tensor("later", later).size
    return spacing


FEATURE = Metrics()
