"""Weights, and exposed gradients, as one flat vector."""

from typing import Self

from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.ops import Tolerance
from gradlet.train.glitches import tolerance_of_gradients
from gradlet.train.programs import Design
from gradlet.train.updates import averages_over_batch


class Weights(Extension):
    template = "weights"
    averages: bool
    tolerance: Tolerance | None
    """For the gradients that the caller gives."""

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads()

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        return cls(averages_over_batch(design.recipe), tolerance_of_gradients(design.state, design.recipe))
