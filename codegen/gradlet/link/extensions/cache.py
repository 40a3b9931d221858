"""Calls that run the frozen layers once, and then predict, evaluate and train from the stored features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.link.sample_layout import feature_layout
from gradlet.train.design import Design


class Cache(Feature):
    """The features that use its type have later names, so their declarations follow its own."""

    template = "cache"

    def applies(self, design: Design) -> bool:
        return "extract" in design.programs

    def values(self, unit: Module) -> Mapping[str, Any]:
        return {"layout": feature_layout(unit.design)}

    def manifest(self, unit: Module) -> Mapping[str, Any]:
        layout = feature_layout(unit.design)
        return {"features": {"identity": layout.identity.hex(), "bytes": layout.nbytes}}


FEATURE = Cache()
