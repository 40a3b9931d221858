"""Adding a class on the device, and removing it."""

from typing import Self

from gradlet.artifact.manifest import Manifest
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design
from gradlet.train.spares import classifier_slots

_FRAME_BYTES = 192


def _classes(design: Design) -> int:
    return classifier_slots(design.state)[1].variable.tensor.size


class Spares(Extension):
    template = "spares"
    headers = ("gradlet_classes.h",)
    classes: int
    first_spare: int
    positions: list[int]
    """Of the classifier's weight, bias and flags, in the table of tensors."""

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads(stack_bytes=_FRAME_BYTES + 8 * _classes(design)) if design.recipe.spare_classes else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        positions = [design.state.slots.index(slots) for slots in classifier_slots(design.state)]
        return cls(_classes(design), next(term.live for term in design.job.terms if term.live), positions)

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        manifest["classes"] = {"count": self.classes, "first_spare": self.first_spare}
