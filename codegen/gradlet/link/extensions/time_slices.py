"""Time slices: the step and the flush as numbered pieces, which `train_resume` works through within a budget."""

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
PAUSE_CYCLES = 2000
"""Going back into six calls that have paused, and coming out of them again."""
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
    kind: Literal["range", "group", "pause", "repeat", "conclude", "gate", "end_step"]
    """A range of one call's units; whole statements; a call that pauses by itself; the end of a trip; the test for a
    full batch; the test whether a stage of the flush is due; the end of a training step, which a flush passes."""
    levels: tuple[Level, ...] = ()
    statements: tuple[LinkedStatement, ...] = ()
    units: int = 1
    cycles: int = 20
    """Per unit."""
    stage: str = ""
    skips_to: int = 0
    """For a gate: its program, and the piece behind that."""

    @property
    def setup(self) -> int:
        return PIECE_CYCLES + {"range": CALL_CYCLES, "pause": CALL_CYCLES + PAUSE_CYCLES}.get(self.kind, 0)


@dataclass(frozen=True)
class Harmless:
    """Pieces that have not changed the state, so that the work can be dropped. The last may be about to."""

    first: int
    last: int


def cycles_of(statement: LinkedStatement) -> int:
    if isinstance(statement, Iteration):
        return statement.trips * (10 + sum(map(cycles_of, statement.statements)))
    kernel = statement.call.kernel
    return CALL_CYCLES + kernel.units * kernel.cycles if statement.function else 0


def _cut(statements: Sequence[LinkedStatement], levels: tuple[Level, ...], small: int, pieces: list[Piece]) -> None:
    group: Piece | None = None
    for statement in statements:
        cycles = cycles_of(statement)
        if isinstance(statement, Invocation) and (longest := statement.call.kernel.pause_cycles):
            assert not levels, "its pauses are kept where the loops' counters are"
            pieces.append(Piece("pause", levels, (statement,), cycles=longest))
            group = None
            continue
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


def _changes_state(statement: LinkedStatement) -> bool:
    if isinstance(statement, Iteration):
        return any(map(_changes_state, statement.statements))
    return any(view.buffer.space == "state" for view in statement.call.writes.values())


def _harmless(pieces: Sequence[Piece], first: int) -> Harmless:
    """From `first` on. A loop that changes the state does so from its start, as far as later trips are concerned."""
    for number, piece in enumerate(pieces[first - 1 :], first):
        if any(map(_changes_state, piece.statements)):
            return Harmless(first, piece.levels[0].first_piece if piece.levels else number)
    return Harmless(first, len(pieces))


def _cut_all(core: Core, stages: Sequence[str], small: int) -> tuple[list[Piece], list[Harmless]]:
    """The training step, and behind it these stages of a flush. The two share the pieces of `apply`."""
    pieces = list[Piece]()
    _cut(core.routines["train"].statements, (), small, pieces)
    harmless = [_harmless(pieces, 1)]
    if "apply" in stages and core.recipe.gradients == "applied":
        pieces.append(Piece("conclude"))
    elif stages:
        pieces.append(Piece("end_step"))
    for stage in stages:
        pieces.append(Piece("gate"))
        gate = len(pieces)
        _cut(core.routines[stage].statements, (), small, pieces)
        pieces[gate - 1] = Piece("gate", stage=stage, skips_to=len(pieces) + 1)
        # A step that has come as far as `apply` has changed the state. It goes round the gate.
        harmless.append(Harmless(gate, gate) if stage == "apply" else _harmless(pieces, gate))
        if stage == "apply" and stage != stages[-1]:
            pieces.append(Piece("end_step"))
    return pieces, harmless


def _widest(pieces: Iterable[Piece]) -> Piece:
    return max(pieces, key=lambda piece: piece.setup + piece.cycles)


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


def should_pause(design: Design) -> bool:
    """Whether a sliced flush has a solver to run."""
    return bool(TimeSlices.needs(design)) and not design.programs.keys().isdisjoint(("solve", "set_threshold"))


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
    harmless: list[Harmless]
    flush_start: int
    """The first piece of a flush."""
    flush_refusal: str
    """Why there is no `flush_begin`, if there is none."""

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
        stages = ["apply"] if "apply" in core.routines and design.recipe.gradients == "applied" else []
        pieces, harmless = _cut_all(core, stages, small)
        widest = _widest(pieces)
        if (least := fixed + widest.setup + widest.cycles) > limit:
            raise _refusal(limit, least, widest)
        # A limit that suits the step is never refused for the flush's sake.
        with_flush = _cut_all(core, core.flush_stages, small)
        widest, why = _widest(with_flush[0]), ""
        if (least := fixed + widest.setup + widest.cycles) <= limit:
            stages, (pieces, harmless) = core.flush_stages, with_flush
        elif should_pause(design) and not any(piece.kind == "pause" for piece in with_flush[0]):
            why = "ram leaves the solver no room to pause; allow 136 B more"
        else:
            why = f"a flush cannot be cut that fine; the smallest slice_cycles for it is {least}"
        start = next((number for number, piece in enumerate(pieces, 1) if piece.kind == "gate"), len(pieces) + 1)
        routines = [core.routines[name] for name in ("train", *stages)]
        refusal = why and f"there is no {core.name}_flush_begin, since {why}"
        return cls(pieces, min(limit - fixed, 2**32 - 1), routines, harmless, start, refusal)

    def notes(self) -> list[str]:
        return [self.flush_refusal] if self.flush_refusal else []
