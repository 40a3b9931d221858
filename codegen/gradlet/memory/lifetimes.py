"""When each arena buffer is in use, counted in calls."""

from dataclasses import dataclass

from gradlet.ir import ALIGNMENT, rounded_up
from gradlet.schedule.calls import Buffer, Call, Statement, calls


@dataclass(frozen=True)
class Interval:
    first: int
    last: int
    """Included."""
    nbytes: int


def lifetimes(steps: tuple[Statement, ...]) -> dict[Buffer, Interval]:
    spans: dict[Buffer, tuple[int, int]] = {}

    def visit(steps: tuple[Statement, ...], time: int) -> int:
        for step in steps:
            if isinstance(step, Call):
                for view in step.arguments.values():
                    if view.buffer.space == "arena":
                        spans[view.buffer] = spans.get(view.buffer, (time,))[0], time
                time += 1
                continue
            start, time = time, visit(step.steps, time)
            # What a loop finds, and what it stacks up, must last through all its trips.
            for buffer, by_rows in _touched(step.steps, step.depth).items():
                if spans[buffer][0] < start or by_rows:
                    spans[buffer] = min(spans[buffer][0], start), time - 1
        return time

    visit(steps, 0)
    return {buffer: Interval(*span, rounded_up(buffer.nbytes, ALIGNMENT)) for buffer, span in spans.items()}


def _touched(steps: tuple[Statement, ...], depth: int) -> dict[Buffer, bool]:
    """The arena buffers of a loop's body, and whether the loop at `depth` walks along each."""
    found: dict[Buffer, bool] = {}
    for call, _ in calls(steps):
        for view in call.arguments.values():
            if view.buffer.space == "arena":
                found[view.buffer] = found.get(view.buffer, False) or depth in dict(view.strides)
    return found
