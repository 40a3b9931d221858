"""Judging trained weights on held-back samples, and going back if they are worse."""

from typing import Self

from gradlet.errors import GradletError
from gradlet.ir import Tensor
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design

_FRAME_BYTES = 192
_METRICS_BYTES_PER_LOSS = 24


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


class KeepIfBetter(Extension):
    template = "keep_if_better"
    accuracy_loss: int | None
    judged: list[Tensor]

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        if not design.recipe.keep_if_better:
            return None
        buffers = len(design.programs["evaluate"].arguments.all)
        judged = sum(tensor.nbytes for tensor in _judged(design))
        metrics = _METRICS_BYTES_PER_LOSS * len(design.job.terms) if judged else 0
        return Overheads(stack_bytes=_FRAME_BYTES + 16 * buffers + judged + metrics)

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        return cls(_accuracy_loss(design), _judged(design))
