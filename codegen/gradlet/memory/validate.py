"""Guards a plan by playing it through. It shares no reasoning with lowering, lifetimes or placement."""

import bisect
from collections.abc import Mapping

from gradlet.ir import Tensor
from gradlet.memory.validate_rows import validate_rows
from gradlet.ops import Guard, RowLoop
from gradlet.schedule.calls import Buffer, Call, Statement, View


def validate(steps: tuple[Statement, ...], offsets: Mapping[Buffer, int], arena_bytes: int) -> None:
    """Raises AssertionError if any call would read bytes that do not hold the value it expects.

    That covers recomputation: a layer run again after its update reads a stale value.
    """
    _Simulation(offsets, arena_bytes).run(steps, {})


class _Simulation:
    def __init__(self, offsets: Mapping[Buffer, int], arena_bytes: int) -> None:
        self.offsets, self.arena_bytes = offsets, arena_bytes
        self.holds: dict[Buffer, Tensor | None] = {}
        self.intact: list[Buffer] = []
        self.has_changed_state = False

    def run(self, steps: tuple[Statement, ...], trips: Mapping[int, int], is_second_trip: bool = False) -> None:
        for step in steps:
            if isinstance(step, Call):
                self.call(step, trips, is_second_trip)
            else:
                if isinstance(step.node.op, RowLoop):
                    validate_rows(step.node, step.node.op, step.trips)
                for again in (is_second_trip, True):
                    self.run(step.steps, {**trips, step.depth: step.trips}, again)

    def call(self, call: Call, trips: Mapping[int, int], is_second_trip: bool) -> None:
        reads = [*call.reads.values(), *call.overwrites]
        writes = [*call.writes.values(), *call.scratch.values()]
        if isinstance(call.node.op, Guard) and call.node.op.status != "DIVERGED":
            _expect(not self.has_changed_state, call, "may refuse a sample after the state has changed")
        self.has_changed_state |= any(view.buffer.space == "state" for view in writes)
        for view in reads + writes:
            end = view.offset + view.nbytes + sum((trips[depth] - 1) * stride for depth, stride in view.strides)
            _expect(view.offset >= 0 and end <= view.buffer.nbytes, call, "leaves its buffer")
        for view in reads:
            _expect(self.is_intact(view.buffer), call, "reads a buffer that is unwritten or overwritten")
            held = self.holds.get(view.buffer, view.buffer.tensor)
            _expect(
                view.value is None or view.value is held or view.buffer.space == "flash", call, "reads a stale value"
            )
        for view in writes:
            _expect(view.buffer.space != "flash", call, "writes to flash")
            # The second trip adds a row to those of the first, which must still be there.
            _expect(
                not (is_second_trip and view.strides and len(trips) == 1) or self.is_intact(view.buffer),
                call,
                "lost a row",
            )
            self.write(view, call)
        for view in reads + writes:
            _expect(self.is_intact(view.buffer), call, "has arguments that overlap")
        shared = {view.buffer for view in writes}
        for name, view in call.reads.items():
            tensor = call.kernel.reads.get(name) or call.node.epilogue.operands[name]
            _expect(view.buffer not in shared or tensor in call.kernel.in_place, call, "runs in place but cannot")

    def is_intact(self, buffer: Buffer) -> bool:
        return buffer.space != "arena" or buffer in self.holds

    def write(self, view: View, call: Call) -> None:
        buffer = view.buffer
        if not self.is_intact(buffer):
            start, end = self.offsets[buffer], self.offsets[buffer] + buffer.nbytes
            _expect(start % 4 == 0 and start >= 0 and end <= self.arena_bytes, call, "leaves the arena")
            low = bisect.bisect_right(self.intact, start, key=lambda other: self.offsets[other] + other.nbytes)
            high = bisect.bisect_left(self.intact, end, key=self.offsets.__getitem__)
            for lost in self.intact[low:high]:
                del self.holds[lost]
            self.intact[low:high] = [buffer]
        self.holds[buffer] = view.value


def _expect(condition: object, call: Call, problem: str) -> None:
    if not condition:
        raise AssertionError(f"invalid memory plan: {call.kernel.template} of {call.node.source} {problem}")
