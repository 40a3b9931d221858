"""Calls that run the frozen layers once, and then predict, evaluate and train from the stored features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradlet.emit.features import Feature
from gradlet.emit.sample_layout import feature_layout
from gradlet.emit.unit import Unit
from gradlet.training.design import Design


class Cache(Feature):
    """The features that use its type have later names, so their declarations follow its own."""

    template = "cache"

    def applies(self, design: Design) -> bool:
        return "extract" in design.programs

    def values(self, unit: Unit) -> Mapping[str, Any]:
        return {"layout": feature_layout(unit.design)}

    def manifest(self, unit: Unit) -> Mapping[str, Any]:
        layout = feature_layout(unit.design)
        return {"features": {"identity": layout.identity.hex(), "bytes": layout.nbytes}}


FEATURE = Cache()
