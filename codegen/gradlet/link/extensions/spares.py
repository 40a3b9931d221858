"""Adding a class on the device, and removing it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.train.design import Design
from gradlet.train.spares import classifier_slots

_FRAME_BYTES = 192


def _classes(design: Design) -> int:
    return classifier_slots(design.state)[1].variable.tensor.size


def _learned(design: Design) -> int:
    return next(term.live for term in design.job.terms if term.live)


class Spares(Feature):
    template = "spares"
    headers = ("gradlet_classes.h",)

    def applies(self, design: Design) -> bool:
        return bool(design.recipe.spare_classes)

    def stack_bytes(self, design: Design) -> int:
        return _FRAME_BYTES + 8 * _classes(design)

    def values(self, unit: Module) -> Mapping[str, Any]:
        positions = [unit.state.slots.index(slots) for slots in classifier_slots(unit.state)]
        return {"classes": _classes(unit.design), "learned": _learned(unit.design), "positions": positions}

    def manifest(self, unit: Module) -> Mapping[str, Any]:
        return {"classes": {"count": _classes(unit.design), "first_spare": _learned(unit.design)}}


FEATURE = Spares()
