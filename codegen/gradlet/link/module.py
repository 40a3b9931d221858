"""One compiled model as the templates see it: names, addresses and lists of calls."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gradlet.ir import Node, Source, Tensor, constant
from gradlet.link.functions import Functions
from gradlet.link.symbols import Symbols
from gradlet.memory.plan import Plan
from gradlet.memory.routine import Routine
from gradlet.ops.effects import Trace
from gradlet.schedule.calls import Call, Step, View, calls
from gradlet.select.variables import strides_of
from gradlet.targets.cores import TARGETS
from gradlet.train.design import Design
from gradlet.train.state import Slots


@dataclass(frozen=True)
class Address:
    space: str
    symbol: str
    dtype: str
    offset: int
    """In elements, as are the strides."""
    strides: tuple[tuple[int, int], ...]
    words: int = 0
    """For 64-bit elements in the arena, which may start at any word: the offset in words."""


@dataclass(frozen=True)
class Invocation:
    call: Call
    function: str | None
    """None for a trace."""
    addresses: tuple[Address, ...]
    heading: Node | None
    """Set on the first call for each layer and phase."""
    is_loop: ClassVar[bool] = False


@dataclass(frozen=True)
class Iteration:
    trips: int
    reverse: bool
    depth: int
    statements: tuple[Invocation | Iteration, ...]
    is_loop: ClassVar[bool] = True


@dataclass(frozen=True)
class Entry:
    """A variable: its members in the state, and its place in the flat vector of weights."""

    slots: Slots
    member: str
    offset: int
    initial: str | None
    """The symbol of its first values, unless they are all zero."""
    axes: str | None
    scales: str | None
    zero_point: int
    channel_stride: int


class Module:
    arena_types: ClassVar = {"float32": 4, "int32": 4, "uint32": 4, "int16": 2, "uint16": 2, "int8": 1, "uint8": 1}

    def __init__(self, design: Design, plan: Plan) -> None:
        self.design, self.plan, self.recipe, self.state = design, plan, design.recipe, design.state
        self.name, self.macro = self.recipe.name, self.recipe.name.upper()
        self.target = TARGETS[self.recipe.target]
        self.symbols = Symbols(self.name, self.target)
        self.functions = Functions(self.name)
        self.entries = self._entries()
        self.members = {tensor: tensor.name for tensor in self.state.counters}
        for entry in self.entries:
            weights, *others = entry.slots.tensors
            self.members |= {weights: entry.member} | {each: f"{entry.member}_{each.name}" for each in others}
        self._heading: tuple[Source | None, str] | None = None
        self.routines = {name: self._statements(routine.steps, routine) for name, routine in plan.routines.items()}

    @property
    def weight_count(self) -> int:
        return sum(entry.slots.variable.tensor.size for entry in self.entries)

    @property
    def trained_count(self) -> int:
        return sum(slots.variable.tensor.size for slots in self.state.trained)

    @property
    def initial_symbols(self) -> set[str]:
        """Constants that hold first values of the state, and that no kernel reads."""
        read = (
            view.buffer for r in self.plan.routines.values() for c, _ in calls(r.steps) for view in c.reads.values()
        )
        frozen = {self.symbols.constant(buffer.tensor) for buffer in read if buffer.space == "flash"}
        return {entry.initial for entry in self.entries if entry.initial} - frozen

    @property
    def train_function(self) -> str:
        return "train_batch" if self.recipe.batch_norm == "batch" else "train"

    def changes_state(self, routine: str) -> bool:
        views = (view for call, _ in calls(self.plan.routines[routine].steps) for view in call.writes.values())
        return any(view.buffer.space == "state" for view in views)

    def _entries(self) -> list[Entry]:
        entries, offset = [], 0
        seen: Counter[str] = Counter()
        for slots in self.state.slots:
            variable, quant = slots.variable, slots.variable.tensor.quant
            stem = f"op{variable.parameter.ops[0]}_{variable.parameter.role}"
            seen[stem] += 1
            pairs = strides_of(variable.order)
            assert pairs is not None
            first = replace(variable.tensor, data=variable.initial)
            entries.append(
                Entry(
                    slots,
                    stem if seen[stem] == 1 else f"{stem}{seen[stem]}",
                    offset,
                    self.symbols.constant(first) if any(variable.initial.tobytes()) else None,
                    self.symbols.constant(constant(np.array([*pairs, (0, 0)], np.uint32), "axes"))
                    if pairs[1:]
                    else None,
                    self.symbols.constant(constant(quant.scales, "scales")) if quant else None,
                    quant.zero_points[0] if quant else 0,
                    int(np.prod(first.shape[quant.axis + 1 :])) if quant and quant.axis is not None else 1,
                )
            )
            offset += variable.tensor.size
        return entries

    def _statements(self, steps: tuple[Step, ...], routine: Routine) -> tuple[Invocation | Iteration, ...]:
        statements: list[Invocation | Iteration] = []
        self._heading = None
        for step in steps:
            if isinstance(step, Call):
                node = step.node
                function = None if isinstance(node.op, Trace) else self.functions.name_of(step)
                addresses = tuple(self._address(view, routine) for view in step.arguments.values())
                is_first = self._heading != (node.source, node.phase)
                statements.append(Invocation(step, function, addresses, node if is_first else None))
                self._heading = node.source, node.phase
            else:
                statements.append(
                    Iteration(step.trips, step.reverse, step.depth, self._statements(step.steps, routine))
                )
        return tuple(statements)

    def _address(self, view: View, routine: Routine) -> Address:
        buffer, offset = view.buffer, view.offset
        if buffer.space == "arena":
            symbol, offset = "arena", offset + routine.offsets[buffer]
        elif buffer.space == "flash":
            symbol = self.symbols.constant(buffer.tensor)
        else:
            symbol = self.members[buffer.tensor] if buffer.space == "state" else buffer.tensor.name
        width = Tensor("element", (1,), view.dtype).nbytes
        space = "counter" if buffer.tensor in self.state.counters else buffer.space
        strides = tuple((depth, size // width) for depth, size in view.strides)
        if space == "arena" and width == 8:
            return Address(space, symbol, view.dtype, 0, strides, offset // 4)
        return Address(space, symbol, view.dtype, offset // width, strides)
