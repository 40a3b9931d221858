"""Judging trained weights on held-back samples, and going back if they are worse."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradlet.errors import GradletError
from gradlet.ir import Tensor
from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.train.design import Design

_FRAME_BYTES = 192


def _accuracy_loss(design: Design) -> int | None:
    """The first loss that has an accuracy, if the recipe judges by that."""
    if design.recipe.keep_if_better != "accuracy":
        return None
    for number, term in enumerate(design.job.terms):
        if term.output is not None and term.kind.has_accuracy:
            return number
    raise GradletError('keep_if_better = "accuracy" needs a cross-entropy on one of the outputs; use "loss"')


def _judged(design: Design) -> list[Tensor]:
    """The outputs that the metrics read."""
    if _accuracy_loss(design) is None:
        return []
    scored = {term.output for term in design.job.terms if term.target}
    return [output for number, output in enumerate(design.programs["evaluate"].arguments.outputs) if number in scored]


class KeepIfBetter(Feature):
    template = "keep_if_better"

    def applies(self, design: Design) -> bool:
        return bool(design.recipe.keep_if_better)

    def stack_bytes(self, design: Design) -> int:
        arguments = design.programs["evaluate"].arguments
        return _FRAME_BYTES + 16 * len(arguments.all) + sum(tensor.nbytes for tensor in _judged(design))

    def values(self, unit: Module) -> Mapping[str, Any]:
        loss = _accuracy_loss(unit.design)
        return {"by_accuracy": loss is not None, "accuracy_loss": loss, "judged": _judged(unit.design)}


FEATURE = KeepIfBetter()
