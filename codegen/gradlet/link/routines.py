"""A planned routine as C will have it: each call with its function's name, and each argument with a named address."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from gradlet.ir import Node, Phase, Tensor
from gradlet.link.constants import Constants, Names, snake_name
from gradlet.link.functions import Functions
from gradlet.memory.routine import Routine
from gradlet.ops import LayerGrad, Map, Trace, WeightGrad
from gradlet.schedule.calls import Buffer, Call, Statement, View, calls
from gradlet.train.programs import Arguments


@dataclass(frozen=True)
class Region:
    """A value's place in the arena."""

    name: str
    member: str
    """Of the arena's union."""
    offset: int
    """In that member's elements."""
    tensor: Tensor


@dataclass(frozen=True)
class Address:
    base: str
    """A C expression."""
    offset: int
    """In elements, as are the strides."""
    strides: tuple[tuple[int, int], ...]
    """(depth of an enclosing loop, elements per trip)"""


@dataclass(frozen=True)
class Invocation:
    call: Call
    function: str | None
    """None for a trace."""
    addresses: tuple[Address, ...]
    starts_op: bool
    """Whether it is the first call for an op in its phase."""
    is_loop: ClassVar[bool] = False


@dataclass(frozen=True)
class Iteration:
    trips: int
    reverse: bool
    depth: int
    statements: tuple[LinkedStatement, ...]
    is_loop: ClassVar[bool] = True


LinkedStatement = Invocation | Iteration


@dataclass(frozen=True)
class LinkedRoutine:
    arguments: Arguments
    regions: tuple[Region, ...]
    statements: tuple[LinkedStatement, ...]
    changes_state: bool
    arena_bytes: int


ARENA_MEMBERS = {"float32": 4, "int32": 4, "uint32": 4, "int16": 2, "uint16": 2, "int8": 1, "uint8": 1}
"""With their widths."""
_HELD_IN = {"bool": "uint8", "bits": "uint32", "int64": "uint32"}


class RoutineLinker:
    def __init__(
        self, routine: Routine, names: Names, members: Mapping[Tensor, str], functions: Functions, constants: Constants
    ) -> None:
        """`names` is the C scope of its regions. `members` has the address of each tensor of the state."""
        self.routine, self.names = routine, names
        self.members, self.functions, self.constants = members, functions, constants
        self.regions: list[Region] = []
        self.current: dict[tuple[Buffer, str], Region] = {}

    def link(self, arguments: Arguments) -> LinkedRoutine:
        statements = self._statements(self.routine.steps)
        written = (view.buffer for call, _ in calls(self.routine.steps) for view in call.writes.values())
        changes_state = any(buffer.space == "state" for buffer in written)
        return LinkedRoutine(arguments, tuple(self.regions), statements, changes_state, self.routine.arena_bytes)

    def _statements(self, steps: tuple[Statement, ...]) -> tuple[LinkedStatement, ...]:
        statements: list[LinkedStatement] = []
        previous = None
        for step in steps:
            if isinstance(step, Call):
                node = step.node
                function = None if isinstance(node.op, Trace) else self.functions.name_of(step)
                addresses = tuple(self._address(step, pointer, view) for pointer, view in step.arguments.items())
                statements.append(Invocation(step, function, addresses, previous != (node.source, node.phase)))
                previous = node.source, node.phase
            else:
                statements.append(Iteration(step.trips, step.reverse, step.depth, self._statements(step.steps)))
                previous = None
        return tuple(statements)

    def _address(self, call: Call, pointer: str, view: View) -> Address:
        buffer = view.buffer
        if buffer.space == "arena":
            region = self._region(call, pointer, view)
            base = f"arena->{region.member} + {region.name}"
            if view.dtype == "int64":  # These may start at any word.
                base = f"(gradlet_long *)(void *)({base})"
        elif buffer.space == "flash":
            base = self.constants.symbol(buffer.tensor, self._constant_name(call, pointer, buffer.tensor))
        else:
            base = self.members[buffer.tensor] if buffer.space == "state" else buffer.tensor.name
        width = Tensor("element", (1,), view.dtype).nbytes
        return Address(base, view.offset // width, tuple((depth, size // width) for depth, size in view.strides))

    def _region(self, call: Call, pointer: str, view: View) -> Region:
        """A result that takes over a dead buffer gets a name of its own. One that adds to a buffer does not."""
        member = _HELD_IN.get(view.dtype, view.dtype)
        key = view.buffer, member
        is_new_value = pointer in call.writes and not call.overwrites and view.value in call.node.outputs
        if is_new_value or key not in self.current:
            tensor = view.value if is_new_value and view.value else view.buffer.tensor
            what = pointer if pointer in call.scratch else _result_name(call.node, tensor)
            offset = self.routine.offsets[view.buffer] // ARENA_MEMBERS[member]
            self.current[key] = Region(self.names.fresh(f"{_owner(call.node)}_{what}"), member, offset, tensor)
            self.regions.append(self.current[key])
        return self.current[key]

    def _constant_name(self, call: Call, pointer: str, tensor: Tensor) -> str:
        """By its role in the op, or else by what the kernel calls it. That of an update is named after its weight."""
        node, written = call.node, next(iter(call.writes.values()), None)
        if written and written.buffer.space == "state" and len(pointer) > 2:
            return f"{self.members[written.buffer.tensor].rpartition('>')[2]}_{pointer}"
        role = node.op.parameter_roles.get(node.inputs.index(tensor)) if tensor in node.inputs else None
        if pointer == "w" or (isinstance(node.op, LayerGrad) and tensor in node.inputs[1:]):
            role = "weight"
        return f"{_owner(node)}_{role or (pointer if len(pointer) > 2 else _primitive(node) + '_operand')}"


def _owner(node: Node) -> str:
    return f"op{node.source.index}" if node.source else "step"


def _primitive(node: Node) -> str:
    return node.op.function if isinstance(node.op, Map) else snake_name(node.op)


def _result_name(node: Node, tensor: Tensor) -> str:
    if tensor.dtype == "bits":
        return "mask"
    if node.phase is not Phase.BACKWARD:
        return f"{_primitive(node)}_out"
    if isinstance(node.op, LayerGrad):
        return "weight_grad" if isinstance(node.op, WeightGrad) else "input_grad"
    return f"{_primitive(node).removesuffix('_grad')}_grad"
