"""Time slices: the training step as a numbered list of pieces, which `train_resume` works through within a budget."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from gradlet.errors import GradletError
from gradlet.kernels.kernel import Kernel
from gradlet.link.constants import Constants
from gradlet.link.module import Core, Extension
from gradlet.link.routines import Invocation, Iteration, LinkedRoutine, LinkedStatement
from gradlet.memory.plan import Overheads
from gradlet.train.programs import Design

SLICE_CYCLES = 220
"""Entering and leaving `train_resume`, and finding that the next piece does not fit."""
BUFFER_CYCLES = 12
"""Fetching, and in the end forgetting, the address of one of the caller's buffers."""
PIECE_CYCLES = 80
"""Moving the cursor and reaching a piece's code."""
CALL_CYCLES = 160
"""Passing a kernel's arguments, and the 130 that it may spend on saved registers and constants."""
_PIECES_PER_SLICE = 16
"""Calls too small to be worth a piece each are grouped, up to this fraction of a slice."""


@dataclass(frozen=True)
class Level:
    """A loop that spans pieces. All their counters are digits of one number in the state."""

    loop: Iteration
    place: int
    first_piece: int


@dataclass(frozen=True)
class Piece:
    kind: Literal["range", "group", "repeat", "conclude"]
    """A range of one call's units; whole statements; the end of a trip; the test for a full batch."""
    levels: tuple[Level, ...] = ()
    statements: tuple[LinkedStatement, ...] = ()
    units: int = 1
    cycles: int = 20
    """Per unit."""

    @property
    def setup(self) -> int:
        return PIECE_CYCLES + CALL_CYCLES if self.kind == "range" else PIECE_CYCLES


def cycles_of(statement: LinkedStatement) -> int:
    if isinstance(statement, Iteration):
        return statement.trips * (10 + sum(map(cycles_of, statement.statements)))
    kernel = statement.call.kernel
    return CALL_CYCLES + kernel.units * kernel.cycles if statement.function else 0


def _cut(statements: Sequence[LinkedStatement], levels: tuple[Level, ...], small: int, pieces: list[Piece]) -> None:
    group: Piece | None = None
    for statement in statements:
        cycles = cycles_of(statement)
        if group and group.cycles + cycles <= small:
            group = pieces[-1] = replace(group, statements=(*group.statements, statement), cycles=group.cycles + cycles)
            continue
        group = None
        if cycles <= small or (isinstance(statement, Invocation) and statement.call.kernel.units == 1):
            pieces.append(group := Piece("group", levels, (statement,), cycles=max(cycles, 1)))
        elif isinstance(statement, Invocation):
            kernel = statement.call.kernel
            pieces.append(Piece("range", levels, (statement,), kernel.units, kernel.cycles))
        else:
            inner = (*levels, Level(statement, math.prod(level.loop.trips for level in levels), len(pieces) + 1))
            _cut(statement.statements, inner, small, pieces)
            if statement.trips > 1:
                pieces.append(Piece("repeat", inner))


def _buffer_count(design: Design) -> int:
    return 1 + len(design.programs["train"].arguments.all)


def _fixed_cycles(design: Design) -> int:
    return SLICE_CYCLES + BUFFER_CYCLES * _buffer_count(design)


def fits_slices(design: Design, kernels: Iterable[Kernel]) -> bool:
    """Whether a time slice, if the recipe has them, can hold a unit of each kernel."""
    limit = design.recipe.slice_cycles
    if not (limit and design.state.learns):
        return True
    return all(_fixed_cycles(design) + PIECE_CYCLES + CALL_CYCLES + kernel.cycles <= limit for kernel in kernels)


def _refusal(limit: int, least: int, piece: Piece) -> GradletError:
    statement = piece.statements[0]
    source = statement.call.node.source if isinstance(statement, Invocation) else None
    return GradletError(
        f"slice_cycles: {limit:,} is too few, since work in {source or 'the step'} cannot be cut that fine; "
        f"the smallest that works is {least}"
    )


class TimeSlices(Extension):
    template = "time_slices"
    headers = ("gradlet_slices.h",)
    pieces: list[Piece]
    budget: int
    routines: list[LinkedRoutine]

    @staticmethod
    def needs(design: Design) -> Overheads | None:
        """An address gets two words, so that the state is as large on the PC as on the device."""
        if not (design.recipe.slice_cycles and design.state.learns):
            return None
        words = {"busy": 1, "unit": 1, "trips": 1, "buffers": 2 * _buffer_count(design)}
        return Overheads(words, stack_bytes=32 + 8 * _buffer_count(design))

    @classmethod
    def link(cls, design: Design, core: Core, constants: Constants) -> Self:
        limit = design.recipe.slice_cycles
        assert limit
        fixed = _fixed_cycles(design)
        small = max((limit - fixed) // _PIECES_PER_SLICE, 0)
        routines, pieces = [core.routines["train"]], list[Piece]()
        _cut(routines[0].statements, (), small, pieces)
        if "apply" in core.routines and design.recipe.gradients == "applied":
            routines.append(core.routines["apply"])
            pieces.append(Piece("conclude"))
            _cut(routines[1].statements, (), small, pieces)
        widest = max(pieces, key=lambda piece: piece.setup + piece.cycles)
        if (least := fixed + widest.setup + widest.cycles) > limit:
            raise _refusal(limit, least, widest)
        return cls(pieces, min(limit - fixed, 2**32 - 1), routines)
