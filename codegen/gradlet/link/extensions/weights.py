"""Weights, and exposed gradients, as one flat vector."""

from collections.abc import Mapping
from typing import Any

from gradlet.link.extensions import Feature
from gradlet.link.module import Module
from gradlet.train.updates import averages_over_batch


class Weights(Feature):
    template = "weights"

    def values(self, unit: Module) -> Mapping[str, Any]:
        return {"averages": averages_over_batch(unit.recipe)}


FEATURE = Weights()
