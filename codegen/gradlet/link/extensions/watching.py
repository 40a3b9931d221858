"""Calls that look at a sample without learning it."""

from typing import Self

from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design


class Watching(Extension):
    template = "watching"

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        return Overheads() if "observe" in design.programs else None

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        return cls()
