"""Weights, and exposed gradients, as one flat vector."""

from collections.abc import Mapping
from typing import Any

from gradlet.emit.features import Feature
from gradlet.emit.unit import Unit
from gradlet.training.updates import averages_over_batch


class Weights(Feature):
    template = "weights"

    def values(self, unit: Unit) -> Mapping[str, Any]:
        return {"averages": averages_over_batch(unit.recipe)}


FEATURE = Weights()
