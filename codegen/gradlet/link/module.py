"""One compiled model, finished: all that the emitter formats, and all that it may look at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from gradlet.artifact.manifest import Manifest, Memory, ParameterEntry
from gradlet.ir import Frozen, Tensor
from gradlet.link.constants import Constant, Constants
from gradlet.link.functions import Function
from gradlet.link.report import Report
from gradlet.link.routines import ARENA_MEMBERS, LinkedRoutine
from gradlet.memory.plan import Overheads
from gradlet.recipe.settings import Recipe
from gradlet.targets.cores import TARGETS, Target
from gradlet.train.programs import Design

FLUSH_STAGES = ("apply", "recalibrate", "solve", "set_threshold")
"""The programs that a flush runs, each if it is due."""


@dataclass(frozen=True)
class StateEntry:
    """A variable, as the state struct and the table of tensors have it."""

    parameter: ParameterEntry
    member: str
    members: Mapping[str, Tensor]
    """Its values, then any moments and its accumulated gradient, by their names in the struct."""
    moments: tuple[str, ...]
    gradient: str | None
    initial: str | None
    """The symbol of its first values, unless they are all zero."""
    axes: str | None
    scales: str | None
    channels: int
    channel_stride: int
    zero_point: int

    @property
    def values(self) -> Tensor:
        return self.members[self.member]


@dataclass(frozen=True)
class Core:
    """What every model has: its state, and the routines that predict and train."""

    recipe: Recipe
    memory: Memory
    state_words: Mapping[str, int]
    least_arena_bytes: int
    """What the calls that run no routine borrow."""
    entries: tuple[StateEntry, ...]
    statistics: Mapping[str, Tensor]
    routines: Mapping[str, LinkedRoutine]
    arena_members: ClassVar[Mapping[str, int]] = ARENA_MEMBERS

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def macro(self) -> str:
        return self.recipe.name.upper()

    @property
    def target(self) -> Target:
        return TARGETS[self.recipe.target]

    @property
    def weight_count(self) -> int:
        return sum(entry.parameter["size"] for entry in self.entries)

    @property
    def trained_count(self) -> int:
        return sum(entry.parameter["size"] for entry in self.entries if entry.parameter["trained"])

    @property
    def flushes(self) -> bool:
        return not self.routines.keys().isdisjoint(("train", "observe"))

    @property
    def flush_stages(self) -> list[str]:
        return [name for name in FLUSH_STAGES if name in self.routines]

    @property
    def has_slices(self) -> bool:
        return "busy" in self.state_words

    @property
    def train_function(self) -> str:
        return "train_batch" if self.recipe.batch_norm == "batch" else "train"


class Extension(Frozen):
    """An optional part of the C API. Its fields are what its two templates see, beside the module."""

    template: ClassVar[str]
    """templates/extensions/TEMPLATE.h.j2 goes into NAME.h, and TEMPLATE.c.j2 into NAME.c."""
    headers: ClassVar[tuple[str, ...]] = ()
    """Files of runtime_c/ that NAME.c must include."""

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        """The RAM to plan for, or None if the design does not have this part."""
        raise NotImplementedError

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Extension:
        raise NotImplementedError

    def describe(self, manifest: Manifest, sources: dict[str, bytes]) -> None:
        """Adds what the tools will need to the manifest, and to the files under source/."""

    def notes(self) -> list[str]:
        """What the user would not expect."""
        return []


@dataclass(frozen=True)
class Module(Core):
    functions: tuple[Function, ...]
    constants: tuple[Constant, ...]
    extensions: tuple[Extension, ...]
    manifest: Manifest
    """Complete but for its list of files."""
    sources: Mapping[str, bytes]
    """The files that `verify`, `train` and `export` work from."""
    report: Report

    @property
    def pauses(self) -> bool:
        return any(function.kernel.pause_cycles for function in self.functions)

    @property
    def constant_bytes(self) -> int:
        return sum(constant.values.nbytes for constant in self.constants)
