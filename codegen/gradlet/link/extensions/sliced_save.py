"""Saving in time slices."""

from typing import Self

from gradlet.link.constants import Constants
from gradlet.link.extensions.time_slices import TimeSlices
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design

SAVER_POINTERS, SAVER_WORDS = 14, 188
"""Room for gradlet_sliced_save, with the padding that a PC adds. The C checks that it is enough."""
LEAST_CYCLES = 4000
"""GRADLET_SAVE_STEP_CYCLES, and entering and leaving."""
_ENTRY_CYCLES = 400


class SlicedSave(Extension):
    template = "sliced_save"
    headers = ("gradlet_sliced_save.h",)
    cycles: int
    budget: int
    pointers: int
    words: int

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads() if design.state.slots and TimeSlices.needs(design) else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        cycles = max(design.recipe.slice_cycles or 0, LEAST_CYCLES)
        return cls(cycles, min(cycles - _ENTRY_CYCLES, 2**32 - 1), SAVER_POINTERS, SAVER_WORDS)
